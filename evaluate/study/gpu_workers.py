"""Without a cluster, a study starts a worker for each copy of a model that the GPUs hold."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from miaforge.core.cluster import Workers
from miaforge.evaluate.backends.local.placer import Workload
from miaforge.evaluate.models.placement import Gpu
from miaforge.evaluate.scoring.cutting import Wanted
from miaforge.evaluate.scoring.dispatch import Dispatcher, start_workers
from miaforge.evaluate.scoring.tasks import release
from miaforge.evaluate.study.opening import Study


def has_several_gpus(study: Study, device: str) -> bool:
    if device == "cpu" or not any(found.target.has_weights for found in study.evaluations):
        return False  # and torch need not be imported
    from miaforge.evaluate.backends.local import hardware

    return device in ("auto", "cuda") and len(hardware.survey("auto")) > 1


@contextmanager
def workers_for(study: Study, model: str, missing: Wanted) -> Iterator[Workers | None]:
    """None if the model's missing work is better done in this process."""
    groups = _groups(study, model, missing)
    if not groups:
        yield None
        return
    with closing(start_workers(groups)) as workers:
        yield workers
        workers.everywhere(release)


def _groups(study: Study, model: str, missing: Wanted) -> list[list[Gpu]]:
    evaluations, workloads = study.by_model[model], []
    for evaluation in evaluations:
        wanted = {part: mask for part, mask in missing.items() if part.evaluation is evaluation}
        dispatcher = Dispatcher(study.pool, evaluation, study.setups[model], workers=None)
        workloads.append(dispatcher.workload(wanted))
    most = max(workload.most_workers for workload in workloads)
    if most < 2:
        return []
    release()  # the plan needs idle cards
    accesses = frozenset(access for workload in workloads for access in workload.accesses)
    try:
        return study.pool.placer.groups_for(evaluations[0].lineup, Workload(accesses, most))
    except Exception:  # the model fails again in its own tasks, and the study goes on
        return []

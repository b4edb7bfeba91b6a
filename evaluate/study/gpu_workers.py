"""Without a cluster, a study starts a worker for each copy of a model that the GPUs hold."""

from collections.abc import Mapping
from typing import NamedTuple

from miaforge.evaluate.models.placement import Gpu
from miaforge.evaluate.scoring.cutting import Wanted
from miaforge.evaluate.scoring.dispatch import planned_dtypes, workload_of
from miaforge.evaluate.scoring.tasks import release
from miaforge.evaluate.study.opening import Study


class WorkerPlan(NamedTuple):
    groups: list[list[Gpu]]  # each worker's cards
    dtypes: dict[str, str]  # by model


def has_several_gpus(study: Study, device: str) -> bool:
    has_local_models = any(evaluation.target.has_weights for evaluation in study.evaluations)
    if device not in ("auto", "cuda") or not has_local_models:
        return False  # and torch need not be imported
    from miaforge.evaluate.backends.local import hardware

    return len(hardware.survey("auto")) > 1


def plan_workers(
    study: Study, model: str, missing: Wanted, stored_dtypes: Mapping[str, str]
) -> WorkerPlan | None:
    """None if the model's missing work is better done in this process."""
    lineup = study.by_model[model][0].lineup
    missing = {part: mask for part, mask in missing.items() if mask.any()}
    if any(part.shadow_plan for part in missing):
        return None  # training may need all cards, and a worker gets only enough to score
    workload = workload_of(lineup, missing)
    if workload.most_workers < 2:
        return None
    for _, member in lineup.roles:
        if dtype := stored_dtypes.get(member.checkpoint.name):
            member.require_dtype(dtype)  # as the workers will, so their cards must hold that
    release()  # the plan needs idle cards
    try:
        groups = study.pool.placer.groups_for(lineup, workload)
    except Exception:  # the model fails again in its own tasks, and the study goes on
        return None
    return WorkerPlan(groups, planned_dtypes(lineup)) if groups else None

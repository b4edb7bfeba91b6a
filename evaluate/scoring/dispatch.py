"""Scores a phase's units in this process, or on a worker for each GPU or group of GPUs.

Work begins here, so a run that finds its answers in the cache starts nothing. When a model has
to be loaded and the plan has room for several copies, the units that are left go to workers, as
the tasks of a study do.
"""

import tempfile
import uuid
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from miaforge.core.console import progress
from miaforge.evaluate.backends.local.placer import WorkersWanted, Workload
from miaforge.evaluate.backends.visible_gpus import showing_only
from miaforge.evaluate.generation.stock_replies import TEXTS_TO_COMPARE
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.models.placement import Gpu
from miaforge.evaluate.scoring.cutting import (
    UNIT_CHARACTERS,
    Wanted,
    everything,
    passage_sizes,
    units,
)
from miaforge.evaluate.scoring.evaluation import Evaluation
from miaforge.evaluate.scoring.pool import ModelPool, Setup
from miaforge.evaluate.scoring.tasks import Scoring, WorkerSettings, release
from miaforge.evaluate.scoring.units import NotSent, UnitResult

if TYPE_CHECKING:
    from miaforge.core.processes import Processes

_CHARACTERS_FOR_A_WORKER = 100_000  # less is scored in the time that a worker takes to start
_SAMPLING_WEIGHT = 50  # how much more a character costs when it is sampled from
_UNITS_FOR_A_WORKER = 8  # so that all finish at about the same time


@dataclass
class Dispatcher:
    """`workers` is what the user gave as --workers, if anything."""

    pool: ModelPool
    evaluation: Evaluation
    setup: Setup | None  # what a worker opens the evaluation's lineup from
    workers: int | None

    def __post_init__(self) -> None:
        self.workers_used = 1
        self._lineup = self.evaluation.lineup
        self._sizes = self.evaluation.benchmark.data.passages.sizes + 1

    def preview(self) -> str | None:
        """The plan of placement and precision in a line, or None if no model runs here."""
        self.pool.unload_others(self._lineup)
        self.pool.placer.workload = self._workload(everything(self.evaluation.parts))
        return self.pool.placer.preview()

    def results(self, phase: Wanted) -> Generator[UnitResult, None, None]:
        """Each unit's result, in the order of the units."""
        left = {part: mask.copy() for part, mask in phase.items()}
        try:
            yield from self._here(phase, left)
            return
        except WorkersWanted as wanted:
            groups = wanted.groups
        self.workers_used = max(self.workers_used, len(groups))
        yield from self._on_workers(left, groups)

    def _workload(self, phase: Wanted) -> Workload:
        workers = 1 if self.evaluation.token_budget else self.workers  # one process keeps a budget
        return workload_of(self._lineup, phase, workers)

    def _here(self, phase: Wanted, left: Wanted) -> Iterator[UnitResult]:
        """Takes what is done out of `left`."""
        meter, placer, begun = self.pool.meter, self.pool.placer, 0
        masks = {part.key: mask for part, mask in left.items()}
        # Shadow models learn from all passages at once, so their unit cannot be shared out.
        has_shadows = any(part.shadow_plan for part in phase)
        workload = Workload() if has_shadows else self._workload(phase)
        if workload.most_workers > 1:
            placer.unload_for_workers(workload)
        with closing(meter):
            for unit in units(phase):
                begun += self._sizes[unit.assignments[0].indexes].sum()
                meter.share_begun = begun / self._sizes.sum()
                counts = {model: model.tokens.copy() for _, model in self._lineup.roles}
                placer.workload = workload
                try:
                    result = unit.score(self._lineup)
                except WorkersWanted:
                    for model, tokens in counts.items():  # the workers count this unit again
                        model.tokens.clear()
                        model.tokens.update(tokens)
                    raise
                finally:
                    placer.workload = Workload()
                for assignment in unit.assignments:
                    masks[assignment.part][assignment.indexes] = False
                yield result

    def _on_workers(self, phase: Wanted, groups: Sequence[Sequence[Gpu]]) -> Iterator[UnitResult]:
        lineup, cache = self._lineup, self.evaluation.target.cache
        waiting = units(phase, unit_size_for_workers(phase, len(groups), UNIT_CHARACTERS))
        sent: deque[Scoring] = deque()  # in the order of the units
        again: deque[Scoring] = deque()
        finished: dict[int, UnitResult] = {}  # by the id of the task
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(start_workers(groups)) as workers,
            progress("Scoring", max(int(mask.sum()) for mask in phase.values()), "text") as bar,
        ):
            settings = WorkerSettings(
                run_id=uuid.uuid4().hex,
                cache_dir=cache.path.parent.absolute(),
                is_cached=cache.folder is not None,
                references=frozenset(),
                seed=self.evaluation.benchmark.selection.seed,
                device=self.pool.helpers.device,
                scratch=Path(scratch),
                announces_plan=False,
            )

            def take() -> Scoring | None:
                if again:
                    return again.popleft()
                if (unit := next(waiting, None)) is None:
                    return None
                assert self.setup
                sent.append(
                    Scoring(
                        settings,
                        self.setup,
                        unit,
                        isolate=False,
                        dtypes=planned_dtypes(lineup),
                        helpers=lineup.helpers.checkpoints,
                    )
                )
                return sent[-1]

            for task, outcome in workers.run(take):
                if isinstance(outcome, Exception):
                    raise outcome
                if isinstance(outcome.value, NotSent):
                    task.supply(outcome.value)
                    again.append(task)
                    continue
                finished[id(task)], facts = outcome.value
                models = (model for _, model in lineup.roles)
                for model, entry in dict(zip(models, facts, strict=True)).items():
                    model.adopt(entry, outcome.dtypes.get(model.checkpoint.name, ()))
                bar.update(len(task.unit.passages))
                while sent and id(sent[0]) in finished:
                    yield finished.pop(id(sent.popleft()))
            workers.everywhere(release)


def workload_of(lineup: Lineup, wanted: Wanted, workers: int | None = None) -> Workload:
    """Without the user's number of `workers`, the amount of text decides how many may help."""
    accesses = frozenset(part.chosen.attack.access for part in wanted)
    weight = _SAMPLING_WEIGHT if "text" in accesses else 1
    characters = int((passage_sizes(wanted) + 1).sum())
    most = workers or characters * weight // _CHARACTERS_FOR_A_WORKER
    if most < 2 or not _can_use_workers(lineup, wanted):
        return Workload(accesses)
    return Workload(accesses, most, uses_cpu_workers=workers is not None)


def unit_size_for_workers(phase: Wanted, workers: int, largest: int) -> int:
    """The `characters` for `units` that give each worker several."""
    sizes = passage_sizes(phase) + 1
    if not len(sizes):
        return largest
    passes = max(part.chosen.attack.passes for part in phase)
    share = int(sizes.sum()) * passes // (workers * _UNITS_FOR_A_WORKER)
    if any(part.samples_text and part.evaluation.target.is_chat for part in phase):
        share = max(share, TEXTS_TO_COMPARE * passes * int(sizes.mean()))
    return min(largest, share)


def start_workers(groups: Sequence[Sequence[Gpu]]) -> "Processes":
    from miaforge.core.processes import Processes

    return Processes([_environment(group, len(groups)) for group in groups])


def planned_dtypes(lineup: Lineup) -> dict[str, str]:
    planned = {model.checkpoint.name: model.planned_dtype for _, model in lineup.roles}
    return {name: dtype for name, dtype in planned.items() if dtype != "auto"}


def _can_use_workers(lineup: Lineup, wanted: Wanted) -> bool:
    from miaforge.core.processes import can_be_sent

    # One process keeps a server's limit on requests, and only this one has a model in memory.
    models = [model for _, model in lineup.roles]
    if any(not model.has_weights or model.checkpoint.model is not None for model in models):
        return False
    return can_be_sent([part.variants for part in wanted])


def _environment(gpus: Sequence[Gpu], workers: int) -> dict[str, str]:
    """A worker sees its own cards, takes its share of the cores, and draws no progress bar."""
    import joblib

    threads = str(max(1, joblib.cpu_count(only_physical_cores=True) // workers))
    shares = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), threads)
    return {**showing_only(gpus), **shares, "TQDM_DISABLE": "1"}

"""What a worker does. A task carries its texts, and the worker keeps its models between tasks."""

import socket
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from miaforge.evaluate.backends.local.placer import Workload
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.models.checkpoints import Checkpoint
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.scoring.pool import ModelPool, Setup
from miaforge.evaluate.scoring.units import NotSent, Unit, UnitResult

Facts = list[dict[str, Any]]  # the lineup's entries in run.json, with one task's counts
DtypesUsed = dict[str, list[str]]  # by the name of each model whose dtype is `auto`


@dataclass(frozen=True)
class WorkerSettings:
    """How a process sets itself up for one run."""

    run_id: str
    cache_dir: Path | None  # None for each machine's usual one
    is_cached: bool
    references: frozenset[str]
    seed: int
    device: str
    scratch: Path | None  # None on a cluster
    announces_plan: bool = True


class _Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        self.settings = settings
        cache = Cache(settings.cache_dir, settings.is_cached)
        if settings.scratch is None:  # the folder may be on a disk that machines share
            cache = Cache(cache.path.parent / "hosts" / socket.gethostname(), settings.is_cached)
        self._folder = tempfile.TemporaryDirectory(dir=settings.scratch)
        # A run's scratch folder outlives its workers, which a study starts anew for each model.
        lasting = cache if settings.is_cached else Cache(settings.scratch or self._folder.name)
        self.pool = ModelPool(cache, settings.device, lasting, settings.references)
        self.pool.placer.announces = settings.announces_plan

    def close(self) -> None:
        self.pool.close()
        self._folder.cleanup()


_worker: _Worker | None = None
_one_task_at_a_time = threading.RLock()


def release() -> None:
    """Unload this process's models."""
    global _worker
    with _one_task_at_a_time:
        ended, _worker = _worker, None
        if ended:
            ended.close()


class TaskResult(NamedTuple):
    value: Any
    dtypes: DtypesUsed


@dataclass
class Task:
    worker: WorkerSettings
    setup: Setup
    _: KW_ONLY
    dtypes: Mapping[str, str] = field(default_factory=dict)  # of the run so far, by model
    helpers: Mapping[str, Checkpoint] = field(default_factory=dict)

    def __call__(self) -> TaskResult:
        global _worker
        with _one_task_at_a_time:
            if _worker is None or _worker.settings != self.worker:
                release()
                _worker = _Worker(self.worker)
            pool = _worker.pool
            lineup = pool.lineup(self.setup)
            pool.unload_others(lineup)
            pool.helpers.checkpoints |= self.helpers
            pool.placer.workload = self.workload
            for _, model in lineup.roles:
                model.reset_counts()
                model.reset_bill()
                if model.checkpoint.name in self.dtypes:
                    model.require_dtype(self.dtypes[model.checkpoint.name])
            with closing(pool.meter):
                value = self.work(lineup)
            used: DtypesUsed = {}
            for _, model in lineup.roles:
                if model.dtypes_used:
                    used.setdefault(model.checkpoint.name, []).extend(model.dtypes_used)
            return TaskResult(value, used)

    @property
    def workload(self) -> Workload:
        return Workload()

    def work(self, lineup: Lineup) -> Any:
        raise NotImplementedError


@dataclass
class Scoring(Task):
    unit: Unit
    isolate: bool = True  # whether the other parts go on when one fails

    @property
    def workload(self) -> Workload:
        attacks = (assignment.variants[0] for assignment in self.unit.assignments)
        return Workload(frozenset(attack.access for attack in attacks))

    def work(self, lineup: Lineup) -> tuple[UnitResult, Facts] | NotSent:
        started = time.perf_counter()
        try:
            result = self.unit.score(lineup, isolate=self.isolate)
        except NotSent as missing:
            return missing.with_traceback(None)
        facts = lineup.describe()
        facts[0].update(shots=result.shots_used, seconds=time.perf_counter() - started)
        if result.shadows:
            facts[0]["shadows"] = result.shadows
        return result, facts

    def supply(self, missing: NotSent) -> None:
        """Add the answer that a worker lacked, so that the task can be sent again."""
        evaluation_key, request = missing.args
        for assignment in self.unit.assignments:
            if assignment.benchmark.evaluation_key == evaluation_key:
                assignment.benchmark.prepare(request)

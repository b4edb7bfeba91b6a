"""Hands a study's missing work to the workers, a model at a time, and stores what comes back."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from miaforge.core.cluster import Cluster, Workers
from miaforge.core.console import notify, progress
from miaforge.core.errors import cause_of
from miaforge.evaluate.scoring.cutting import Wanted, phases, units
from miaforge.evaluate.scoring.dispatch import start_workers, unit_size_for_workers
from miaforge.evaluate.scoring.evaluation import Evaluation
from miaforge.evaluate.scoring.examples import choose_examples
from miaforge.evaluate.scoring.tasks import DtypesUsed, Scoring, Task, WorkerSettings, release
from miaforge.evaluate.scoring.units import NotSent, Unit
from miaforge.evaluate.study.gpu_workers import WorkerPlan, has_several_gpus, plan_workers
from miaforge.evaluate.study.opening import Study
from miaforge.evaluate.study.shadows import Shadowing, ShadowQueue
from miaforge.evaluate.study.stored_work import StoredWork
from miaforge.evaluate.study.tasks import Illustrating, Measuring


def run_missing_work(
    study: Study, stored: StoredWork, worker: WorkerSettings, workers: Workers
) -> None:
    """Each model ends with all its work in one dtype: the finest that any worker gave it."""
    try:
        _run_once(study, stored, worker, workers)
        while names := stored.drop_coarser_work():
            for name in sorted(names):
                notify(f"Repeating some work of {name}, so that all is in {stored.dtypes[name]}.")
            _run_once(study, stored, worker, workers)
    finally:
        workers.everywhere(release)


def _run_once(study: Study, stored: StoredWork, worker: WorkerSettings, workers: Workers) -> None:
    missing = {model: stored.missing(evaluations) for model, evaluations in study.by_model.items()}
    if isinstance(workers, Cluster) or not has_several_gpus(study, worker.device):
        Runner(study, stored, worker, missing).run(workers)
        return
    for model, wanted in missing.items():
        plan = plan_workers(study, model, wanted, stored.dtypes)
        if plan is None:
            Runner(study, stored, worker, {model: wanted}).run(workers)
            continue
        quiet = replace(worker, announces_plan=False)
        with closing(start_workers(plan.groups)) as on_gpus:
            Runner(study, stored, quiet, {model: wanted}, plan).run(on_gpus)
            on_gpus.everywhere(release)


class Runner:
    """`missing` has the work of each model that is to run. `plan` is for workers on the GPUs."""

    def __init__(
        self,
        study: Study,
        stored: StoredWork,
        worker: WorkerSettings,
        missing: dict[str, Wanted],
        plan: WorkerPlan | None = None,
    ) -> None:
        self._study, self._stored, self._worker, self._missing = study, stored, worker, missing
        self._plan = plan
        self._parts = {part.key: part for part in study.parts}
        self._left = Counter(
            {
                part: int(mask.sum())
                for wanted in self._missing.values()
                for part, mask in wanted.items()
            }
        )
        self._started: set[str] = set()  # the keys of measurements and examples
        self._shadows = ShadowQueue(stored)
        self._urgent: deque[Task] = deque()  # for the worker that has just answered

    def run(self, workers: Workers) -> None:
        tasks, planned = self._tasks(), self._plan.dtypes if self._plan else {}

        def take() -> Task | None:
            task = self._urgent.popleft() if self._urgent else next(tasks, None)
            if task is not None:
                lineup = self._study.by_model[task.setup.target.name][0].lineup
                task.dtypes = planned | self._stored.dtypes
                task.helpers = lineup.helpers.checkpoints
            return task

        with progress("Study", self._left.total(), "score") as bar:
            for task, outcome in workers.run(take):
                result, used = (outcome, {}) if isinstance(outcome, Exception) else outcome
                self._receive(task, result, used)
                bar.update(bar.total - self._left.total() - bar.n)

    def _tasks(self) -> Iterator[Task]:
        for model, wanted in self._missing.items():
            likelihoods, *later = phases(wanted)
            evaluations, setup = self._study.by_model[model], self._study.setups[model]
            for unit in self._units(likelihoods):
                yield Scoring(self._worker, setup, unit)
            # These need transformers too, so they come before vLLM may take over for sampling.
            for evaluation in evaluations:
                yield from self._illustrating(evaluation)
                yield from self._measuring(evaluation)
            for phase in later:
                for unit in self._units(phase):
                    yield from self._shadows.tasks_for(Scoring(self._worker, setup, unit))

    def _units(self, phase: Wanted) -> Iterator[Unit]:
        characters = self._study.design.file.unit_characters
        if self._plan:
            characters = unit_size_for_workers(phase, len(self._plan.groups), characters)
        return units(phase, characters)

    def _measuring(self, evaluation: Evaluation) -> Iterator[Task]:
        data, setup = evaluation.benchmark.data, self._study.setups[evaluation.model_name]
        measurements = [
            found for found in self._study.measurements if found.evaluation is evaluation
        ]
        for subset in data.subsets:
            for entry in self._study.design.file.measure:
                keys = {
                    measurement.name: key
                    for measurement in measurements
                    if measurement.entry is entry and not measurement.has_failed
                    if (key := measurement.cells.get(subset.name)) and self._is_new(key)
                }
                if keys:
                    self._started.update(keys.values())
                    kept = ~subset.validation
                    passages = [data.passages[index] for index in subset.passages[kept]]
                    rows = subset.labels[kept], subset.rows["group"].filter(kept).to_pylist()
                    yield Measuring(self._worker, setup, keys, passages, *rows, entry.settings)

    def _illustrating(self, evaluation: Evaluation) -> Iterator[Task]:
        """Once, as soon as the evaluation's likelihoods are all in."""
        count = self._study.design.file.examples
        parts = [
            part
            for part in evaluation.parts
            if not (part.samples_text or part.has_failed or part.chosen.attack.learns)
        ]
        if count and parts and not any(map(self._left.get, parts)) and self._is_new(evaluation.key):
            self._started.add(evaluation.key)
            subset = evaluation.benchmark.data.subsets[0]
            cell = self._stored.scores(parts).cell(subset, self._study.fail)
            picks = choose_examples(cell, count, sampling=False)
            setup = self._study.setups[evaluation.model_name]
            yield Illustrating(self._worker, setup, evaluation.key, picks)

    def _is_new(self, key: str) -> bool:
        return key not in self._started and not self._stored.has(key)

    def _receive(self, task: Task, result: Any, dtypes: DtypesUsed) -> None:
        if isinstance(task, Scoring) and isinstance(result, NotSent):
            task.supply(result)
            self._urgent.append(task)
        elif isinstance(task, Scoring):
            self._receive_scores(task, result, dtypes)
        elif isinstance(task, Shadowing) and isinstance(result, Exception):
            for scoring in self._shadows.fail(task):
                self._receive_scores(scoring, result, dtypes)
        elif isinstance(task, Shadowing):
            self._urgent += self._shadows.finish(task, result, dtypes)
        elif isinstance(task, Measuring):
            self._receive_measurements(task, result, dtypes)
        elif isinstance(result, Exception):
            model = task.setup.target.name
            notify(f"The report will show no examples for {model}: {cause_of(result)}")
        elif isinstance(task, Illustrating):
            self._stored.add_examples(task.key, result, dtypes)

    def _receive_scores(self, task: Scoring, result: Any, dtypes: DtypesUsed) -> None:
        model, assignments = task.setup.target.name, task.unit.assignments
        if isinstance(result, Exception):
            errors = {assignment.part: cause_of(result) for assignment in assignments}
        else:
            errors = result[0].errors
            if len(errors) < len(assignments):
                self._stored.add_unit(model, result[0], result[1], dtypes)
        for assignment in assignments:
            part = self._parts[assignment.part]
            if part.key in errors:
                self._study.fail(part, errors[part.key])
            self._left[part] = 0 if part.has_failed else self._left[part] - len(assignment.indexes)
        for evaluation in self._study.by_model[model]:
            self._urgent += self._illustrating(evaluation)

    def _receive_measurements(self, task: Measuring, result: Any, dtypes: DtypesUsed) -> None:
        for name, key in task.keys.items():
            found = cause_of(result) if isinstance(result, Exception) else result[name]
            if not isinstance(found, str):
                self._stored.add_table(key, found, dtypes)
                continue
            for measurement in self._study.measurements:
                if key in measurement.cells.values():
                    self._study.fail(measurement, found)

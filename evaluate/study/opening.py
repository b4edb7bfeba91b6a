"""A study with its benchmarks read, its models resolved and its work listed."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from miaforge.core.benchmark import DEFAULT_SUBSET
from miaforge.core.console import notify
from miaforge.core.errors import InputError, cause_of
from miaforge.core.hashing import fingerprint
from miaforge.core.published import find_benchmark
from miaforge.core.readers.sources import find_sources
from miaforge.evaluate.attacks.outside import OutsideScores
from miaforge.evaluate.attacks.registry import with_outside_scores
from miaforge.evaluate.inputs.benchmark import BenchmarkInputs
from miaforge.evaluate.inputs.rows import Subset, load_data
from miaforge.evaluate.inputs.text_store import TextStore
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.scoring.evaluation import Evaluation, Part
from miaforge.evaluate.scoring.pool import ModelPool, Resolver, Setup, with_bases_as_references
from miaforge.evaluate.study.design import BenchmarkDesign, Design, ModelDesign, about, matches
from miaforge.evaluate.study.schema import MeasureEntry
from miaforge.evaluate.study.servers import Servers, with_allowed_servers


@dataclass(eq=False)
class Measurement:
    """One analysis that needs the model, on some subsets of an evaluation."""

    evaluation: Evaluation
    name: str
    key: str
    entry: MeasureEntry
    cells: dict[str, str]  # a key for each subset
    has_failed: bool = False


class Study:
    """`locate` gives a benchmark's data, after building it if need be.

    `servers` is None in a dry run. `checks` keeps blind baselines if the cache is off.
    """

    def __init__(
        self,
        design: Design,
        locate: Callable[[BenchmarkDesign], Any],
        store: TextStore,
        cache: Cache,
        checks: Path,
        servers: Servers | None,
    ) -> None:
        self.design, self.store, self._servers = design, store, servers
        self.failed: list[dict[str, str]] = []
        self.skipped: dict[str, str] = {}
        self.benchmarks: dict[BenchmarkDesign, BenchmarkInputs] = {}
        self.setups: dict[str, Setup] = {}
        self.by_model: dict[str, list[Evaluation]] = {}  # in the order of work
        self.measurements: list[Measurement] = []
        for benchmark in design.benchmarks:
            found = None
            # A download or a build may fail. Rows that do not suit the file are bad input.
            with self._noting_failure([benchmark], design.models):
                source = locate(benchmark)
                found = find_benchmark(source) or (find_sources(source) and source)
            if found is not None:
                with about(f"benchmark {benchmark.name}"):
                    self._read(benchmark, found, cache.folder or checks)
        self._check_measured_subsets()
        self._resolver, self.pool = Resolver(design.places.model), ModelPool(cache, "cpu")
        for model in _references_first(design.models):
            self._add_model(model)

    @property
    def evaluations(self) -> list[Evaluation]:
        """In the order of the file's models."""
        return [
            found for model in self.design.models for found in self.by_model.get(model.name, ())
        ]

    @property
    def parts(self) -> list[Part]:
        return [part for evaluation in self.evaluations for part in evaluation.parts]

    @property
    def cells(self) -> int:
        return sum(
            len(benchmark.data.subsets) * len(design.attacks)
            for design, benchmark in self.benchmarks.items()
        )

    def fail(self, work: Part | Measurement, error: str) -> None:
        if not work.has_failed:
            work.has_failed = True
            self._note(work.evaluation.benchmark.name, work.evaluation.model_name, work.name, error)

    def _note(self, benchmark: str, model: str, attack: str, error: str) -> None:
        error = re.sub(r"--(paraphraser-)?api-key-env", "--server URL=VARIABLE", error)
        is_new = all(failure["error"] != error for failure in self.failed)
        if is_new and self._servers is not None:
            notify(f"Going on without {attack} for {model} on {benchmark}: {error}")
        self.failed.append(
            {"benchmark": benchmark, "model": model, "attack": attack, "error": error}
        )

    @contextmanager
    def _noting_failure(
        self, benchmarks: list[BenchmarkDesign], models: list[ModelDesign]
    ) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for benchmark in benchmarks:
                for model in models:
                    for chosen in benchmark.attacks.get(model.name, ()):
                        self._note(benchmark.name, model.name, chosen.name, cause_of(error))

    def _read(self, design: BenchmarkDesign, source: Any, checks: Path) -> None:
        data = load_data(source, design.options.columns, design.selection, self.store)
        if not data.labelled:
            raise InputError(f"{data.name}: a study needs rows with labels")
        for subset in data.subsets:
            name = subset.name
            if len(self.design.benchmarks) > 1:
                subset.name = design.name if name == DEFAULT_SUBSET else f"{design.name}/{name}"
            subset.factors = {"benchmark": design.name, **subset.factors}
        inputs = BenchmarkInputs(design.name, data, design.selection, design.options, checks)
        models = [model for model in self.design.models if model.name in design.attacks]
        inputs.given_scores.check_models({model.name: model.is_control for model in models})
        for model in models:
            attacks = design.attacks[model.name]
            design.attacks[model.name] = with_outside_scores(attacks, inputs.given_scores)
        self.benchmarks[design] = inputs

    def _add_model(self, model: ModelDesign) -> None:
        benchmarks = [design for design in self.benchmarks if model.name in design.attacks]
        with self._noting_failure(benchmarks, [model]):
            options = with_allowed_servers(model.options, self._servers)
            setup = self._resolver.setup(model.name, options, model.is_control)
            attacks = (chosen for design in benchmarks for chosen in design.attacks[model.name])
            if any("reference" in chosen.attack.needs for chosen in attacks):
                [setup] = with_bases_as_references([setup])
            self.setups[model.name] = setup
            lineup = self.pool.lineup(setup)
            for design in benchmarks:
                with self._noting_failure([design], [model]):
                    evaluation = Evaluation(self.benchmarks[design], lineup, self._servers is None)
                    self._add_attacks(evaluation, design, model)
                    if evaluation.parts:
                        self.measurements += self._measurements(evaluation)
                        self.by_model.setdefault(model.name, []).append(evaluation)

    def _add_attacks(
        self, evaluation: Evaluation, design: BenchmarkDesign, model: ModelDesign
    ) -> None:
        for chosen in design.attacks[model.name]:
            if "reference" in chosen.attack.needs and model.reference == model.name:
                continue  # against itself, every score would be 0
            if isinstance(chosen.attack, OutsideScores) and not evaluation.applies(chosen):
                continue
            try:
                if reason := evaluation.reason_to_skip(chosen, may_probe=True):
                    self.skipped[chosen.name] = reason
                else:
                    evaluation.add(chosen)
            except Exception as error:
                self._note(design.name, model.name, chosen.name, cause_of(error))

    def _measurements(self, evaluation: Evaluation) -> Iterator[Measurement]:
        """The first entry that selects a cell's measurement decides its settings."""
        taken = set()
        for entry in self.design.file.measure:
            if not matches(evaluation.model_name, entry.models):
                continue
            for name in entry.measurements:
                # Overlap is a property of the texts, so all models share it.
                owner = evaluation.benchmark.selection if name == "overlap" else evaluation.key
                cells = {
                    subset.name: _key(str(owner), subset.sha256, name, entry.settings.model_dump())
                    for subset in self._selected(entry, evaluation.benchmark)
                    if (name, subset.name) not in taken
                }
                taken |= {(name, subset) for subset in cells}
                if cells:
                    yield Measurement(evaluation, name, _key(evaluation.key, cells), entry, cells)

    def _selected(self, entry: MeasureEntry, benchmark: BenchmarkInputs) -> list[Subset]:
        if not matches(benchmark.name, entry.benchmarks):
            return []
        return [
            subset
            for subset in benchmark.data.subsets
            if matches(subset.name_in_benchmark, entry.subsets)
        ]

    def _check_measured_subsets(self) -> None:
        if self.failed:  # the subsets of a benchmark that failed are unknown
            return
        for entry in self.design.file.measure:
            for pattern in entry.subsets:
                narrowed = entry.model_copy(update={"subsets": [pattern]})
                if not any(self._selected(narrowed, read) for read in self.benchmarks.values()):
                    raise InputError(f"measure.subsets: {pattern!r} matches no subset of the study")


def _references_first(models: list[ModelDesign]) -> list[ModelDesign]:
    """A reference, and then the targets that use it, so that it stays loaded throughout."""
    leaders = [model.reference or model.name for model in models]

    def rank(model: ModelDesign) -> tuple[int, bool]:
        leader = model.reference or model.name
        return leaders.index(leader), leader != model.name

    return sorted(models, key=rank)


def _key(*inputs: object) -> str:
    return fingerprint(inputs)[:20]

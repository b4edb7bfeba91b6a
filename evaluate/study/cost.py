"""What a study would cost, with and without sharing. No weights are loaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from miaforge.core.console import progress
from miaforge.core.errors import cause_of
from miaforge.core.hashing import digests
from miaforge.core.roc import Mask
from miaforge.evaluate.backends.local.placer import Placer, Workload
from miaforge.evaluate.scoring.cutting import count_tokens
from miaforge.evaluate.scoring.evaluation import Evaluation, Part
from miaforge.evaluate.study.opening import Study

_COUNTED_CHARACTERS = 8_000_000  # a larger study is counted on a sample of about this size
_FEWEST_COUNTED = 200  # texts of each benchmark
_OPENING_BYTES = 24  # texts that open alike are sampled together, which keeps their sharing


@dataclass(frozen=True)
class ModelPlan:
    """Tokens through the model, its reference and its shadow models, with an empty cache."""

    model: str
    cells: int
    attacks: int
    parameters: int | None
    tokens_before: int  # if each cell were evaluated alone
    tokens_after: int
    new_tokens: int  # at most; they are a part of `tokens_after`
    seconds: float | None  # None behind an API
    price: float | None  # at most
    placement: str | None  # where a worker on this machine would load it


@dataclass(frozen=True)
class StudyPlan:
    name: str
    cells: int
    models: list[ModelPlan]
    counted_share: float  # of the text
    device: str | None
    matrix_rate: float | None  # FLOP/s
    measured_cells: int
    failed: list[dict[str, str]]
    skipped: dict[str, str]

    @property
    def tokens_before(self) -> int:
        return sum(model.tokens_before for model in self.models)

    @property
    def tokens_after(self) -> int:
        return sum(model.tokens_after for model in self.models)

    @property
    def seconds(self) -> float:
        return sum(model.seconds or 0 for model in self.models)


def plan(study: Study, device: str) -> StudyPlan:
    estimator, models = _Estimator(study), []
    device_name = rate = None
    if any(not evaluation.target.is_paid for evaluation in study.evaluations):
        from miaforge.evaluate.backends.local.hardware import roomiest_device
        from miaforge.evaluate.backends.local.products import matrix_rate

        device_name, rate = matrix_rate(roomiest_device(device))
    for evaluations in study.by_model.values():
        try:
            models.append(estimator.model_plan(evaluations, rate))
        except Exception as error:
            for evaluation in evaluations:
                for part in evaluation.parts:
                    study.fail(part, cause_of(error))
    measured = {(found.evaluation, cell) for found in study.measurements for cell in found.cells}
    return StudyPlan(
        study.design.name,
        study.cells,
        models,
        counted_share=estimator.share,
        device=device_name,
        matrix_rate=rate,
        measured_cells=len(measured),
        failed=study.failed,
        skipped=study.skipped,
    )


class _Estimator:
    """Counts tokens as `evaluate --dry-run` does, on a sample of the texts if they are many."""

    def __init__(self, study: Study) -> None:
        store, self._unit_characters = study.store, study.design.file.unit_characters
        share = min(1, _COUNTED_CHARACTERS / max(1, store.sizes.sum()))
        draws = digests(opening[:_OPENING_BYTES] for opening in store.openings()) / 2.0**64
        self._is_counted = draws <= share
        for benchmark in study.benchmarks.values():
            numbers = benchmark.data.passages.numbers
            highest = np.sort(draws[numbers])[:_FEWEST_COUNTED][-1]
            self._is_counted[numbers] |= draws[numbers] <= highest
        for benchmark in study.benchmarks.values():
            benchmark.surveyed = np.flatnonzero(self._is_counted[benchmark.data.passages.numbers])
        self.share = float(store.sizes[self._is_counted].sum() / max(1, store.sizes.sum()))
        self._counts: dict[str, tuple[Counter[str], Counter[str]]] = {}
        self._answered: set[tuple[str, str]] = set()  # pairs of a model and a benchmark

    def model_plan(self, evaluations: Sequence[Evaluation], rate: float | None) -> ModelPlan:
        lineup = evaluations[0].lineup
        target, reference = lineup.target, lineup.reference
        work = {
            evaluation.benchmark.name: [part.name for part in evaluation.parts]
            for evaluation in evaluations
        }
        # Models of one family count alike.
        family = str([lineup.tokenizing, work, replace(target.options, tokenizer=None)])
        if family not in self._counts:
            self._counts[family] = self._alone(evaluations), self._together(evaluations)
        before, after = (counts.copy() for counts in self._counts[family])
        if reference:
            asked = {(reference.checkpoint.name, benchmark) for benchmark in work}
            if asked <= self._answered:
                after["reference"] = 0
            self._answered |= asked
        self._answered |= {(target.checkpoint.name, benchmark) for benchmark in work}
        target_tokens = _total(after) - after["reference"] - _of_shadows(after)
        flops = 2 * target_tokens * (target.parameters or 0)
        # Training also finds the gradients of the activations and of the weights.
        of_reference = after["reference"] + after["shadow"] + 3 * after["shadow trained"]
        flops += 2 * of_reference * ((reference and reference.parameters) or 0)
        return ModelPlan(
            target.checkpoint.name,
            cells=sum(len(evaluation.benchmark.data.subsets) for evaluation in evaluations),
            attacks=len(set().union(*work.values())),
            parameters=target.parameters,
            tokens_before=_total(before),
            tokens_after=_total(after),
            new_tokens=after["target new"],
            seconds=flops / rate if rate and target.parameters else None,
            price=target.options.price(target_tokens - after["target new"], after["target new"]),
            placement=_placement(evaluations),
        )

    def _alone(self, evaluations: Sequence[Evaluation]) -> Counter[str]:
        """The cost if each cell were evaluated by itself."""
        total: Counter[str] = Counter()
        cells = sum(len(evaluation.benchmark.data.subsets) for evaluation in evaluations)
        with progress("Counting", cells, "cell") as bar:
            for evaluation in evaluations:
                data = evaluation.benchmark.data
                is_counted, sizes = self._is_counted[data.passages.numbers], data.passages.sizes
                tokens: Counter[str] = Counter()
                whole = counted = 0
                for subset in data.subsets:
                    mask = np.zeros(len(sizes), np.bool)
                    mask[subset.passages] = True
                    wanted = dict.fromkeys(evaluation.parts, mask & is_counted)
                    tokens += count_tokens(wanted, self._unit_characters)
                    whole += sizes[mask].sum()
                    counted += sizes[mask & is_counted].sum()
                    bar.update()
                total += _scaled(tokens, whole, counted)
        return total

    def _together(self, evaluations: Sequence[Evaluation]) -> Counter[str]:
        """What each further benchmark adds is scaled by its own share of counted text."""
        total: Counter[str] = Counter()
        earlier: Counter[str] = Counter()
        wanted: dict[Part, Mask] = {}
        for evaluation in evaluations:
            passages = evaluation.benchmark.data.passages
            is_counted, sizes = self._is_counted[passages.numbers], passages.sizes
            wanted |= dict.fromkeys(evaluation.parts, is_counted)
            if self.share < 1 or evaluation is evaluations[-1]:
                so_far = count_tokens(wanted, self._unit_characters)
                total += _scaled(so_far - earlier, sizes.sum(), sizes[is_counted].sum())
                earlier = so_far
        return total


def _placement(evaluations: Sequence[Evaluation]) -> str | None:
    parts = (part for evaluation in evaluations for part in evaluation.parts)
    placer = Placer()
    placer.serve(evaluations[0].lineup)
    placer.workload = Workload(frozenset(part.chosen.attack.access for part in parts))
    return placer.preview()


def _scaled(counts: Counter[str], whole: int, counted: int) -> Counter[str]:
    return Counter({key: round(count * whole / max(counted, 1)) for key, count in counts.items()})


def _total(counts: Counter[str]) -> int:
    keys = ("target", "reference", "target prompt", "target new")
    return sum(counts[key] for key in keys) + _of_shadows(counts)


def _of_shadows(counts: Counter[str]) -> int:
    return counts["shadow trained"] + counts["shadow"]

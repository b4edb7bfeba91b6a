"""Each attack's figures with their error under chance, by cell and as means over subsets."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from miaforge.core.roc import Floats
from miaforge.core.runs import FPRS, canary_subsets
from miaforge.core.scores import CellKey
from miaforge.evaluate.report.reading import ScoredRows
from miaforge.validity.statistics import BUCKETS, RankSum
from miaforge.validity.verdict import FEWEST_GROUPS, FEWEST_ROWS

Z95 = 1.959964
Cells = Iterable[tuple[CellKey, dict[str, ScoredRows]]]


class Estimate(NamedTuple):
    value: float
    low: float = math.nan  # of the 95% interval
    high: float = math.nan

    def floor(self, z: float) -> float:
        """The lower end of an interval of z standard errors."""
        return self.value - (self.value - self.low) * z / Z95


@dataclass(slots=True, eq=False)
class Result:
    """One attack on one model: on a subset or, if that is None, averaged over several."""

    run: int
    subset: str | None
    model: str
    attack: str
    auroc: Estimate
    blind: float
    above_blind: Estimate
    matched: Estimate
    tprs: tuple[float, ...]
    unresolved: str
    scored: tuple[int, int]  # members and non-members
    missing: tuple[int, int]
    refused: tuple[int, int]
    truncated: int
    verdict: str
    labels_hold: str
    fluency_status: str  # as in validity/findings.py; empty if not needed so far, or "outdated"
    fluency: float  # the small model's AUROC
    fluency_margin: Estimate  # how far the attack lies above what that could explain
    tuned: str = ""  # the settings, if validation rows chose them
    is_fitted: bool = False  # the attack learnt from these rows' labels, out of fold
    has_random_labels: bool = False
    has_coins: bool = False  # the rows are canaries
    averaged: tuple[str, ...] = ()
    error: float = math.nan  # of the AUROC if labels were random; NaN with too few rows to test
    control: "Result | None" = None
    standing: str = ""  # none in an audit, whose conclusion has a test of its own
    doubts: tuple[str, ...] = ()
    inputs: tuple[str, str] | None = None  # the subset's content hash and the model's revision

    @property
    def cell(self) -> object:
        """The same for one model on one subset, in whichever run."""
        return self.subset, self.model, self.inputs or self.run

    @property
    def subsets(self) -> int:
        return len(self.averaged) or 1

    @property
    def is_control(self) -> bool:
        return self.labels_hold == "control"

    @property
    def lead(self) -> float:
        """Standard errors above chance."""
        return (self.auroc.value - 0.5) / self.error if self.error > 1e-12 else 0.0

    @property
    def kept(self) -> list[float]:
        """The share of each class that has a score."""
        return [a / max(a + b, 1) for a, b in zip(self.scored, self.missing, strict=True)]


@dataclass
class _Pool:
    """The cells of a mean, and each bucket's share of their distance from chance."""

    cells: list[Result] = field(default_factory=list)
    parts: Floats = field(default_factory=lambda: np.zeros(BUCKETS))
    least_variance: float = 0.0


def results_of(
    metric_rows: Sequence[dict[str, Any]], scores: Cells, number: int = 0, is_tuned: bool = False
) -> list[Result]:
    """One for each row of the metrics, then the means if there are several subsets.

    `number` is the run's place among those of the page.
    """
    cells = {
        (row["subset"], row["model"], row["attack"]): _result(number, row, is_tuned)
        for row in metric_rows
    }
    pools: dict[tuple[str, str, bool], _Pool] = defaultdict(_Pool)
    of_canaries = canary_subsets(metric_rows)
    for (subset, model), samples in scores:
        for attack, sample in samples.items():
            if result := cells.get((subset, model, attack)):
                result.has_coins = subset in of_canaries
                # One kind of canary shows the typical risk and one the worst: they have no mean.
                pool = pools[model, attack, result.verdict == "leaky"]
                _test(result, sample, _Pool() if result.has_coins else pool)
    results = list(cells.values())
    if len({result.subset for result in results}) > 1:
        # Leaky subsets would taint a mean, so they count only where there are no others.
        sound = {model for (model, _, leaky), pool in pools.items() if pool.cells and not leaky}
        results += [
            _mean(pool)
            for (model, _, leaky), pool in pools.items()
            if len(pool.cells) > 1 and not (leaky and model in sound)
        ]
    # A control that is also the reference meets itself, and ties every row: it says nothing.
    of_controls = (result for result in results if result.is_control and result.error != 0)
    controls = {
        (control.subset, control.attack): control
        for control in sorted(of_controls, key=lambda control: control.lead)
    }
    for result in results:
        result.control = None if result.is_control else controls.get((result.subset, result.attack))
    return results


def _result(run: int, row: dict[str, Any], is_tuned: bool) -> Result:
    def estimate(name: str) -> Estimate:
        return Estimate(*(row.get(name + end, math.nan) for end in ("", "_low", "_high")))

    def count(name: str) -> int:
        return int(row[name]) if row.get(name, 0) > 0 else 0

    def counts(suffix: str) -> tuple[int, int]:
        return count(f"members{suffix}"), count(f"nonmembers{suffix}")

    settings = json.loads(row["settings"]) if is_tuned else {}
    is_outdated = "fluency" not in row  # the first release had no fluency baseline
    return Result(
        run=run,
        subset=row["subset"],
        model=row["model"],
        attack=row["attack"],
        auroc=estimate("auroc"),
        blind=row["blind_auroc"],
        above_blind=estimate("above_blind"),
        matched=estimate("matched_auroc"),
        tprs=tuple(row[name] for name in FPRS),
        unresolved=row["tpr_unresolved"],
        scored=counts(""),
        missing=counts("_missing"),
        refused=counts("_refused"),
        truncated=count("truncated"),
        verdict="inconclusive" if is_outdated and row["verdict"] == "clean" else row["verdict"],
        labels_hold=row["labels_hold"],
        fluency_status=row.get("fluency", "outdated"),
        fluency=row.get("fluency_auroc", math.nan),
        fluency_margin=estimate("fluency_margin"),
        tuned=" ".join(f"{k}={v}" for k, v in settings.items() if isinstance(v, float)),
        is_fitted=row.get("fitted") == "yes",
        has_random_labels=row.get("random_labels") == "yes",
    )


def _test(result: Result, sample: ScoredRows, pool: _Pool) -> None:
    """Set the result's error under chance, and add it to its mean, if it has enough rows."""
    for side in (sample.is_member, ~sample.is_member):
        groups = sample.groups[side]
        if len(groups) < FEWEST_ROWS or np.count_nonzero(np.bincount(groups) > 0) < FEWEST_GROUPS:
            return
    rank_sum = RankSum.of(sample.scores, sample.is_member, sample.groups, result.is_fitted)
    result.error = rank_sum.error
    pool.cells.append(result)
    np.add.at(pool.parts, sample.buckets, rank_sum.deviations)
    pool.least_variance += rank_sum.least_variance


def _mean(pool: _Pool) -> Result:
    cells, first = pool.cells, pool.cells[0]
    error = math.sqrt(max(float(np.square(pool.parts).sum()), pool.least_variance)) / len(cells)
    auroc = _average(cell.auroc.value for cell in cells)
    # The other figures rest on the same documents, so averaging narrows their intervals alike.
    narrowing = error / (_average(cell.error for cell in cells) or 1)

    def narrowed(estimates: Sequence[Estimate]) -> Estimate:
        value, *ends = map(_average, zip(*estimates, strict=True))
        return Estimate(value, *(value + (end - value) * narrowing for end in ends))

    def total(pairs: Sequence[tuple[int, int]]) -> tuple[int, int]:
        return sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)

    verdicts, scopes = {cell.verdict for cell in cells}, {cell.labels_hold for cell in cells}
    # A mean is checked for fluency only if each of its cells is.
    gaps = sorted({cell.fluency_status for cell in cells} - {"checked"})
    return Result(
        run=first.run,
        subset=None,
        model=first.model,
        attack=first.attack,
        auroc=Estimate(auroc, max(auroc - Z95 * error, 0.0), min(auroc + Z95 * error, 1.0)),
        blind=_average(cell.blind for cell in cells),
        above_blind=narrowed([cell.above_blind for cell in cells]),
        matched=narrowed([cell.matched for cell in cells]),
        tprs=tuple(map(_average, zip(*(cell.tprs for cell in cells), strict=True))),
        unresolved=max((cell.unresolved for cell in cells), key=len),
        scored=total([cell.scored for cell in cells]),
        missing=total([cell.missing for cell in cells]),
        refused=total([cell.refused for cell in cells]),
        truncated=sum(cell.truncated for cell in cells),
        verdict=first.verdict if len(verdicts) == 1 else "inconclusive",
        labels_hold="not known" if "not known" in scopes else first.labels_hold,
        fluency_status=gaps[0] if gaps else "checked",
        fluency=_average(cell.fluency for cell in cells),
        fluency_margin=narrowed([cell.fluency_margin for cell in cells]),
        is_fitted=first.is_fitted,
        has_random_labels=all(cell.has_random_labels for cell in cells),
        averaged=tuple(cell.subset or "" for cell in cells),
        error=error,
    )


def _average(values: Iterable[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan

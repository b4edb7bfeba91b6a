"""Paired differences between two AUROCs of the same rows, in a subset and averaged over several."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from miaforge.core.roc import CROSS_VALIDATION_VARIANCE, Auroc, Floats, Mask
from miaforge.core.scores import CellReader
from miaforge.evaluate.report.results import Estimate
from miaforge.validity.statistics import BUCKETS, buckets_of


class Scorer(NamedTuple):
    """One attack on one model, in the run of this number."""

    run: int
    model: str
    attack: str
    is_fitted: bool = False


class SharedSubset(NamedTuple):
    """The names of the same rows in the first scorer's run and in the second's."""

    first: str
    second: str


@dataclass(frozen=True)
class Pairing:
    """What to compare."""

    first: Scorer
    second: Scorer
    subsets: tuple[SharedSubset, ...]  # one by one
    averaged: tuple[SharedSubset, ...] = ()  # in a mean

    @property
    def comparisons(self) -> int:
        return len(self.subsets) + bool(self.averaged)


@dataclass(frozen=True)
class Difference:
    """On the rows that both scored. Too few units leave the interval undefined."""

    pairing: Pairing
    subset: str | None  # None for a mean
    subsets: int
    aurocs: tuple[float, float]
    estimate: Estimate  # the first less the second
    members: int
    nonmembers: int


def paired_difference(first: Auroc, second: Auroc, is_fitted: bool, level: float) -> Estimate:
    """The first AUROC less the second, with an interval that misses at the rate `level`.

    If either `is_fitted` out of fold, the variance of the difference is doubled.
    """
    lead, low, high = first.lead_over(second, level=1 - level)
    widening = math.sqrt(CROSS_VALIDATION_VARIANCE) if is_fitted else 1.0
    ends = (np.clip(lead + widening * (end - lead), -1, 1) for end in (low, high))
    return Estimate(lead, *map(float, ends))


def differences(
    pairings: Iterable[Pairing], readers: Sequence[CellReader], level: float
) -> Iterator[Difference]:
    """Only two cells are in memory at a time.

    Args:
        pairings: What to compare.
        readers: For each run, by its number.
        level: The rate at which each interval may miss, already adjusted for their number.
    """
    by_models = defaultdict(list)
    for pairing in pairings:
        by_models[pairing.first[:2], pairing.second[:2]].append(pairing)
    for same_models in by_models.values():
        yield from _between_models(same_models, readers, level)


def _between_models(
    pairings: list[Pairing], readers: Sequence[CellReader], level: float
) -> Iterator[Difference]:
    """The pairings are all between the same two models, which may be one."""
    means = [_MeanOverSubsets() if pairing.averaged else None for pairing in pairings]
    by_subset = defaultdict(list)
    for pairing, mean in zip(pairings, means, strict=True):
        alone, averaged = set(pairing.subsets), set(pairing.averaged)
        for subset in dict.fromkeys(pairing.subsets + pairing.averaged):
            by_subset[subset].append(
                (pairing, subset in alone, mean if subset in averaged else None)
            )
    first, second = pairings[0].first, pairings[0].second
    for subset, wanted in by_subset.items():
        table = other_table = readers[first.run].cell((subset.first, first.model), with_ids=True)
        if first[:2] != second[:2]:
            other_table = readers[second.run].cell((subset.second, second.model), with_ids=True)
        rows = _PairedRows(table, other_table)
        for pairing, is_wanted_alone, mean in wanted:
            measured = rows.measure(pairing.first.attack, pairing.second.attack)
            if mean and not math.isnan(measured.aurocs[0].effective_units[0]):
                mean.add(measured, rows)
            if is_wanted_alone:
                yield _difference(pairing, subset.first, 1, measured, level)
    for pairing, mean in zip(pairings, means, strict=True):
        if mean and mean.count:
            yield _difference(pairing, None, mean.count, mean.measured(), level)


class _Measured(NamedTuple):
    aurocs: tuple[Auroc, Auroc]
    rows_by_unit: Floats  # members, then non-members


def _difference(
    pairing: Pairing, subset: str | None, subsets: int, measured: _Measured, level: float
) -> Difference:
    first, second = measured.aurocs
    is_fitted = pairing.first.is_fitted or pairing.second.is_fitted
    estimate = paired_difference(first, second, is_fitted, level)
    members, nonmembers = map(int, measured.rows_by_unit.sum(axis=1))
    aurocs = first.value, second.value
    return Difference(pairing, subset, subsets, aurocs, estimate, members, nonmembers)


class _PairedRows:
    """The rows of one cell, with its own scores and another cell's, matched by id."""

    def __init__(self, table: pa.Table, other_table: pa.Table) -> None:
        row_ids = table["id"].chunk(0)
        places = np.full(len(row_ids.dictionary), -1)  # of some row with each id
        places[row_ids.indices.to_numpy()] = np.arange(len(table))
        ids, rows = row_ids.dictionary.filter(places >= 0), table.take(places[places >= 0])
        self._is_member: Mask = pc.equal(rows["label"], 1).fill_null(False).to_numpy()
        groups = rows["group"].chunk(0)
        used, self._units = np.unique(groups.indices.to_numpy(), return_inverse=True)
        self.buckets = buckets_of(groups.dictionary)[used]  # of each unit
        self._scores = _by_attack(table, ids)
        self._other_scores = self._scores if other_table is table else _by_attack(other_table, ids)
        self._aurocs: dict[tuple[int, bytes], Auroc] = {}

    def measure(self, attack: str, other_attack: str) -> _Measured:
        first, second = self._scores[attack], self._other_scores[other_attack]
        has_both = ~np.isnan(first) & ~np.isnan(second)
        counts = [
            np.bincount(self._units, has_both & side, len(self.buckets))
            for side in (self._is_member, ~self._is_member)
        ]
        aurocs = self._auroc(first, has_both), self._auroc(second, has_both)
        return _Measured(aurocs, np.array(counts))

    def _auroc(self, scores: Floats, kept: Mask) -> Auroc:
        """Attacks mostly score the same rows, so each is measured once for all its pairs."""
        key = id(scores), np.packbits(kept).tobytes()
        if key not in self._aurocs:
            kept_scores = np.where(kept, scores, np.nan)
            self._aurocs[key] = Auroc.of(kept_scores, self._is_member, self._units)
        return self._aurocs[key]


def _by_attack(table: pa.Table, ids: pa.Array) -> dict[str, Floats]:
    """Each attack's scores of these ids, with NaN where it has none."""
    row_ids, attacks = table["id"].chunk(0), table["attack"].chunk(0)
    places = pc.index_in(row_ids.dictionary, ids).fill_null(len(ids)).take(row_ids.indices)
    scores = np.full((len(attacks.dictionary), len(ids) + 1), np.nan)  # the last is for other ids
    scores[attacks.indices.to_numpy(), places] = table["score"].fill_null(np.nan).to_numpy()
    return dict(zip(attacks.dictionary.to_pylist(), scores[:, :-1], strict=True))


@dataclass
class _MeanOverSubsets:
    """Adds up errors by bucket of units, so that a document in several subsets counts once."""

    count: int = 0
    values: Floats = field(default_factory=lambda: np.zeros(2))
    deviations: Floats = field(default_factory=lambda: np.zeros((2, BUCKETS)))
    rows: NDArray[np.float32] = field(default_factory=lambda: np.zeros((2, BUCKETS), np.float32))

    def add(self, measured: _Measured, rows: _PairedRows) -> None:
        self.count += 1
        for side, auroc in enumerate(measured.aurocs):
            self.values[side] += auroc.value
            np.add.at(self.deviations[side], rows.buckets, auroc.deviations)
        for label, counts in enumerate(measured.rows_by_unit):
            np.add.at(self.rows[label], rows.buckets, counts.astype(np.float32))

    def measured(self) -> _Measured:
        rows = self.rows.astype(np.float64)
        members, nonmembers = rows.sum(axis=1) ** 2 / np.square(rows).sum(axis=1)
        first, second = (
            Auroc(float(value / self.count), deviations / self.count, (members, nonmembers))
            for value, deviations in zip(self.values, self.deviations, strict=True)
        )
        return _Measured((first, second), rows)

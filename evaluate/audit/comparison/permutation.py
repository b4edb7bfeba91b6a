"""Permutation tests between two sets of documents.

A test shuffles which documents are called suspect, so its level holds for any number of them and
any shape of scores. Labels are shuffled within strata: groups of documents that are alike.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from miaforge.core.roc import Floats, Mask

Indexes = NDArray[np.intp]
# From labellings, one to a row with 1 for suspect, to a value for each; higher is more extreme.
Statistic = Callable[[Floats], Floats]

_SHUFFLES_AT_ONCE, _LABELS_AT_ONCE = 250, 2_000_000
_ENOUGH_AS_EXTREME = 100  # shuffles; after so many, more would hardly change the p-value
_TAIL_SHUFFLES = 20  # that are expected beyond the level, when that point is estimated
_POWER_Z = 0.8416  # four times in five
_EVERY_CUT_UP_TO = 16


@dataclass(frozen=True)
class Labels:
    """Which documents are suspect, and how those labels are shuffled."""

    suspect: Mask
    strata: Indexes
    seed: int

    @cached_property
    def stratum_rows(self) -> list[Indexes]:
        return [np.flatnonzero(self.strata == stratum) for stratum in np.unique(self.strata)]

    @property
    def effective_size(self) -> float:
        """The documents in each of two equal sets that would give a mean as precise."""
        shares = [(len(rows), self.suspect[rows].mean()) for rows in self.stratum_rows]
        return float(sum(2 * count * share * (1 - share) for count, share in shares))

    def centred(self, values: Floats) -> Floats:
        """Each document's row, less the mean of its stratum."""
        centred = np.array(values, np.float64)
        for rows in self.stratum_rows:
            centred[rows] -= centred[rows].mean(axis=0)
        return centred

    def shuffles(self, count: int) -> Iterator[Floats]:
        """At least `count` labellings, in blocks."""
        random = np.random.default_rng(self.seed)
        size = min(_SHUFFLES_AT_ONCE, math.ceil(_LABELS_AT_ONCE / len(self.suspect)))
        for _ in range(math.ceil(count / size)):
            block = np.tile(self.suspect.astype(np.float64), (size, 1))
            for rows in self.stratum_rows:
                block[:, rows] = random.permuted(block[:, rows], axis=1)
            yield block

    def p_value(self, statistic: Statistic, shuffles: int = 2000) -> float:
        """The sequential p-value of Besag and Clifford: it stops early if nothing stands out."""
        observed = statistic(self.suspect[None].astype(np.float64))[0]
        tried = as_extreme = 0
        for block in self.shuffles(shuffles):
            places = np.flatnonzero(statistic(block) >= observed - 1e-9 * abs(observed))
            if as_extreme + len(places) >= _ENOUGH_AS_EXTREME:
                last = int(places[_ENOUGH_AS_EXTREME - as_extreme - 1])
                return _ENOUGH_AS_EXTREME / (tried + last + 1)
            tried, as_extreme = tried + len(block), as_extreme + len(places)
        return (as_extreme + 1) / (tried + 1)


class Detectable(NamedTuple):
    """What a test would find.

    Attributes:
        auroc: The AUROC between documents that it would find four times in five.
        documents: The fewest suspects that it would find if they outscored all other documents,
            or None if no number would do.
    """

    auroc: float
    documents: int | None


class HigherScores:
    """Whether suspects score higher: on average in any column, or at the top of the columns' mean.

    Each way of looking gives minus the logarithm of a rough p-value, and the statistic is the
    largest. Shuffling that maximum accounts for having looked in all those ways.
    """

    def __init__(self, scores: Floats, labels: Labels) -> None:
        self._labels = labels
        self._scores = labels.centred(np.column_stack([scores, scores.mean(axis=1)]))
        self._count, self._suspects = len(scores), int(labels.suspect.sum())
        self._cuts = _cuts(min(self._suspects, self._count // 2))
        self._surprises = _top_surprises(self._cuts, self._count, self._suspects)
        # The documents come sorted by set, so their order must not break ties.
        tie_breaks = np.random.default_rng(labels.seed + 1).permutation(self._count)
        ranks = np.argsort(np.lexsort([tie_breaks, -self._scores[:, -1]]))
        self._is_in_top = (ranks[:, None] < self._cuts).astype(np.float64)

    def __call__(self, labellings: Floats) -> Floats:
        return np.maximum(self.on_average(labellings), self.at_the_top(labellings))

    def on_average(self, labellings: Floats) -> Floats:
        """By Welch's t, which allows for sets that differ in size and spread."""
        squares = self._scores**2
        means, squared_errors = [], []
        for side, count in (
            (labellings, self._suspects),
            (1 - labellings, self._count - self._suspects),
        ):
            mean = side @ self._scores / count
            means.append(mean)
            squared_errors.append((side @ squares / count - mean**2) / (count - 1))
        t = (means[0] - means[1]) / np.sqrt(np.maximum(np.add(*squared_errors), 1e-18))
        return np.asarray(-np.log(special.stdtr(self._count - 2, -t.max(axis=1)) + 1e-300))

    def at_the_top(self, labellings: Floats) -> Floats:
        """By how many of the highest documents are suspects, wherever the line is drawn."""
        in_top = (labellings @ self._is_in_top).astype(np.intp)
        return np.asarray(self._surprises[np.arange(len(self._cuts)), in_top].max(axis=1))

    def detectable(self, level: float) -> Detectable:
        shuffles = self._labels.shuffles(math.ceil(_TAIL_SHUFFLES / level))
        by_chance = np.concatenate(list(map(self, shuffles)))
        needed = np.quantile(by_chance, 1 - level, method="higher")
        t = -special.stdtrit(self._count - 2, math.exp(-needed))
        auroc = special.ndtr((t + _POWER_Z) / math.sqrt(self._labels.effective_size))
        enough = self._cuts[self._surprises[np.arange(len(self._cuts)), self._cuts] > needed]
        return Detectable(float(auroc), int(enough[0]) if len(enough) else None)


def _cuts(largest: int) -> Indexes:
    """The sizes of the top that are tried."""
    cuts = list(range(1, min(largest, _EVERY_CUT_UP_TO) + 1))
    while cuts[-1] * 3 // 2 <= largest:
        cuts.append(cuts[-1] * 3 // 2)
    return np.array(cuts, np.intp)


def _top_surprises(cuts: Indexes, documents: int, suspects: int) -> Floats:
    """For each cut and count: minus the log-chance of at least so many suspects above the cut."""

    def log_ways(total: int, chosen: Indexes) -> Floats:
        """Minus infinity where there is no way."""
        orders = special.gammaln(chosen + 1) + special.gammaln(total - chosen + 1)
        return np.asarray(special.gammaln(total + 1) - orders)

    counts, sizes = np.arange(cuts[-1] + 1), cuts[:, None]
    exactly = log_ways(suspects, counts) + log_ways(documents - suspects, sizes - counts)
    at_least = np.logaddexp.accumulate(exactly[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(log_ways(documents, sizes) - at_least)

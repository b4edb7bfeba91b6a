"""ROC statistics. A higher score means member; a NaN score is a missing one."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

FEWEST_UNITS = 5  # in each class; with fewer, an interval is withheld
# A sample can miss the few units that would be ranked wrongly, and then shows too little variance.
# It is therefore pooled with this many imagined units, which vary as units do at chance.
_PRIOR_UNITS = 1.0
# In cross-validation each pair of rows meets twice, once with either as the training row. That
# doubles the variance of the AUROC, which the rows themselves do not show.
CROSS_VALIDATION_VARIANCE = 2.0
Floats = NDArray[np.float64]
Mask = NDArray[np.bool]
Interval = tuple[float, float]


def auroc(scores: ArrayLike, labels: ArrayLike) -> float:
    """P(member > non-member) + P(tie) / 2, or NaN if a class has no score."""
    values = np.asarray(scores, np.float64)
    scored = ~np.isnan(values)
    wins, pairs = _comparisons(values[scored], np.asarray(labels, np.bool)[scored], None)
    return float(wins.sum() / pairs.sum()) if pairs.any() else math.nan


def tprs_at_fprs(scores: ArrayLike, labels: ArrayLike, fprs: Collection[float]) -> list[float]:
    """For each rate, the highest TPR of any threshold with no higher FPR. Ties are never split."""
    values, is_member = np.asarray(scores, np.float64), np.asarray(labels, np.bool)
    members, others = (values[~np.isnan(values) & mask] for mask in (is_member, ~is_member))
    if not len(members) or not len(others):
        return [math.nan] * len(fprs)
    descending = np.sort(others)[::-1]
    allowed_counts = (int(fpr * len(others) + 1e-9) for fpr in fprs)
    return [
        int(np.count_nonzero(members > descending[allowed])) / len(members)
        if allowed < len(others)
        else 1.0
        for allowed in allowed_counts
    ]


@dataclass(frozen=True)
class Auroc:
    """An AUROC with its sampling error, for rows that come in independent units."""

    value: float
    deviations: Floats  # each unit's pull on the value; their squares add up to its variance
    # In each class, the number of equal units that would weigh as these do. NaN with too few.
    effective_units: tuple[float, float]
    variance_factor: float = 1.0

    @classmethod
    def of(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        units: NDArray[np.integer],
        strata: NDArray[np.integer] | None = None,
    ) -> "Auroc":
        """Measure one scorer.

        Args:
            scores: A score for each row.
            labels: True for members.
            units: Each row's unit, as `unit_numbers` gives them. A unit may hold both classes.
            strata: A number for each row. Members then meet only non-members of their stratum.
        """
        values, unit_count = np.asarray(scores, np.float64), int(units.max(initial=0)) + 1
        scored = ~np.isnan(values)
        is_member, units = np.asarray(labels, np.bool)[scored], units[scored]
        wins, pairs = _comparisons(
            values[scored], is_member, None if strata is None else strata[scored]
        )
        total = pairs.sum() / 2  # each pair is counted at both of its rows
        value = float(wins.sum() / pairs.sum()) if total else math.nan
        by_class = np.bincount(units + unit_count * ~is_member, pairs, 2 * unit_count)
        shares = by_class.reshape(2, -1) / max(total, 1)
        if np.count_nonzero(shares, axis=1).min() < FEWEST_UNITS:
            return cls(value, np.zeros(unit_count), (math.nan, math.nan))
        # DeLong's placements, summed by unit. A heavy unit draws the value towards itself and so
        # hides part of its own deviation, which the last factor restores.
        pulls = np.bincount(units, wins - value * pairs, unit_count) / total
        members, nonmembers = 1 / np.square(shares).sum(axis=1)
        return cls(value, pulls / np.sqrt(1 - shares.max(axis=0)), (members, nonmembers))

    def cross_validated(self, is_out_of_fold: bool = True) -> "Auroc":
        """The same AUROC, with the larger variance of out-of-fold scores if it came from such."""
        return replace(self, variance_factor=CROSS_VALIDATION_VARIANCE) if is_out_of_fold else self

    def interval(self, level: float = 0.95) -> Interval:
        """Wilson's interval at the sample size that the variance implies, or NaN if withheld."""
        members, nonmembers = self.effective_units
        if math.isnan(members):
            return math.nan, math.nan
        value, scarcity = self.value, 1 / members + 1 / nonmembers
        # At chance, value * (1 - value) is 1/4 and the variance is at most scarcity / 12.
        prior = _PRIOR_UNITS * scarcity / 2
        variance = float(np.square(self.deviations).sum()) + prior * scarcity / 12
        inverse_size = self.variance_factor * variance / (value * (1 - value) + prior / 4)
        # Welch's degrees of freedom, if units vary alike in both classes.
        freedom = scarcity**2 / sum(1 / (n**2 * max(n - 1, 1)) for n in (members, nonmembers))
        reach = _student_quantile((1 + level) / 2, freedom + _PRIOR_UNITS) ** 2 * inverse_size
        centre = (value + reach / 2) / (1 + reach)
        half_width = math.sqrt(reach * value * (1 - value) + reach**2 / 4) / (1 + reach)
        return max(min(centre - half_width, value), 0.0), min(max(centre + half_width, value), 1.0)

    def lead_over(
        self, other: "Auroc", floor: float = 0.0, level: float = 0.95
    ) -> tuple[float, float, float]:
        """How far this lies above another AUROC of the same units, with its interval.

        `other` counts as `floor` if it is lower. The interval is built from those of the two
        AUROCs and their correlation, so it too holds near 1.
        """
        other_low, other_high = other.interval(level)
        bar, bar_high = np.maximum([other.value, other_high], floor).tolist()
        low, high = self.interval(level)
        scale = math.sqrt(self._variance * other._variance)
        correlation = float((self.deviations * other.deviations).sum()) / scale if scale else 0.0

        def margin(first: float, second: float) -> float:
            return math.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0.0))

        lead = self.value - bar
        # The lead is the smaller of those over `other` and over the floor, and so is its upper end.
        over_other = self.value - other.value + margin(high - self.value, other.value - other_low)
        upper = float(np.minimum(over_other, high - floor))
        return lead, lead - margin(self.value - low, bar_high - bar), upper

    @property
    def _variance(self) -> float:
        return float(np.square(self.deviations).sum()) * self.variance_factor


def unit_numbers(units: ArrayLike) -> NDArray[np.intp]:
    """Number the distinct names of units from 0."""
    return np.unique(np.asarray(units), return_inverse=True)[1]


def _comparisons(
    scores: Floats, is_member: Mask, strata: NDArray[np.integer] | None
) -> tuple[Floats, Floats]:
    """For each row, how many of its pairs with the other class the member wins, and of how many."""
    levels = np.unique(scores, return_inverse=True)[1]
    if strata is None:
        strata = np.zeros(len(scores), np.intp)
    else:
        levels = np.unique(strata * len(scores) + levels, return_inverse=True)[1]
    # Counts have a place for each level or stratum and class. A row looks up the other class.
    at_level = np.bincount(2 * levels + is_member, minlength=2 * len(scores)).reshape(-1, 2)
    stratum_count = int(strata.max(initial=0)) + 1
    in_stratum = np.bincount(2 * strata + is_member, minlength=2 * stratum_count).reshape(-1, 2)
    other_at_level, other_in_stratum = 2 * levels + ~is_member, 2 * strata + ~is_member
    below = (at_level.cumsum(axis=0) - at_level / 2).take(other_at_level)
    below -= (in_stratum.cumsum(axis=0) - in_stratum).take(other_in_stratum)
    pairs = in_stratum.take(other_in_stratum).astype(np.float64)
    return np.where(is_member, below, pairs - below), pairs


def _student_quantile(probability: float, freedom: float) -> float:
    """Within 2% from three degrees of freedom on, and without the time to import SciPy."""
    z = NormalDist().inv_cdf(probability)
    first, second = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96
    third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + first / freedom + second / freedom**2 + third / freedom**3

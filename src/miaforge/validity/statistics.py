"""How far an AUROC is from chance, when rows come in units."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from miaforge.core.hashing import Hashes, span_digests, string_buffers
from miaforge.core.roc import CROSS_VALIDATION_VARIANCE, Auroc, Floats, Mask, unit_numbers
from miaforge.validity.findings import Baseline

# A 90% interval inside a margin is the usual test of equivalence at the 5% level.
_LEVEL = 0.9
# Units are hashed into buckets, so that subsets' errors add up in fixed memory. A document that
# several subsets hold lands in one bucket, and merging unrelated units keeps a test valid.
BUCKETS = 1 << 14


def buckets_of(names: pa.StringArray) -> NDArray[np.intp]:
    return buckets_of_digests(span_digests(*string_buffers(names)))


def buckets_of_digests(digests: Hashes) -> NDArray[np.intp]:
    return (digests % BUCKETS).astype(np.intp)


def midranks(values: ArrayLike) -> Floats:
    """For each value, the share of values below it, with ties as halves."""
    _, at, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[at] / len(at))


def class_weights(is_member: Mask) -> Floats:
    """Weights that sum to 1 over the members and to -1 over the others."""
    members = int(np.count_nonzero(is_member))
    return np.where(is_member, 1 / max(members, 1), -1 / max(len(is_member) - members, 1))


@dataclass(frozen=True)
class RankSum:
    """A self-normalised rank sum: unlike a bootstrap, it holds far in the tail with few units."""

    lead: float  # the AUROC less 0.5
    error: float  # its standard error if the labels were random
    deviations: Floats  # each row's; the squares of the units' totals add up to the variance
    least_variance: float

    @classmethod
    def of(
        cls, scores: Floats, is_member: Mask, units: NDArray[np.integer], cross_validated: bool
    ) -> "RankSum":
        """Test one scorer against chance.

        Args:
            scores: A score for each row.
            is_member: Both classes must have rows.
            units: Each row's unit, numbered from 0.
            cross_validated: Whether the classifier behind the scores learnt from these same rows.
        """
        weights, ranks = class_weights(is_member), midranks(scores) - 0.5
        lead = float((weights * ranks).sum())
        if cross_validated:
            ranks *= math.sqrt(CROSS_VALIDATION_VARIANCE)
        # At chance, a unit's total is as likely to be negative as positive.
        variance = float(np.square(np.bincount(units, weights * ranks)).sum())
        # A small class may miss the rare scores among many ties, and then understates its
        # variance. That of shuffled labels is a floor, except in units that hold both classes.
        is_mixed = (np.bincount(units, is_member) > 0) & (np.bincount(units, ~is_member) > 0)
        least = float(np.square(weights[~is_mixed[units]]).sum() * np.square(ranks).mean())
        return cls(lead, math.sqrt(max(variance, least)), weights * ranks, least)


def measure(
    scores: Floats, is_member: Mask, units: ArrayLike, cross_validated: bool = True
) -> Baseline:
    """The AUROC with its 90% interval, and its test against chance."""
    unit_of = unit_numbers(units)
    rank_sum = RankSum.of(scores, is_member, unit_of, cross_validated)
    lead, error = rank_sum.lead, rank_sum.error
    p_value = math.erfc(abs(lead) / error / math.sqrt(2)) if error > 1e-12 else 1.0
    auroc = Auroc.of(scores, is_member, unit_of).cross_validated(cross_validated)
    low, high = auroc.interval(_LEVEL)
    if math.isnan(low):
        low, high = 0.0, 1.0
    return Baseline(
        auroc=round(0.5 + lead, 12),
        low=round(low, 6),
        high=round(high, 6),
        p_value=float(f"{p_value:.4g}"),
        chance_error=round(error, 6),
    )

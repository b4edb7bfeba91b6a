"""Taking set numbers of rows from strata, evenly over sources, by keyed hash."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from miaforge.core.hashing import Hashes
from miaforge.core.roc import Mask

Codes = NDArray[np.int64]
# Where the classes are equal in every combination of these columns, they stay so.
MATCHED_ON = ("bin", "band", "wrapping")


def codes(column: pa.ChunkedArray) -> Codes:
    """Number a column's values in sorted order, so that the order of rows does not show."""
    return np.asarray(pc.rank(column, tiebreaker="dense"), np.int64) - 1


def combine(*columns: NDArray[np.generic]) -> Codes:
    """Number the distinct combinations of some columns' values, in sorted order."""
    codes = np.zeros(len(columns[0]), np.int64)
    for position, column in enumerate(columns):
        values, inverse = np.unique(column, return_inverse=True)
        if position == 0:
            codes = inverse
        elif len(values) > 1:
            codes = np.unique(codes * len(values) + inverse, return_inverse=True)[1]
    return codes


def ranks(strata: Codes, *order: NDArray[np.generic]) -> Codes:
    """Each row's place in its stratum, when sorted by the columns of `order`."""
    rows = np.lexsort((*reversed(order), strata))
    sizes = np.bincount(strata)
    places = np.empty(len(rows), np.int64)
    places[rows] = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places


def take_evenly(
    strata: Codes, sources: Codes, keys: Hashes, quotas: Codes, head_start: Codes | int = 0
) -> Mask:
    """Fill each stratum's quota with the smallest keys, going round its sources in turn.

    A row's `head_start` is the number of turns that its source has had already.
    """
    if (np.bincount(strata, minlength=len(quotas)) <= quotas).all():
        return np.ones(len(strata), np.bool)
    turns = ranks(combine(strata, sources), keys) + head_start
    return ranks(strata, turns, keys) < quotas[strata]


def common_counts(strata: Codes, is_member: Mask, size: int) -> Codes:
    """In each of `size` strata, the count of the smaller class."""
    members, nonmembers = (
        np.bincount(strata[side], minlength=size) for side in (is_member, ~is_member)
    )
    return np.minimum(members, nonmembers)


def apportion(capacities: Codes, total: int | None) -> Codes:
    """Scale counts down to a total, by largest remainders."""
    if total is None or capacities.sum() <= total:
        return capacities
    shares, remainders = np.divmod(capacities * total, capacities.sum())
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares

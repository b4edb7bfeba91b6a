"""Pairing members with non-members that look as much like members as they do."""

from itertools import product

import numpy as np

from miaforge.builders.sampling import Codes, combine, common_counts, ranks
from miaforge.core.hashing import Hashes
from miaforge.core.roc import Floats, Mask
from miaforge.validity.statistics import midranks

UNMATCHED = np.uint64(0)
# Rows left over in narrow strata get another chance in wider ones. A stratum is bounded both in
# rank, for weak leaks, and in log odds, for strong ones.
_STRATA = ((64, 0.25), (32, 0.5), (16, 1.0))


def match_rows(log_odds: Floats, side: Mask, cells: Codes, keys: Hashes) -> Hashes:
    """For each row, a key that it shares with its counterpart on the other side, or UNMATCHED.

    The sides end up alike in their log odds, and equal in each cell. `keys` decide which rows of a
    surplus stay.
    """
    matched, quantiles = np.zeros(len(side), np.bool), midranks(log_odds)
    # Rows that find a counterpart within their cell go first, as they leave the cells equal.
    for (count, width), within in product(_STRATA, (cells, np.zeros_like(cells))):
        strata = combine(within, np.floor(quantiles * count), log_odds // width)
        matched[_pairs(~matched, strata, side, keys)] = True
    kept, matches = np.zeros(len(side), np.bool), np.zeros(len(side), np.uint64)
    kept[_pairs(matched, cells, side, keys)] = True
    # Counterparts have like scores, so that any sample of the pairs is as well matched as all.
    pairs = _pairs(kept, cells, side, log_odds, keys)
    matches[pairs] = (keys[pairs].sum(axis=1) | np.uint64(1))[:, None]
    return matches


def _pairs(free: Mask, strata: Codes, side: Mask, *order: Floats | Hashes) -> Codes:
    """As many pairs of free rows as each stratum allows, from either side in the given order."""
    rows = np.flatnonzero(free)
    strata, side = strata[rows], side[rows]
    turns = ranks(2 * strata + side, *(column[rows] for column in order))
    paired = turns < common_counts(strata, side, strata.max(initial=0) + 1)[strata]
    by_pair = np.lexsort((side, turns, strata))
    return rows[by_pair[paired[by_pair]]].reshape(-1, 2)


def match_groups(log_odds: Floats, is_member: Mask, groups: Hashes) -> Hashes:
    """As `match_rows`, for groups that hold both classes equally and must stay whole.

    A group whose members score higher than its non-members is matched with one the other way round.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    signed = np.where(is_member, log_odds, -log_odds)
    gaps = (2 * np.bincount(group_of, signed) / np.bincount(group_of)).round(6)
    matches, uneven = names | np.uint64(1), np.flatnonzero(gaps)
    one_cell = np.zeros(len(uneven), np.int64)
    matches[uneven] = match_rows(np.abs(gaps[uneven]), gaps[uneven] > 0, one_cell, names[uneven])
    return matches[group_of]

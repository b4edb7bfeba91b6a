"""Dropping rows so that groups stay whole and equal classes stay equal."""

import numpy as np
import pyarrow as pa

from miaforge.builders.sampling import MATCHED_ON, Codes, codes, combine, common_counts, ranks
from miaforge.core.hashing import column_digests, sample_keys
from miaforge.core.roc import Mask

# A benchmark counts as matched by length if this share of its rows has a counterpart in its bin.
_MATCHED_SHARE = 0.9
_MOST_TRIED = 20  # groups of each size, in the search for an exact balance


class Groups:
    """The groups of a table, numbered in a random order that depends only on their names.

    With `split`, each row of a group that has only one class is a group by itself.
    """

    def __init__(self, rows: pa.Table, split: bool = False) -> None:
        self.is_member: Mask = rows["label"].to_numpy() == 1
        self.strata = matched_strata(rows, self.is_member)
        self._number(sample_keys(column_digests(rows["group"]), 0, "groups"))
        if split:
            row_keys = sample_keys(column_digests(rows["id"]), 0, "rows")
            is_mixed = self.having(self.is_member) & self.having(~self.is_member)
            self._number(np.where(is_mixed, self.keys, row_keys))

    def _number(self, keys: np.ndarray) -> None:
        self.keys = keys
        distinct, self.of_row = np.unique(keys, return_inverse=True)
        self.count = len(distinct)

    def count_rows(self, rows: Mask) -> Codes:
        """For each group, how many of these rows it has."""
        return np.bincount(self.of_row[rows], minlength=self.count)

    def having(self, rows: Mask) -> Mask:
        """For each row, whether its group has one of these rows."""
        return np.asarray(self.count_rows(rows)[self.of_row] > 0)

    @property
    def has_equal_classes(self) -> bool:
        return bool(2 * self.is_member.sum() == len(self.is_member))

    def equalised(self, kept: Mask, by_strata: bool = True) -> Mask:
        """What remains of `kept` when whole groups are dropped until the classes are equal.

        The classes stay unequal only if the sizes of the groups leave no other way.
        """
        excess = self.count_rows(kept & self.is_member) - self.count_rows(kept & ~self.is_member)
        dropped = np.zeros(self.count, np.bool)
        if by_strata and self.strata.any():
            signs, size = np.where(self.is_member, 1, -1), self.strata.max() + 1
            before = np.bincount(self.strata, signs, size).astype(np.int64)
            now = np.bincount(self.strata[kept], signs[kept], size).astype(np.int64)
            # A bin may stay as uneven as it was, so that a small step costs few rows.
            surplus = now - np.clip(now, np.minimum(before, 0), np.maximum(before, 0))
            stratum = np.zeros(self.count, np.int64)
            stratum[self.of_row] = self.strata
            spans_strata = self.count_rows(stratum[self.of_row] != self.strata) > 0
            dropped = _surplus_groups(np.where(spans_strata, 0, excess), stratum, surplus)
        excess[dropped] = 0
        dropped |= _surplus_groups(
            excess, np.zeros(self.count, np.int64), excess.sum(keepdims=True)
        )
        excess[dropped] = 0
        closing = _groups_with_sum(excess, int(excess.sum()))
        sizes = self.count_rows(kept & ~dropped[self.of_row])
        if 2 * sizes[closing].sum() <= sizes.sum():
            dropped[closing] = True
        return np.asarray(kept & ~dropped[self.of_row])


def matched_strata(rows: pa.Table, is_member: Mask) -> Codes:
    """Each row's bin if the classes were matched in bins, and otherwise zeros."""
    whole = np.zeros(len(rows), np.int64)
    matched = [codes(rows[name]) for name in MATCHED_ON if name in rows.column_names]
    if not matched or not len(rows):
        return whole
    strata = combine(*matched)
    paired = 2 * common_counts(strata, is_member, strata.max() + 1).sum()
    return strata if paired >= _MATCHED_SHARE * len(rows) else whole


def _surplus_groups(excess: Codes, strata: Codes, surplus: Codes) -> Mask:
    """The first groups of each stratum that use up its surplus without overshooting it.

    `excess` for a group and `surplus` for a stratum both count members less non-members.
    """
    dropped, surplus = np.zeros(len(excess), np.bool), surplus.copy()
    while True:
        fits = (excess * surplus[strata] > 0) & (np.abs(excess) <= np.abs(surplus[strata]))
        groups = np.flatnonzero(fits & ~dropped)
        if not len(groups):
            return dropped
        groups = groups[np.argsort(strata[groups], kind="stable")]
        sizes, places = np.abs(excess[groups]), strata[groups]
        totals = np.cumsum(sizes)
        before_stratum = (totals - sizes)[np.searchsorted(places, places)]
        taken = groups[totals - before_stratum <= np.abs(surplus[places])]
        dropped[taken] = True
        np.subtract.at(surplus, strata[taken], excess[taken])


def _groups_with_sum(excess: Codes, wanted: int) -> list[int]:
    """Small groups of either class whose excesses add up to `wanted`, or none if there are none."""
    if not wanted:
        return []
    turns = ranks(combine(excess), np.arange(len(excess)))
    groups = np.flatnonzero((excess != 0) & (turns < _MOST_TRIED))
    limit = 2 * np.abs(excess).max()
    reached: dict[int, list[int]] = {0: []}
    for group in groups[np.lexsort((np.abs(excess[groups]), turns[groups]))].tolist():
        for total, chosen in list(reached.items()):
            if abs(new_total := total + int(excess[group])) <= limit and new_total not in reached:
                reached[new_total] = [*chosen, group]
        if wanted in reached:
            return reached[wanted]
    return []

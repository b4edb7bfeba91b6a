"""Folds for cross-validation, which keep units whole and are even in both classes."""

import numpy as np

from miaforge.core.hashing import Hashes, sample_keys
from miaforge.core.roc import Mask
from miaforge.validity.arrays import Ints

FOLDS = 5


def deal_folds(units: Hashes, is_member: Mask, seed: int, count: int = FOLDS) -> Ints:
    """Each row's fold. Units go, largest first, to the fold that has least of their classes."""
    names, unit_of = np.unique(units, return_inverse=True)
    members, others = (np.bincount(unit_of, side) for side in (is_member, ~is_member))
    order = np.lexsort((sample_keys(names, seed, "folds"), -(members + others)))
    shares = np.column_stack([members / max(members.sum(), 1), others / max(others.sum(), 1)])
    loads, fold_of = [[0.0, 0.0] for _ in range(count)], np.empty(len(names), np.int64)
    for unit, (member, other) in zip(order.tolist(), shares[order].tolist(), strict=True):
        costs = [load[0] * member + load[1] * other for load in loads]
        fold_of[unit] = fold = costs.index(min(costs))
        loads[fold][0] += member
        loads[fold][1] += other
    return fold_of[unit_of]

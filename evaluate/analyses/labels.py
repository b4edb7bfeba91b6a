"""Hold-outs and shuffled labels that keep groups whole."""

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from miaforge.core.errors import InputError
from miaforge.core.roc import Mask
from miaforge.evaluate.inputs.row_selection import whole_groups

HOLD_OUT_SHARE = 0.2


def held_out(rows: pa.Table, seed: int) -> Mask:
    """A fifth of each class, by `label` and `group`; no row if the rest would lack a class."""
    counts = np.bincount(rows["label"].to_numpy(), minlength=2)
    wanted = np.maximum(1, np.round(HOLD_OUT_SHARE * counts)).astype(int)
    try:
        return whole_groups(rows, wanted, seed, "hold-out", "")
    except InputError:
        return np.zeros(len(rows), np.bool)


def shuffled(labels: Mask, groups: ArrayLike, count: int, seed: int) -> Mask:
    """`count` rows of labels. Groups of one class trade labels; one with both may swap its own."""
    random = np.random.default_rng(seed)
    group_of = np.unique(np.asarray(groups), return_inverse=True)[1]
    with_members = np.bincount(group_of, labels) > 0
    is_pure = with_members != (np.bincount(group_of, ~labels) > 0)
    flips = random.random((count, len(is_pure))) < 0.5
    pure_labels = with_members[is_pure]
    flips[:, is_pure] = random.permuted(np.tile(pure_labels, (count, 1)), axis=1) != pure_labels
    return np.asarray(labels ^ flips[:, group_of])

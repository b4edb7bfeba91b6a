"""Seeded choices among a subset's rows. They respect groups and ignore row order."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from miaforge.core.benchmark import RESERVE_PER_CLASS
from miaforge.core.errors import InputError
from miaforge.core.hashing import Hashes, digests, sample_keys
from miaforge.core.roc import Mask

VALIDATION_SHARE = 0.05
FEWEST_VALIDATION_ROWS = 20  # of each class; with fewer, luck would choose the settings


def balanced_sample(table: pa.Table, max_rows: int, seed: int) -> pa.Table:
    """Equal classes."""
    classes = seeded_classes(table, seed)
    size = min(max_rows // len(classes), *map(len, classes))
    return table.take(np.sort(np.concatenate([rows[:size] for rows in classes])))


def blind_sample(table: pa.Table, max_rows: int, seed: int) -> pa.Table:
    """Rows chosen without a look at their labels, which thus stay independent coins."""
    return table.take(np.sort(np.argsort(_keys(table, "id", seed, "max-rows"))[:max_rows]))


def seeded_classes(table: pa.Table, seed: int) -> list[NDArray[np.intp]]:
    """Each class's rows, shuffled. Pairs that hold both classes come at the same place."""
    labels = table["label"].fill_null(0).to_numpy()
    groups, ids = _keys(table, "group", seed, "max-rows"), _keys(table, "id", seed, "max-rows")
    is_mixed = np.isin(groups, np.intersect1d(groups[labels == 0], groups[labels == 1]))
    order = np.lexsort((ids, np.where(is_mixed, groups, ids)))
    return [order[labels[order] == label] for label in np.unique(labels)]


def validation_split(table: pa.Table, seed: int, where: str, has_coins: bool = False) -> Mask:
    counts = np.bincount(table["label"].to_numpy())
    if counts.min() < 2 * FEWEST_VALIDATION_ROWS:
        raise InputError(
            f"{where}: --tune needs {2 * FEWEST_VALIDATION_ROWS} rows of each class, half of them "
            f"to choose on, and one class has {counts.min()}"
        )
    if has_coins:
        count = max(FEWEST_VALIDATION_ROWS, round(VALIDATION_SHARE * len(table) / 2))
        return _leading_rows(table, count, seed, "--tune", where)
    wanted = np.maximum(FEWEST_VALIDATION_ROWS, np.round(VALIDATION_SHARE * counts)).astype(int)
    return whole_groups(table, wanted, seed, "--tune", where)


def set_aside_reserve(
    table: pa.Table, seed: int, where: str, has_coins: bool = False
) -> tuple[pa.Table, pa.Table]:
    """The rows to score, and the reserve."""
    if has_coins:
        taken = _leading_rows(table, RESERVE_PER_CLASS, seed, "--reserve", where)
    else:
        taken = whole_groups(table, np.full(2, RESERVE_PER_CLASS), seed, "--reserve", where)
    return table.filter(~taken), table.filter(taken)


def whole_groups(
    table: pa.Table, wanted: NDArray[np.int64], seed: int, flag: str, where: str
) -> Mask:
    """The first groups in a seeded order that give each class its wanted number of rows."""
    labels, groups = table["label"].to_numpy(), _keys(table, "group", seed, flag)
    taken = np.zeros(len(table), np.bool)
    for label, count in enumerate(wanted):
        short = count - np.count_nonzero(taken & (labels == label))
        if short > 0:
            taken |= np.isin(groups, np.sort(groups[~taken & (labels == label)])[:short])
    _require_both_classes(labels[~taken], flag, where)
    return taken


def _leading_rows(table: pa.Table, count: int, seed: int, flag: str, where: str) -> Mask:
    """Rows in a seeded order until each class has `count`. The others' coins stay unseen."""
    labels, order = table["label"].to_numpy(), np.argsort(_keys(table, "id", seed, flag))
    fewest = np.minimum(np.cumsum(labels[order] == 0), np.cumsum(labels[order] == 1))
    taken = np.zeros(len(table), np.bool)
    taken[order[: np.searchsorted(fewest, count) + 1]] = True
    _require_both_classes(labels[~taken], flag, where)
    return taken


def _require_both_classes(labels: NDArray[np.int64], flag: str, where: str) -> None:
    if len(np.unique(labels)) < 2:
        raise InputError(f"{where}: {flag} would leave a class with no row to score")


def _keys(table: pa.Table, column: str, seed: int, purpose: str) -> Hashes:
    return sample_keys(digests(table[column].to_pylist()), seed, purpose)

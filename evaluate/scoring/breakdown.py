"""breakdown.csv: each attack's figures among the rows that share a value of some column."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from miaforge.core.errors import unknown
from miaforge.core.readers.columns import columns_named
from miaforge.core.roc import Mask
from miaforge.core.runs import FPRS, Run
from miaforge.core.words import word_spans
from miaforge.evaluate.inputs.all_columns import AllColumns, in_order
from miaforge.evaluate.inputs.rows import Data
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.scoring.metrics import metric_rows
from miaforge.evaluate.scoring.stored_cell import StoredCell

WORDS = "words"  # the length of the text, unless the rows have a column of this name
_MOST_VALUES, _MOST_NUMBERS, _RANGES = 20, 8, 4
_MOST_SUBSETS_UNASKED, _FEWEST_ROWS_UNASKED = 4, 200
_FIGURES = ("members", "nonmembers", "auroc", "auroc_low", "auroc_high", *FPRS, "tpr_unresolved")


def column_to_break_down(wanted: str, known: Collection[str]) -> str:
    """The rows' spelling of a column that --by names. A file's own `label` has been renamed."""
    names = sorted({*known, WORDS} - {"label"})
    found = [wanted] if wanted in names else columns_named(names, [wanted, f"{wanted}_original"])
    if not found:
        raise unknown("--by column", wanted, names)
    return found[0]


def has_varied_lengths(data: Data) -> bool:
    """Whether a breakdown by length is worth making unasked. A grid has its analyses instead."""
    if not data.labelled or len(data.subsets) > _MOST_SUBSETS_UNASKED:
        return False
    for subset in data.subsets:
        short, long = np.percentile(data.passages.sizes[subset.passages], [25, 75])
        if len(subset.rows) >= _FEWEST_ROWS_UNASKED and long > 1.5 * short:
            return True
    return False


def breakdown_table(run: Run, data: Data, columns: AllColumns, by: Sequence[str]) -> Table:
    """A subset that lacks a column has no rows for it."""
    rows = []
    for subset in data.subsets:
        table = columns.of(subset)
        of_subset = [row for row in run.metric_rows if row["subset"] == subset.name]
        for model in dict.fromkeys(row["model"] for row in of_subset):
            cell = StoredCell.read(run, subset.name, model)
            is_fitted = [row.get("fitted") == "yes" for row in of_subset if row["model"] == model]
            for column, values in _values(in_order(table, cell.ids), by):
                for value, is_in in _classes(values):
                    figures = _figures(cell, is_in, is_fitted)
                    rows += [[subset.name, model, column, value, *row] for row in figures]
    return Table("Breakdown", ["subset", "model", "column", "value", "attack", *_FIGURES], rows)


def _values(table: pa.Table, by: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    for column in by:
        if column in table.column_names:
            yield column, table[column].to_pylist()
        elif column == WORDS:
            yield column, [len(word_spans(text)) for text in table["text"].to_pylist()]


def _figures(cell: StoredCell, is_in: Mask, is_fitted: list[bool]) -> Iterator[list[Any]]:
    scores = np.array([scores[is_in] for scores in cell.scores.values()])
    groups = [cell.groups[index] for index in np.flatnonzero(is_in)]
    found = metric_rows(scores, cell.is_member[is_in], groups, None, is_fitted)
    for attack, row in zip(cell.scores, found, strict=True):
        yield [attack, *(row[name] for name in _FIGURES)]


def _classes(values: Sequence[Any]) -> Iterator[tuple[str, Mask]]:
    """Each class of values by its name. Many numbers or dates make quartiles."""
    is_empty = np.array([value is None or value == "" or value != value for value in values])
    present = sorted(value for value, empty in zip(values, is_empty, strict=True) if not empty)
    counts = Counter(present)
    # Empty cells take some value's place here, so that all cells compare, and are masked below.
    cells = np.array(values, object)
    cells[is_empty] = present[0] if present else ""
    if len(counts) > _MOST_NUMBERS and not isinstance(present[0], str):
        ends = {present[(len(present) - 1) * part // _RANGES] for part in range(1, _RANGES + 1)}
        is_left = ~is_empty
        for end in sorted(ends):
            is_in = is_left & (cells <= end)
            is_left &= ~is_in
            yield " to ".join(dict.fromkeys(map(_spelt, (min(cells[is_in]), end)))), is_in
    else:
        common = sorted(value for value, _ in counts.most_common(_MOST_VALUES))
        is_other = ~is_empty
        for value in common:
            is_in = ~is_empty & (cells == value)
            is_other &= ~is_in
            yield _spelt(value), is_in
        if is_other.any():
            yield f"({len(counts) - len(common):,} rarer values)", is_other
    if is_empty.any():
        yield "(empty)", is_empty


def _spelt(value: object) -> str:
    """Codes and years are floats in a column with gaps, and must keep all their digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.15g}" if value.is_integer() else f"{value:g}"

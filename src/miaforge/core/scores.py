"""Reads a run's scores a cell at a time, since a study's do not fit in memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from miaforge.core.runs import SCORES_FILE, Run

CellKey = tuple[str, str]  # subset and model
_NAMES = ["subset", "model", "attack", "group"]
_COLUMNS = [*_NAMES, "label", "score"]


class CellReader:
    """Each cell is a table of one chunk, in which names and ids are dictionary-encoded."""

    def __init__(self, run: Run) -> None:
        self._file = pq.ParquetFile(run.path / SCORES_FILE, read_dictionary=[*_NAMES, "id"])
        self._row_groups: dict[CellKey, set[int]] = {}

    def __iter__(self) -> Iterator[tuple[CellKey, pa.Table]]:
        return self._cells(range(self._file.num_row_groups), _COLUMNS)

    def cell(self, key: CellKey, with_ids: bool = False) -> pa.Table | None:
        """None if the run has no such cell."""
        if key not in self._row_groups:
            # Passing over the names records where each cell is.
            deque(self._pieces(range(self._file.num_row_groups), ["subset", "model"]), maxlen=0)
        columns = [*_COLUMNS, "id"] if with_ids else _COLUMNS
        cells = self._cells(sorted(self._row_groups.get(key, ())), columns)
        return next((table for found, table in cells if found == key), None)

    def _cells(
        self, row_groups: Iterable[int], columns: Sequence[str]
    ) -> Iterator[tuple[CellKey, pa.Table]]:
        for key, pieces in groupby(self._pieces(row_groups, columns), itemgetter(0)):
            yield key, pa.concat_tables(piece for _, piece in pieces).combine_chunks()

    def _pieces(
        self, row_groups: Iterable[int], columns: Sequence[str]
    ) -> Iterator[tuple[CellKey, pa.Table]]:
        """miaforge writes a row group for each cell, but another tool may have regrouped them."""
        for number in row_groups:
            table = self._file.read_row_group(number, columns, use_threads=False).combine_chunks()
            if not len(table):
                continue
            codes = [table[name].chunk(0).indices.to_numpy() for name in ("subset", "model")]
            changes = np.flatnonzero(np.diff(codes).any(axis=0)) + 1
            for start, stop in pairwise([0, *changes.tolist(), len(table)]):
                key = table["subset"][start].as_py(), table["model"][start].as_py()
                self._row_groups.setdefault(key, set()).add(number)
                yield key, table.slice(start, stop - start)

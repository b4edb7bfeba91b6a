"""What the report takes from a run folder, which may be a stranger's."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from miaforge.core.errors import InputError
from miaforge.core.hashing import Hashes, span_digests, string_buffers
from miaforge.core.runs import METRICS_FILE, SCORES_FILE, Run

Floats = NDArray[np.float64]
Mask = NDArray[np.bool]
CellKey = tuple[str, str]  # subset and model
_NAMES = ["subset", "model", "attack", "group"]


def own_files(folder: Path) -> list[str]:
    """Refuses links that lead out: a page that is passed on must not hold the reader's files."""
    root, found = folder.resolve(), []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() and not (path.exists() and path.resolve().is_relative_to(root)):
            raise InputError(f"{folder}: {name!r} links to no file in the run folder")
        if path.is_file():
            found.append(name)
    return found


def confined(run: Run) -> Run:
    """The run, with a list of files that are known to be inside its folder."""
    files = own_files(run.path)
    for name in {SCORES_FILE, *({METRICS_FILE} & set(run.info.get("files", ())))}:
        if name not in files:
            raise InputError(f"{run.path}: {name} is missing")
    return Run(run.path, {**run.info, "files": files})


@dataclass(frozen=True)
class Sample:
    """The rows of one subset that an attack scored on one model."""

    scores: Floats
    is_member: Mask
    groups: NDArray[np.intp]  # numbered within the cell
    group_hashes: Hashes  # the same in every cell


class ScoreFile:
    """scores.parquet, a cell at a time: a study's does not fit in memory."""

    def __init__(self, run: Run) -> None:
        self._file = pq.ParquetFile(run.path / SCORES_FILE, read_dictionary=_NAMES)
        self._places: dict[CellKey, set[int]] = {}

    def __iter__(self) -> Iterator[tuple[CellKey, dict[str, Sample]]]:
        pieces = self._pieces(list(range(self._file.num_row_groups)))
        for key, same in groupby(pieces, lambda piece: piece[0]):
            yield key, _samples([table for _, table in same])

    def cell(self, key: CellKey) -> dict[str, Sample]:
        """One that an iteration has passed."""
        pieces = self._pieces(sorted(self._places.get(key, ())))
        tables = [table for own, table in pieces if own == key]
        return _samples(tables) if tables else {}

    def _pieces(self, row_groups: list[int]) -> Iterator[tuple[CellKey, pa.Table]]:
        for number in row_groups:
            table = self._file.read_row_group(number, [*_NAMES, "label", "score"], False)
            for piece in _stretches(table.combine_chunks(), "subset", "model"):
                key = piece["subset"][0].as_py(), piece["model"][0].as_py()
                self._places.setdefault(key, set()).add(number)
                yield key, piece


def _stretches(table: pa.Table, *columns: str) -> Iterator[pa.Table]:
    if len(table):
        codes = [table[name].chunk(0).indices.to_numpy() for name in columns]
        changes = np.flatnonzero(np.any([own[1:] != own[:-1] for own in codes], axis=0)) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(table)]):
            yield table.slice(start, stop - start)


def _samples(tables: list[pa.Table]) -> dict[str, Sample]:
    table = pa.concat_tables(tables).combine_chunks()
    groups, attacks = table["group"].chunk(0), table["attack"].chunk(0)
    numbers = groups.indices.to_numpy().astype(np.intp)
    hashes = span_digests(*string_buffers(groups.dictionary))[numbers]
    scores = table["score"].fill_null(np.nan).to_numpy()
    is_member = pc.equal(table["label"], 1).fill_null(False).to_numpy()
    codes, scored = attacks.indices.to_numpy(), ~np.isnan(scores)
    samples = {}
    for code in attacks.indices.unique().to_pylist():
        rows = np.flatnonzero((codes == code) & scored)
        sample = Sample(scores[rows], is_member[rows], numbers[rows], hashes[rows])
        samples[attacks.dictionary[code].as_py()] = sample
    return samples

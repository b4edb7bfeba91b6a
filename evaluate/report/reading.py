"""What the report takes from a run folder, which may be a stranger's."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from miaforge.core.errors import InputError, cause_of
from miaforge.core.escaping import unescape_formula
from miaforge.core.options import PathLike
from miaforge.core.roc import Floats, Mask
from miaforge.core.runs import METRICS_FILE, RUN_FILE, SCORES_FILE, Run, load_run
from miaforge.core.scores import CellKey, CellReader
from miaforge.validity.statistics import buckets_of

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, csv.Error)


def open_runs(runs: Iterable[PathLike]) -> list[Run]:
    """A folder that is named twice is opened once."""
    folders = {path.resolve(): path for path in (Path(run).expanduser() for run in runs)}
    if not folders:
        raise InputError("name at least one run folder")
    for folder in folders.values():
        if (folder / RUN_FILE).is_symlink():
            own_files(folder)
    return [load_run(folder) for folder in folders.values()]


@contextmanager
def naming_malformed(runs: Sequence[Run]) -> Iterator[None]:
    """Turns what a damaged or edited folder can raise into an error that names the folders."""
    try:
        yield
    except InputError:
        raise
    except (*_MALFORMED, pa.ArrowException) as error:
        names = " or ".join(str(run.path) for run in runs)
        raise InputError(
            f"{names}: a file is not as miaforge writes it ({cause_of(error)})"
        ) from error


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


def csv_rows(file: Path) -> Iterator[dict[str, str]]:
    """Without the apostrophes that keep a spreadsheet from running a cell as a formula."""
    with file.open(newline="", encoding="utf-8-sig") as lines:
        for row in csv.DictReader(lines):
            yield {name: unescape_formula(cell) for name, cell in row.items()}


@dataclass(frozen=True)
class ScoredRows:
    """The rows of one subset that an attack scored on one model."""

    scores: Floats
    is_member: Mask
    groups: NDArray[np.intp]  # numbered within the cell
    buckets: NDArray[np.intp]  # of the groups, and the same in every cell


class ScoreFile:
    """A run's cells, each as the rows that each attack scored."""

    def __init__(self, run: Run) -> None:
        self._cells = CellReader(run)

    def __iter__(self) -> Iterator[tuple[CellKey, dict[str, ScoredRows]]]:
        return ((key, _samples(table)) for key, table in self._cells)

    def cell(self, key: CellKey) -> dict[str, ScoredRows]:
        table = self._cells.cell(key)
        return {} if table is None else _samples(table)


def _samples(table: pa.Table) -> dict[str, ScoredRows]:
    groups, attacks = table["group"].chunk(0), table["attack"].chunk(0)
    numbers = groups.indices.to_numpy().astype(np.intp)
    buckets = buckets_of(groups.dictionary)[numbers]
    scores = table["score"].fill_null(np.nan).to_numpy()
    is_member = pc.equal(table["label"], 1).fill_null(False).to_numpy()
    codes, scored = attacks.indices.to_numpy(), ~np.isnan(scores)
    samples = {}
    for code in attacks.indices.unique().to_pylist():
        rows = np.flatnonzero((codes == code) & scored)
        sample = ScoredRows(scores[rows], is_member[rows], numbers[rows], buckets[rows])
        samples[attacks.dictionary[code].as_py()] = sample
    return samples

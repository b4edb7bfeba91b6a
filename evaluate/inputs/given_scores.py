"""Scores made elsewhere (--scores), matched to the rows of a run."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from miaforge.core.console import notify
from miaforge.core.errors import InputError, unknown
from miaforge.core.escaping import is_formula
from miaforge.core.hashing import fingerprint
from miaforge.core.options import Paths, path_list
from miaforge.core.readers.columns import PARTS, Columns, column_key, find_column
from miaforge.core.readers.labels import parse_label
from miaforge.core.readers.records import read_records
from miaforge.core.readers.sources import Source, find_sources
from miaforge.core.readers.tables import as_name
from miaforge.core.roc import Floats
from miaforge.core.runs import RUN_FILE, SCORES_FILE, load_run
from miaforge.evaluate.inputs.rows import Data, Subset

_ROLES = ("id", "text", "subset", "model", "attack", "score", "label")
# pandas and R write their row numbers as a column, which would rank a sorted file perfectly.
_ROW_NUMBERS = re.compile(r"|index|row|unnamed: \d+|column \d+|__index_level_\d+__")
_THOUSANDS = re.compile(r"\W?[1-9]\d{0,2},\d{3}")  # or three decimals
_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}


class _Owner(NamedTuple):
    attack: str
    model: str | None  # None for the run's one target


class GivenScores:
    """For each attack and model in some files, a score or NaN for every row of the run."""

    def __init__(self, files: Paths, data: Data, columns: Columns) -> None:
        if files and data.is_audit:
            raise InputError("an audit cuts its own passages, so it takes no --scores")
        self._data, self._columns = data, columns
        self._scores: dict[_Owner, dict[str, Floats]] = defaultdict(dict)  # and then by subset
        self._rows: dict[str, dict[str, list[tuple[Subset, int]]]] = {}  # by id, and by text
        for file in path_list(files):
            file, fitted = _in_run_folder(file)
            for source in find_sources(file):
                self._read(source, fitted)

    @property
    def attacks(self) -> list[str]:
        return list(dict.fromkeys(owner.attack for owner in self._scores))

    @property
    def models(self) -> list[str | None]:
        return list(dict.fromkeys(owner.model for owner in self._scores))

    def sha256(self, attack: str) -> str:
        """Of the scores themselves, so that a file in another order is the same work."""
        hashes = [
            [str(owner.model), subset, xxh3_128_hexdigest(scores.tobytes())]
            for owner, by_subset in self._scores.items()
            if owner.attack == attack
            for subset, scores in by_subset.items()
        ]
        return fingerprint(sorted(hashes))

    def check_models(self, is_control: Mapping[str, bool]) -> None:
        """Refuse scores that belong to none of these models, or might belong to several."""
        targets = [name for name in is_control if not is_control[name]]
        if None in self.models and len(targets) > 1:
            raise InputError(
                f"--scores needs a `model` column to choose among {', '.join(targets)}"
            )
        for attack in self.attacks:
            named = [owner.model for owner in self._scores if owner.attack == attack]
            if not {None, *is_control} & set(named):
                raise unknown("model in --scores", str(named[0]), is_control)

    def of(self, attack: str, model: str, is_control: bool) -> dict[str, Floats]:
        """By subset. Scores that name no model are the target's."""
        unnamed = {} if is_control else self._scores.get(_Owner(attack, None), {})
        return self._scores.get(_Owner(attack, model), unnamed)

    def _read(self, source: Source, left_out: Collection[str]) -> None:
        layouts: dict[tuple[str, ...], _ScoreColumns] = {}
        first_words: dict[str, tuple[str, Any]] = {}  # a column's first cell that is no number
        with_commas: dict[str, list[tuple[str, str]]] = defaultdict(list)
        attacks, has_match = set(), False
        for place, record in read_records(source, set(_ROLES)):
            if (names := tuple(record)) not in layouts:
                layouts[names] = _ScoreColumns.of(names, place, source, self._columns)
            layout = layouts[names]
            rows = self._rows_of(place, layout.named(record))
            has_match |= bool(rows)
            for attack, cell in layout.cells(record, place) if rows else ():
                score = _as_score(cell)
                if score is None:
                    first_words.setdefault(attack, (place, cell))
                elif math.isfinite(score) and attack not in left_out:
                    attacks.add(attack)
                    if "," in str(cell):
                        with_commas[attack].append((place, cell.strip()))
                    owner = _Owner(attack, as_name(layout.named(record).get("model")))
                    self._store(owner, rows, score, place)
        if not has_match:
            example = self._data.subsets[0].rows["id"][0]
            raise InputError(f"{source}: no row is among the run's, whose ids are like '{example}'")
        for attack, (place, cell) in first_words.items():
            if attack in attacks:
                raise InputError(f"{place}: the {attack} score {cell!r:.60} is not a number")
            notify(f"{place}: left out the column {attack!r}, since {cell!r:.60} is not a number.")
        for cells in with_commas.values():
            if all(_THOUSANDS.fullmatch(cell) for _, cell in cells):
                place, cell = cells[0]
                raise InputError(f"{place}: {cell!r} may be thousands or decimals; use a point")
        if not attacks:
            raise InputError(f"{source}: no column holds scores")

    def _rows_of(self, place: str, named: dict[str, Any]) -> list[tuple[Subset, int]]:
        """The rows that a record is about: one, or the same text in several places."""
        role = "id" if "id" in named else "text"
        rows = self._rows_by(role).get(as_name(named[role]) or "", [])
        if name := as_name(named.get("subset")):
            rows = [row for row in rows if name in (row[0].name, row[0].name_in_benchmark)]
        if role == "id" and len({subset.passages[row] for subset, row in rows}) > 1:
            raise InputError(f"{place}: id {named['id']!r} names several texts; add `subset`")
        if rows and self._data.labelled and as_name(named.get("label")):
            label = parse_label(named["label"], place)
            if all(subset.rows["label"][row].as_py() != label for subset, row in rows):
                raise InputError(
                    f"{place}: its label is not that of the run's row with this {role}"
                )
        return rows

    def _rows_by(self, role: str) -> dict[str, list[tuple[Subset, int]]]:
        if role not in self._rows:
            self._rows[role] = defaultdict(list)
            for subset in self._data.subsets:
                keys = subset.rows["id"].to_pylist()
                if role == "text":
                    keys = [self._data.passages[index].text.strip() for index in subset.passages]
                for row, key in enumerate(keys):
                    self._rows[role][key].append((subset, row))
        return self._rows[role]

    def _store(
        self, owner: _Owner, rows: list[tuple[Subset, int]], score: float, place: str
    ) -> None:
        if owner not in self._scores and any(map(is_formula, owner)):
            raise InputError(f"{place}: a spreadsheet would read its attack or model as a formula")
        for subset, row in rows:
            if subset.name not in self._scores[owner]:
                self._scores[owner][subset.name] = np.full(len(subset.rows), np.nan)
            scores = self._scores[owner][subset.name]
            if not math.isnan(scores[row]) and scores[row] != score:
                raise InputError(f"{place}: this row already has another {owner.attack} score")
            scores[row] = score


@dataclass(frozen=True)
class _ScoreColumns:
    """A file has `attack` and `score` columns, or else a column for each attack."""

    by_role: dict[str, str]
    by_attack: dict[str, str]

    @classmethod
    def of(
        cls, names: tuple[str, ...], place: str, source: Source, columns: Columns
    ) -> "_ScoreColumns":
        by_role = {}
        for role in _ROLES:
            chosen = columns.chosen.get(role)
            if column := find_column(names, place, role, chosen if chosen in names else None):
                by_role[role] = column
        if not {"id", "text"} & by_role.keys():
            raise InputError(f"{place}: no 'id' or 'text' column says which row a score is for")
        if {"attack", "score"} <= by_role.keys():
            return cls(by_role, {})
        about_rows = {*map(column_key, (*PARTS, *_ROLES, *columns.chosen.values()))}
        by_attack = {
            name.strip(): name
            for name in names
            if column_key(name) not in about_rows and not _ROW_NUMBERS.fullmatch(column_key(name))
        }
        if "score" in by_role:
            by_attack[Path(source.name).name.partition(".")[0]] = by_role["score"]
        return cls(by_role, by_attack)

    def named(self, record: dict[str, Any]) -> dict[str, Any]:
        return {role: record[column] for role, column in self.by_role.items()}

    def cells(self, record: dict[str, Any], place: str) -> Iterator[tuple[str, Any]]:
        """Each attack's name, with what the record holds as its score."""
        if {"attack", "score"} <= self.by_role.keys():
            if not (attack := as_name(record[self.by_role["attack"]])):
                raise InputError(f"{place}: the attack has no name")
            yield attack, record[self.by_role["score"]]
        for attack, column in self.by_attack.items():
            yield attack, record[column]


def _in_run_folder(file: str) -> tuple[str, set[str]]:
    """The file to read, and the attacks in it that were fitted, if it is another run's."""
    path = Path(file).expanduser()
    folder = path.parent if path.name == SCORES_FILE else path
    if not (folder / RUN_FILE).is_file():
        return file, set()
    fitted = {row["attack"] for row in load_run(folder).metric_rows if row.get("fitted") == "yes"}
    if fitted:
        notify(f"Left out {', '.join(sorted(fitted))} of {file}, which learnt from the labels.")
    return str(folder / SCORES_FILE), fitted


def _as_score(cell: object) -> float | None:
    """NaN for an empty cell, and None for one that holds no number."""
    spelling = "" if cell is None else str(cell).strip().lower()
    if spelling in _MISSING:
        return math.nan
    try:
        # Some spreadsheets write a decimal comma, or a typographic minus.
        return float(spelling.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None

"""Which rows meet a condition, given in SQL or as a Python function (docs/curating.md)."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.builders.curation.data import LabelledRows
from miaforge.core.errors import InputError, cause_of, first_line, unknown
from miaforge.core.receipts import cache_folder
from miaforge.core.roc import Mask
from miaforge.validity.check import Check, stored_check
from miaforge.validity.findings import BaselineName

Condition = str | Callable[[dict[str, Any]], object]
_BLIND = ("blind_score", *(f"blind_{name}" for name in get_args(BaselineName)))
_DERIVED = ("words", "characters", "subset", *_BLIND)
# A condition sees the rows alone: no file, address, extension or Python variable.
_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "lock_configuration": True,
}
_POSITION = "miaforge_position"
_LITERAL_OR_NAME = re.compile(r"""'[^']*'|"[^"]*"|\w+(\s+by\b)?""", re.IGNORECASE)
_COMPARED_WITH_DATE = re.compile(r"""(\w+|"[^"]*")\s*(?:[<>]=?|between)\s*'\d{4}[-']""", re.I)
_ISO_DATE, _NUMBER = r"^\d{4}(-\d\d|$)", r"^-?\d+(\.\d+)?$"


class DerivedColumns:
    """The columns that a condition may use beside a table's. Each is computed when asked for.

    The reserve has no blind scores, so without `data` those are null.
    """

    def __init__(self, rows: pa.Table, subset: str, data: LabelledRows | None) -> None:
        self.rows, self._subset, self._data = rows, subset, data
        taken = {name.lower() for name in rows.column_names}
        self.names = [name for name in _DERIVED if name not in taken]
        self.used: dict[str, pa.Array] = {}

    @property
    def used_blind_scores(self) -> bool:
        return any(name in self.used for name in _BLIND)

    def column(self, name: str) -> pa.Array:
        if name not in self.used:
            self.used[name] = self._compute(name)
        return self.used[name]

    def _compute(self, name: str) -> pa.Array:
        if name == "subset":
            return pa.repeat(self._subset, len(self.rows))
        if name in _BLIND:
            return self._blind_scores(name)
        if "text" not in self.rows.column_names:
            raise InputError(f"a version without text has no {name} to count")
        if name == "characters":
            return pc.utf8_length(self.rows["text"]).combine_chunks()
        from miaforge.builders.lengths import Ruler  # loads numba

        return pa.chunked_array(map(Ruler().measure, self.rows["text"].chunks), pa.int64())

    def _blind_scores(self, name: str) -> pa.Array:
        if self._check is None:
            return pa.nulls(len(self.rows), pa.float64())
        scores = self._check.scores.get(name.removeprefix("blind_"))
        if name == "blind_score":
            scores = self._check.blind_scores
        if scores is None:
            raise InputError(f"{self._subset} has no {name}. {self._check.summary}")
        return pa.array(scores)

    @cached_property
    def _check(self) -> Check | None:
        if self._data is None:
            return None
        folder = self._data.benchmark.path if self._data.benchmark else None
        rows = self._data.rows(self._subset)
        return stored_check(rows, len(self._data.all_subsets), folder, cache_folder())


def meeting(condition: Condition, columns: DerivedColumns) -> Mask:
    """As in SQL, a row whose answer is null does not meet the condition.

    A reserved row meets it all the same if the answer rests on blind scores, which it lacks.
    """
    answers = _sql(condition, columns) if isinstance(condition, str) else _call(condition, columns)
    lacks_scores = any(columns.used[name].null_count for name in _BLIND if name in columns.used)
    return np.asarray(answers.fill_null(lacks_scores), np.bool)


def _sql(condition: str, columns: DerivedColumns) -> pa.Array:
    import duckdb

    # `group` is one of our columns, but a keyword in SQL.
    sql = _LITERAL_OR_NAME.sub(
        lambda token: '"group"' if token[0].lower() == "group" else token[0],
        re.sub(r"(?i)^\s*where\s", "", condition),
    )
    # Text is compared letter by letter, which would silently misplace 31/01/2024.
    if misfit := _misfit(columns.rows, _COMPARED_WITH_DATE.findall(condition), _ISO_DATE):
        raise InputError(
            f"--where: {misfit}, which does not sort as a date; convert it, as in "
            "strptime(COLUMN, '%d/%m/%Y') > '2024-01-31'"
        )
    mentioned = _names_in(condition)
    table = columns.rows.append_column(_POSITION, pa.array(np.arange(len(columns.rows))))
    for name in filter(mentioned.__contains__, columns.names):
        table = table.append_column(name, columns.column(name))
    try:
        with duckdb.connect(config=_SEALED) as database:
            database.register("rows", table)
            expressions = duckdb.ColumnExpression(_POSITION), duckdb.SQLExpression(sql)
            answers = database.table("rows").select(*expressions).to_arrow_table()
    except duckdb.Error as error:
        raise _explained(error, condition, columns) from error
    is_boolean = answers.num_columns == 2 and answers.column(1).type == pa.bool_()
    if not is_boolean or len(answers) != len(table):
        raise InputError(f"--where {condition!r} must be true or false for each row")
    return answers.column(1).take(np.argsort(answers.column(0).to_numpy()))


def _names_in(condition: str) -> list[str]:
    tokens = (token[0] for token in _LITERAL_OR_NAME.finditer(condition))
    return [token.strip('"').lower() for token in tokens]


def _misfit(rows: pa.Table, names: list[str], form: str) -> str:
    """Words that name the first value of another form in these columns of text, if there is one."""
    wanted = {name.strip('"').lower() for name in names} - {"text", "id", "group"}
    for field in rows.schema:
        if field.name.lower() in wanted and pa.types.is_string(field.type):
            has_form = pc.match_substring_regex(rows[field.name], form)
            if (row := pc.index(has_form, False).as_py()) >= 0:
                value = rows[field.name][row].as_py()
                return f"column {field.name!r} holds text such as {value[:40]!r}"
    return ""


def _explained(error: Exception, condition: str, columns: DerivedColumns) -> InputError:
    message = first_line(error)
    if missing := re.search(r'Referenced column "(.*)" not found', message):
        known = [*columns.rows.column_names, *columns.names]
        return InputError(
            f"--where: {unknown('column', missing[1], known)}. Text goes in single quotes."
        )
    if message.startswith("Permission Error"):
        message = "a condition can read only the rows, and no file or address"
    elif "VARCHAR" in message and (misfit := _misfit(columns.rows, _names_in(condition), _NUMBER)):
        message += f". The {misfit}"
    elif _POSITION in message:
        message = "an aggregate needs a window, as in words > avg(words) over ()"
    elif "syntax error" in message:
        message += ". A column named like a keyword, or with a space, goes in double quotes"
    return InputError(f"--where {condition!r}: {message}")


class _NoScoreError(Exception):
    """A function asked a reserved row for a blind score."""


class _Row(dict[str, Any]):
    """A row's stored values, and its derived ones when they are looked up."""

    columns: DerivedColumns
    position: int

    def __missing__(self, name: str) -> Any:
        if name not in self.columns.names:
            raise unknown("column", name, [*self, *self.columns.names])
        value = self.columns.column(name)[self.position].as_py()
        if value is None:
            raise _NoScoreError
        return value


def _call(function: Callable[[dict[str, Any]], object], columns: DerivedColumns) -> pa.Array:
    answers: list[bool | None] = []
    for batch in columns.rows.to_batches(4096):
        for row in map(_Row, batch.to_pylist()):
            row.columns, row.position = columns, len(answers)
            try:
                answers.append(bool(function(row)))
            except _NoScoreError:
                answers.append(None)
            except Exception as error:
                raise InputError(
                    f"the condition failed on row {row['id']!r}: {cause_of(error)}"
                ) from error
    return pa.array(answers, pa.bool_())

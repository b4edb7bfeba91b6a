"""Benchmarks in the layouts that other tools read."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from miaforge.builders.importers.mimir import USUAL_CACHE
from miaforge.core.chat import CHAT_COLUMNS, Chat, as_given
from miaforge.core.console import notify
from miaforge.core.errors import InputError
from miaforge.core.escaping import escape_formula, is_formula
from miaforge.core.readers.delimited import ESCAPED_COLUMN


def _wikimia_file(rows: pa.Table, file: Path) -> None:
    wanted = ["text", "label", "id", "group", *CHAT_COLUMNS]
    table = rows.select([name for name in wanted if name in rows.column_names])
    _write_lines(file, _records(table.rename_columns({"text": "input"})))


def _messages_file(rows: pa.Table, file: Path) -> None:
    _write_lines(file, map(_as_messages, _records(rows)))


def _as_messages(row: dict[str, Any]) -> dict[str, Any]:
    """A chat row as trainers such as TRL read it."""
    chat = Chat.of_row(row)
    if chat is None:
        raise InputError(f"row {row['id']!r} is plain text, which format messages cannot hold")
    turns = [as_given(turn) for turn in chat.turns]
    fields = {"messages": turns, "tools": chat.tools, "chat_template_kwargs": chat.variables}
    present = {name: value for name, value in fields.items() if value is not None}
    return present | {name: row[name] for name in ("label", "id", "group")}


def write_mimir(rows: pa.Table, folder: Path, subset: str) -> None:
    if "response" in rows.column_names:
        notify(
            "MIMIR's layout holds plain texts, so each chat is written as its turns joined by line "
            "breaks. The other formats keep chats whole."
        )
    # What MIMIR makes of its `specific_source` setting.
    name = f"the_pile_{subset.replace('-', '_').lower()}.jsonl"
    for side, label in (("train", 1), ("test", 0)):
        texts = rows.select(["text"]).filter(rows["label"].to_numpy() == label)
        _write_lines(folder / USUAL_CACHE / side / name, (row["text"] for row in _records(texts)))


def _csv_file(rows: pa.Table, file: Path) -> None:
    """A text that a spreadsheet would run gets an apostrophe, and a last column says where."""
    escaped = sum(any(map(is_formula, row.values())) for row in _records(rows))
    with file.open("x", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        header = list(map(escape_formula, rows.column_names))
        writer.writerow([*header, ESCAPED_COLUMN] if escaped else header)
        for row in _records(rows):
            # Columns are named as the header spells them, since a name may be a formula too.
            guarded = [escape_formula(name) for name, cell in row.items() if is_formula(cell)]
            cells = list(map(escape_formula, row.values()))
            writer.writerow([*cells, " ".join(guarded)] if escaped else cells)
    if escaped:
        notify(
            f"{escaped} rows have an apostrophe before a text that a spreadsheet would "
            f"run as a formula; column {ESCAPED_COLUMN} names the cells. JSONL needs none."
        )


def write_wikimia(rows: pa.Table, folder: Path, subset: str) -> None:
    _wikimia_file(rows, folder / f"{subset}.jsonl")


def write_messages(rows: pa.Table, folder: Path, subset: str) -> None:
    _messages_file(rows, folder / f"{subset}.jsonl")


def write_csv(rows: pa.Table, folder: Path, subset: str) -> None:
    _csv_file(rows, folder / f"{subset}.csv")


WRITERS = {
    "wikimia": write_wikimia,
    "mimir": write_mimir,
    "csv": write_csv,
    "messages": write_messages,
}
FILE_WRITERS = {
    ("wikimia", ".jsonl"): _wikimia_file,
    ("csv", ".csv"): _csv_file,
    ("messages", ".jsonl"): _messages_file,
}


def _records(rows: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in rows.to_batches(4096):
        yield from batch.to_pylist()


def _write_lines(path: Path, values: Iterator[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # ASCII, since the tools open these files in the locale's encoding.
    with path.open("x", encoding="ascii", newline="") as file:
        file.writelines(json.dumps(value) + "\n" for value in values)

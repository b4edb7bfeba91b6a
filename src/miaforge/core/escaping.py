"""Keeps text from being read as Markdown or as a spreadsheet's formula."""

import re
from typing import Any

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")


def is_formula(cell: object) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell))


def escape_formula(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show the cell as text."""
    return f"'{cell}" if is_formula(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and is_formula(cell[1:]) else cell


def plain_markdown(text: str) -> str:
    """Addresses too, which would become links."""
    return _MARKDOWN.sub(r"\\\g<0>", text)

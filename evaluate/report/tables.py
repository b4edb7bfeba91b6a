"""Tables as CSV, Markdown and LaTeX, in which names stay text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from miaforge.core.escaping import escape_formula, plain_markdown
from miaforge.evaluate.report.latex import tabulars
from miaforge.evaluate.report.results import Estimate
from miaforge.evaluate.report.text import showable, shown

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""

    @classmethod
    def of_frame(cls, title: str, frame: "pd.DataFrame") -> "Table":
        if any(frame.index.names) or frame.index.dtype.kind != "i":
            frame = frame.reset_index(allow_duplicates=True)
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        return cls(title, [str(name) for name in frame.columns], rows)

    @cached_property
    def numeric(self) -> list[bool]:
        return [not any(isinstance(row[at], str) for row in self.rows) for at in self._columns]

    @property
    def _columns(self) -> range:
        return range(len(self.header))

    def csv(self, decimals: int | None = None) -> str:
        """By default at full precision, with a column for each end of an interval."""
        first = self.rows[0] if self.rows else self.header
        header = [
            name + end
            for name, cell in zip(self.header, first, strict=True)
            for end in (("", " low", " high") if isinstance(cell, Estimate) else ("",))
        ]
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        for row in (header, *self.rows):
            cells = (cell if isinstance(cell, Estimate) else [cell] for cell in row)
            writer.writerow(_spreadsheet_cell(part, decimals) for cell in cells for part in cell)
        return text.getvalue()

    def markdown(self) -> str:
        header, *rows = map(" | ".join, self._lines(plain_markdown))
        rule = " | ".join("---:" if numeric else "---" for numeric in self.numeric)
        return "".join(f"| {line} |\n" for line in (header, rule, *rows))

    def latex(self) -> str:
        return tabulars(list(self._lines(str)), self.numeric)

    def files(self) -> dict[str, str]:
        return {"csv": self.csv(), "md": self.markdown(), "tex": self.latex()}

    def _lines(self, escape: Callable[[str], str]) -> Iterable[list[str]]:
        for row in (self.header, *self.rows):
            yield [
                shown(cell) if isinstance(cell, float | Estimate) else escape(shown(cell))
                for cell in row
            ]


def file_stem(title: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:80].rstrip("-") or "untitled"


def _spreadsheet_cell(cell: object, decimals: int | None) -> object:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, int | float):
        return cell if decimals is None else round(cell, decimals)
    return escape_formula(showable(str(cell)))

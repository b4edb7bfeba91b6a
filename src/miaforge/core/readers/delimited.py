"""CSV and TSV as spreadsheets save them. Every cell stays a string."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, zip_longest

from miaforge.core.errors import InputError
from miaforge.core.escaping import unescape_formula
from miaforge.core.limits import MAX_COLUMNS, MAX_RECORD_BYTES, too_long
from miaforge.core.readers.columns import Record, column_key
from miaforge.core.readers.sources import Source

# An exported row names here the cells that got an apostrophe, lest they run as formulas.
ESCAPED_COLUMN = "miaforge_escaped"
HEADER_WITHIN_LINES, _HEADER_WITHIN_CHARACTERS = 50, 1 << 20
_NO_SEPARATOR = "\uffff"  # a non-character, for a file of one column
_STRAY_QUOTE = 'text follows a closing quote; write a quote inside quotes as ""'


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    header: list[str]
    header_line: int
    padded: bool  # a space follows each separator
    quoted: bool = True


def dialect_of(source: Source, known: Collection[str]) -> CsvDialect | None:
    """None for a file without a header."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    dialect = _find_dialect(source, known)
    if dialect and dialect.separator == "\t" and _has_bare_quotes(source, dialect):
        return replace(dialect, quoted=False)
    return dialect


def delimited_records(source: Source, known: Collection[str]) -> Iterator[Record]:
    dialect = dialect_of(source, known)
    if dialect is None:
        return
    name, header = str(source), dialect.header
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{name}:{dialect.header_line}: more than {MAX_COLUMNS:,} columns")
    repeated = [key for key, count in Counter(header).items() if count > 1]
    if ambiguous := [key for key in repeated if column_key(key) in known]:
        raise InputError(f"{name}:{dialect.header_line}: two columns are named {ambiguous[0]!r}")
    converted = cache(partial(_has_only_crlf, source))
    for line, cells in _rows(source, dialect):
        place = f"{name}:{line}"
        if not "".join(cells).strip() or (len(header) > 1 and cells == header):
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{place}: {len(cells)} cells under {len(header)} columns; "
                f"put quotes around a text that contains {dialect.separator!r}"
            )
        if any("\r\n" in cell for cell in cells) and converted():
            cells = [cell.replace("\r\n", "\n") for cell in cells]
        record = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
        if escaped := record.pop(ESCAPED_COLUMN, ""):
            for column, cell in record.items():
                # A column's name may hold spaces, so the list cannot be split.
                if f" {column} " in f" {escaped} ":
                    record[column] = unescape_formula(cell)
        yield place, record


def _lines(source: Source) -> Iterator[str]:
    with source.open() as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
        for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_BYTES + 1), ""), 1):
            if len(line) > MAX_RECORD_BYTES:
                raise too_long(f"{source}:{number}", "line")
            yield line


def _rows(source: Source, dialect: CsvDialect) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, each with the line on which it starts."""
    reader = csv.reader(
        islice(_lines(source), dialect.header_line, None),
        delimiter=dialect.separator,
        skipinitialspace=dialect.padded,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        strict=True,
    )
    line = dialect.header_line + 1
    try:
        for cells in reader:
            yield line, cells
            line = dialect.header_line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{source}:{line}", "cell") from error
        fault = "a quote is never closed" if "end of data" in str(error) else _STRAY_QUOTE
        raise InputError(f"{source}:{line}: {fault}") from error


def _has_bare_quotes(source: Source, dialect: CsvDialect) -> bool:
    """Spreadsheets quote the cells of a TSV; most other programs write quotes as they are."""
    try:
        for _ in _rows(source, dialect):
            pass
    except InputError:
        # A quoted file that is merely damaged has no whole row on each line.
        plain = _rows(source, replace(dialect, quoted=False))
        return all(len(cells) >= len(dialect.header) for _, cells in plain if cells)
    return False


def _has_only_crlf(source: Source) -> bool:
    """True if Windows rewrote every line break, those inside cells too."""
    return all(line.endswith("\r\n") or not line.endswith("\n") for line in _lines(source))


def _find_dialect(source: Source, known: Collection[str]) -> CsvDialect | None:
    """The separator and line that give known names; failing that, the first row."""
    lines = []
    for text in islice(_lines(source), HEADER_WITHIN_LINES):
        lines.append(text[:_HEADER_WITHIN_CHARACTERS])
        if len(text) > _HEADER_WITHIN_CHARACTERS:
            break
    candidates = []
    for separator in "\t,;|" if source.format == ".tsv" else ",;\t|":
        widest_above = 0
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in reader:
                names = [cell.strip() for cell in cells]
                width = sum(map(bool, names))
                hits = sum(column_key(name) in known for name in names if len(name) < 1000)
                # A title is narrower than its header. Otherwise a data cell that happens to say
                # "text" would pass for one.
                under_title = hits > 1 or (hits == 1 and widest_above < max(width, 2))
                if width and (under_title or not widest_above):
                    line = reader.line_num
                    padded = lines[line - 1].count(f"{separator} ") >= len(names) - 1 > 0
                    dialect = CsvDialect(
                        separator if len(names) > 1 else _NO_SEPARATOR, names, line, padded
                    )
                    # A lone known name may be a title, so a wider header below it wins.
                    candidates.append(
                        ((hits > 0, hits > 0 and width > 1, -line, hits, width), dialect)
                    )
                widest_above = max(widest_above, width)
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

"""miaforge compare"""

from collections.abc import Iterator
from itertools import groupby
from math import isnan
from operator import itemgetter
from typing import Any

import miaforge
from miaforge.cli.deriving import AsJson, command_for
from miaforge.cli.printing import MAX_LISTED, figure_or_dash, print_next, print_table
from miaforge.core.errors import printable
from miaforge.core.phrases import counted

Row = dict[str, Any]
_MOST_TABLES = 8


@command_for(lambda: miaforge.compare)
def compare(as_json: AsJson = False, **options: Any) -> None:
    """Test which attacks, or which models, differ on the same rows."""
    import orjson

    from miaforge.commands.compare import CompareOptions, comparison_rows

    rows = comparison_rows(CompareOptions(**options))
    if as_json:
        print(orjson.dumps(rows, option=orjson.OPT_INDENT_2).decode())  # it writes NaN as null
        return
    shown = 0
    tables = groupby(rows, itemgetter("between", "subset", "model", "other_model"))
    for block in [list(block) for _, block in tables][:_MOST_TABLES]:
        if len(rows) > MAX_LISTED and block[0]["between"] == "attacks":
            best = block[0]["attack"]
            block = [row for row in block if best in (row["attack"], row["other_attack"])]
        _print_block(block)
        shown += len(block)
    if shown < len(rows):
        print(f"These are {shown:,} of the comparisons; --json lists them all.")
    differing, confidence = sum(row["differs"] for row in rows), 100 * (1 - options["level"])
    print(
        f"A clear difference in {differing:,} of {counted(len(rows), 'comparison')}. The intervals "
        f"hold together with {confidence:g}% confidence.\n"
        "Each uses the rows that both sides scored. An unclear difference is no proof of equality."
    )
    runs = filter(None, [options["run"], options["other_run"]])
    print_next("report", *runs, "-o", "report.html", "--export", "tables")


def _print_block(rows: list[Row]) -> None:
    first = rows[0]
    where = "" if first["subset"] == "default" else f" on {first['subset']}"
    if first["subset"] is None:
        where = f", mean over {counted(first['subsets'], 'subset')}"
    if first["between"] == "attacks":
        title, names = first["model"], ["Attack", "Other"]
    else:
        title, names = " against ".join(_models_of(first)), ["Attack"]
    print(printable(title + where))
    header = [*names, "AUROC", "Other's", "Difference", "Interval", "Clear"]
    print_table(header, (list(_cells(row)) for row in rows), names=len(names))


def _models_of(row: Row) -> tuple[str, str]:
    if row["model"] != row["other_model"]:
        return row["model"], row["other_model"]
    return f"{row['model']} in {row['run']}", f"the same in {row['other_run']}"


def _cells(row: Row) -> Iterator[str]:
    yield row["attack"]
    if row["between"] == "attacks":
        yield row["other_attack"]
    for column, style in (("auroc", ".3f"), ("other_auroc", ".3f"), ("difference", "+z.3f")):
        yield figure_or_dash(row[column], style)
    if isnan(row["low"]):
        yield from ("too few rows", "")
    else:
        yield from ("[{low:+.3f}, {high:+.3f}]".format(**row), "yes" if row["differs"] else "no")

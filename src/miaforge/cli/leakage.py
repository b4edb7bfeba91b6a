"""A run's leakage on the terminal: by step, by column, and as a bound on epsilon."""

from typing import TYPE_CHECKING

from miaforge.cli.printing import print_table, print_wrapped
from miaforge.core.errors import printable

if TYPE_CHECKING:
    from miaforge.core.runs import Run
    from miaforge.evaluate.report.tables import Table


def print_leakage(run: "Run") -> None:
    from miaforge.evaluate.report.breakdowns import breakdown_tables
    from miaforge.evaluate.report.canaries import epsilon_tables
    from miaforge.evaluate.report.steps import step_curves

    for curve in step_curves(run):
        _print(curve.table)
    if run.info.get("by"):  # the page also has one by length, which nobody asked for
        for table in breakdown_tables(run):
            _print(table)
    for table in epsilon_tables(run):
        _print(table)
        print_wrapped(table.note, end="\n\n")


def _print(table: "Table") -> None:
    from miaforge.evaluate.report.text import shown

    print(printable(table.title))
    names = table.numeric.index(True) if any(table.numeric) else 1
    print_table(table.header, ([shown(cell) or "-" for cell in row] for row in table.rows), names)

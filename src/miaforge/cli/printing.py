"""Results on the terminal."""

import math
import shlex
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from miaforge.core.errors import printable
from miaforge.core.phrases import counted

if TYPE_CHECKING:
    from miaforge.core.benchmark import Benchmark
    from miaforge.validity.check import Check

MAX_LISTED = 40
_LINE_WIDTH = 100


def print_wrapped(paragraph: str, end: str = "\n") -> None:
    print(printable(textwrap.fill(paragraph, _LINE_WIDTH)), end=end)


def figure_or_dash(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None or math.isnan(value) else format(value, style)


def print_next(*words: object) -> None:
    """End a command by naming the one that usually follows it."""
    print(f"Next: miaforge {printable(shlex.join(map(str, words)))}")


def print_next_for_rows(
    options: Mapping[str, Any], verdicts: Iterable[str], leaks_by_fluency: bool = False
) -> None:
    """`options` are those of a command that read the rows, with its column flags."""
    from miaforge.core.command_line import flag_words
    from miaforge.core.readers.columns import ColumnOptions

    rows = options["data"], *flag_words(ColumnOptions, options)
    if leaks_by_fluency:  # which `balance` cannot mend, so the rows themselves need a look
        print_next("show", *rows)
    elif "leaky" in verdicts:
        print_next("balance", *rows, "-o", "balanced")
    elif _awaits_planting(options["data"]):
        print_next("plant", *rows, "--model", "MODEL", "-o", "planted")
    else:
        print_next("evaluate", *rows, "--model", "MODEL", "-o", "run")


def _awaits_planting(data: str) -> bool:
    """The labels of random halves hold for no model until one is trained on the members."""
    from miaforge.core.benchmark import MANIFEST, read_manifest

    file = Path(data).expanduser() / MANIFEST
    if not file.is_file():
        return False
    manifest = read_manifest(file)
    return manifest.has_random_labels and not manifest.has_coins


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1) -> None:
    """Print a table whose first `names` columns are text and whose others are figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, title in enumerate(header):
        table.add_column(printable(title), justify="left" if position < names else "right")
    for row in rows:
        table.add_row(
            *(f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row)
        )
    # Cells are never read as markup, and never shortened to fit a narrow window.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
    print()


def _print_some(header: Sequence[str], rows: Sequence[Sequence[object]], names: int = 1) -> None:
    print_table(header, rows[:MAX_LISTED], names)
    if len(rows) > MAX_LISTED:
        print(f"... and {len(rows) - MAX_LISTED} more, listed in README.md\n")


def print_checks(checks: Mapping[str, "Check"]) -> None:
    from miaforge.cards.evidence import evidence_tables
    from miaforge.cards.markdown import figure

    if len(checks) > 1:
        overview = [
            (name, check.verdict, figure(check.blind_auroc)) for name, check in checks.items()
        ]
        print_table(["Subset", "Verdict", "Blind AUROC"], overview, names=2)
    for name, check in checks.items():
        if len(checks) <= MAX_LISTED or check.verdict == "leaky":
            print(printable(f"{name}: {check.verdict}. {check.summary}\n"))
    if len(checks) == 1:
        [check] = checks.values()
        for header, rows in evidence_tables(check):
            if rows:
                print_table(header, rows)
        print(check.overlap_summary)


def print_benchmark(benchmark: "Benchmark") -> None:
    from miaforge.core.epsilon import COINS_NEED_NO_CHECK
    from miaforge.core.figures import stored_tables
    from miaforge.core.history import step_notes
    from miaforge.validity.check import recorded_checks

    manifest = benchmark.manifest
    for title, header, rows in stored_tables(manifest):
        print(printable(title))
        # Lengths and shares are stored as text, to keep their rounding.
        names = next(
            (at for at, cell in enumerate(rows[0]) if str(cell).replace(".", "").isdecimal()), 1
        )
        _print_some(header, rows, max(names, 1))
    subsets = [
        (name, record.members, record.nonmembers, record.reserve)
        for name, record in manifest.subsets.items()
    ]
    _print_some(["Subset", "Members", "Non-members", "Reserve"], subsets)
    if drops := manifest.step_drops:
        print_table(["Dropped", "Records"], drops.items())
    for line in (*step_notes(manifest), manifest.labels_hold_for.statement):
        print(printable(line))
    checks = {} if manifest.has_coins else recorded_checks(benchmark.path, manifest)
    for name, check in checks.items():
        which = f" of {name}" if len(checks) > 1 else ""
        print(printable(f"Validity{which}: {check.verdict}. {check.summary}"))
    if manifest.has_coins:
        print(COINS_NEED_NO_CHECK)
    elif not checks:
        print("Validity: a grid this large is checked when it is first evaluated or published.")
    print(f"Wrote {counted(len(subsets), 'subset')} to {benchmark.path}")

"""miaforge audit"""

from typing import Any

import miaforge
from miaforge.cli.app import app
from miaforge.cli.deriving import flags_of
from miaforge.cli.printing import print_table, print_wrapped
from miaforge.cli.results import print_answer, print_ending, print_metrics
from miaforge.commands.audit import AuditOptions

_MOST_DOCUMENTS = 10
Row = dict[str, str]


@app.command()
@flags_of(AuditOptions)
def audit(**options: Any) -> None:
    """Test whether a model was trained on a set of documents."""
    from miaforge.evaluate.report.audits import suspect_rows

    run = miaforge.audit(**options)
    print_answer(run)
    print_metrics(run, classes=("suspect passages", "unseen passages"))
    suspects = suspect_rows(run)
    if run.metric_rows:
        header = ["Document", "Passages", "Percentile among unseen", "Score", "Stands out"]
        _print_first(header, [_ranked(row) for row in suspects])
    reproduced = [row for row in suspects if row.get("probability")]
    if reproduced:
        header = ["Document", "Reproduced", "Highest probability"]
        _print_first(header, [_reproduced(row) for row in reproduced])
    print(f"Conclusion: {run.info['audit']['conclusion']}")
    if "statement" not in run.info:  # there is no report, whose opening would be printed
        print_wrapped(run.info["audit"]["statement"])
    print_ending(run)


def _ranked(row: Row) -> list[str]:
    score = f"{float(row['score']):.2f}" if row.get("score") else ""
    stands_out = "yes" if row.get("stands_out") == "1" else ""
    return [row["document"], row["passages"], row["percentile"], score, stands_out]


def _reproduced(row: Row) -> list[str]:
    share, probability = float(row["reproduced_share"]), float(row["probability"])
    return [row["document"], f"{share:.2%}", f"{probability:.1%}"]


def _print_first(header: list[str], rows: list[list[str]]) -> None:
    print_table(header, rows[:_MOST_DOCUMENTS])
    if len(rows) > _MOST_DOCUMENTS:
        print(f"... and {len(rows) - _MOST_DOCUMENTS:,} more, in documents.csv\n")

"""The results of `evaluate --by`, for the page and the terminal."""

import math
from collections import defaultdict
from collections.abc import Iterator

from miaforge.core.runs import BREAKDOWN_FILE, Run
from miaforge.evaluate.models.series import earlier_checkpoints
from miaforge.evaluate.report.reading import csv_rows
from miaforge.evaluate.report.results import Estimate
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.report.text import printable

_MOST_CELLS = 8
_NOTE = (
    f"The attack is the best on all rows together; {BREAKDOWN_FILE} has every attack and model. "
    "Each interval stands alone, so one in twenty misses by luck."
)


def breakdown_tables(run: Run) -> Iterator[Table]:
    """One for each column, subset and target. Earlier checkpoints are left out."""
    if BREAKDOWN_FILE not in run.info["files"]:
        return
    best = _best_attacks(run)
    tables = defaultdict(list)
    for row in csv_rows(run.path / BREAKDOWN_FILE):
        if best.get((row["subset"], row["model"])) == row["attack"]:
            tables[row["subset"], row["model"], row["column"]].append(_cells(row))
    has_many_models = len({model for _, model in best}) > 1
    for (subset, model, column), rows in tables.items():
        title = f"By {printable(column)}: {printable(best[subset, model])}"
        if has_many_models:
            title += f" against {printable(model)}"
        if subset != "default":
            title += f" on {printable(subset)}"
        header = [column, "Members", "Non-members", "AUROC", "TPR at 5% FPR"]
        yield Table(title, header, rows, _NOTE)


def _best_attacks(run: Run) -> dict[tuple[str, str], str]:
    """By subset and model, for the cells with the highest AUROCs."""
    rows = [row for row in run.metric_rows if row["labels_hold"] != "control" and row["auroc"] >= 0]
    earlier, best = earlier_checkpoints(row["model"] for row in rows), dict[tuple[str, str], str]()
    for row in sorted(rows, key=lambda row: -row["auroc"]):
        if row["model"] not in earlier and len(best) < _MOST_CELLS:
            best.setdefault((row["subset"], row["model"]), row["attack"])
    return best


def _cells(row: dict[str, str]) -> list[object]:
    def figure(name: str) -> float:
        return float(row[name] or math.nan)

    auroc = Estimate(figure("auroc"), figure("auroc_low"), figure("auroc_high"))
    # Fewer than 20 non-members cannot resolve a false positive rate of 5%.
    tpr = math.nan if "5%" in row["tpr_unresolved"].split() else figure("tpr_at_5pct_fpr")
    return [row["value"], int(row["members"]), int(row["nonmembers"]), auroc, tpr]

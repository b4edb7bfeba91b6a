"""Reading and writing run folders (docs/run-format.md)."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from miaforge.core.errors import InputError
from miaforge.core.options import PathLike
from miaforge.core.output import read_marker

if TYPE_CHECKING:
    import pandas as pd

RUN_FILE = "run.json"
SCORES_FILE = "scores.parquet"
METRICS_FILE = "metrics.csv"
GENERATIONS_FILE = "generations.parquet"
REPLIES_FILE = "replies.parquet"
EXAMPLES_FILE = "examples.json"
REPORT_FILE = "report.html"
DOCUMENTS_FILE = "documents.csv"
EXPOSED_FILE = "exposed.csv"
BREAKDOWN_FILE = "breakdown.csv"
REPRODUCED_FILE = "reproduced.jsonl"
AUDIT_METHOD = 2  # an audit that records another, or none, did not pass today's checks
VOUCHED = "stated by user"  # in the column `labels_hold`, after --labels-hold
FPRS = {"tpr_at_0.1pct_fpr": 0.001, "tpr_at_1pct_fpr": 0.01, "tpr_at_5pct_fpr": 0.05}
SCORE_SCHEMA = pa.schema(
    {
        "subset": pa.string(),
        "id": pa.string(),
        "label": pa.int64(),
        "model": pa.string(),
        "attack": pa.string(),
        "score": pa.float64(),
        "reason": pa.string(),
        "truncated": pa.bool_(),
        "group": pa.string(),
    }
)
METRIC_COLUMNS = [
    *("subset", "model", "attack", "auroc", "auroc_low", "auroc_high", *FPRS, "tpr_unresolved"),
    *("members", "nonmembers", "members_missing", "nonmembers_missing", "truncated"),
    *("members_refused", "nonmembers_refused"),
    *("blind_auroc", "above_blind", "above_blind_low", "above_blind_high"),
    *("matched_auroc", "matched_auroc_low", "matched_auroc_high"),
    *("verdict", "labels_hold", "settings"),
    *("fluency", "fluency_auroc", "fluency_margin", "fluency_margin_low", "reading"),
    *("fitted", "random_labels"),
    *("epsilon_low", "epsilon_ceiling", "epsilon_delta", "epsilon_guesses", "epsilon_right"),
]
_TEXT_COLUMNS = (
    "subset",
    "model",
    "attack",
    "tpr_unresolved",
    "verdict",
    "labels_hold",
    "settings",
    "fluency",
    "reading",
    "fitted",
    "random_labels",
)


@dataclass(frozen=True)
class Run:
    """A finished run folder. `info` is its run.json."""

    path: Path
    info: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def scores(self) -> "pd.DataFrame":
        return pq.read_table(self.path / SCORES_FILE).to_pandas()

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.metric_rows, columns=METRIC_COLUMNS)

    @cached_property
    def metric_rows(self) -> list[dict[str, Any]]:
        """One for each subset, model and attack; none if the rows had no labels."""
        if METRICS_FILE not in self.info["files"]:
            return []
        with (self.path / METRICS_FILE).open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        return [{name: _typed(name, cell) for name, cell in row.items()} for row in rows]


def canary_subsets(metric_rows: Iterable[dict[str, Any]]) -> set[str]:
    """The subsets whose labels are independent coins, which is what gives a bound on epsilon."""
    return {row["subset"] for row in metric_rows if row.get("epsilon_low", -1) >= 0}


def _typed(column: str, cell: str) -> str | float:
    if column in _TEXT_COLUMNS:
        return cell
    return int(cell) if cell.isdecimal() else float(cell or "nan")


def load_run(path: PathLike) -> Run:
    """Open a run folder."""
    folder = Path(path).expanduser()
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder}: not a run folder (it has no {RUN_FILE})")
    return Run(folder, read_marker(folder / RUN_FILE))


def score_writer(folder: Path) -> pq.ParquetWriter:
    # Scores are all different, and readers look only for cells. That saves 40% of the time.
    repeating = [name for name in SCORE_SCHEMA.names if name != "score"]
    return pq.ParquetWriter(
        folder / SCORES_FILE,
        SCORE_SCHEMA,
        compression="zstd",
        use_dictionary=repeating,
        write_statistics=["subset", "model"],
    )


def write_metrics(folder: Path, rows: Sequence[dict[str, Any]]) -> None:
    with (folder / METRICS_FILE).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, METRIC_COLUMNS, lineterminator="\n")
        writer.writeheader()
        # An undefined figure is NaN, which differs from itself, and is stored as an empty cell.
        writer.writerows({key: cell for key, cell in row.items() if cell == cell} for row in rows)

"""Attack results that are attached to a benchmark."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from miaforge.core.benchmark import Benchmark
from miaforge.core.errors import InputError
from miaforge.core.manifest import Manifest, Stored
from miaforge.core.runs import METRICS_FILE, VOUCHED, Run

RESULTS = "results.json"


class AttachedResult(Stored):
    subset: str
    model: str
    attack: str
    members: int
    nonmembers: int
    auroc: float | None = None
    auroc_low: float | None = None
    auroc_high: float | None = None
    tpr_at_5pct_fpr: float | None = None
    blind_auroc: float | None = None
    labels_hold: str | None = None

    @property
    def shown_model(self) -> str:
        standing = {
            "control": " (control)",
            "not known": " (labels not known to hold)",
            VOUCHED: " (labels hold, by its evaluator's word)",
        }
        return self.model + standing.get(self.labels_hold or "", "")


class AttachedResults(Stored):
    rows: list[AttachedResult] = Field(default_factory=list)


def read_results(folder: Path) -> AttachedResults:
    return AttachedResults.model_validate_json((folder / RESULTS).read_bytes())


def recorded_results(folder: Path, manifest: Manifest) -> list[AttachedResult]:
    """A file of results counts only if the manifest has its hash."""
    return read_results(folder).rows if RESULTS in manifest.file_sha256 else []


def attached(benchmark: Benchmark, runs: Iterable[Run]) -> AttachedResults:
    """The results that the folder has, with those of `runs` added or in their place."""
    rows = recorded_results(benchmark.path, benchmark.manifest)
    # Subsets are matched by their hashes, since a study renames them and may hold others.
    by_hash = {record.sha256: name for name, record in benchmark.manifest.subsets.items()}
    for run in runs:
        scored = run.info.get("subsets", {}).items()
        names = {name: by_hash[sha256] for name, sha256 in scored if sha256 in by_hash}
        if METRICS_FILE not in run.info["files"] or not names:
            raise InputError(f"{run.path}: not a run on the rows of {benchmark.path}")
        for cells in (row for row in run.metric_rows if row["subset"] in names):
            # An undefined figure is NaN, which differs from itself.
            defined = {key: cell for key, cell in cells.items() if cell == cell and cell != ""}
            defined.update(subset=names[cells["subset"]], model=_public_name(cells["model"], run))
            rows.append(AttachedResult(**defined))
    latest = {(row.subset, row.model, row.attack): row for row in rows}
    return AttachedResults(rows=[latest[key] for key in sorted(latest)])


def _public_name(model: str, run: Run) -> str:
    """A Hub id stays. A local model is named by its last folder and its content's hash."""
    identity = str(run.info.get("revisions", {}).get(model, ""))
    is_commit = re.search(r"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])", identity)
    if is_commit and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?", model):
        return model
    last = re.split(r"[/\\]", model.rstrip("/\\"))[-1]
    digest = re.search(r"[0-9a-f]{8}(?=[0-9a-f]{56})", identity)
    return f"{last} (local, {digest[0]})" if digest else last

"""The analyses that apply to a run, for its report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from miaforge.core.runs import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

STORED_FOLDER = "analyses"
FEWEST_CELLS = 4  # for an analysis that compares cells


@dataclass(frozen=True, eq=False)
class Finding:
    name: str
    title: str
    caption: str
    table: "pd.DataFrame"
    summary: "pd.DataFrame"  # short enough for a page

    def figure(self) -> "Figure":
        from miaforge.evaluate.analyses.figures import figure

        return figure(self.name, self.table)


def analyses_of(run: Run) -> list[Finding]:
    rows = run.metric_rows
    has_grid = len({(row["subset"], row["model"]) for row in rows}) >= FEWEST_CELLS
    has_variants = any("[" in row["attack"] for row in rows)
    if not rows or not (has_grid or has_variants or (run.path / STORED_FOLDER).is_dir()):
        return []  # the usual run, which is spared the imports
    from miaforge.evaluate.analyses.findings import findings

    return list(findings(run))

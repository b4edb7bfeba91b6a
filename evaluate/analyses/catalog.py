"""The analyses that apply to a run, for its report."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from miaforge.core.options import worker_count
from miaforge.core.processes import main_module_hidden
from miaforge.core.runs import Run
from miaforge.evaluate.analyses.base import FEWEST_CELLS, STORED_FOLDER, Finding

_RESULTS_FOR_A_PROCESS = 5000  # rows of metrics; with fewer, starting one takes too long


def start_analyses(run: Run) -> Callable[[], list[Finding]]:
    """A function that gives `analyses_of` the run. A large run's begin at once, on another core."""
    has_spare_core = worker_count(None) > 1 and not multiprocessing.current_process().daemon
    if len(run.metric_rows) < _RESULTS_FOR_A_PROCESS or not has_spare_core:
        return partial(analyses_of, run)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with main_module_hidden():
        analysed = pool.submit(analyses_of, Run(run.path, run.info))  # without its cached tables
    pool.shutdown(wait=False)
    return analysed.result


def analyses_of(run: Run) -> list[Finding]:
    rows = run.metric_rows
    has_grid = len({(row["subset"], row["model"]) for row in rows}) >= FEWEST_CELLS
    has_variants = any("[" in row["attack"] for row in rows)
    if not rows or not (has_grid or has_variants or (run.path / STORED_FOLDER).is_dir()):
        return []  # the usual run, which is spared the imports
    from miaforge.evaluate.analyses.findings import findings

    return list(findings(run))

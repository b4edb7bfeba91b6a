"""Metrics with intervals, and the report, for a study the size of Chen et al.'s.

Usage: python -m bench.bench_report [CELLS]
"""

import itertools
import resource
import shutil
import sys
import time
from collections.abc import Iterator

import numpy as np

from bench.measure import WORK, run_cli
from bench.synthetic_runs import Cell, write_synthetic_run

CELLS, ROWS, DOCUMENTS = 4860, 2000, 20_000
MOST_SECONDS, MOST_MB = 600, 4000
ATTACKS = "loss zlib reference gradient min_k min_k_pp dc_pdd pac recall samia coverage cdd".split()  # noqa: SIM905
MODELS = {f"pythia-{size}m": size * 10**6 for size in (160, 410, 1000, 2800, 6900, 12000)}
SPLITS = list(itertools.product(("truncate", "complete", "relative"), range(9)))


def grid(subsets: int) -> dict[str, dict]:
    """The factors of so many subsets, spread evenly over the whole grid."""
    whole = list(itertools.product(SPLITS, range(0, 1000, 100), (47103, 28103, 58320)))
    order = np.sort(np.random.default_rng(0).permutation(len(whole))[:subsets])
    return {
        f"{method}-domain{domain}-{low}-{seed}": {
            "benchmark": "pile",
            "method": method,
            "domain": f"domain{domain}",
            "bin_low": low,
            "bin_high": low + 100,
            "seed": seed,
        }
        for (method, domain), low, seed in (whole[at] for at in order)
    }


def cells(factors: dict[str, dict], rows: int = ROWS) -> Iterator[Cell]:
    """A weak signal that grows with size and length. The last two attacks have many ties."""
    random, labels = np.random.default_rng(0), np.arange(rows) < rows // 2
    for size, model in enumerate(MODELS):
        for subset, own in factors.items():
            strength = 0.03 * size * own["bin_high"] / 1000 * np.linspace(1.5, 0, len(ATTACKS))
            scores = random.normal(size=(len(ATTACKS), rows)) + strength[:, None] * labels
            scores[-2:] = scores[-2:].round(1)
            documents = random.choice(DOCUMENTS, rows, replace=False) + DOCUMENTS * labels
            groups = [f"{own['domain']}-{number}" for number in documents.tolist()]
            by_attack = dict(zip(ATTACKS, scores, strict=True))
            yield Cell(by_attack, labels, random.normal(size=rows), groups, subset, model)


def write_study(folder, subsets: int, rows: int = ROWS):
    factors = grid(subsets)
    return write_synthetic_run(
        folder,
        cells(factors, rows),
        factors=factors,
        models=[{"name": n, "role": "target", "parameters": p} for n, p in MODELS.items()],
        study={"name": "Synthetic grid", "cells": len(factors) * len(MODELS), "failed": []},
    )


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main(wanted: int) -> None:
    folder, page = WORK / "report-study", WORK / "report.html"
    start, cpu_start = time.perf_counter(), _cpu_seconds()
    count = write_study(folder, max(wanted // len(MODELS), 1)).info["study"]["cells"]
    seconds, cpu = time.perf_counter() - start, _cpu_seconds()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 1e6 if sys.platform == "darwin" else 1e3
    cost = run_cli("report", folder, "-o", page)
    shutil.rmtree(folder)
    print(f"{count:,} cells x {len(ATTACKS)} attacks x {ROWS:,} scores\n")
    print(f"{'':38} {'Seconds':>8} {'CPU s':>8} {'Peak MB':>8}")
    for name, *figures in (
        ("Making and writing scores, and metrics", seconds, cpu - cpu_start, peak),
        ("Report with analyses", cost.seconds, _cpu_seconds() - cpu, cost.peak_mb),
    ):
        print(f"{name:38} {figures[0]:8.1f} {figures[1]:8.1f} {figures[2]:8.0f}")
    total, most = seconds + cost.seconds, max(peak, cost.peak_mb)
    print(
        f"\nIn all {total:.0f} s and {most:.0f} MB. The page is {page.stat().st_size / 1e6:.1f} MB."
    )
    if count == CELLS and (total > MOST_SECONDS or most > MOST_MB):
        sys.exit(f"over the target of {MOST_SECONDS} s and {MOST_MB} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else CELLS)

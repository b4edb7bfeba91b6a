"""A run as a grid of cells: its metrics and stored measurements, beside each cell's factors."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from miaforge.core.errors import InputError
from miaforge.core.runs import Run
from miaforge.evaluate.analyses.base import STORED_FOLDER

CELL = ["subset", "model"]
FACTORS = ["benchmark", "method", "domain", "bin_low", "bin_high", "seed"]
UNDIVIDED = "all"  # the level of a factor that the run does not state


def stored_file(folder: Path, name: str) -> Path:
    return folder / STORED_FOLDER / f"{name}.csv"


def family(attack: str) -> str:
    """`coverage`, of `coverage[samples=10]`."""
    return attack.partition("[")[0]


def like_for_like(rows: pd.DataFrame, factor: str, others: list[str]) -> pd.DataFrame:
    """The rows on which the levels of `factor` can be compared.

    Those are the combinations of the `others` that occur at every level. If there is none, the
    most levels that do share a combination are kept.
    """
    if rows.empty:
        return rows
    combinations = rows.groupby(others, dropna=False, sort=False).ngroup()
    levels = rows[factor].groupby(combinations).agg(frozenset)
    counts = Counter(levels)
    widest = max(counts, key=lambda found: (len(found), counts[found]))
    return rows[combinations.isin(levels.index[levels == widest])]


class Grid:
    """Its tables list models by size, and leave out controls."""

    def __init__(self, run: Run) -> None:
        if not run.metric_rows:
            raise InputError(f"{run.path}: analyses need a run on labelled rows")
        self.run = run
        self.seed: int = run.info.get("options", {}).get("seed") or 0

    @cached_property
    def models(self) -> list[str]:
        described = self.run.info.get("models", [])
        controls = {model["name"] for model in described if model.get("role") == "control"}
        sizes = {
            model["name"]: model["parameters"] for model in described if model.get("parameters")
        }
        scored = (name for name in self.run.metrics["model"].unique() if name not in controls)
        return sorted(scored, key=lambda name: sizes.get(name, float("inf")))

    @cached_property
    def with_variants(self) -> pd.DataFrame:
        """A row for each cell and attack."""
        return self._placed(self.run.metrics)

    @cached_property
    def attacks(self) -> list[str]:
        """One of each family: the plain attack, or else its first variant."""
        chosen: dict[str, str] = {}
        for name in self.run.metrics["attack"].unique():
            if name == family(name) or family(name) not in chosen:
                chosen[family(name)] = name
        return list(chosen.values())

    @cached_property
    def aurocs(self) -> pd.DataFrame:
        """A row for each cell and each of `attacks` that has an AUROC there, attack by attack."""
        rows = self.with_variants.dropna(subset="auroc")
        return _ordered(rows, "attack", self.attacks)

    @property
    def cell_count(self) -> int:
        return len(self.aurocs.drop_duplicates(CELL))

    def has(self, measurement: str) -> bool:
        return stored_file(self.run.path, measurement).is_file()

    def stored(self, measurement: str) -> pd.DataFrame:
        if not self.has(measurement):
            raise InputError(
                f"{self.run.path}: {measurement} was not measured; it needs a study that lists it"
            )
        table = pd.read_csv(
            stored_file(self.run.path, measurement),
            dtype=dict.fromkeys(CELL, str),
            keep_default_na=False,  # a subset may be called "null"
            na_values=[""],
        )
        return self._placed(table)

    @cached_property
    def _factors(self) -> dict[str, dict[str, Any]]:
        stated = (self.run.info.get("factors") or {}).items()
        return {name: {k: v for k, v in values.items() if v is not None} for name, values in stated}

    def _placed(self, table: pd.DataFrame) -> pd.DataFrame:
        subsets = table["subset"].unique()
        levels = [_levels(self._factors.get(subset, {})) for subset in subsets]
        factors = pd.DataFrame(levels, columns=FACTORS).assign(subset=subsets)
        factors[FACTORS[3:]] = factors[FACTORS[3:]].astype("Int64")
        rest = [name for name in table.columns if name not in (*CELL, *FACTORS)]
        placed = table[[*CELL, *rest]].merge(factors, on="subset")
        return _ordered(placed[[*CELL, *FACTORS, *rest]], "model", self.models)


def _levels(stated: dict[str, Any]) -> dict[str, Any]:
    """A benchmark without domains is a domain of its own."""
    benchmark = stated.get("benchmark", UNDIVIDED)
    return {"benchmark": benchmark, "method": UNDIVIDED, "domain": benchmark, **stated}


def _ordered(table: pd.DataFrame, column: str, levels: list[str]) -> pd.DataFrame:
    places = {level: place for place, level in enumerate(levels)}
    kept = table[table[column].isin(levels)]
    ordered = kept.sort_values(column, key=lambda names: names.map(places), kind="stable")
    return ordered.reset_index(drop=True)

"""Thresholds, the Kolmogorov-Smirnov test and outliers, from one pass over the scores."""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from miaforge.core.roc import Floats
from miaforge.core.scores import CellKey, CellReader
from miaforge.evaluate.analyses import aurocs
from miaforge.evaluate.analyses.grid import CELL, FACTORS, Grid
from miaforge.evaluate.analyses.labels import held_out
from miaforge.evaluate.analyses.luck import OutlierLuck
from miaforge.validity.statistics import buckets_of, class_weights, midranks
from miaforge.validity.verdict import LEVEL

# Exact p-values would be half the work. With large classes they are needed only close to 1.358,
# the scaled statistic's critical value in the limit.
_LARGE_CLASS, _CLOSE = 50, (1.25, 1.45)
_NAMES = [*CELL, "attack"]
_PLAIN = pa.schema({"label": pa.int64(), "group": pa.string()})


class Classes(NamedTuple):
    """Ascending scores."""

    members: Floats
    others: Floats

    def best_threshold(self) -> float:
        """The highest score that maximises TPR x (1 - FPR), compared in whole numbers."""
        if not len(self.members) or not len(self.others):
            return float("nan")
        candidates = np.sort(np.concatenate(self))
        caught = len(self.members) - self.members.searchsorted(candidates)
        products = caught * self.others.searchsorted(candidates)
        return float(candidates[::-1][products[::-1].argmax()])

    def rates(self, thresholds: Floats) -> Floats:
        """TPR and FPR, if a score at or above the threshold means member."""
        if not len(self.members) or not len(self.others):
            return np.full((2, len(thresholds)), np.nan)
        rates = [1 - of_class.searchsorted(thresholds) / len(of_class) for of_class in self]
        return np.where(np.isnan(thresholds), np.nan, rates)

    def test(self) -> tuple[float, float]:
        """The Kolmogorov-Smirnov statistic, and 1 if the exact two-sided test rejects, else 0."""
        members, others = map(len, self)
        if not members or not others:
            return float("nan"), float("nan")
        scores = np.concatenate(self)
        first, second = (
            of_class.searchsorted(scores, "right") / len(of_class) for of_class in self
        )
        statistic = float(np.abs(first - second).max())
        scaled = statistic * (members * others / (members + others)) ** 0.5
        if min(members, others) >= _LARGE_CLASS and not _CLOSE[0] < scaled < _CLOSE[1]:
            return statistic, scaled > _CLOSE[0]
        from scipy.stats import ks_2samp

        # It warns where it falls back on the asymptotic p-value.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return statistic, bool(ks_2samp(*self).pvalue <= LEVEL)


class ScoreAnalyses:
    """Keeps the held-out fifth of the scores, to which other cells' thresholds are applied."""

    def __init__(self, grid: Grid, outlier_auroc: float = aurocs.OUTLIER_AUROC) -> None:
        self._grid, self._outlier_auroc = grid, outlier_auroc
        keys = grid.aurocs[_NAMES].itertuples(index=False, name=None)
        self._places = {key: place for place, key in enumerate(keys)}
        self._attack_of, self._attacks = pd.factorize(grid.aurocs["attack"])
        self._held = [Classes(np.empty(0), np.empty(0))] * len(self._places)
        self._figures = np.full((len(self._places), 3), np.nan)
        self._luck = OutlierLuck(len(self._attacks), outlier_auroc, grid.seed)
        with threadpool_limits(1):  # between its small products, BLAS would spin on other cores
            for cell, table in CellReader(grid.run):
                self._add_cell(cell, table)
        self._rows = grid.aurocs[[*CELL, *FACTORS, "attack"]].copy()
        self._rows[["threshold", "ks_statistic", "rejects"]] = self._figures

    def outliers(self) -> pd.DataFrame:
        table = aurocs.outliers(self._grid, self._outlier_auroc)
        limits = self._luck.limits()[self._attacks.get_indexer(table["attack"])]
        return table.assign(luck_limit=limits)

    def thresholds(self) -> pd.DataFrame:
        table = self._rows.drop(columns=["ks_statistic", "rejects"])
        pairs = zip(self._held, table["threshold"].to_numpy()[:, None], strict=True)
        tpr, fpr = np.reshape([held.rates(threshold) for held, threshold in pairs], (-1, 2)).T
        members, others = np.reshape([list(map(len, held)) for held in self._held], (-1, 2)).T
        return table.assign(
            held_out=members + others,
            tpr=tpr,
            fpr=fpr,
            accuracy=(tpr * members + (1 - fpr) * others) / np.maximum(members + others, 1),
            geometric_mean=np.sqrt(tpr * (1 - fpr)),
        )

    def threshold_transfer(self) -> pd.DataFrame:
        rows = self._rows.assign(bin=self._comparable_bins)
        tables = [
            self._transfer(rows, "domain", ["attack", "model", "method", "bin", "seed"]),
            self._transfer(rows, "model", ["attack", "subset"]),
        ]
        return pd.concat(tables, ignore_index=True)

    def hypothesis_tests(self) -> pd.DataFrame:
        return (
            self._rows.dropna(subset="rejects")
            .astype({"rejects": bool})
            .groupby(["attack", "model", "method"], sort=False, as_index=False)
            .agg(
                cells=("rejects", "size"),
                passed=("rejects", "sum"),
                share=("rejects", "mean"),
                mean_statistic=("ks_statistic", "mean"),
            )
        )

    @cached_property
    def _comparable_bins(self) -> pd.Series:
        """The relative split's bins are deciles, whose bounds differ from domain to domain."""
        bins = self._rows["bin_low"].astype(float)
        ranks = bins.groupby([self._rows[name] for name in FACTORS[:3]]).rank("dense")
        return bins.where(self._rows["method"] != "relative", ranks)

    def _transfer(self, rows: pd.DataFrame, factor: str, shared: list[str]) -> pd.DataFrame:
        """Each cell's threshold on the hold-out of every cell that differs in `factor` alone."""
        thresholds = rows["threshold"].to_numpy()
        (level_of, levels), (attack_of, attacks) = map(pd.factorize, (rows[factor], rows["attack"]))
        sums = np.zeros((len(attacks), len(levels), len(levels), 4))
        for places in rows.groupby(shared, dropna=False, sort=False).indices.values():
            if len(set(level_of[places])) == 1:
                continue
            tpr, fpr = np.stack(
                [self._held[place].rates(thresholds[places]) for place in places], 2
            )
            same = level_of[places, None] == level_of[places]
            source, target = np.nonzero(~np.isnan(tpr) & (~same | np.eye(len(places), dtype=bool)))
            figures = np.stack([np.ones_like(tpr), tpr, fpr, np.sqrt(tpr * (1 - fpr))], 2)
            where = attack_of[places[0]], level_of[places[source]], level_of[places[target]]
            np.add.at(sums, where, figures[source, target])
        index = pd.MultiIndex.from_product(
            [[factor], attacks, levels, levels], names=["factor", "attack", "source", "target"]
        )
        table = pd.DataFrame(sums.reshape(-1, 4), index, ["pairs", "tpr", "fpr", "geometric_mean"])
        table = table[table["pairs"] > 0]
        return (
            table.div(table["pairs"], axis=0).assign(pairs=table["pairs"].astype(int)).reset_index()
        )

    def _add_cell(self, cell: CellKey, table: pa.Table) -> None:
        attacks, groups = (table[name].combine_chunks() for name in ("attack", "group"))
        attack_of, group_of = attacks.indices.to_numpy(), groups.indices.to_numpy()
        scores, is_member = table["score"].to_numpy(), table["label"].to_numpy() == 1
        first = attack_of == attack_of[0]
        is_held = np.zeros(len(groups.dictionary), np.bool)
        rows = table.select(["label", "group"]).filter(first).cast(_PLAIN)
        is_held[group_of[first]] = held_out(rows, self._grid.seed)
        pulls, is_scored = {}, ~np.isnan(scores)
        for code, attack in enumerate(attacks.dictionary.to_pylist()):
            place = self._places.get((*cell, attack))
            if place is None:
                continue
            order = np.flatnonzero((attack_of == code) & is_scored)
            order = order[scores[order].argsort()]
            values, members, held = scores[order], is_member[order], is_held[group_of[order]]
            whole = Classes(values[members], values[~members])
            fitted = Classes(values[members & ~held], values[~members & ~held])
            self._held[place] = Classes(values[members & held], values[~members & held])
            self._figures[place] = fitted.best_threshold(), *whole.test()
            by_row = class_weights(members) * (midranks(values) - 0.5)
            pulls[self._attack_of[place]] = np.bincount(group_of[order], by_row, len(is_held))
        if pulls:
            buckets = buckets_of(groups.dictionary)
            self._luck.add_cell([*pulls], np.array([*pulls.values()]), buckets)

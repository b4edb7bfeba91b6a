"""Figures of the analyses that compare cells."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from miaforge.evaluate.analyses.drawing import (
    CHANCE_BAND,
    CHANCE_LINE,
    ROW_HEIGHT,
    TITLES,
    canvas,
    colour,
    heatmap,
    ink,
    labels,
    legend,
    name_columns,
    name_rows,
    panels,
)
from miaforge.evaluate.analyses.grid import like_for_like
from miaforge.validity.verdict import LEVEL


def density(table: pd.DataFrame) -> Figure:
    """A ridge for each level. Factors go into whichever of two columns is shorter."""
    sizes = table.groupby("factor", sort=False)["level"].nunique() + 2
    columns: list[list[str]] = [[], []]
    for factor in sizes.index:
        min(columns, key=lambda stacked: sizes[stacked].sum()).append(factor)
    columns = list(filter(None, columns))
    figure = canvas(0.9 + 1.25 * ROW_HEIGHT * max(sizes[stacked].sum() for stacked in columns))
    tallest = table.groupby(["factor", "level"])[["density", "chance"]].transform("max")
    visible = table["auroc"][(table[["density", "chance"]] > 0.01 * tallest).any(axis=1)]
    places = figure.add_gridspec(1, len(columns))
    for number, stacked in enumerate(columns):
        rows = places[number].subgridspec(len(stacked), 1, height_ratios=sizes[stacked] - 1)
        for row, factor in enumerate(stacked):
            axes = figure.add_subplot(rows[row], title=f"By {TITLES.get(factor, factor)}")
            entries = _ridges(axes, table[table["factor"] == factor])
            axes.set_xlim(visible.min(), visible.max())
        axes.set_xlabel("AUROC")
    legend(figure, entries)
    return figure


def _ridges(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    for row, (_, curves) in enumerate(table.groupby("level", sort=False)):
        base, scale = row + 0.3, 0.8 / np.nanmax(curves[["density", "chance"]])
        curve, spread = curves["density"] * scale, curves["density_sd"] * scale
        band = base - (curve - spread).clip(lower=0), base - curve - spread
        axes.fill_between(curves["auroc"], *band, color=colour(0), alpha=0.3, linewidth=0)
        mean = curves["mean_auroc"].iloc[0]
        entries = {
            "density": axes.plot(curves["auroc"], base - curve, color=colour(0), linewidth=1.2)[0],
            "mean": axes.plot([mean, mean], [base, base - 0.5], color=colour(1))[0],
            "chance": axes.plot(curves["auroc"], base - curves["chance"] * scale, **CHANCE_LINE)[0],
        }
    name_rows(axes, table["level"].unique())
    axes.set_ylim(top=-0.9)
    return entries


def by_length(table: pd.DataFrame) -> Figure:
    """A panel for each model, with a line for each attack."""
    models, attacks = table["model"].unique(), list(table["attack"].unique())
    figure = canvas(0.9 + 1.9 * -(-len(models) // 3))
    table = table.assign(words=(table["bin_low"] + table["bin_high"]).astype(float) / 2)
    entries, every = {}, panels(figure, len(models), sharey=True)
    for axes, model, title in zip(every, models, labels(models), strict=True):
        of_model = table[table["model"] == model]
        for number, (attack, label) in enumerate(zip(attacks, labels(attacks), strict=True)):
            curve = of_model[of_model["attack"] == attack]
            style = (".-", "x--", "+:")[number // 6 % 3]  # the colours recur after six
            entries[label] = axes.plot(curve["words"], curve["auroc"], style, c=colour(number))[0]
        blind = of_model.groupby("words")["blind_auroc"].mean()
        entries["blind baseline"] = axes.plot(blind, ":", color=ink())[0]
        entries["chance"] = axes.axhline(0.5, **CHANCE_LINE)
        axes.set(title=title, xlabel="words")
    figure.supylabel("AUROC")
    legend(figure, entries)
    return figure


def outliers(table: pd.DataFrame) -> Figure:
    by_attack = table.groupby("attack", sort=False)
    totals = by_attack[["outliers", "expected"]].sum()
    figure, [axes, *rest] = _bars_and_maps(table, ["model"])
    entries = {
        "outliers": axes.barh(range(len(totals)), totals["outliers"], 0.7, color=colour(0)),
        "expected by chance": _marks(axes, totals["expected"], ink()),
        "limit of luck": _marks(axes, by_attack["luck_limit"].first(), colour(1)),
    }
    axes.set_xlabel("outlying cells")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    for other in rest:
        counts = table.pivot_table("outliers", "attack", "model", "sum", sort=False)
        heatmap(other, counts, counts.max(axis=None), "{:.0f}")
    name_rows(axes, totals.index)
    legend(figure, entries)
    return figure


def hypothesis_tests(table: pd.DataFrame) -> Figure:
    def shares(*keys: str) -> pd.Series:
        sums = table.groupby(["attack", *keys], sort=False)[["passed", "cells"]].sum()
        return 100 * sums["passed"] / sums["cells"]

    totals, factors = shares(), _varying(table, ["model", "method"])
    figure, [axes, *rest] = _bars_and_maps(table, factors)
    entries = {
        "% of cells that pass": axes.barh(range(len(totals)), totals, 0.7, color=colour(0)),
        "chance": axes.axvline(100 * LEVEL, **{**CHANCE_LINE, "color": ink()}),
    }
    axes.xaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    top = max([25, *(shares(factor).max() for factor in factors)])
    for other, factor in zip(rest, factors, strict=True):
        by_level = shares(factor).unstack().reindex(totals.index, columns=table[factor].unique())
        heatmap(other, by_level, top, "{:.0f}")
    name_rows(axes, totals.index)
    legend(figure, entries)
    return figure


def _varying(table: pd.DataFrame, factors: list[str]) -> list[str]:
    return [factor for factor in factors if table[factor].nunique() > 1]


def _bars_and_maps(table: pd.DataFrame, factors: list[str]) -> tuple[Figure, list[Axes]]:
    """A row for each attack: its total, and a square for each level of the factors that vary."""
    factors = _varying(table, factors)
    figure = canvas((1.7 if factors else 1) + ROW_HEIGHT * table["attack"].nunique())
    widths = [6, *(table[factor].nunique() for factor in factors)]
    every = panels(figure, len(widths), sharey=True, width_ratios=widths)
    for axes, factor in zip(every[1:], factors, strict=True):
        axes.set_title(f"By {TITLES.get(factor, factor)}")
    return figure, every


def _marks(axes: Axes, values: pd.Series, shade: str) -> Any:
    return axes.plot(values, range(len(values)), "|", color=shade, ms=13, mew=2)[0]


def outlier_overlap(table: pd.DataFrame) -> Figure:
    shares = _matrix(table, "share", "attack", "other")
    counts = table.groupby("attack")["outliers"].first()
    shares.index = [f"{attack} ({counts[attack]})" for attack in shares.index]
    shares.loc["if unrelated"] = table.groupby("other")["chance"].first()
    figure = canvas(1.4 + 1.15 * ROW_HEIGHT * len(shares))
    axes = figure.add_subplot(xlabel="% also found by", ylabel="attack (its outliers)")
    heatmap(axes, 100 * shares, 100, "{:.0f}")
    axes.axhline(len(shares) - 1.5, color=ink(), linewidth=0.8)
    return figure


def _matrix(table: pd.DataFrame, values: str, rows: str, columns: str) -> pd.DataFrame:
    means = table.groupby([rows, columns])[values].mean().unstack()
    order = pd.unique(pd.concat([table[columns], table[rows]]))
    return means.reindex(order, columns=order)


def thresholds(table: pd.DataFrame) -> Figure:
    """A row for each attack, since each has a scale of its own."""
    factors, attacks = _varying(table, ["domain", "model"]) or ["model"], table["attack"].unique()
    levels = [table[factor].unique() for factor in factors]
    figure = canvas(1.3 + 0.68 * len(attacks))
    widths = [len(values) + 1 for values in levels]
    rows = figure.subplots(
        len(attacks), len(factors), sharey="row", squeeze=False, width_ratios=widths
    )
    finite = table[np.isfinite(table["threshold"])]
    for row, attack, label in zip(rows, attacks, labels(attacks), strict=True):
        of_attack = finite[finite["attack"] == attack]
        for number, (axes, factor) in enumerate(zip(row, factors, strict=True)):
            _boxes(
                axes,
                [of_attack["threshold"][of_attack[factor] == level] for level in levels[number]],
                number,
            )
        row[0].set_ylabel(label, rotation=0, ha="right", va="center")
        row[0].yaxis.set_major_locator(MaxNLocator(3))
        row[0].yaxis.set_major_formatter("{x:.4g}")
    for top, bottom, factor, values in zip(rows[0], rows[-1], factors, levels, strict=True):
        top.set_title(f"Threshold by {factor}")
        name_columns(bottom, values)
    figure.align_ylabels()
    return figure


def _boxes(axes: Axes, values: list[pd.Series], number: int) -> None:
    line = {"color": colour(number), "linewidth": 1}
    axes.boxplot(
        values,
        positions=range(len(values)),
        widths=0.6,
        patch_artist=True,
        showcaps=False,
        manage_ticks=False,
        boxprops={"facecolor": (colour(number), 0.35), "linewidth": 0},
        whiskerprops=line,
        medianprops={**line, "linewidth": 1.5},
        flierprops={"marker": ".", "ms": 2, "mec": colour(number)},
    )
    axes.set(xticks=[], xlim=(-0.6, len(values) - 0.4))


def threshold_transfer(table: pd.DataFrame) -> Figure:
    maps = {
        factor: _transfers(of_factor) for factor, of_factor in table.groupby("factor", sort=False)
    }
    sizes = [len(matrix) for matrix in maps.values()]
    if sum(sizes) <= 10:
        figure = canvas(1.7 + 1.3 * ROW_HEIGHT * max(sizes))
        every = panels(figure, len(maps), width_ratios=sizes)
    else:
        figure = canvas(sum(1.5 + ROW_HEIGHT * size for size in sizes))
        every = panels(figure, len(maps), 1, height_ratios=sizes)
    top = max(0.5, *(matrix.max(axis=None) for matrix in maps.values()))
    for axes, (factor, matrix) in zip(every, maps.items(), strict=True):
        heatmap(axes, matrix, top, "{:.2f}")
        title = f"Between {factor}s"
        axes.set(title=title, xlabel="used on", ylabel="chosen on")
    figure.suptitle("Geometric mean of TPR and 1 − FPR, over the attacks in every square", size=9)
    return figure


def _transfers(table: pd.DataFrame) -> pd.DataFrame:
    """Means over pairs of cells, so that an attack of one small subset weighs little."""
    squares = table.assign(square=list(zip(table["source"], table["target"], strict=True)))
    kept = like_for_like(squares, "square", ["attack"])
    weights = kept["pairs"] / kept.groupby("square")["pairs"].transform("mean")
    return _matrix(kept.assign(mean=kept["geometric_mean"] * weights), "mean", "source", "target")


def correlations(table: pd.DataFrame) -> Figure:
    attacks, factors = pd.Index(table["attack"].unique()), table.groupby("factor", sort=False)
    figure = canvas(1.1 + ROW_HEIGHT * len(attacks))
    every = panels(figure, len(factors), sharey=True)
    for axes, (factor, of_factor) in zip(every, factors, strict=True):
        reach, rows = of_factor["chance"].median(), attacks.get_indexer(of_factor["attack"])
        dots = axes.plot(of_factor["rho"], rows, "o", color=colour(0), alpha=0.5, ms=4, mew=0)
        entries = {
            "a split method and domain": dots[0],
            "mean": _marks(
                axes, of_factor.groupby("attack")["rho"].mean().reindex(attacks), colour(1)
            ),
            "chance": axes.axvspan(-reach, reach, **CHANCE_BAND),
        }
        axes.axvline(0, **CHANCE_LINE)
        title = f"AUROC and {TITLES.get(factor, factor)}"
        axes.set(title=title, xlabel="Spearman's ρ", xlim=(-1.05, 1.05))
        name_rows(axes, attacks)
    legend(figure, entries)
    return figure

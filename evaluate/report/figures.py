"""ROC curves, distributions and rankings. Margins are fixed: a layout pass doubles the time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from miaforge.core.roc import Floats
from miaforge.evaluate.report.drawing import COLOURS, GREY, INK
from miaforge.evaluate.report.reading import ScoredRows
from miaforge.evaluate.report.results import Result
from miaforge.evaluate.report.text import printable

MOST_DISTRIBUTIONS = 8
_WIDTH, _HEIGHT = 3.8, 4.3  # inches: a phone's width, and a third of a desktop page
DASHES = ["-", (0, (5, 1.2)), (0, (1.2, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 1.2)), "-"]
_POINTS = 150


def roc_points(sample: ScoredRows) -> tuple[Floats, Floats]:
    """False and true positive rates, thinned evenly on both a linear and a log scale."""
    order = np.argsort(-sample.scores)
    scores, is_member = sample.scores[order], sample.is_member[order]
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    if len(ends) > 2 * _POINTS:
        spreads = [space(1, len(ends), _POINTS) for space in (np.linspace, np.geomspace)]
        ends = ends[np.unique(np.concatenate(spreads).round().astype(np.intp)) - 1]
    false, true = (np.append(0, np.cumsum(side)[ends]) for side in (~is_member, is_member))
    return false / false[-1], true / true[-1]


def roc(samples: Mapping[str, ScoredRows], control: ScoredRows | None, logarithmic: bool) -> Figure:
    """`samples` come best first. Those beyond the colours are grey."""
    figure, axes = framed_axes(left=0.6, bottom=1.25, right=0.2)
    axes.plot([0, 1], [0, 1], ":", color=INK, linewidth=0.7)
    named = {}
    for at, (attack, sample) in enumerate(samples.items()):
        [line] = axes.plot(*roc_points(sample), color=GREY, linewidth=0.7, zorder=2)
        if at < len(COLOURS):
            line.set(color=COLOURS[at], linestyle=DASHES[at], linewidth=1.5, zorder=10 - at)
            named[line] = printable(attack, 22)
        elif at == len(COLOURS):
            named[line] = "other attacks"
    if control is not None:
        [line] = axes.plot(*roc_points(control), color=INK, linewidth=0.8)
        named[line] = f"control ({printable(next(iter(samples)), 12)})"
    ticks, lowest = [0, 0.25, 0.5, 0.75, 1], 0.0
    if logarithmic:
        others = max(int((~sample.is_member).sum()) for sample in samples.values())
        lowest = 0.8 / max(others, 10)  # a little below the rate of one false positive
        ticks = [10.0**power for power in range(math.ceil(math.log10(lowest)), 1)]
        if others < 100:
            ticks = [tick for tick in (0.02, 0.05, 0.1, 0.2, 0.5, 1) if tick >= lowest]
        axes.set(xscale="log", yscale="log")
        # A straight line across tied scores would, on these axes, show rates that nothing reaches.
        for line in axes.lines[1:]:
            line.set_drawstyle("steps-post")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
        axis.set_ticks(ticks, [f"{100 * tick:g}%" for tick in ticks])
    axes.set(xlim=(lowest, 1), ylim=(lowest, 1.01))
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.xaxis.set_label_coords(0.5, -0.09)
    axes.yaxis.set_label_coords(-0.15, 0.5)
    axes.grid()
    legend_below(figure, named, top=0.8)
    return figure


def distributions(samples: Mapping[str, ScoredRows], classes: Sequence[str]) -> Figure:
    """A strip for each attack, on its own scale. With one class name, the rows are one class."""
    strips = list(samples.items())[:MOST_DISTRIBUTIONS]
    figure, axes = framed_axes(left=0.1, bottom=0.35, height=min(_HEIGHT, 0.6 + 1.2 * len(strips)))
    named: dict[Line2D, str] = {}
    for at, (attack, sample) in enumerate(strips):
        low, high, scores = _clipped(sample.scores)
        bins = int(np.clip(math.sqrt(len(scores)), 8, 40))
        sides = [sample.is_member, ~sample.is_member] if len(classes) > 1 else [slice(None)]
        counts = [np.histogram(scores[side], bins, (0, 1))[0] for side in sides]
        shares = np.array([heights / heights.sum() for heights in counts])
        edges, base = np.linspace(0.14, 0.86, bins + 1), -at - 0.92
        named = {}
        for heights, colour, dashes, name in zip(shares, COLOURS, DASHES, classes, strict=False):
            x, y = (
                np.repeat(edges, 2),
                base + np.pad(np.repeat(heights, 2), 1) * 0.54 / shares.max(),
            )
            axes.fill(x, y, color=colour, alpha=0.2, linewidth=0)
            named[axes.plot(x, y, color=colour, linestyle=dashes, linewidth=1)[0]] = name
        axes.text(0.14, base + 0.6, printable(attack, 40), va="baseline")
        axes.text(0.13, base, f"{low:.3g}", ha="right", fontsize=8)
        axes.text(0.87, base, f"{high:.3g}", fontsize=8)
    axes.set(xlim=(-0.03, 1.03), ylim=(-len(strips), 0))
    axes.set_axis_off()
    legend_below(figure, named, top=0.35)
    return figure


def ranking(results: Sequence[Result]) -> Figure:
    """The page draws this within its table; papers need it as a figure."""
    figure, axes = framed_axes(left=1.9, bottom=0.85, width=5.5, height=1.2 + 0.24 * len(results))
    places = range(len(results))
    values, lows, highs = zip(*(result.auroc for result in results), strict=True)
    axes.axvline(0.5, color=GREY, linewidth=0.8)
    axes.hlines(places, lows, highs, color=COLOURS[0])
    marks = {
        "attack": (values, "o", COLOURS[0]),
        "blind baseline": ([result.blind for result in results], "D", COLOURS[1]),
        "control": (
            [result.control.auroc[0] if result.control else math.nan for result in results],
            "x",
            INK,
        ),
    }
    named = {
        axes.plot(aurocs, places, marker, color=colour, markersize=4)[0]: name
        for name, (aurocs, marker, colour) in marks.items()
        if not np.isnan(aurocs).all()
    }
    axes.set_yticks(places, [printable(result.attack, 26) for result in results])
    axes.set(xlabel="AUROC, with its 95% interval", ylim=(len(results) - 0.5, -0.5))
    legend_below(figure, named, top=0.35, columns=3)
    return figure


def _clipped(scores: Floats) -> tuple[float, float, Floats]:
    """The 1st and 99th percentiles, and the scores as shares of the way between them."""
    finite = scores[np.isfinite(scores)]
    low, high = np.percentile(finite, [1, 99], method="nearest") if len(finite) else (0, 0)
    if low == high and len(finite):
        low, high = finite.min(), finite.max()
    inside = np.clip(scores, low, high) - low
    return float(low), float(high), inside / (high - low) if high > low else inside + 0.5


def framed_axes(
    left: float, bottom: float, right: float = 0.1, width: float = _WIDTH, height: float = _HEIGHT
) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    inner = (width - left - right) / width, (height - bottom - 0.1) / height
    return figure, figure.add_axes((left / width, bottom / height, *inner))


def legend_below(figure: Figure, named: Mapping[Line2D, str], top: float, columns: int = 2) -> None:
    anchor = 0.5, top / figure.get_figheight()
    figure.legend(
        list(named),
        list(named.values()),
        loc="upper center",
        bbox_to_anchor=anchor,
        ncols=columns,
        fontsize=8,
        columnspacing=1,
        labelspacing=0.3,
    )

"""What the figures share. Colours are those of the rcParams in force when a figure is made."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure

WIDTH = 7.0
ROW_HEIGHT = 0.24  # of a labelled row, in inches
GREY = "#808080"
CHANCE_LINE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
CHANCE_BAND: dict[str, Any] = {"color": GREY, "alpha": 0.18, "linewidth": 0}
TITLES = {"method": "split method", "overlap": "7-gram overlap"}
_LONGEST_LABEL = 26
_CHARACTERS_PER_INCH = 12


def canvas(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def colour(number: int) -> str:
    return to_hex(f"C{number}")


def labels(names: Iterable[object]) -> list[str]:
    """Names without owner, folder or "-deduped", cut in the middle, while they stay distinct."""
    shown = list(map(str, names))
    if len(shown) > 1 and all(name.endswith("-deduped") for name in shown):
        shown = [name.removesuffix("-deduped") for name in shown]
    for shorten in (lambda name: name.rstrip("/").rpartition("/")[2] or name, _cut):
        short = list(map(shorten, shown))
        if len(set(short)) == len(set(shown)):
            shown = short
    return shown


def _cut(name: str) -> str:
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def name_rows(axes: Axes, names: Sequence[object]) -> None:
    """Row 0 is at the top."""
    axes.set_yticks(range(len(names)), labels(names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def name_columns(axes: Axes, names: Sequence[object]) -> None:
    shown = labels(names)
    inches = axes.get_position().width * WIDTH / len(shown)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = max(map(len, shown)) > _CHARACTERS_PER_INCH * inches
    axes.set_xticks(range(len(shown)), shown, **(slant if is_crowded else {}))


def heatmap(axes: Axes, table: pd.DataFrame, top: float, pattern: str) -> None:
    """Squares from 0 to `top`, each with its value. A missing one stays blank."""
    shades = LinearSegmentedColormap.from_list("shades", ["#f7f7f7", colour(0)])
    values = table.to_numpy(float)
    depth = np.clip(values / (top or 1), 0, 1)
    edges = (np.arange(count + 1) - 0.5 for count in values.shape[::-1])
    axes.pcolormesh(*edges, depth, cmap=shades, vmin=0, vmax=1, edgecolor="white", linewidth=0.5)
    size = 8 if len(table.columns) <= 18 else 6
    for row, column in np.argwhere(~np.isnan(values)):
        is_dark = np.dot(to_rgb(shades(depth[row, column])), (0.3, 0.59, 0.11)) < 0.55
        text, ink = pattern.format(values[row, column]), "white" if is_dark else "black"
        axes.text(column, row, text, ha="center", va="center", size=size, c=ink, in_layout=False)
    name_rows(axes, list(table.index))
    name_columns(axes, list(table.columns))
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)


def panels(figure: Any, count: int, columns: int = 3, **options: Any) -> list[Axes]:
    """Axes in rows of up to `columns`."""
    columns = min(count, columns)
    every = list(figure.subplots(-(-count // columns), columns, squeeze=False, **options).flat)
    for spare in every[count:]:
        spare.remove()
    for axes in every[max(count - columns, 0) : count]:
        axes.tick_params(labelbottom=True)
    return every[:count]


def legend(figure: Figure, entries: dict[str, Any]) -> None:
    widths = np.cumsum(sorted((len(name) + 6 for name in entries), reverse=True))
    columns = max(1, int(np.sum(widths <= 90)))
    options: dict[str, Any] = {"loc": "outside upper center", "ncols": columns, "frameon": False}
    figure.legend(list(entries.values()), list(entries), **options)


def ink() -> str:
    return to_hex(rcParams["text.color"])

"""One style for every figure, and the same bytes each time."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from cycler import cycler
from matplotlib.figure import Figure

from miaforge.evaluate.report.text import showable

# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
INK, GREY = "#1c2430", "#b4bcc6"
_LARGEST_SVG = 150_000
# Names in a script that the font lacks, or too wide for their figure.
_NAME_WARNINGS = r"Glyph \d+|Matplotlib currently does not support|constrained_layout not applied"
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "font.size": 8.5,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",  # the browser's fonts cover more scripts than matplotlib's
    "svg.hashsalt": "miaforge",
    "text.parse_math": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


@dataclass(frozen=True)
class Picture:
    title: str
    description: str  # for a reader who cannot see it
    draw: Callable[[], Figure]

    def embedded(self) -> tuple[str, int, int]:
        """A data address, in which no script can run, with its width and height in pixels."""
        with _style():
            figure = self.draw()
            svg = _saved(
                figure, "svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
            kind, data = "svg+xml", showable(svg.decode()).encode()
            if len(data) > _LARGEST_SVG:
                kind, data = "png", _saved(figure, "png", dpi=130)
        width, height = (round(96 * inches) for inches in figure.get_size_inches())
        return f"data:image/{kind};base64,{b64encode(data).decode()}", width, height

    def pdf(self) -> bytes:
        with _style():
            return _saved(self.draw(), "pdf", metadata={"CreationDate": None})


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NAME_WARNINGS)
        yield


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, **options)
    return file.getvalue()

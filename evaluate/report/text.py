"""Names and numbers as a reader sees them."""

import math
import re
from collections.abc import Iterable

from miaforge.evaluate.report.results import Estimate

# Controls, direction overrides, and what XML or UTF-8 cannot hold.
_UNSHOWABLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MOST_LISTED = 3


def showable(text: str) -> str:
    """Of the same length, so that positions in the text still hold."""
    return _UNSHOWABLE.sub("\ufffd", text)


def printable(name: object, most: int = 200) -> str:
    """On one line. A long name loses its middle, since models and variants differ at the end."""
    text = showable(" ".join(str(name).split()))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def shown(value: object, style: str = ".3f") -> str:
    """Empty for an undefined figure."""
    if isinstance(value, Estimate):
        middle, low, high = (shown(part, style) for part in value)
        return f"{middle} [{low}, {high}]" if low and high else middle
    if isinstance(value, float):
        usual = value == 0 or style != ".3f" or 1e-3 <= abs(value) < 1e6
        return "" if math.isnan(value) else format(value, style if usual else ".2g")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else printable(value, 2000)


def percent(share: float) -> str:
    """With two significant digits, so that a small share is not shown as none."""
    return f"{share:.0%}" if share >= 0.0995 else f"{float(f'{100 * share:.2g}'):g}%"


def listed(names: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(map(printable, names)))
    more = len(distinct) - _MOST_LISTED
    first = ", ".join(distinct[:_MOST_LISTED])
    return f"{first} and {more:,} more" if more > 0 else first

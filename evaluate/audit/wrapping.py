"""Hard-wrapped text, as in a plain-text licence or a PDF, without the breaks in its paragraphs."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_FULL_LINE = 30  # characters; a shorter line is a heading or ends its paragraph
_BREAK = re.compile(rf"(?<=[^\n]{{{_FULL_LINE - 1}}}\S)[ \t\r]*\n[ \t]*(?=\S)")
_FEWEST_IN_MID_SENTENCE = 2


@dataclass(frozen=True)
class Unwrapped:
    text: str
    places: NDArray[np.intp]  # of each of its characters in the original

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        return int(self.places[start]), int(self.places[end - 1]) + 1


def unwrap(text: str) -> Unwrapped | None:
    """With a space for each break and its indentation. None if the text is not hard-wrapped."""
    breaks = [found.span() for found in _BREAK.finditer(text)]
    in_mid_sentence = (text[start - 1].isalpha() and text[end].islower() for start, end in breaks)
    if sum(in_mid_sentence) < _FEWEST_IN_MID_SENTENCE:
        return None
    is_kept = np.ones(len(text), np.bool)
    for start, end in breaks:
        is_kept[start + 1 : end] = False
    return Unwrapped(_BREAK.sub(" ", text), np.flatnonzero(is_kept))

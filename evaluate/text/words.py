"""Words of a text. Where a script has no spaces, each character with its marks is a word."""

import re
from functools import cache
from types import ModuleType
from typing import Any

import regex

_UNSPACED = (
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1780-\u17ff\u19e0-\u19ff"  # Khmer
    "\u2e80-\u2fdf\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\u3040-\u312f\u31a0-\u31bf\u31f0-\u31ff\uff66-\uff9f\U0001aff0-\U0001b16f"  # kana, Bopomofo
    "\u3001-\u303f\ufe10-\ufe1f\ufe30-\ufe6f"  # their punctuation
    "\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"  # and its full-width forms
)
# The half-width voicing marks are letters to Unicode.
_CHARACTER = rf"[{_UNSPACED}][\p{{M}}\uff9e\uff9f]*"
_AROUND_CHARACTERS = regex.compile(f"({_CHARACTER})")
_WORD = regex.compile(rf"{_CHARACTER}|[^\s\x1c-\x1f{_UNSPACED}]+")  # spaces as in str.split
_ANY_UNSPACED = re.compile(f"[{_UNSPACED}]")


@cache
def _casual() -> ModuleType:
    from miaforge.evaluate.text import casual  # NLTK and numba take over a second

    return casual


def _is_spaced(text: str) -> bool:
    return text.isascii() or not _ANY_UNSPACED.search(text)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each of `split_words` starts and ends."""
    return [word.span() for word in _WORD.finditer(text)]


def split_words(text: str) -> list[str]:
    """Whitespace words."""
    return text.split() if _is_spaced(text) else _WORD.findall(text)


def casual_word_lines(text: str) -> Any:
    """The code points of `casual_words`, each word followed by a line break."""
    casual = _casual()
    if _is_spaced(text):
        return casual.casual_lines(text)
    return casual.code_points("".join(f"{word}\n" for word in casual_words(text)))


def casual_words(text: str) -> list[str]:
    """The tokens of NLTK's `casual_tokenize`, case kept."""
    casual_tokens = _casual().casual_tokens
    if _is_spaced(text):
        return list(casual_tokens(text))
    words: list[str] = []
    for index, piece in enumerate(_AROUND_CHARACTERS.split(text)):
        if piece:
            words += [piece] if index % 2 else casual_tokens(piece)
    return words


def casual_word_spans(text: str) -> list[tuple[int, int]]:
    """The characters that each of `casual_words` stands for."""
    spans, at = [], 0
    for index, piece in enumerate(_AROUND_CHARACTERS.split(text)):
        inner = [(0, len(piece))] if index % 2 else _casual().casual_spans(piece)
        spans += [(at + start, at + end) for start, end in inner]
        at += len(piece)
    return spans

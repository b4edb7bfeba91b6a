"""NLTK's `casual_tokenize`, many times as fast and in linear time.

A compiled scanner reads the everyday tokens, and NLTK's own pattern each doubtful one. The tokens
are NLTK's, except that none is longer than `LONGEST_TOKEN` characters.
"""

from collections.abc import Callable
from typing import Any

from nltk.tokenize.casual import ENT_RE, HANG_RE, TweetTokenizer, _replace_html_entities

from miaforge.evaluate.text.scanner import (
    LONGEST_TOKEN,
    CodePoints,
    as_text,
    code_points,
    kind_table,
    prepare,
    scan,
)

_TOKEN = TweetTokenizer().PHONE_WORD_RE


def casual_tokens(text: str) -> list[str]:
    return as_text(casual_lines(text)).split("\n")[:-1]


def casual_lines(text: str) -> CodePoints:
    """The tokens, each followed by a line break."""
    if "&" in text:
        text = _replace_html_entities(text)
    codes, kinds, out = prepare(code_points(text), kind_table())
    start, size = scan(codes, kinds, 0, 0, out, 0)
    shortened = as_text(codes) if start >= 0 else ""
    while start >= 0:
        # The window bounds the time, so that no clock decides a result.
        end = _TOKEN.match(shortened, start, start + LONGEST_TOKEN, timeout=None).end()
        start, size = scan(codes, kinds, start, end, out, size)
    return out[:size]


def casual_spans(text: str) -> list[tuple[int, int]]:
    """Where each token came from: NLTK decodes entities and shortens runs before it splits."""
    tokens = casual_tokens(text)
    origins = [(at, at + 1) for at in range(len(text))]
    text = _rewrite(text, origins, ENT_RE, lambda entity: _replace_html_entities(entity[0]))
    text = _rewrite(text, origins, HANG_RE, lambda run: run[0][:3])
    spans, end = [], 0
    for token in tokens:
        start = text.index(token, end)
        end = start + len(token)
        spans.append((origins[start][0], origins[end - 1][1]))
    return spans


def _rewrite(
    text: str, origins: list[tuple[int, int]], pattern: Any, shorten: Callable[[Any], str]
) -> str:
    """Substitute, and update each character's origin. A match's last one takes in the rest."""
    for match in reversed(list(pattern.finditer(text))):
        start, end = match.span()
        kept = origins[start : start + len(shorten(match))]
        origins[start:end] = [*kept[:-1], (kept[-1][0], origins[end - 1][1])] if kept else []
    return str(pattern.sub(shorten, text))

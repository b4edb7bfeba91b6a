"""NLTK's `casual_tokenize`, several times as fast and in linear time.

A text is cut where no token can cross, and NLTK sees only the chunks that are new and not plain.
The tokens are NLTK's, except that none is longer than `LONGEST_TOKEN` characters.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import chain
from typing import Any

LONGEST_TOKEN = 1000  # NLTK's pattern is quadratic in how far it may look

# To NLTK, the separators U+001C to U+001F are not spaces.
_SOLID = r"[\S\x1c-\x1f]"
# Only ellipses and phone numbers hold spaces. Digits too new for `re` are all beyond U+FFFF.
_DIAL = r"\d*.()\-\U00010000-\U0010ffff"
_CHUNK = re.compile(rf"{_SOLID}++(?:(?<=[{_DIAL}])[^\S\r\n\x1c-\x1f]++(?=[{_DIAL}]){_SOLID}++)*+")
_LETTERS = "[A-Za-zÀ-ÖØ-öø-ɏΑ-Ρα-ωЀ-џ가-힣]++"
_PLAIN = re.compile(rf"([(\"“‘]?)({_LETTERS}(?:['-]{_LETTERS})*+)([)\"”’]?)([.,!?]?)")


@cache
def _nltk() -> Any:
    from nltk.tokenize import casual  # takes a second or more

    return casual


def casual_tokens(text: str) -> list[str]:
    if "&" in text:
        text = _nltk()._replace_html_entities(text)
    chunks = _CHUNK.findall(text)
    return list(chain.from_iterable(map(_chunk_tokens, chunks)))


@lru_cache(maxsize=1 << 16)
def _chunk_tokens(chunk: str) -> tuple[str, ...]:
    if len(chunk) <= LONGEST_TOKEN and (plain := _PLAIN.fullmatch(chunk)):
        return tuple(filter(None, plain.groups()))
    chunk = _nltk().HANG_RE.sub(_first_three, chunk)
    pattern = _nltk().TweetTokenizer().PHONE_WORD_RE
    tokens, at = [], 0
    while len(chunk) - at > LONGEST_TOKEN:
        token = pattern.search(chunk, at, at + LONGEST_TOKEN)
        tokens += [token[0]] if token else []
        at = token.end() if token else at + LONGEST_TOKEN
    return (*tokens, *pattern.findall(chunk, at))


def _first_three(run: re.Match[str]) -> str:
    return run[0][:3]


def casual_spans(text: str) -> list[tuple[int, int]]:
    """Where each token came from: NLTK decodes entities and shortens runs before it splits."""
    tokens = casual_tokens(text)
    origins = [(at, at + 1) for at in range(len(text))]
    decode = _nltk()._replace_html_entities
    text = _rewrite(text, origins, _nltk().ENT_RE, lambda entity: decode(entity[0]))
    text = _rewrite(text, origins, _nltk().HANG_RE, _first_three)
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

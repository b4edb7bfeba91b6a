"""Copies of a text with words swapped, which no target affects."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from miaforge.core.words import is_spaced, word_spans
from miaforge.evaluate.models.cache import Answers, Owner
from miaforge.evaluate.requests.base import Context, Handler
from miaforge.evaluate.values import seed_for, share_size

_OWNER = Owner("swaps", "word swaps")


@dataclass(frozen=True, slots=True)
class Swaps:
    """Answered by copies of a text, each with a share of its words swapped at random."""

    text: str
    copies: int
    share: float


class SwapsHandler(Handler[Swaps]):
    def answer(self, requests: list[Swaps], context: Context) -> Sequence[Any]:
        def compute(missing: list[Swaps]) -> Answers:
            for index, request in enumerate(missing):
                yield index, orjson.dumps(swapped_copies(request, context.seed))

        # A cache may hold copies of unspaced texts in which nothing was swapped.
        spaced = [request for request in requests if is_spaced(request.text)]
        stored = context.lineup.helpers.cache.fetch(_OWNER, context.seed, spaced, compute)
        copies = dict(zip(spaced, map(orjson.loads, stored), strict=True))
        return [
            copies[request] if request in copies else swapped_copies(request, context.seed)
            for request in requests
        ]


def swapped_copies(request: Swaps, seed: int) -> list[str]:
    text, share = request.text, request.share
    return [
        swap_words(text, share, seed_for(seed, text, share, copy)) for copy in range(request.copies)
    ]


def swap_words(text: str, share: float, seed: int) -> str:
    if is_spaced(text):
        return " ".join(_swapped(text.split(" "), share, seed))  # as the attack's authors split
    spans = word_spans(text)
    words = _swapped([text[start:end] for start, end in spans], share, seed)
    next_starts = [*(start for start, _ in spans[1:]), len(text)]
    gaps = (text[end:start] for (_, end), start in zip(spans, next_starts, strict=True))
    return text[: spans[0][0]] + "".join(word + gap for word, gap in zip(words, gaps, strict=True))


def _swapped(words: list[str], share: float, seed: int) -> list[str]:
    draw = random.Random(seed)
    for _ in range(share_size(share, len(words)) if len(words) > 1 else 0):
        first, second = draw.sample(range(len(words)), 2)
        words[first], words[second] = words[second], words[first]
    return words

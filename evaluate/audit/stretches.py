"""A model's log-probabilities along texts of any length, in flat memory.

A text is read in stretches that fit the context. Each begins a little before the last one ends.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.extraction import WINDOW
from miaforge.evaluate.chat.passages import part_of
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.values import Passage

# Every window then lies whole in some stretch, with at least as many tokens before it.
OVERLAP_TOKENS = 2 * WINDOW
_STRETCH_TOKENS = 1024  # at most; attention makes longer ones dearer, and they reveal little more
_STRETCH_CHARACTERS = 5 * _STRETCH_TOKENS
_TOKENS_AT_ONCE = 100_000
_TEXTS_AT_ONCE = 1000


# Gives models that saw none of the documents, by role. It loads them, so it is called only when
# there is something to rule out.
Baselines = Callable[[], Mapping[str, Model]]


class Stretch(NamedTuple):
    """A part of document number `document`, from character `start`."""

    document: int
    start: int
    passage: Passage


class ScoredStretch(NamedTuple):
    """An entry for each scored token of a stretch. `spans` count from the stretch's start."""

    stretch: Stretch
    log_probs: Floats
    spans: NDArray[np.int64]


def read(model: Model, texts: Sequence[Passage], fewest_tokens: int = 1) -> Iterator[ScoredStretch]:
    """The stretches of all texts in order, but for those with under `fewest_tokens` to score."""
    batch: list[Stretch] = []
    tokens = characters = 0
    all_characters = sum(len(passage.text) for passage in texts)
    for stretch, count in cut(model, texts):
        characters += len(stretch.passage.text)
        if count > fewest_tokens:  # the first token is never scored
            batch.append(stretch)
            tokens += count
        if tokens >= _TOKENS_AT_ONCE:
            yield from _read(model, batch, fewest_tokens, characters / all_characters)
            batch, tokens = [], 0
    yield from _read(model, batch, fewest_tokens, 1.0)
    model.meter.close()


def log_probs_by_character(model: Model, texts: Sequence[Passage]) -> list[Floats]:
    """Each token's log-probability, shared among its characters; 0 where nothing was scored.

    In this form, models with different tokenizers and contexts can be compared.
    """
    found = [np.zeros(len(passage.text)) for passage in texts]
    read_up_to = [0] * len(texts)
    for (number, start, passage), log_probs, spans in read(model, texts):
        starts, ends = (spans + start).T
        is_new = (starts >= read_up_to[number]) & (starts < start + len(passage.text))
        starts, widths = starts[is_new], np.maximum(ends - starts, 1)[is_new]
        within = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
        shares = np.repeat(log_probs[is_new] / widths, widths)
        np.add.at(found[number], np.repeat(starts, widths) + within, shares)
        read_up_to[number] = start + len(passage.text)
    return found


def _read(
    model: Model, batch: list[Stretch], fewest_tokens: int, share_begun: float
) -> Iterator[ScoredStretch]:
    passages = [stretch.passage for stretch in batch]
    model.meter.share_begun = min(share_begun, 1.0)
    answers = model.likelihoods([("", passage) for passage in passages])
    for stretch, stats, spans in zip(batch, answers, model.token_spans(passages), strict=True):
        if stats is not None and len(stats) >= fewest_tokens:
            yield ScoredStretch(stretch, stats.log_probs, spans[: len(stats)])


def cut(model: Model, texts: Sequence[Passage]) -> Iterator[tuple[Stretch, int]]:
    """The stretches of all texts, each with about how many tokens it has."""
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = texts[first : first + _TEXTS_AT_ONCE]
        openings = model.fit([part_of(passage, 0, _STRETCH_CHARACTERS) for passage in batch])
        for number, (passage, (length, tokens)) in enumerate(
            zip(batch, openings, strict=True), first
        ):
            start = 0
            while length and tokens:
                if tokens > _STRETCH_TOKENS and passage.prompt is None:
                    length, tokens = length * _STRETCH_TOKENS // tokens, _STRETCH_TOKENS
                part = part_of(passage, start, start + length)
                yield Stretch(number, start, part), tokens
                if start + length >= len(passage.text) or _is_crowded(model, part, tokens):
                    break
                start += length - _overlap(model, part.text, tokens)
                [(length, tokens)] = model.fit(
                    [part_of(passage, start, start + _STRETCH_CHARACTERS)]
                )


def _is_crowded(model: Model, part: Passage, tokens: int) -> bool:
    """Whether a chat's prompt so fills the context that going on would mostly read it again."""
    return part.prompt is not None and 8 * len(model.token_ids([part.text])[0]) < tokens


def _overlap(model: Model, text: str, tokens: int) -> int:
    """How many characters at the end of a stretch the next one reads again: at most half."""
    length = len(text) * OVERLAP_TOKENS // tokens + 1
    while length < len(text) // 2 and len(model.token_ids([text[-length:]])[0]) < OVERLAP_TOKENS:
        length += length // 4 + 1
    return min(length, len(text) // 2)

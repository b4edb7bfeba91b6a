"""Which words, marks or character n-grams each text holds, as a sparse matrix."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from miaforge.core.compiling import compiled
from miaforge.core.word_kernels import mix
from miaforge.core.words import is_spaced
from miaforge.validity.arrays import Ints, Rows
from miaforge.validity.findings import END, START

LONGEST_NGRAM = 5
_MOST_WORDS, _MOST_NGRAMS = 1 << 20, 1 << 21
_SPACE, _LETTER, _SINGLE = 0, 1, 2  # the last stands alone: a mark, or an unspaced character
Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Presence:
    """Row r holds the distinct features `ids[bounds[r] : bounds[r + 1]]`."""

    bounds: Ints
    ids: Ids
    width: int

    def counts(self, rows: Rows) -> Ids:
        """For each feature, how many of these rows hold it."""
        counts = np.zeros(self.width, np.int32)
        _count(self.bounds, self.ids, rows, counts)
        return counts


class Vocabulary:
    """The features of some texts, numbered as first met. It never sees a label."""

    def __init__(self, texts: Sequence[str], words: bool) -> None:
        self._words = words
        self._text, points, offsets = self._encode(texts)
        most_features = _MOST_WORDS if words else _MOST_NGRAMS
        room = min(len(points) * (1 if words else LONGEST_NGRAM) + 1, most_features)
        self._slots = np.zeros((2 << (room - 1).bit_length(), 2), np.uint32)  # hash, id + 1
        self._spans = np.zeros((room, 2), np.int32)
        self._size = 0
        self.presence = self._scan(points, offsets, grow=True)

    def lookup(self, texts: Sequence[str]) -> Presence:
        """The known features of other texts."""
        return self._scan(*self._encode(texts)[1:], grow=False)

    def name(self, feature: int) -> str:
        start, stop = self._spans[feature]
        return self._text[start:stop]

    def _encode(self, texts: Sequence[str]) -> tuple[str, NDArray[np.uint32], Ints]:
        parts = [text.lower() if self._words else f"{START}{text}{END}" for text in texts]
        joined = "".join(parts)
        points = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
        return joined, points, np.cumsum([0, *map(len, parts)])

    def _scan(self, points: NDArray[np.uint32], offsets: Ints, grow: bool) -> Presence:
        kinds = _kinds(points) if self._words else np.empty(0, np.uint8)
        bounds = np.zeros(len(offsets), np.int64)
        ids = np.empty(len(points) * (1 if self._words else LONGEST_NGRAM), np.int32)
        last_row = np.full(len(self._spans), -1, np.int32)
        room = len(self._spans) if grow else self._size
        self._size = _scan(
            points,
            offsets,
            kinds,
            self._slots,
            self._spans,
            self._size,
            room,
            last_row,
            bounds,
            ids,
        )
        return Presence(bounds, ids[: bounds[-1]], self._size)


def _kinds(points: NDArray[np.uint32]) -> NDArray[np.uint8]:
    kinds = np.zeros(int(points.max(initial=0)) + 1, np.uint8)
    kinds[points] = _SINGLE
    for point in np.flatnonzero(kinds).tolist():
        if unicodedata.category(chr(point))[0] in "LMN" and is_spaced(chr(point)):
            kinds[point] = _LETTER
        elif chr(point) == " ":
            kinds[point] = _SPACE
    return kinds


@compiled
def _scan(
    points: NDArray[np.uint32],
    offsets: Ints,
    kinds: NDArray[np.uint8],
    slots: NDArray[np.uint32],
    spans: Ids,
    size: int,
    room: int,
    last_row: Ids,
    bounds: Ints,
    ids: Ids,
) -> int:
    """Words and marks if `kinds` is given, else n-grams. Returns the vocabulary's new size."""
    words, mask, filled = len(kinds) > 0, np.uint64(len(slots) - 1), 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while start < end:
            stop = min(start + LONGEST_NGRAM, end)
            if words:
                stop = start + 1
                if kinds[points[start]] == _SPACE:
                    start = stop
                    continue
                if kinds[points[start]] == _LETTER:
                    while stop < end and kinds[points[stop]] == _LETTER:
                        stop += 1
            state = np.uint64(0x243F6A8885A308D3)
            for at in range(start, stop):
                state = mix(state, np.uint64(points[at]))
                if words and at + 1 < stop:
                    continue
                slot, tag = state & mask, np.uint32(state >> np.uint64(32))
                while slots[slot, 1] and slots[slot, 0] != tag:
                    slot = (slot + np.uint64(1)) & mask
                if not slots[slot, 1]:
                    if size == room:
                        break  # no longer n-gram can be known either
                    spans[size, 0], spans[size, 1] = start, at + 1
                    size += 1
                    slots[slot, 0], slots[slot, 1] = tag, size
                feature = np.uint32(slots[slot, 1] - 1)
                ids[filled] = feature
                filled += last_row[feature] != row
                last_row[feature] = row
            start = stop if words else start + 1
        bounds[row + 1] = filled
    return size


@compiled
def _count(bounds: Ints, ids: Ids, rows: Rows, counts: Ids) -> None:
    for row in rows:
        for feature in ids[bounds[row] : bounds[row + 1]]:
            counts[np.uint32(feature)] += 1

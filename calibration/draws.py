"""Seeded draws of two classes from the pools, with their stored scores."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from random import Random

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibration import store
from calibration.kinds import Kind, Source
from calibration.pools import pools
from miaforge.core.roc import Floats
from miaforge.validity.fluency import FluencyScores

Place = tuple[str, int]  # a pool, and a text's number in it


class PoolTooSmallError(Exception):
    pass


@dataclass(frozen=True)
class Draw:
    """Members first. No document is in both classes."""

    places: list[Place]
    is_member: NDArray[np.bool]

    @cached_property
    def texts(self) -> list[str]:
        return [pools()[pool].texts[number] for pool, number in self.places]

    @cached_property
    def table(self) -> pa.Table:
        """As a user would bring it: each row is its own group, near copies too."""
        ids = [f"{row:04}" for row in range(len(self.places))]
        labels = self.is_member.astype(np.int64)
        return pa.table({"id": ids, "text": self.texts, "label": labels, "group": ids})

    def scores(self, model: str) -> Floats:
        """A row for each text, and a column for each of `store.ATTACKS`."""
        return np.array([store.scores(model, pool)[number] for pool, number in self.places])

    def fluency(self) -> FluencyScores:
        unread = [store.unread(pool)[number] for pool, number in self.places]
        return FluencyScores(self.scores(store.FLUENCY_MODEL), np.array(unread))


def draw(kind: Kind, size: int, seed: int) -> Draw:
    """`size` rows of each class. Raises `PoolTooSmallError` if the pools lack so many."""
    random = Random(f"{kind.name} {size} {seed}")
    wanted = [
        (is_member, source, count)
        for is_member, sources in ((True, kind.members), (False, kind.nonmembers))
        for source, count in zip(sources, _counts(sources, size), strict=True)
    ]
    taken: set[str] = set()
    classes: dict[bool, list[Place]] = {True: [], False: []}
    # An edited pool goes first, since its original has other documents to give.
    for is_member, source, count in sorted(wanted, key=lambda want: len(_documents(want[1]))):
        free = [document for document in _documents(source) if document not in taken]
        random.shuffle(free)
        places: list[Place] = []
        while len(places) < count:
            if not free:
                raise PoolTooSmallError(f"{source.pool} lacks {count} texts for {kind.name}")
            taken.add(free[-1])
            places += _documents(source)[free.pop()]
        classes[is_member] += places[:count]
    return Draw([*classes[True], *classes[False]], np.arange(2 * size) < size)


def _counts(sources: tuple[Source, ...], size: int) -> list[int]:
    edges = np.round(size * np.cumsum([0, *(source.share for source in sources)]))
    return np.diff(edges).astype(int).tolist()


@cache
def _documents(source: Source) -> dict[str, list[Place]]:
    pool, places = pools()[source.pool], defaultdict(list)
    for number in range(len(pool))[source.start : source.stop]:
        places[pool.documents[number]].append((pool.name, number))
    return dict(places)

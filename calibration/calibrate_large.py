"""How often thousands of rows are `clean` or a `signal`, where an untrained model reaches 0.6.

The pools are too small for that, so rows are drawn with replacement and count as independent. The
classifiers would recognise the repeats, so they judge a small draw of the same mixture instead.
With all the rows they would find more, which makes these rates upper bounds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calibration import store
from calibration.draws import Draw, Place, draw
from calibration.kinds import UNTRAINED, Kind, Source
from calibration.pools import pools
from calibration.rates import Line, Rate, worst_and_overall
from calibration.replaying import Replay, has_signal
from miaforge.core.roc import Floats, auroc
from miaforge.validity.check import RowSet
from miaforge.validity.fluency import FluencyScores

SIZE, SMALL_SIZE = 2000, 70  # rows of each class
REACHED = 0.6
LEVEL = 0.05
# They also stand in for the texts, so that no two rows are near copies.
_IDS = [f"{row:04}" for row in range(2 * SIZE)]


@dataclass(frozen=True)
class Population:
    """Two pools, the first being the one that the target's best attack takes for members."""

    names: tuple[str, str]
    is_first: np.ndarray
    scores: Floats
    fluency: FluencyScores
    auroc: float

    @classmethod
    def of(cls, kind: Kind) -> "Population":
        names = kind.members[0].pool, kind.nonmembers[0].pool
        first, second = _places(*names)
        both = Draw([*first, *second], np.arange(len(first) + len(second)) < len(first))
        scores = both.scores(store.TARGET)
        aurocs = [auroc(column, both.is_member) for column in scores.T]
        best = max(aurocs, key=lambda value: abs(value - 0.5))
        if best < 0.5:
            return cls(names[::-1], ~both.is_member, scores, both.fluency(), 1 - best)
        return cls(names, both.is_member, scores, both.fluency(), best)

    @property
    def share(self) -> float:
        """Of the non-members that come from the second pool, so that the attack reaches 0.6."""
        return (REACHED - 0.5) / max(self.auroc - 0.5, REACHED - 0.5)

    def is_leaky_when_small(self, seed: int) -> bool:
        first, second = self.names
        mixture = Source(second, self.share), Source(first, 1 - self.share)
        drawn = draw(Kind(second, (Source(first),), mixture), SMALL_SIZE, seed)
        return RowSet.of(drawn.table).check().verdict == "leaky"

    def replay(self, seed: int) -> Replay:
        random = np.random.default_rng(seed)
        differing = round(SIZE * self.share)
        rows = np.concatenate(
            [
                random.choice(np.flatnonzero(self.is_first), 2 * SIZE - differing),
                random.choice(np.flatnonzero(~self.is_first), differing),
            ]
        )
        labels = np.repeat([1, 0], SIZE)
        table = pa.table({"id": _IDS, "text": _IDS, "label": labels, "group": _IDS})
        fluency = FluencyScores(self.fluency.measures[rows], self.fluency.unread[rows])
        return Replay(table, {"target": self.scores[rows]}, fluency)


def _places(*names: str) -> list[list[Place]]:
    """An edited pool is set against its own originals, so that only the edit differs."""
    found = [pools()[name] for name in names]
    shared = set.intersection(*(set(pool.documents) for pool in found))
    return [
        [
            (pool.name, number)
            for number, document in enumerate(pool.documents)
            if document in shared or not shared
        ]
        for pool in found
    ]


def is_clean(replay: Replay) -> bool:
    return replay.check_without_classifiers().verdict == "clean"


def is_signal(replay: Replay) -> bool:
    return has_signal(replay.evaluate(with_classifiers=False))


def false_alarms(population: Population, says: Callable[[Replay], bool], draws: int) -> Rate:
    return Rate.of(
        says(population.replay(seed)) and not population.is_leaky_when_small(seed)
        for seed in range(draws)
    )


def lines(draws: int) -> Iterator[Line]:
    unmixed = {kind.name: Population.of(kind) for kind in UNTRAINED if len(kind.nonmembers) == 1}
    reaching = {name: found for name, found in unmixed.items() if found.auroc >= REACHED}
    case = f"No training but AUROC {REACHED}, {len(reaching)} kinds, {SIZE:,} a class, resampled"
    for verdict, says in (("`signal`", is_signal), ("`clean`", is_clean)):
        rates = {name: false_alarms(found, says, draws) for name, found in reaching.items()}
        yield from worst_and_overall(verdict, case, rates, LEVEL)
    alike = unmixed["same source"]
    same = Rate.of(is_clean(alike.replay(seed)) for seed in range(draws))
    yield Line("`clean`", f"One source, {SIZE:,} a class, resampled: fluency allows it", same)

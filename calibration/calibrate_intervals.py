"""How often a stated 95% interval holds the truth, with copies, with few groups and near 1.

The truth is the AUROC of a whole pool, and rows are drawn from that pool with replacement.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calibration import store
from calibration.kinds import KINDS
from calibration.pools import pools
from calibration.rates import Line, Rate
from miaforge.core.roc import Floats, auroc
from miaforge.evaluate.inputs.units import with_units
from miaforge.evaluate.scoring.metrics import metric_rows
from miaforge.validity.check import RowSet

TARGET = 0.92
KIND_NAMES = ("same source", "patents-faintly", "patents-once", "wikipedia-once")


@dataclass(frozen=True)
class Design:
    name: str
    groups: int  # drawn for each class
    group_size: int = 1  # texts of like score
    copies: int = 1  # of each text, each under a group of its own
    edit: str = ""  # added to a copy, once more for each


DESIGNS = (
    Design("20 rows a class", 20),
    Design("100 rows a class", 100),
    Design("20 texts a class, in six exact copies", 20, copies=6),
    Design("20 texts a class, in six near copies", 20, copies=6, edit=" again"),
    Design("5 groups a class", 5, group_size=5),
    Design("10 groups a class", 10, group_size=5),
)


@dataclass(frozen=True)
class Population:
    texts: list[str]
    scores: Floats
    is_member: np.ndarray

    @classmethod
    def of(cls, kind_name: str) -> "Population":
        kind = KINDS[kind_name]
        pool = pools()[kind.members[0].pool]
        is_member = np.arange(len(pool)) < (kind.members[0].stop or len(pool) // 2)
        return cls(list(pool.texts), store.scores(kind.model, pool.name)[:, 0], is_member)

    @property
    def truth(self) -> float:
        return auroc(self.scores, self.is_member)

    def measure(self, design: Design, seed: int, with_blind: bool = False) -> dict:
        """The metrics of one draw, by the code of `evaluate`."""
        random, rows, texts, groups = np.random.default_rng(seed), [], [], []
        for side in (self.is_member, ~self.is_member):
            # Neighbours in score make the groups as unlike each other as they can be.
            ranked = np.flatnonzero(side)[np.argsort(self.scores[side])]
            for group in random.choice(ranked.reshape(-1, design.group_size), design.groups):
                for copy in range(design.copies):
                    groups += [str(len(rows))] * len(group)
                    rows += group.tolist()
                    texts += [self.texts[row] + design.edit * copy for row in group]
        labels = self.is_member[rows]
        ids = list(map(str, range(len(rows))))
        table = pa.table({"id": ids, "text": texts, "label": labels * 1, "group": groups})
        blind = RowSet.of(table).check().blind_scores if with_blind else None
        units = with_units(table)["group"].to_pylist()
        return metric_rows(self.scores[None, rows], labels, units, blind)[0]


def coverage(population: Population, design: Design, draws: int) -> Rate:
    """Among the intervals that were stated."""
    measured = (population.measure(design, seed) for seed in range(draws))
    intervals = ((row["auroc_low"], row["auroc_high"]) for row in measured)
    truth = population.truth
    return Rate.of(low <= truth <= high for low, high in intervals if not np.isnan(low))


def lead_coverage(draws: int) -> Rate:
    """Nothing blind separates a random split, so the true lead is that over 0.5."""
    planted = Population.of("patents-once")
    measured = (planted.measure(DESIGNS[1], seed, with_blind=True) for seed in range(draws))
    lead = planted.truth - 0.5
    return Rate.of(row["above_blind_low"] <= lead <= row["above_blind_high"] for row in measured)


def lines(draws: int) -> Iterator[Line]:
    populations = list(map(Population.of, KIND_NAMES))
    for design in DESIGNS:
        rates = [coverage(population, design, draws) for population in populations]
        worst, population = min(
            zip(rates, populations, strict=True), key=lambda pair: pair[0].share
        )
        case = f"{design.name}; the worst of {len(rates)} AUROCs, {population.truth:.2f}"
        yield Line("AUROC interval covers", case, worst, at_least=TARGET)
    yield Line(
        "Interval above blind covers", DESIGNS[1].name, lead_coverage(draws), at_least=TARGET
    )

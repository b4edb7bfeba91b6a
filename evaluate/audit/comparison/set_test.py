"""Whether the suspects score higher than the unseen documents, and what else differs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import stats

from miaforge.core.roc import Floats
from miaforge.evaluate.audit.comparison.evidence import Evidence
from miaforge.evaluate.audit.comparison.permutation import Detectable, HigherScores, Indexes, Labels

# Two sets' scores need not follow their fluency exactly as the documents of one set do, so a
# finding must hold whether fluency explains less than the regression says, or more.
_WEIGHTS = (0.5, 1.5)
_WEIGHTS_WITH_CONTROL = (0.75, 1.25)

# A way in which two sets can differ without any training.
Difference = Literal["wording", "length", "fluency", "control", "harder"]


@dataclass(frozen=True, eq=False)
class SetTest:
    """The permutation test of some passages, at a level."""

    evidence: Evidence
    labels: Labels
    level: float

    @classmethod
    def of_all(cls, evidence: Evidence, level: float, seed: int) -> "SetTest":
        """Labels are shuffled among all units."""
        suspect = evidence.unit_is_suspect
        return cls(evidence, Labels(suspect, np.zeros(len(suspect), np.intp), seed), level)

    def within(self, units: Indexes, strata: Indexes, level: float) -> "SetTest":
        """The test of some units only. `strata` has an entry for every unit."""
        evidence = self.evidence.take(np.isin(self.evidence.unit_of_row, units))
        labels = Labels(self.labels.suspect[units], strata[units], self.labels.seed)
        return SetTest(evidence, labels, level)

    @cached_property
    def p_value(self) -> float:
        """For the mean and the upper tail together."""
        shuffles = max(10_000, math.ceil(20 / self.level))
        return max(self.labels.p_value(statistic, shuffles) for statistic in self._statistics)

    @property
    def mean_p_value(self) -> float:
        """If the mean were tested alone."""
        return max(self.labels.p_value(statistic.on_average) for statistic in self._statistics)

    @property
    def tail_p_value(self) -> float:
        """If the upper tail were tested alone."""
        return max(self.labels.p_value(statistic.at_the_top) for statistic in self._statistics)

    @cached_property
    def detectable(self) -> Detectable:
        return self._statistics[0].detectable(self.level)

    def favours_suspects(self, passage_scores: Floats) -> float:
        """The p-value of the same test on other scores, such as the fluency model's."""
        return self.labels.p_value(self._statistic(passage_scores))

    def checks(self) -> dict[Difference, float]:
        """The p-values that the sets differ in length, in fluency, and to the control."""
        evidence, labels = self.evidence, self.labels
        ranks = labels.centred(stats.rankdata(evidence.averaging @ evidence.lengths))
        p_values: dict[Difference, float] = {
            "length": labels.p_value(lambda labellings: np.abs(labellings @ ranks))
        }
        if evidence.fluency is not None:
            p_values["fluency"] = self.favours_suspects(evidence.beyond_length(evidence.fluency))
        if evidence.control is not None:
            p_values["control"] = self.favours_suspects(evidence.unexplained(evidence.control))
        return p_values

    @cached_property
    def _statistics(self) -> list[HigherScores]:
        evidence = self.evidence
        weights = _WEIGHTS if evidence.control is None else _WEIGHTS_WITH_CONTROL
        return [
            self._statistic(evidence.unexplained(evidence.target, evidence.control, weight))
            for weight in weights
        ]

    def _statistic(self, passage_scores: Floats) -> HigherScores:
        return HigherScores(self.evidence.by_unit(passage_scores), self.labels)

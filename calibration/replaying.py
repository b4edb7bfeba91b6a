"""The verdict code of `evaluate` and `check`, run on stored scores in place of models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from calibration import store
from calibration.draws import Draw
from miaforge.core.hashing import Hashes
from miaforge.core.roc import Floats, unit_numbers
from miaforge.evaluate.report.reading import ScoredRows
from miaforge.evaluate.scoring.metrics import Row, metric_rows
from miaforge.evaluate.scoring.readings import JudgedSubset, add_readings
from miaforge.validity.check import Check, RowSet
from miaforge.validity.findings import METHOD, Baseline, Findings
from miaforge.validity.fluency import FluencyScorer, FluencyScores, complete_check
from miaforge.validity.statistics import buckets_of_digests
from miaforge.validity.units import find_units

_AT_CHANCE = Baseline(auroc=0.5, low=0.5, high=0.5, p_value=1, chance_error=0)
# What the baselines without a model would find if they saw nothing. It can only add false alarms.
_SEES_NOTHING = Check(
    Findings(method=METHOD, members=0, nonmembers=0, groups=0, baselines={"words": _AT_CHANCE})
)
_FAR_ABOVE_BLIND = dict.fromkeys(("above_blind", "above_blind_low", "matched_auroc"), 1.0)


@dataclass(frozen=True)
class Replay:
    """Labelled rows with all their scores. A row's id is its number."""

    table: pa.Table
    scores: Mapping[str, Floats]  # for "target" and perhaps "control": rows by attacks
    fluency: FluencyScores
    attacks: tuple[str, ...] = store.ATTACKS

    @classmethod
    def of(cls, drawn: Draw, model: str, with_control: bool = False) -> "Replay":
        scores = {"target": drawn.scores(model)}
        if with_control:
            scores["control"] = drawn.scores(store.TARGET)
        return cls(drawn.table, scores, drawn.fluency())

    def evaluate(self, with_classifiers: bool = True) -> list[Row]:
        """The target's rows of metrics.csv."""
        check = RowSet.of(self.table).check() if with_classifiers else _SEES_NOTHING
        is_member, numbers = self._is_member, unit_numbers(self._units)
        buckets = buckets_of_digests(self._units)
        rows, cells = [], []
        for model, scores in self.scores.items():
            fitted = [attack == "combined" for attack in self.attacks]
            figures = metric_rows(scores.T, is_member, self._units, check.blind_scores, fitted)
            for attack, row in zip(self.attacks, figures, strict=True):
                row.setdefault("blind_auroc", np.nan)
                row.update(subset="default", model=model, attack=attack)
                row["labels_hold"] = "control" if model == "control" else ""
                rows.append(row if with_classifiers else row | _FAR_ABOVE_BLIND)
            samples = (ScoredRows(column, is_member, numbers, buckets) for column in scores.T)
            cells.append((("default", model), dict(zip(self.attacks, samples, strict=True))))
        subset = JudgedSubset(check, self._scorer, lambda: self.table, self._scores_of)
        add_readings(rows, cells, {"default": subset}, lambda model: None)
        return [row for row in rows if row["model"] == "target"]

    def check(self) -> Check:
        """As `check` with the fluency model named, so that every baseline is tested."""
        scorer = replace(self._scorer, is_demanded=True)
        return complete_check(RowSet.of(self.table).check(), self.table, scorer)

    def check_without_classifiers(self) -> Check:
        return complete_check(_SEES_NOTHING, self.table, self._scorer)

    @cached_property
    def _is_member(self) -> np.ndarray:
        return self.table["label"].to_numpy() == 1

    @cached_property
    def _units(self) -> Hashes:
        return find_units(self.table["text"], self.table["group"].to_pylist(), self._is_member)

    @property
    def _scorer(self) -> FluencyScorer:
        def score(rows: pa.Table) -> FluencyScores:
            numbers = _numbers(rows["id"])
            return FluencyScores(self.fluency.measures[numbers], self.fluency.unread[numbers])

        return FluencyScorer(store.FLUENCY_MODEL, score)

    def _scores_of(self, ids: pa.ChunkedArray) -> dict[tuple[str, str], Floats]:
        return {
            (model, attack): column
            for model, scores in self.scores.items()
            for attack, column in zip(self.attacks, scores[_numbers(ids)].T, strict=True)
        }


def has_signal(rows: list[Row]) -> bool:
    return any(row["reading"] == "signal" for row in rows)


def is_held_back(rows: list[Row], with_control: bool) -> bool:
    """Whether a safety check forbade `signal`, whatever the attacks found."""
    is_unread = not with_control and any(row["fluency"] == "unread" for row in rows)
    return is_unread or any(row["verdict"] == "leaky" for row in rows)


def _numbers(ids: pa.ChunkedArray) -> np.ndarray:
    return ids.cast(pa.int64()).to_numpy()

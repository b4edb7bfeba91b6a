"""From an evaluation's scores of passages to each subset's scores of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.core.errors import cause_of
from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.attacks.base import Attack
from miaforge.evaluate.attacks.combined import Combined
from miaforge.evaluate.attacks.outside import OutsideScores
from miaforge.evaluate.inputs.rows import Subset
from miaforge.evaluate.scoring import fitting
from miaforge.evaluate.scoring.evaluation import Evaluation, Part
from miaforge.evaluate.scoring.metrics import best_variant
from miaforge.evaluate.scoring.planner import NOT_FINITE, Scores
from miaforge.evaluate.values import UnscorableError


@dataclass
class Cell:
    """One model's reported scores on one subset: what metrics and files are made from."""

    evaluation: Evaluation
    subset: Subset
    reported: Mask  # of the subset's rows; those that tune or are beyond the budget are not
    attacks: dict[str, Attack]  # by name, with the settings that were chosen
    scores: Scores  # attacks by reported rows

    @property
    def rows(self) -> pa.Table:
        return self.subset.rows.filter(self.reported)

    @property
    def labels(self) -> Mask:
        return self.subset.labels[self.reported]


class EvaluationScores:
    """Every variant of some parts on every passage of their benchmark, filled a unit at a time."""

    def __init__(self, evaluation: Evaluation, parts: Sequence[Part]) -> None:
        self._evaluation, self._parts = evaluation, parts
        counts = [len(part.variants) for part in parts]
        self._first_rows = np.cumsum([0, *counts])[:-1]
        passages = len(evaluation.benchmark.data.passages)
        self.scores = Scores.blank(sum(counts), passages)
        self.reached = np.zeros(passages, np.bool)

    def add(self, unit_scores: pa.Table) -> None:
        """Rows of other parts are ignored."""
        keys = pa.array([part.key for part in self._parts], pa.string())
        table = unit_scores.filter(pc.is_in(unit_scores["part"], keys))
        rows = self._first_rows[pc.index_in(table["part"], keys).to_numpy()]
        passages = table["passage"].to_numpy()
        cells = rows + table["variant"].to_numpy(), passages
        self.scores.values[cells], self.scores.partial[cells] = table["score"], table["partial"]
        self.scores.reasons[cells] = table["reason"].to_numpy()
        if "features" in table.column_names:  # a study's older work has no such column
            self.scores.features[cells] = table["features"].to_numpy()
        self.reached[passages] = True

    def cell(self, subset: Subset, on_failure: Callable[[Part, str], None] | None = None) -> Cell:
        """Whatever is fitted on a subset's scores is fitted here, as --tune's settings are.

        With `on_failure`, an attack whose second step raises is reported to it and gets no scores.
        """
        reported = ~subset.validation & self.reached[subset.passages]
        attacks = {part.name: part.variants[0] for part in self._parts}
        scores = Scores.blank(len(attacks), int(reported.sum()))
        is_fixed = np.array([not attack.learns for attack in attacks.values()], np.bool)
        # Those that learn go last, since `combined` learns from the scores of the others.
        for index in np.argsort(~is_fixed, kind="stable").tolist():
            part = self._parts[index]
            try:
                variant = self._tuned_variant(index, subset)
                found = self._row_scores(index, variant, subset, reported, scores.values[is_fixed])
            except Exception as error:
                if on_failure is None:
                    raise
                on_failure(part, cause_of(error))
                scores.reasons[index] = "the attack failed"
                continue
            attacks[part.name] = part.variants[variant]
            scores.set_row(index, found)
        return Cell(self._evaluation, subset, reported, attacks, scores)

    def _tuned_variant(self, index: int, subset: Subset) -> int:
        """Chosen on the validation rows alone, which no reported score is then fitted on."""
        variants = range(len(self._parts[index].variants))
        if len(variants) == 1 or not subset.validation.any():
            return 0
        tried = [
            self._row_scores(index, variant, subset, subset.validation).values[0]
            for variant in variants
        ]
        return best_variant(np.array(tried), subset.labels[subset.validation])

    def _row_scores(
        self, index: int, variant: int, subset: Subset, rows: Mask, others: Floats | None = None
    ) -> Scores:
        """One variant of a part on some rows. `others` has the fixed attacks' scores of those."""
        attack = self._parts[index].variants[variant]
        if isinstance(attack, OutsideScores):
            return self._outside_scores(attack, subset, rows)
        scores = self.scores.take([self._first_rows[index] + variant], subset.passages[rows])
        has_features = np.array([row is not None for row in scores.features[0]], np.bool)
        if not has_features.any():
            return scores
        features = fitting.feature_matrix(attack, scores.features[0, has_features].tolist())
        if isinstance(attack, Combined) and others is not None:
            features = np.hstack([features, others.T[has_features]])
            is_blank = np.isnan(features).all(axis=1)
            blank_rows = np.flatnonzero(has_features)[is_blank]
            scores.reasons[0, blank_rows] = "no attack has a score to combine"
            features, has_features[blank_rows] = features[~is_blank], False
        try:
            if attack.learns:
                labelled = fitting.FittingRows.of(subset.rows.filter(rows)).take(has_features)
                seed = self._evaluation.benchmark.selection.seed
                values = fitting.scored_out_of_fold(attack, features, labelled, seed)
            else:
                values = fitting.scored_together(attack, features)
        except UnscorableError as reason:
            scores.reasons[0, has_features] = str(reason)
            return scores
        scores.values[0, has_features] = np.where(np.isfinite(values), values, np.nan)
        scores.reasons[0, has_features & np.isnan(scores.values[0])] = NOT_FINITE
        return scores

    def _outside_scores(self, attack: OutsideScores, subset: Subset, rows: Mask) -> Scores:
        scores = Scores.blank(1, int(rows.sum()))
        if (given := self._evaluation.given_scores(attack).get(subset.name)) is not None:
            scores.values[0] = given[rows]
        scores.reasons[np.isnan(scores.values)] = "--scores has none for this row"
        return scores

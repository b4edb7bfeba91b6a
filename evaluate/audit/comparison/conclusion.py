"""From the scores of an audit's passages to what the comparison of its two sets shows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.audit.comparison.decision import BlindScores, Decision, decide
from miaforge.evaluate.audit.comparison.evidence import Evidence
from miaforge.evaluate.audit.comparison.likeness import count_terms
from miaforge.evaluate.audit.comparison.passages import Passages
from miaforge.evaluate.audit.comparison.standouts import (
    FALSE_DISCOVERY_RATE,
    DocumentRanks,
    rank_documents,
)
from miaforge.validity.fluency import FluencyScores

# Shares of a set's scores or replies. Those that are lost may be the very ones that the model
# knows, as when a server blocks recitation, so "no evidence" allows fewer than "trained" does.
MOST_LOST_FOR_NO_EVIDENCE = 0.1
_MOST_LOST = 0.25
_MOST_EXTRA_LOST = 0.05  # of the suspects over the unseen, for "no evidence"
_MOST_MISSED_BY_AN_ATTACK = 0.05


@dataclass(frozen=True)
class PassageScores:
    """A row for each passage, with NaN where a score is missing.

    Attributes:
        target: A column for each attack.
        control: The same for the control, if there is one.
        fluency: The fluency model's, if it could be used.
        is_reached: False for the passages that a token budget left out, which it does at random.
        lost_replies: If the scores rest on samples alone, the share of those that say nothing.
    """

    target: Floats
    control: Floats | None = None
    fluency: FluencyScores | None = None
    is_reached: Mask | None = None
    lost_replies: Floats | None = None


class LostShares(NamedTuple):
    """The share of each set's passages that have no score, or of its replies that say nothing."""

    suspect: float
    unseen: float
    of_replies: bool

    @property
    def larger(self) -> float:
        return max(self.suspect, self.unseen)

    @property
    def could_hide_training(self) -> bool:
        is_uneven = self.suspect - self.unseen > _MOST_EXTRA_LOST
        return is_uneven or self.larger > MOST_LOST_FOR_NO_EVIDENCE


@dataclass(frozen=True)
class Comparison:
    """All that is known of two sets. `terms` names the columns of `evidence.terms`."""

    decision: Decision
    evidence: Evidence
    terms: list[str]
    ranks: DocumentRanks
    lost: LostShares
    level: float

    @property
    def stands_out(self) -> Mask:
        """For each document. A score that may come from another difference singles out none."""
        is_low = self.ranks.q_values <= FALSE_DISCOVERY_RATE
        return is_low & (self.decision.conclusion == "trained")

    @property
    def standouts(self) -> list[int]:
        """The documents that stand out, with the highest score first."""
        ranked = np.argsort(-self.ranks.scores, kind="stable")
        return list(ranked[self.stands_out[ranked]])


def score_matrix(scores: pa.Table, model: str, ids: pa.ChunkedArray) -> tuple[Floats, Mask]:
    """From scores.parquet: one model's scores of these rows by attack, and which rows it has."""
    attacks = scores["attack"].unique().sort()
    scores = scores.filter(pc.equal(scores["model"], model))
    rows = pc.index_in(scores["id"], ids.combine_chunks()).to_numpy()
    matrix = np.full((len(ids), len(attacks)), np.nan)
    columns = pc.index_in(scores["attack"], attacks).to_numpy()
    matrix[:, ~np.isin(np.arange(len(attacks)), columns)] = 0  # an attack that a control skips
    matrix[rows, columns] = scores["score"].to_numpy()
    return matrix, np.isin(np.arange(len(ids)), rows)


def compare_sets(
    passages: Passages, scores: PassageScores, blind: BlindScores, level: float, seed: int
) -> Comparison:
    """Compare the sets on the passages that have scores, and rank the documents.

    `blind`, `level` and `seed` are those of `decide`.
    """
    texts, suspect = passages.table["text"].to_pylist(), passages.table["label"].to_numpy() == 1
    is_compared = passages.is_compared
    if scores.is_reached is not None:
        is_compared = is_compared & scores.is_reached
    sets = [is_compared & suspect, is_compared & ~suspect]
    attacks, is_scored = _usable(scores, sets)
    lost = _lost_shares(is_scored, scores.lost_replies, sets)

    terms, term_names = count_terms(texts)
    evidence = Evidence(
        rows=np.arange(len(texts)),
        suspect=suspect,
        units=passages.units,
        terms=terms,
        lengths=np.array([max(len(text), 1) for text in texts], np.float64),
        target=scores.target[:, attacks],
        fluency=None if scores.fluency is None else scores.fluency.measures,
        is_read=None if scores.fluency is None else ~scores.fluency.unread,
        control=None if scores.control is None else scores.control[:, attacks],
    ).take(is_compared & is_scored)

    if lost.larger > _MOST_LOST:
        decision = Decision("missing")
    elif len(evidence.rows) > 1 and not np.ptp(evidence.target, axis=0).any():
        decision = Decision("constant")
    else:
        decision = decide(evidence, blind, level, seed)
    if decision.conclusion == "no evidence" and lost.could_hide_training:
        decision = replace(decision, obstacle="missing")
    ranks = _ranks(passages, evidence, decision)
    return Comparison(decision, evidence, term_names, ranks, lost, level)


def _usable(scores: PassageScores, sets: list[Mask]) -> tuple[Mask, Mask]:
    """The attacks that scored most passages of both sets, and the passages that they all scored."""
    is_missing = np.isnan(scores.target)
    if scores.control is not None:
        is_missing |= np.isnan(scores.control)
    shares = np.max([is_missing[side].sum(axis=0) / max(side.sum(), 1) for side in sets], axis=0)
    attacks = shares <= max(shares.min(), _MOST_MISSED_BY_AN_ATTACK)
    is_scored = np.asarray(~is_missing[:, attacks].any(axis=1))
    if scores.fluency is not None:
        is_scored &= scores.fluency.scored
    return attacks, is_scored


def _lost_shares(is_scored: Mask, lost_replies: Floats | None, sets: list[Mask]) -> LostShares:
    lost = np.where(is_scored, 0.0 if lost_replies is None else lost_replies, 1.0)
    suspect, unseen = (float(lost[side].sum() / max(side.sum(), 1)) for side in sets)
    return LostShares(suspect, unseen, of_replies=lost_replies is not None)


def _ranks(passages: Passages, evidence: Evidence, decision: Decision) -> DocumentRanks:
    count = passages.document_count
    ranks = rank_documents(evidence, passages.documents[evidence.rows], count)
    if not decision.is_matched or decision.test is None:
        return ranks
    # Where the sets differ, only the matched parts can say which documents stand out.
    matched, labels = decision.test.evidence, decision.test.labels
    within = rank_documents(matched, passages.documents[matched.rows], count, labels)
    return ranks._replace(q_values=within.q_values)

"""Which suspect documents score higher than unseen ones do, with false discoveries controlled."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.audit.comparison.evidence import Evidence
from miaforge.evaluate.audit.comparison.permutation import Indexes, Labels

FALSE_DISCOVERY_RATE = 0.05
_TAIL_POWER = 2  # beyond the highest unseen unit; a tail this heavy has no finite variance


class DocumentRanks(NamedTuple):
    """An entry for each document, which is NaN if it has no score.

    Attributes:
        scores: In standard deviations of the unseen documents, from their mean.
        percentiles: The share of the other unseen documents that score lower, in percent.
        q_values: The false discovery rate at which the document's unit would be listed.
    """

    scores: Floats
    percentiles: Floats
    q_values: Floats


def rank_documents(
    evidence: Evidence, documents: Indexes, count: int, labels: Labels | None = None
) -> DocumentRanks:
    """`documents` gives each passage's document, out of `count`. `labels` may give strata."""
    ranks = DocumentRanks(*np.full((3, count), np.nan))
    if evidence.suspect.all() or not evidence.suspect.any():
        return ranks
    unexplained = evidence.unexplained(
        evidence.target, evidence.control, fitted_on=_usual(evidence)
    )
    spreads = unexplained[~evidence.suspect].std(axis=0)
    combined = (unexplained / np.where(spreads > 1e-12, spreads, np.inf)).mean(axis=1)

    present, first_rows, places = np.unique(documents, return_index=True, return_inverse=True)
    means = np.bincount(places, combined) / np.bincount(places)
    is_unseen = ~evidence.suspect[first_rows]
    unseen = np.sort(means[is_unseen])
    below = (np.searchsorted(unseen, means) + np.searchsorted(unseen, means, "right")) / 2
    others = np.maximum(1, len(unseen) - is_unseen)
    ranks.percentiles[present] = 100 * (below - is_unseen / 2) / others
    ranks.scores[present] = (means - unseen.mean()) / (unseen.std() or 1)

    units, is_suspect = evidence.by_unit(combined[:, None])[:, 0], evidence.unit_is_suspect
    if labels is not None:
        for stratum in labels.stratum_rows:
            units[stratum] -= np.median(units[stratum])
    q_values = np.full(len(units), np.nan)
    q_values[is_suspect] = stats.false_discovery_control(
        outlier_p_values(units[is_suspect], units[~is_suspect])
    )
    ranks.q_values[present] = q_values[evidence.unit_of_row[first_rows]]
    return ranks


def outlier_p_values(suspects: Floats, unseen: Floats) -> Floats:
    """For each suspect, the chance that an unseen unit scores as high.

    By rank alone, all suspects above every unseen unit would tie at 1 / (n + 1), however far
    above. There the chance falls on as a Pareto tail would, scaled like the unseen upper half.
    """
    ordered = np.sort(unseen)
    by_rank = (1 + len(ordered) - np.searchsorted(ordered, suspects)) / (1 + len(ordered))
    scale = np.mean(ordered[len(ordered) // 2 :]) - np.median(ordered)
    if scale <= 0:
        return np.asarray(by_rank)
    beyond = np.maximum(suspects - ordered[-1], 0) / scale
    return np.asarray(by_rank * (1 + beyond / _TAIL_POWER) ** -_TAIL_POWER)


def _usual(evidence: Evidence) -> Mask:
    """The units that the regression learns from. Memorised ones would tilt it."""
    scores = evidence.by_unit(evidence.target).mean(axis=1)
    distances = np.abs(scores - np.median(scores))
    return np.asarray(distances <= 4 * np.median(distances))

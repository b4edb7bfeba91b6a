"""Learns one score from many features, leaving the best of them only where the rows justify it.

A plain classifier on many features and few rows does worse than its best feature alone. So this
one starts from that feature, and cross-validation decides how far the others may correct it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Floats, Mask
from miaforge.validity.folds import deal_folds
from miaforge.validity.statistics import class_weights, midranks

# Ridge penalties on the corrections, from cautious to free. The first allows none to speak of.
_PENALTIES = (1e9, 100.0, 20.0, 4.0, 0.8, 0.16)
_LEADER_PENALTY = 0.01  # keeps weights finite where the classes do not overlap
_MOST_STEPS = 30
# Evidence for a feature counts half: an average of close rivals beats a lucky winner among them.
_TRUST = 0.5


def fit_blend(
    features: Floats, labels: Mask, groups: NDArray[np.intp], priors: Floats
) -> Callable[[Floats], Floats]:
    """A function from features to scores, which have mean 0 and deviation 1 on these rows.

    Args:
        features: Rows by features, each meant to be higher for members. NaN is a missing value.
        labels: True for members.
        groups: Equal for rows that depend on each other.
        priors: For each feature, how likely it is beforehand to be the best one.
    """
    scale = _Scale.of(features)
    scaled = scale(features)
    if not scaled.size:
        return lambda rows: np.zeros(len(rows))
    weights = _leading_weights(scaled, labels, priors[scale.columns])
    design = np.column_stack([np.ones(len(scaled)), scaled @ weights, scaled])
    penalty = _best_penalty(design, labels, groups)
    if penalty != _PENALTIES[0]:
        fitted = _logistic(design, labels, penalty, np.zeros(design.shape[1]))
        weights = fitted[1] * weights + fitted[2:]
    # All folds' scores are ranked together, so they need one scale.
    scores = scaled @ weights
    centre, spread = scores.mean(), scores.std() or 1.0
    return lambda rows: (scale(rows) @ weights - centre) / spread


@dataclass(frozen=True)
class _Scale:
    """Centres features, and draws outliers in without changing their order."""

    columns: Mask  # those that vary
    medians: Floats
    spreads: Floats

    @classmethod
    def of(cls, features: Floats) -> "_Scale":
        medians, spreads = np.zeros((2, features.shape[1]))
        for index, column in enumerate(features.T):
            values = np.sort(column[np.isfinite(column)])
            if len(values):
                low, medians[index], high = values[np.array([1, 3, 5]) * len(values) // 6]
                # The middle two thirds of a normal sample span two deviations.
                spreads[index] = (high - low) / 2 or values.std()
        varies = spreads > 1e-12 * np.abs(medians)
        return cls(varies, medians[varies], spreads[varies])

    def __call__(self, features: Floats) -> Floats:
        """A missing value counts as a typical one, so that being missing tells nothing."""
        deviations = (features[:, self.columns] - self.medians) / self.spreads
        tamed = 2 * np.arcsinh(deviations / 2).clip(-10, 10)
        return np.where(np.isnan(tamed), 0.0, tamed)


def _leading_weights(scaled: Floats, labels: Mask, priors: Floats) -> Floats:
    """Each feature's chance of being the best. Features that the rows cannot tell apart share."""
    from scipy.special import log_ndtr, softmax

    members, others = labels.sum(), (~labels).sum()
    contrast = class_weights(labels)
    leads = np.array([contrast @ midranks(column) for column in scaled.T])  # AUROC - 0.5
    z = leads / np.sqrt((1 / members + 1 / others) / 12)
    # The log of the Bayes factor for a lead above chance, against none.
    return np.asarray(softmax(np.log(priors) + _TRUST * (z**2 / 2 + log_ndtr(z))))


def _best_penalty(design: Floats, labels: Mask, groups: NDArray[np.intp]) -> float:
    """The one with the least loss out of fold, if that beats no correction by its own error."""
    folds = deal_folds(groups.astype(np.uint64), labels, seed=0)
    logits = np.zeros((len(_PENALTIES), len(labels)))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        training = design[~is_held_out], labels[~is_held_out]
        weights = np.zeros(design.shape[1])
        for index, penalty in enumerate(_PENALTIES):
            weights = _logistic(*training, penalty, weights)
            logits[index, is_held_out] = design[is_held_out] @ weights
    losses = _losses(logits, labels)
    best = int(losses.sum(axis=1).argmin())
    gains = np.bincount(groups, losses[0] - losses[best])
    is_clear = gains.sum() > gains.std() * np.sqrt(len(gains))
    return _PENALTIES[best if is_clear else 0]


def _logistic(design: Floats, labels: Mask, penalty: float, weights: Floats) -> Floats:
    """Ridge logistic regression by Newton's method, from the given weights.

    The first two columns, a constant and the leading score, are almost free of the penalty.
    """
    penalties = np.full(design.shape[1], penalty)
    penalties[:2] = _LEADER_PENALTY

    def objective(tried: Floats) -> float:
        return float(_losses(design @ tried, labels).sum() + penalties @ tried**2 / 2)

    reached = objective(weights)
    for _ in range(_MOST_STEPS):
        chances = (1 + np.tanh(design @ weights / 2)) / 2
        slope = design.T @ (chances - labels) + penalties * weights
        curvature = (design.T * (chances * (1 - chances))) @ design + np.diag(penalties)
        step = np.linalg.solve(curvature, slope)
        if step @ slope < 0.01:
            return np.asarray(weights - step)
        while (lowered := objective(weights - step)) > reached:
            step /= 2
        weights, reached = weights - step, lowered
    return weights


def _losses(logits: Floats, labels: Mask) -> Floats:
    return np.asarray(np.logaddexp(0, np.where(labels, -logits, logits)))

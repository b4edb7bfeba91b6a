"""An attack that learns to weigh the run's other attacks and statistics of the tokens."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.attacks.base import Attack, FeatureSteps
from miaforge.evaluate.attacks.blending import fit_blend
from miaforge.evaluate.requests.likelihood import Likelihood
from miaforge.evaluate.values import LogProbsOnly, Passage, TokenStats

Tokens = Literal["none", "target", "reference"]
_SERIES = 4  # log-probabilities, their z-scores, the confidence, and the gains over the reference
_SUMMARIES = 6
TOKEN_FEATURES = _SERIES * _SUMMARIES + 3
# How likely a token statistic is to be the best single feature, if an attack's chance is 1.
_TOKEN_PRIOR = 0.05


class Combined(Attack):
    """Its features are token statistics, after which a run puts its fixed attacks' scores."""

    name = "combined"
    tokens: Tokens = "reference"  # the most that it reads; a run lowers this to what it has

    def score(self, passage: Passage) -> FeatureSteps:
        if self.tokens == "none":
            return np.full(TOKEN_FEATURES, np.nan)
        if self.tokens == "target":
            return token_features((yield Likelihood(passage)), None)
        target, reference = yield [Likelihood(passage), Likelihood(passage, "reference")]
        return token_features(target, reference)

    def fit(
        self, features: Floats, labels: Mask, groups: NDArray[np.intp]
    ) -> Callable[[Floats], Floats]:
        priors = np.ones(features.shape[1])
        priors[:TOKEN_FEATURES] = _TOKEN_PRIOR
        return fit_blend(features, labels, groups, priors)

    def limited_to(self, has_log_probs: bool, has_reference: bool) -> "Combined":
        """The attack as it can run on a target, without what that does not offer."""
        if not has_log_probs:
            return self.model_copy(update={"tokens": "none"})
        if self.tokens == "reference" and not has_reference:
            return self.model_copy(update={"tokens": "target"})
        return self


def token_features(target: TokenStats, reference: TokenStats | None) -> Floats:
    """`TOKEN_FEATURES` numbers, with NaN for those that these answers do not give."""
    summaries = np.full((_SERIES, _SUMMARIES), np.nan)
    summaries[0] = _summary(target.log_probs)
    if not isinstance(target, LogProbsOnly):
        summaries[1] = _summary((target.log_probs - target.means) / target.deviations)
        summaries[2] = _summary(target.means)
    gain = share_gaining = steadiness = np.nan
    if reference is not None:
        gain = target.log_likelihood - reference.log_likelihood
        if np.array_equal(target.ids, reference.ids):
            gains = target.log_probs - reference.log_probs
            summaries[3], share_gaining = _summary(gains), float(np.mean(gains > 0))
            steadiness = gain * np.sqrt(len(gains)) / (gains.std() + 1e-3)  # a t-statistic
    return np.append(summaries, [gain, share_gaining, steadiness])


def _summary(values: Floats) -> list[float]:
    """The mean of all values and of each fifth of them, from the lowest fifth to the highest."""
    totals = np.concatenate([[0], np.cumsum(np.sort(values))])
    # Interpolating divides a token between two fifths, so a text of any length has all five.
    edges = np.interp(np.linspace(0, len(values), 6), np.arange(len(totals)), totals)
    return [values.mean(), *(np.diff(edges) * 5 / len(values))]

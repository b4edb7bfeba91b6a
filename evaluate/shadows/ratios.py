"""Likelihood ratios of membership, from the log-probabilities of target, base and shadows.

docs/shadows.md describes the methods. None of them sees a label.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.inputs.text_store import Indexes
from miaforge.evaluate.values import FLOOR

_COUNT_EDGES = (1, 2, 4, 16, 64, 256)  # of a token's occurrences in other rows
_FEWEST_TOKENS = 400  # for a band of those counts to get regressions of its own
_LEAST_ROOM = 0.01
_LEAST_NOISE_SHARE = 0.3  # of the usual noise, since a fitted line can fall below zero
_ROUNDS = 2
# A row's strength is 0 for a typical non-member, and 1 for a typical member.
_PROBABLE_MEMBER, _NOISE_STRENGTH, _GREATEST_STRENGTH = 0.35, 0.25, 1.5
_MEMBER_STRENGTHS = np.linspace(0.1, 1.3, 7)
_DEGREES_OF_FREEDOM = 4  # of Student's t: a few tokens move far between equal trainings


@dataclass
class Observations:
    """The scored tokens of all rows, one row after another."""

    lengths: Indexes  # of each row
    units: Indexes  # for each row, a number that its group and near copies share
    trained_on: Mask  # shadows by rows
    ids: NDArray[np.int32]
    target: Floats  # log-probabilities, as are the next two
    base: Floats
    shadows: Floats  # shadows by tokens

    @cached_property
    def rows(self) -> Indexes:
        """Each token's row."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def row_sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.rows, values), np.float64)


def offline_ratios(observed: Observations) -> Floats:
    """By how many deviations the target finds a row likelier than shadows that did not see it."""
    target, _, (outside, variance) = _mean_likelihoods(observed)
    return np.asarray((target - outside) / np.sqrt(variance))


def online_ratios(observed: Observations) -> Floats:
    """The log-density of the target's mean likelihood among members, less that among others."""
    target, *normals = _mean_likelihoods(observed)
    inside, outside = (
        -((target - mean) ** 2) / variance / 2 - np.log(variance) / 2 for mean, variance in normals
    )
    return np.asarray(inside - outside)


def _mean_likelihoods(
    observed: Observations,
) -> tuple[Floats, tuple[Floats, float], tuple[Floats, float]]:
    """The target's, then the mean and pooled variance of shadows with the row, and without it."""
    means = np.array([observed.row_sums(shadow) for shadow in observed.shadows]) / observed.lengths
    inside, outside = (
        means.T[side.T].reshape(len(observed.lengths), -1)
        for side in (observed.trained_on, ~observed.trained_on)
    )

    def normal(side: Floats) -> tuple[Floats, float]:
        # One shadow has no variance, so two share that of the gap between them.
        is_pair = side.shape[1] == 1
        variance = (inside - outside).var() / 2 if is_pair else side.var(1, ddof=1).mean()
        return side.mean(1), max(float(variance), FLOOR)

    return observed.row_sums(observed.target) / observed.lengths, normal(inside), normal(outside)


def token_ratios(observed: Observations) -> Floats:
    """A ratio that weighs each token by what training does to it, against its noise.

    A first score divides the rows into probable members and others. The others show how the target
    treats a token that it did not see in that row, and the probable members what seeing it adds.
    """
    tokens = _Tokens(observed)
    gains, weights = observed.target - observed.base, tokens.room**-2
    predictors = [*tokens.shape, tokens.gap, tokens.drift, tokens.spill_in_shadows]
    shadow_effects = tokens.regress(tokens.gap, tokens.shape, weights).clip(0)
    residuals = gains - tokens.regress(gains, predictors, weights)
    strengths = tokens.strengths(residuals, shadow_effects, tokens.noise(residuals, weights))
    low, high = _two_medians(strengths)
    strengths = (strengths - low) / max(high - low, FLOOR)
    for _ in range(_ROUNDS):
        is_member = (strengths > _PROBABLE_MEMBER)[observed.rows]
        seen = np.where(strengths > _NOISE_STRENGTH, strengths.clip(0, _GREATEST_STRENGTH), 0)
        spill = tokens.spill(seen[observed.rows])
        residuals = gains - tokens.regress(gains, [*predictors, spill], ~is_member * weights)
        noise = tokens.noise(residuals, ~is_member * weights)
        effects = tokens.regress(residuals, [*tokens.shape, tokens.gap], is_member / noise**2)
        # The shadows' effects steady an estimate that may rest on few members.
        effects = effects.clip(0)
        effects = (effects + shadow_effects * effects.sum() / max(shadow_effects.sum(), FLOOR)) / 2
        strengths = tokens.strengths(residuals, effects, noise)

    def log_density(strength: float) -> Floats:
        squares = ((residuals - strength * effects) / noise) ** 2
        of_tokens = -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(squares / _DEGREES_OF_FREEDOM)
        return observed.row_sums(of_tokens * tokens.independence)

    # Members differ in strength: one from the last steps of training has left little trace.
    as_member = np.logaddexp.reduce([log_density(strength) for strength in _MEMBER_STRENGTHS])
    return np.asarray(as_member - np.log(len(_MEMBER_STRENGTHS)) - log_density(0))


class _Tokens:
    """What the shadows and the texts say of each token, and regressions over the tokens."""

    def __init__(self, observed: Observations) -> None:
        self._observed = observed
        sides = [np.where(side, 1.0, -1.0) for side in observed.trained_on]
        middle = observed.shadows.mean(0).clip(max=0)
        self.drift = middle - observed.base  # what training on rows of this kind does
        self.gap = np.zeros_like(middle)  # the shadows that saw the row, less those that did not
        for side, shadow in zip(sides, observed.shadows, strict=True):
            self.gap += side[observed.rows] * shadow * 2 / len(sides)
        # A token's gradient is proportional to the probability that it lacks.
        self.room = _LEAST_ROOM - np.expm1(middle)
        self.shape = [self.room, self.room * np.sqrt(-middle)]
        self._kinds = np.unique(observed.ids, return_inverse=True)[1]
        keys = observed.units[observed.rows] * (self._kinds.max() + 1) + self._kinds
        self._kinds_in_unit = np.unique(keys, return_inverse=True)[1]
        keys = observed.rows * (self._kinds.max() + 1) + self._kinds
        _, kinds_in_row, repeats = np.unique(keys, return_inverse=True, return_counts=True)
        self.independence = repeats[kinds_in_row] ** -0.5  # a row's repeats of a token err alike
        self._bands = _bands(self._elsewhere(np.ones_like(middle)))
        self._room_elsewhere = self._elsewhere(self.room) + 1
        firsts = [side[observed.rows] for side in sides[::2]]
        self.spill_in_shadows = np.mean([side * self.spill(side) for side in firsts], axis=0)

    def spill(self, training: Floats) -> Floats:
        """Training on a token in one row also lifts it in others. This is how much they got."""
        share = self._elsewhere(training * self.room) / self._room_elsewhere
        return np.asarray(self.room * share)

    def _elsewhere(self, values: Floats) -> Floats:
        """For each token, the sum over its occurrences in other units."""
        everywhere, in_unit = (
            np.bincount(key, values)[key] for key in (self._kinds, self._kinds_in_unit)
        )
        return np.asarray(everywhere - in_unit, np.float64)

    def regress(self, values: Floats, predictors: list[Floats], weights: Floats) -> Floats:
        """Fitted values of weighted least squares, with a fit for each band of token counts."""
        fitted = np.empty_like(values)
        for band in self._bands:
            design = np.column_stack([predictor[band] for predictor in predictors])
            weighted = design.T * weights[band]
            slopes = np.linalg.lstsq(weighted @ design, weighted @ values[band], rcond=1e-10)[0]
            fitted[band] = design @ slopes
        return fitted

    def noise(self, residuals: Floats, weights: Floats) -> Floats:
        """Each token's expected absolute residual."""
        sizes = np.abs(residuals)
        fitted, usual = (self.regress(sizes, shape, weights) for shape in (self.shape, [self.room]))
        return np.maximum(fitted, _LEAST_NOISE_SHARE * usual).clip(FLOOR)

    def strengths(self, residuals: Floats, effects: Floats, noise: Floats) -> Floats:
        """How much of the effects each row shows."""
        weights = effects / noise**2 * self.independence
        shown, expected = (self._observed.row_sums(weights * part) for part in (residuals, effects))
        return np.asarray(shown / expected.clip(FLOOR))


def _bands(counts: Floats) -> list[Indexes]:
    """Tokens by how often other rows hold them. Rare tokens move far more than common ones."""
    bands, rest = [], np.arange(len(counts))
    for edge in _COUNT_EDGES:
        is_below = counts[rest] < edge
        if min(is_below.sum(), (~is_below).sum()) >= _FEWEST_TOKENS:
            bands.append(rest[is_below])
            rest = rest[~is_below]
    return [*bands, rest]


def _two_medians(values: Floats) -> tuple[float, float]:
    """The middles of a lower and a higher cluster."""
    low = high = border = float(np.median(values))
    for _ in range(10):
        if not (values > border).any():
            break
        low, high = (float(np.median(values[side])) for side in (values <= border, values > border))
        border = (low + high) / 2
    return low, high

"""Attacks on how much likelier each token is under the target than under a reference."""

from collections.abc import Generator
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.base import Attack, Count, Share, Steps, lowest_mean
from miaforge.evaluate.requests.divergence import Divergence
from miaforge.evaluate.requests.likelihood import Likelihood
from miaforge.evaluate.values import Passage, TokenStats, UnscorableError

_NEEDS = ("reference", "shared tokenizer")


def paired_likelihoods(
    passage: Passage,
) -> Generator[list[Likelihood], Any, tuple[TokenStats, TokenStats]]:
    """The target's and the reference's, of the same tokens."""
    target, reference = yield [Likelihood(passage), Likelihood(passage, "reference")]
    if not np.array_equal(target.ids, reference.ids):
        raise UnscorableError("the reference splits this text into other tokens")
    return target, reference


def _gains(passage: Passage) -> Generator[list[Likelihood], Any, tuple[TokenStats, Floats]]:
    target, reference = yield from paired_likelihoods(passage)
    return target, target.log_probs - reference.log_probs


class Wbc(Attack):
    name = "wbc"
    needs = _NEEDS
    widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)

    def score(self, passage: Passage) -> Steps:
        _, gains = yield from _gains(passage)
        windows = (np.ones(min(width, len(gains))) for width in self.widths)
        return float(
            np.mean([(np.convolve(gains, window, "valid") > 0).mean() for window in windows])
        )


class EzMia(Attack):
    name = "ez_mia"
    access = "whole distributions"
    needs = _NEEDS

    def score(self, passage: Passage) -> Steps:
        target, gains = yield from _gains(passage)
        at_errors = gains[target.log_probs < target.tops]
        if not len(at_errors):
            return 1.0
        movement = np.abs(at_errors).sum()
        return float(at_errors.clip(min=0).sum() / movement) if movement else 0.5


class InfoRmia(Attack):
    name = "info_rmia"
    access = "whole distributions"
    needs = _NEEDS
    k: Share = 1.0

    def score(self, passage: Passage) -> Steps:
        _, gains = yield from _gains(passage)
        divergences = yield Divergence(passage)
        return lowest_mean(gains + divergences, self.k)

"""Lower bounds on the epsilon of differential privacy, from canaries (docs/canaries.md).

The test is that of Steinke, Nasr and Jagielski (arXiv 2305.08846). Each canary was trained on if
its own fair coin said so. An (epsilon, delta)-private training lets a guess of "member" be right
with a chance of at most 1 / (1 + exp(-epsilon)), but for a few exceptions that delta allows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from miaforge.core.errors import InputError
from miaforge.core.roc import Mask

DELTA, LEVEL = 1e-5, 0.05
COINS_NEED_NO_CHECK = "The labels are fair coins, so the classes differ only by luck."
_FEWEST_GUESSES = 10


def epsilon_bound(
    canaries: int, guesses: int, right: int, delta: float = DELTA, level: float = LEVEL
) -> float:
    """The lower bound on epsilon from one set of guesses, whose size was fixed beforehand.

    Args:
        canaries: How many were each trained on, or not, by a fair coin.
        guesses: How many of them were guessed to be members, without sight of the coins.
        right: How many of those guesses were right.
        delta: The delta of the privacy claim.
        level: The chance that the bound is above the true epsilon.

    Returns:
        The largest epsilon that the guesses refute, or 0 if they refute none.
    """
    from scipy.optimize import brentq
    from scipy.special import bdtrc, betaincinv, expit, logit

    if not (0 <= right <= guesses <= canaries and 0 <= delta <= 1 and 0 < level < 1):
        raise InputError(
            "a bound needs 0 <= right <= guesses <= canaries, a delta from 0 to 1, and a level "
            "between 0 and 1"
        )
    if not right:
        return 0.0
    # With a delta of 0, this is the Clopper-Pearson bound on the chance of a right guess.
    without_delta = max(0.0, float(logit(betaincinv(right, guesses - right + 1, level))))
    shortfalls = np.arange(right + 1)

    def excess(epsilon: float) -> float:
        """The p-value, less the level."""
        tails = bdtrc(right - shortfalls - 1, guesses, expit(epsilon))  # P(W >= right - shortfall)
        steepest = np.max((tails[1:] - tails[0]) / shortfalls[1:])
        return float(tails[0] + 2 * canaries * delta * steepest - level)

    if not delta or excess(without_delta) <= 0:
        return without_delta
    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, without_delta, xtol=1e-9))


class Bound(NamedTuple):
    epsilon: float
    guesses: int  # the highest-scoring canaries that gave it
    right: int  # the members among them


def guess_counts(canaries: int) -> list[int]:
    """The thresholds that are tried, as numbers of highest scores. No score or coin decides them.

    The largest is a standard deviation under the expected number of members.
    """
    counts = [max(1, int((canaries - math.sqrt(canaries)) / 2))]
    while (fewer := int(counts[-1] / math.sqrt(2))) >= _FEWEST_GUESSES:
        counts.append(fewer)
    return counts


def ranked_hits(scores: NDArray[np.float64], is_member: Mask) -> Mask:
    """Whether each canary is a member, from the highest score down. One without a score is not.

    Ties keep the order of the rows, which must therefore not depend on the coins.
    """
    order = np.argsort(-scores, kind="stable")  # NaN goes last
    return np.asarray((is_member & ~np.isnan(scores))[order])


@dataclass(frozen=True)
class JointTest:
    """Bounds for several attacks on one model's canaries, which hold together at every threshold.

    Dividing the level among `epsilon_bound`s would charge for delta once in each, and a few dozen
    of them could show next to nothing. But the canaries that delta exposes are the same for every
    attack, and number at most 2 * canaries * delta on average. So they are paid for once: up to
    half of the level covers there being more than `discounted` of them (Markov's inequality), that
    many right guesses are not counted, and the tests share the rest with a delta of 0.
    """

    canaries: int
    attacks: int
    delta: float = DELTA
    level: float = LEVEL

    @property
    def discounted(self) -> int:
        return int(self._exposed_on_average / (self.level / 2))

    def bound(self, hits: Mask) -> Bound:
        """The best bound at any threshold, given one attack's `ranked_hits`."""
        counts, right_so_far = guess_counts(self.canaries), np.cumsum(hits)
        shared_level = self.level - self._exposed_on_average / (self.discounted + 1)
        level = shared_level / (self.attacks * len(counts))
        bounds = []
        for guesses in counts:
            right = int(right_so_far[guesses - 1])
            counted = max(0, right - self.discounted)
            epsilon = epsilon_bound(self.canaries, guesses, counted, delta=0, level=level)
            bounds.append(Bound(epsilon, guesses, right))
        return max(bounds)

    def ceiling(self, members: int) -> float:
        """The bound of an attack that ranks every member above every non-member."""
        return self.bound(np.arange(self.canaries) < members).epsilon

    @property
    def _exposed_on_average(self) -> float:
        return 2 * self.canaries * self.delta

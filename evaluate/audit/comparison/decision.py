"""Dataset inference: whether the model knows the suspect documents better than unseen ones.

A difference in scores shows training only if nothing else differs, so most of this module looks
for other differences. docs/audit.md has the method, and `make calibrate` measures its errors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from miaforge.core.roc import Floats
from miaforge.evaluate.audit.comparison.evidence import Evidence
from miaforge.evaluate.audit.comparison.likeness import Likeness
from miaforge.evaluate.audit.comparison.set_test import Difference, SetTest

FEWEST_UNITS = 4  # of each set
_FEWEST_MATCHED_UNITS = 10  # of each set
_MOST_UNITS_COMPARED = 1000  # of each set, in the check of wording, which compares all pairs
# The p-value below which each check says that the sets differ.
_CHECK_LEVELS: dict[Difference, float] = {
    "wording": 0.03,
    "length": 0.01,
    "fluency": 0.04,
    "control": 0.02,
    "harder": 0.01,
}
_CHECKS_WIDEN_BELOW = 25  # units a set; with fewer, a check would miss too much at those levels
_MATCHED_WIDENING = 3  # the sets are known to differ, so their matched parts get stricter checks
_READ_PART_LEVEL = 0.05
_LEAST_READ_SHARE = 2 / 3  # of the units; among many unread ones, the rest seem read only by luck

Obstacle = (
    Difference | Literal["size", "missing", "constant", "blind", "no fluency model", "unread"]
)
# Gives the blind baselines' scores of the passages if those tell the sets apart, and else None.
BlindScores = Callable[[], Floats | None]


@dataclass(frozen=True)
class Decision:
    """What may be concluded from two sets.

    Attributes:
        obstacle: Why nothing may, if so.
        test: The test of the target's scores. It is None only beside an obstacle.
        checks: The p-values of the checks, on the whole sets.
        is_matched: Whether the test took only the parts of the sets that are alike.
    """

    obstacle: Obstacle | None
    test: SetTest | None = None
    checks: dict[Difference, float] = field(default_factory=dict)
    is_matched: bool = False

    @property
    def conclusion(self) -> Literal["trained", "no evidence", "withheld"]:
        if self.obstacle or self.test is None:
            return "withheld"
        return "trained" if self.test.p_value < self.test.level else "no evidence"


def decide(evidence: Evidence, blind: BlindScores, level: float, seed: int) -> Decision:
    """Run the checks and the test.

    Args:
        evidence: The passages of both sets.
        blind: It is called last, since it is slow and can only withhold the conclusion.
        level: The accepted rate of false alarms.
        seed: Of the shuffles.
    """
    if not is_testable(*evidence.sizes, level):
        return Decision("size")
    test = SetTest.of_all(evidence, level, seed)
    sample = SetTest.of_all(_sampled(evidence, seed), level, seed)
    likeness = Likeness(sample.evidence)
    wording = likeness.p_value(sample.labels, np.arange(len(sample.labels.suspect)))
    checks: dict[Difference, float] = {"wording": wording, **test.checks()}
    failed = _failed(checks, widening=max(1, _CHECKS_WIDEN_BELOW / test.labels.effective_size))
    if not failed:
        decision = _with_last_checks(test, checks, is_matched=False)
    elif "wording" in failed and (matched := _matched(sample, likeness)):
        decision = _with_last_checks(matched, checks, is_matched=True)
    else:
        return Decision(failed[0], test, checks)
    if decision.obstacle is None and _blind_baselines_object(decision, blind()):
        return Decision("blind", test, checks)
    return decision


def is_testable(suspects: int, unseen: int, level: float) -> bool:
    """Whether so many units could give a p-value below the level."""
    if min(suspects, unseen) < FEWEST_UNITS:
        return False
    return math.comb(suspects + unseen, min(suspects, unseen, 30)) * level > 2


def _failed(checks: dict[Difference, float], widening: float) -> list[Difference]:
    return [name for name, p_value in checks.items() if p_value < widening * _CHECK_LEVELS[name]]


def _with_last_checks(test: SetTest, checks: dict[Difference, float], is_matched: bool) -> Decision:
    """The checks that depend on what the test found."""
    evidence, decision = test.evidence, Decision(None, test, checks, is_matched)
    if decision.conclusion == "trained":
        if evidence.fluency is None:
            return replace(decision, obstacle="no fluency model")
        # A slight lead in fluency cannot explain an overwhelming result, but may a narrow one.
        if not is_matched and checks["fluency"] < 2 * math.sqrt(min(test.p_value, 0.01)):
            return replace(decision, obstacle="fluency")
        if evidence.control is None and not _holds_where_read(test):
            return replace(decision, obstacle="unread")
    elif evidence.fluency is not None:
        # Suspects that are harder for any model could hide what training did.
        harder = test.favours_suspects(-evidence.beyond_length(evidence.fluency))
        if harder < _CHECK_LEVELS["harder"]:
            return replace(decision, obstacle="harder", checks={**checks, "harder": harder})
    return decision


def _holds_where_read(test: SetTest) -> bool:
    """Whether the finding stands without the units that the fluency model cannot judge."""
    evidence = test.evidence
    if evidence.is_read is None:
        return True
    units = np.flatnonzero(evidence.averaging @ evidence.is_read >= 0.5)
    if len(units) == len(test.labels.suspect):
        return True
    if len(units) < _LEAST_READ_SHARE * len(test.labels.suspect):
        return False
    read = test.within(units, test.labels.strata, _READ_PART_LEVEL)
    return min(read.evidence.sizes) >= FEWEST_UNITS and read.p_value < read.level


def _blind_baselines_object(decision: Decision, blind_scores: Floats | None) -> bool:
    """They may tell whole sets apart whose matched parts are alike."""
    if blind_scores is None or decision.test is None:
        return False
    if not decision.is_matched:
        return True
    p_value = decision.test.favours_suspects(blind_scores[decision.test.evidence.rows, None])
    return bool(_failed({"wording": p_value}, _MATCHED_WIDENING))


def _sampled(evidence: Evidence, seed: int) -> Evidence:
    if max(evidence.sizes) <= _MOST_UNITS_COMPARED:
        return evidence
    random, suspect = np.random.default_rng(seed), evidence.unit_is_suspect
    sets = [random.permutation(np.flatnonzero(side)) for side in (suspect, ~suspect)]
    chosen = np.concatenate([units[:_MOST_UNITS_COMPARED] for units in sets])
    return evidence.take(np.isin(evidence.unit_of_row, chosen))


def _matched(whole: SetTest, likeness: Likeness) -> SetTest | None:
    """The test within strata of like units, if no check finds a difference there.

    The strata are found without the labels, so the checks are as fair within them as outside.
    """
    strata, suspect = likeness.strata(), whole.labels.suspect
    counts = [np.bincount(strata[side], minlength=strata.max() + 1) for side in (suspect, ~suspect)]
    fewer, more = np.minimum(*counts), np.maximum(*counts)
    # A few documents among many of the other set are more often misfiled than alike.
    smaller_set_share = min(suspect.mean(), 1 - suspect.mean())
    is_shared = (fewer >= 2) & (fewer / np.maximum(fewer + more, 1) >= smaller_set_share / 3)
    units = np.flatnonzero(is_shared[strata])
    test = whole.within(units, strata, whole.level)
    if test.labels.effective_size < _FEWEST_MATCHED_UNITS:
        return None
    wording = likeness.p_value(test.labels, units)
    return None if _failed({"wording": wording, **test.checks()}, _MATCHED_WIDENING) else test

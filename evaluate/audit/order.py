"""The order test of Oren et al.: whether a model prefers a file's rows in the file's own order.

If the order is arbitrary, only a model that read the file can prefer it. Sorted, numbered or
grouped rows have an order that any model prefers, so the test has controls.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise, takewhile

import numpy as np
from scipy import stats

from miaforge.core.roc import Floats
from miaforge.core.words import split_words
from miaforge.evaluate.audit.stretches import Baselines, log_probs_by_character
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.values import Passage

FEWEST_ROWS = 200
ROW_SEPARATOR = "\n"
MODEL_ROLES = ("fluency", "control")  # the controls that are models
_SHARDS = 50
_MOST_SHARD_ROWS = 40
_SHUFFLES = 3  # with infinitely many, the test would be only 15% more precise
_FREE_SHUFFLES = 20  # for the controls that need no model
_ROW_CHARACTERS = 800  # a longer row loses its middle, since order shows where rows meet
_PATTERN_LEVEL = 0.002
_LEAST_GAIN = 1e-3  # less is rounding, as between orders of equal rows
_EXACT_STEPS = 100  # that the totals of a shard are rounded to, in the exact test
_NUMBER = re.compile(r"\d{1,15}")

Shards = list[list[str]]


@dataclass(frozen=True)
class OrderTest:
    """The result of the test. Controls are run only if the target prefers the order.

    Attributes:
        rows: How many rows were tested.
        level: The accepted rate of false alarms.
        target_p_value: For the target alone.
        p_value: The largest of that and those for the target's lead over each control model.
        controls: For each control, the p-value that the order is one that anyone would notice.
        pattern: The first control that found so, which voids the test.
    """

    rows: int
    level: float
    target_p_value: float
    p_value: float
    controls: dict[str, float] = field(default_factory=dict)
    pattern: str | None = None

    @property
    def is_significant(self) -> bool:
        return self.pattern is None and self.p_value < self.level


def run_order_test(
    rows: Sequence[str],
    target: Model,
    baselines: Baselines,
    level: float,
    seed: int,
) -> OrderTest:
    """Test whether `target` prefers the order of `rows`, and if so whether `baselines` do too."""
    shards = shards_of(rows)
    count = sum(map(len, shards))
    log_probs = _log_probs(target, shards, seed)
    target_p = p_value_of_first_orders(log_probs)
    if target_p >= level:
        return OrderTest(count, level, target_p, target_p)
    controls = patterns(shards, seed)
    if pattern := next((name for name, p in controls.items() if p < _PATTERN_LEVEL), None):
        return OrderTest(count, level, target_p, target_p, controls, pattern)
    # A control that is barely significant explains a weak result, but not an overwhelming one.
    control_level = float(np.clip(math.sqrt(target_p), _PATTERN_LEVEL, 0.1))
    p_value = target_p
    for role, model in baselines().items():
        control_log_probs = _log_probs(model, shards, seed)
        controls[role] = p_value_of_first_orders(control_log_probs)
        p_value = max(p_value, p_value_of_first_orders(log_probs - control_log_probs))
        if controls[role] < control_level:
            return OrderTest(count, level, target_p, p_value, controls, role)
    return OrderTest(count, level, target_p, p_value, controls)


def shards_of(rows: Sequence[str]) -> Shards:
    """Runs of neighbouring rows, spread evenly over the file."""
    edges = np.linspace(0, len(rows), _SHARDS + 1).round().astype(int).tolist()
    return [
        [_shortened(row) for row in rows[start : min(end, start + _MOST_SHARD_ROWS)]]
        for start, end in pairwise(edges)
    ]


def p_value_of_first_orders(totals: Floats) -> float:
    """For the claim that the shards' own orders score no higher than their shuffles.

    `totals` has a row for each shard: the score of its own order, and then those of its shuffles.
    The source's t-test is too eager if the scores are skewed, so an exact test must agree.
    """
    gains = totals[:, 0] - totals[:, 1:].mean(axis=1)
    error = max(gains.std(ddof=1), _LEAST_GAIN) / math.sqrt(len(gains))
    by_t_test = stats.t.sf(gains.mean() / error, len(gains) - 1)

    # Without training, each of a shard's orders is as likely to be the first as any other.
    above_lowest = totals - totals.min(axis=1, keepdims=True)
    step = max(above_lowest.max() / _EXACT_STEPS, _LEAST_GAIN)
    steps = np.round(above_lowest / step).astype(np.intp)
    chances_of_sums = reduce(np.convolve, (np.bincount(shard) / len(shard) for shard in steps))
    exact = chances_of_sums[steps[:, 0].sum() :].sum()
    return float(min(max(by_t_test, exact), 1))


def _log_probs(model: Model, shards: Shards, seed: int) -> Floats:
    """For each shard: the log-probability of its rows in order, and then of their shuffles."""
    orders = _orders(shards, _SHUFFLES, seed)
    texts = [Passage(ROW_SEPARATOR.join(order)) for order in orders]
    totals = [values.sum() for values in log_probs_by_character(model, texts)]
    return np.reshape(totals, (len(shards), -1))


def patterns(shards: Shards, seed: int) -> dict[str, float]:
    """Two-sided p-values for regularities between neighbouring rows, found without any model."""
    words = {row: frozenset(split_words(row.casefold())) for shard in shards for row in shard}
    numbers = {row: [int(number) for number in _NUMBER.findall(row)] for row in words}

    def numbered(first: str, second: str) -> float:
        pairs = zip(numbers[first], numbers[second], strict=False)
        return any(abs(earlier - later) == 1 for earlier, later in pairs)

    def grouped(first: str, second: str) -> float:
        return len(words[first] & words[second]) / max(len(words[first] | words[second]), 1)

    measures: dict[str, Callable[[str, str], float]] = {
        "numbered": numbered,
        "sorted by number": lambda first, second: numbers[first] < numbers[second],
        "sorted": lambda first, second: first.casefold() < second.casefold(),
        "sorted by length": lambda first, second: len(first) < len(second),
        "grouped by opening": _shared_opening,
        "grouped": grouped,
    }
    orders, found = _orders(shards, _FREE_SHUFFLES, seed), {}
    for name, measure in measures.items():
        totals = [sum(measure(*neighbours) for neighbours in pairwise(order)) for order in orders]
        by_shard = np.reshape(totals, (len(shards), -1)).astype(np.float64)
        found[name] = min(1.0, *(2 * p_value_of_first_orders(sign * by_shard) for sign in (1, -1)))
    return found


def _shared_opening(first: str, second: str) -> int:
    pairs = zip(first[:100], second, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _shortened(row: str) -> str:
    half = _ROW_CHARACTERS // 2
    return row if len(row) <= _ROW_CHARACTERS else f"{row[:half]} {row[-half:]}"


def _orders(shards: Shards, shuffles: int, seed: int) -> Shards:
    """Each shard as it is, followed by its shuffles."""
    random, orders = np.random.default_rng(seed), []
    for shard in shards:
        orders.append(shard)
        for _ in range(shuffles):
            orders.append([shard[row] for row in random.permutation(len(shard))])
    return orders

"""Runs attacks side by side, so that each distinct request is answered once."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from miaforge.core.errors import InputError, cause_of
from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.base import Attack, FeatureSteps, Partial
from miaforge.evaluate.requests.base import BenchmarkHandler, Handler
from miaforge.evaluate.requests.registry import handler_of
from miaforge.evaluate.values import Passage, Request, UnscorableError

_NO_TOKEN = UnscorableError("no token to score")
NOT_FINITE = "the score is not finite"
Serve = Callable[[Handler[Any], list[Any]], Sequence[Any]]


@dataclass
class Scores:
    """A row for each attack, and a column for each passage."""

    values: Floats  # NaN where there is a reason
    reasons: NDArray[np.object_]
    partial: NDArray[np.bool]
    features: NDArray[np.object_]  # arrays, of attacks whose second step will give the values

    @classmethod
    def blank(cls, attacks: int, passages: int) -> "Scores":
        shape = attacks, passages
        values, partial = np.full(shape, np.nan), np.zeros(shape, np.bool)
        return cls(values, np.full(shape, None), partial, np.full(shape, None))

    def take(self, rows: Any, columns: Any) -> "Scores":
        cells = np.ix_(rows, columns)
        return Scores(
            self.values[cells], self.reasons[cells], self.partial[cells], self.features[cells]
        )

    def set_row(self, row: int, other: "Scores") -> None:
        """From the only row of `other`."""
        self.values[row], self.reasons[row] = other.values[0], other.reasons[0]
        self.partial[row] = other.partial[0]


@dataclass(eq=False)
class Entry:
    """Attacks that succeed or fail together, on some of the passages, and their results."""

    attacks: Sequence[Attack]
    columns: Sequence[int]  # of the passages
    ask_benchmark: Callable[[Request], Any]
    error: str | None = None

    def __post_init__(self) -> None:
        self.scores = Scores.blank(len(self.attacks), len(self.columns))


class _Running(NamedTuple):
    """One attack's `score` on one passage."""

    entry: Entry
    cell: tuple[int, int]  # in the entry's scores
    steps: FeatureSteps


class Planner:
    """Each round answers all that the unfinished attacks wait for, in batches.

    With `isolate`, an exception fails only the entries that it concerns, and sets their `error`.
    """

    def __init__(self, serve: Serve, isolate: bool = False) -> None:
        self._serve = serve
        self._isolated = (Exception,) if isolate else ()
        self._answers: dict[Request, Any] = {}

    def run(
        self,
        entries: Sequence[Entry],
        passages: Sequence[Passage],
        faults: Mapping[int, str] | None = None,
    ) -> None:
        """`faults` gives the reason for each passage, by its index, that no attack can score."""
        started = []
        for entry in entries:
            for place, column in enumerate(entry.columns):
                if faults and column in faults:
                    entry.scores.reasons[:, place] = faults[column]
                    continue
                for row, attack in enumerate(entry.attacks):
                    started.append(_Running(entry, (row, place), attack.score(passages[column])))
        # By passage, since attacks on the same samples reuse each other's comparisons.
        started.sort(key=lambda running: running.entry.columns[running.cell[1]])
        waiting: list[tuple[_Running, Any]] = [(running, None) for running in started]
        while waiting:
            resumed, waiting = waiting, []
            for running, asked in resumed:
                if (
                    running.entry.error is None
                    and (asked := self._step(running, asked)) is not None
                ):
                    waiting.append((running, asked))
            self._answer_round([asked for running, asked in waiting if not running.entry.error])

    def _step(self, running: _Running, asked: Any) -> Any:
        """Resume the attack with its answers. Returns what it asks next, or None if it is done."""
        entry = running.entry
        try:
            try:
                asked = self._resume(running, asked)
            except StopIteration as done:
                _record(entry, running.cell, done.value)
                return None
            for request in _listed(asked):
                if isinstance(handler_of(request), BenchmarkHandler):
                    entry.ask_benchmark(request)  # now, so that it fails before any model's work
            return asked
        except UnscorableError as reason:
            entry.scores.reasons[running.cell] = str(reason)
        except self._isolated as error:
            entry.error = cause_of(error)
        return None

    def _resume(self, running: _Running, asked: Any) -> Any:
        if asked is None:
            return next(running.steps)
        answers = [
            self._answers[request]
            if request in self._answers
            else running.entry.ask_benchmark(request)
            for request in _listed(asked)
        ]
        for answer in answers:
            if isinstance(answer, UnscorableError):
                return running.steps.throw(UnscorableError(*answer.args))
            if isinstance(answer, Exception):
                raise answer.with_traceback(None)
        return running.steps.send(answers if isinstance(asked, list | tuple) else answers[0])

    def _answer_round(self, everything_asked: list[Any]) -> None:
        batches = defaultdict(list)
        distinct = dict.fromkeys(
            request for asked in everything_asked for request in _listed(asked)
        )
        for request in distinct:
            handler = handler_of(request)
            if isinstance(handler, Handler) and request not in self._answers:
                batches[handler, handler.batch_key(request)].append(request)
        for key in sorted(batches, key=lambda key: not key[0].goes_first):
            try:
                answers = self._serve(key[0], batches[key])
            except self._isolated as error:
                answers = [error.with_traceback(None)] * len(batches[key])
            for request, answer in zip(batches[key], answers, strict=True):
                self._answers[request] = _NO_TOKEN if answer is None else answer


def _listed(asked: Any) -> Sequence[Request]:
    return asked if isinstance(asked, list | tuple) else [asked]


def _record(entry: Entry, cell: tuple[int, int], value: Any) -> None:
    attack = entry.attacks[cell[0]]
    if attack.learns or attack.scores_together:
        entry.scores.features[cell] = _as_features(attack, value)
        entry.scores.partial[cell] = isinstance(value, Partial)
        return
    if not isinstance(value, int | float | np.number | np.bool):
        raise InputError(f"attack {attack.name} returned {type(value).__name__}, not a number")
    if math.isfinite(value):
        entry.scores.values[cell] = value
        entry.scores.partial[cell] = isinstance(value, Partial)
    else:
        entry.scores.reasons[cell] = NOT_FINITE


def _as_features(attack: Attack, value: Any) -> Floats:
    with suppress(ValueError):  # lists of unequal lengths
        features = np.atleast_1d(value)
        if features.ndim == 1 and features.size and features.dtype.kind in "fiub":
            return features.astype(np.float64)
    raise InputError(
        f"attack {attack.name} returned {type(value).__name__}, not a number or a list of numbers"
    )

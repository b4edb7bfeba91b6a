"""The passages of documents that a model would reproduce from what precedes them."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.extraction import WINDOW, window_log_probs
from miaforge.evaluate.audit import stretches
from miaforge.evaluate.audit.stretches import Baselines, Stretch
from miaforge.evaluate.audit.wrapping import unwrap
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.text.predictable import Novelty, novelty
from miaforge.evaluate.values import Passage

LEAST_PROBABILITY = 0.001  # of a window
# A baseline predicts a window too, unless it finds the novel words less likely than this.
_BASELINE_LOG_PROB = math.log(1e-14)
_FEWEST_NEW_WORDS = 6  # of a passage; with fewer, it may only rearrange its context


class Reproduced(NamedTuple):
    """Characters `start` to `end` of a document. `probability` is that of the likeliest window."""

    document: int
    start: int
    end: int
    probability: float


class LikelyWindows(NamedTuple):
    """Windows of one stretch that the target would reproduce. `spans` count from its start."""

    stretch: Stretch
    novelty: Novelty
    spans: NDArray[np.int64]
    probabilities: Floats

    def passages(self) -> list[Reproduced]:
        """The windows joined, without the passages that may only rearrange their context."""
        document, offset = self.stretch.document, self.stretch.start
        windows = zip(self.spans.tolist(), self.probabilities.tolist(), strict=True)
        runs = merged(Reproduced(document, start, end, chance) for (start, end), chance in windows)
        return [
            run._replace(start=offset + run.start, end=offset + run.end)
            for run in runs
            if self.novelty.new_words(run.start, run.end) >= _FEWEST_NEW_WORDS
        ]

    def unpredicted(self, log_probs: Floats) -> "LikelyWindows":
        """Those that a baseline does not predict, given its log-probabilities by character."""
        sums = np.concatenate([[0], np.cumsum(log_probs * self.novelty.characters)])
        starts, ends = self.spans.T
        is_kept = sums[ends] - sums[starts] < _BASELINE_LOG_PROB
        return self._replace(spans=self.spans[is_kept], probabilities=self.probabilities[is_kept])


@dataclass
class Scan:
    """What extraction found in some documents.

    Attributes:
        best: For each document, the log-probability of its likeliest telling window, or NaN.
        examined: For each document, how many of its characters were tried.
        ruled_out: How many passages were left out because a baseline predicts them too.
        by_samples: Whether the model wrote samples, having no log-probabilities to give.
        lost_share: Of the samples, the share that say nothing, such as refusals.
    """

    best: Floats
    examined: NDArray[np.int64]
    passages: list[Reproduced] = field(default_factory=list)
    ruled_out: int = 0
    by_samples: bool = False
    lost_share: float = 0.0

    @classmethod
    def blank(cls, documents: int) -> "Scan":
        return cls(np.full(documents, np.nan), np.zeros(documents, np.int64))

    @property
    def reproduced_documents(self) -> list[int]:
        return sorted({passage.document for passage in self.passages})

    def followed_by(self, other: "Scan") -> "Scan":
        """With the other scan's documents numbered after these."""
        later = [
            passage._replace(document=passage.document + len(self.best))
            for passage in other.passages
        ]
        return Scan(
            np.concatenate([self.best, other.best]),
            np.concatenate([self.examined, other.examined]),
            [*self.passages, *later],
            self.ruled_out + other.ruled_out,
            self.by_samples,
            max(self.lost_share, other.lost_share),
        )

    def add(self, likely: Sequence[LikelyWindows], baselines: Baselines) -> None:
        """Keep the passages of these windows that no baseline predicts too."""
        likely = [windows for windows in likely if windows.passages()]
        if not likely:
            return
        kept, passages = likely, [windows.stretch.passage for windows in likely]
        for model in baselines().values():
            log_probs = stretches.log_probs_by_character(model, _readable(passages, model))
            kept = list(map(LikelyWindows.unpredicted, kept, log_probs))
        before, after = (
            merged(passage for windows in side for passage in windows.passages())
            for side in (likely, kept)
        )
        self.ruled_out += _count_without_overlap(before, after)
        self.passages = merged([*self.passages, *after])


def scan(documents: Sequence[Passage], target: Model, baselines: Baselines) -> Scan:
    """Try every window of every document, in about one pass of the target.

    A hard-wrapped document takes a second pass, since it may have been learnt without the breaks.
    """
    found = _scan_as_given(documents, target, baselines)
    plain = ((number, text) for number, text in enumerate(documents) if text.prompt is None)
    joined = [(number, lines) for number, text in plain if (lines := unwrap(text.text))]
    if not joined:
        return found
    again = _scan_as_given([Passage(lines.text) for _, lines in joined], target, baselines)
    numbers = [number for number, _ in joined]
    found.best[numbers] = np.fmax(found.best[numbers], again.best)
    for place, start, end, probability in again.passages:
        number, lines = joined[place]
        found.passages.append(Reproduced(number, *lines.original_span(start, end), probability))
    found.passages = merged(found.passages)
    found.ruled_out = max(found.ruled_out, again.ruled_out)  # both passes may have the same ones
    return found


def _scan_as_given(documents: Sequence[Passage], target: Model, baselines: Baselines) -> Scan:
    found = Scan.blank(len(documents))
    likely: list[LikelyWindows] = []
    for stretch, log_probs, spans in stretches.read(target, documents, WINDOW):
        document, start, passage = stretch
        novel = novelty(passage.text, passage.prompt or "")
        windows = window_log_probs(log_probs, novel.touches(spans), WINDOW)
        found.examined[document] = start + len(passage.text)
        if windows.max() > -np.inf:
            found.best[document] = np.fmax(found.best[document], windows.max())
        firsts = np.flatnonzero(windows >= math.log(LEAST_PROBABILITY))
        if len(firsts):
            edges = np.column_stack([spans[firsts, 0], spans[firsts + WINDOW - 1, 1]])
            edges = edges.clip(0, len(passage.text))  # a chat template adds tokens of its own
            likely.append(LikelyWindows(stretch, novel, edges, np.exp(windows[firsts])))
    found.add(likely, baselines)
    return found


def merged(passages: Iterable[Reproduced]) -> list[Reproduced]:
    """In order, with those that overlap or adjoin made one."""
    joined: list[Reproduced] = []
    for passage in sorted(passages):
        last = joined[-1] if joined else None
        if last and last.document == passage.document and passage.start <= last.end + 1:
            probability = max(last.probability, passage.probability)
            joined[-1] = last._replace(end=max(last.end, passage.end), probability=probability)
        else:
            joined.append(passage)
    return joined


def _count_without_overlap(passages: list[Reproduced], parts: list[Reproduced]) -> int:
    """How many of the passages hold none of the parts. Both lists are in order."""
    starts = [(passage.document, passage.start) for passage in passages]
    return len(passages) - len(
        {bisect_right(starts, (part.document, part.start)) for part in parts}
    )


def _readable(passages: list[Passage], model: Model) -> list[Passage]:
    """A chat that does not fit a baseline's context or template is read without its prompt.

    The reply would otherwise go unscored, and so pass for certain.
    """
    return [
        passage if tokens and length == len(passage.text) else Passage(passage.text)
        for passage, (length, tokens) in zip(passages, model.fit(passages), strict=True)
    ]

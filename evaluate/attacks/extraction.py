"""Extraction: how likely the model is to write some stretch of the text word for word.

Follows Hayes et al. and Cooper et al., with all the text before a window as its prompt.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.base import Attack, Steps
from miaforge.evaluate.requests.likelihood import Likelihood
from miaforge.evaluate.requests.tokens import TokenSpans
from miaforge.evaluate.text.predictable import novelty
from miaforge.evaluate.values import Passage

WINDOW = 50  # tokens
_LOWEST_LOG_PROB = -20.0  # a token; the score of a text that only counts or repeats itself
_NOVEL_SHARE = 0.3  # of a window's tokens; punctuation and white space are never novel


def window_log_probs(log_probs: Floats, is_novel: NDArray[np.bool], window: int) -> Floats:
    """For each run of `window` tokens, the log-probability that plain sampling writes it.

    It is minus infinity where the run is mostly predictable without training.
    """
    sums, novel = (np.concatenate([[0], np.cumsum(values)]) for values in (log_probs, is_novel))
    is_telling = novel[window:] - novel[:-window] >= _NOVEL_SHARE * window
    return np.where(is_telling, sums[window:] - sums[:-window], -np.inf)


class Extraction(Attack):
    name = "extraction"
    window: Annotated[int, Field(ge=2)] = WINDOW

    def score(self, passage: Passage) -> Steps:
        stats, spans = yield [Likelihood(passage), TokenSpans(passage)]
        is_novel = novelty(passage.text, passage.prompt or "").touches(spans[: len(stats)])
        # A shorter text is one window, and its score is scaled to a whole one.
        window = min(self.window, len(stats))
        best = window_log_probs(stats.log_probs, is_novel, window).max()
        return float(max(best / window, _LOWEST_LOG_PROB) * self.window)

"""What an attack can ask for, and the answers that it gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Role = Literal["target", "reference"]
Floats = NDArray[np.float64]
FLOOR = 1e-8  # of variances, and of losses that are divided by


class Passage(NamedTuple):
    """One row's text, already cut to the context. Of a chat row, `text` is the response."""

    text: str
    prompt: str | None = None
    prompt_scored: bool = False

    @property
    def scored_text(self) -> str:
        return f"{self.prompt}\n{self.text}" if self.prompt_scored else self.text

    def map(self, change: Callable[[str], str]) -> "Passage":
        """The passage with a change made to all its scored text."""
        prompt = change(self.prompt) if self.prompt and self.prompt_scored else self.prompt
        return Passage(change(self.text), prompt, self.prompt_scored)


@dataclass(frozen=True, slots=True)
class TokenStats:
    """An entry for each scored token. All but `ids` are natural log-probabilities."""

    ids: NDArray[np.int32]
    log_probs: Floats  # of the token that occurred
    means: Floats  # expected under the model's distribution, which is minus its entropy
    deviations: Floats  # standard deviation about that mean
    tops: Floats  # of the likeliest token

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def log_likelihood(self) -> float:
        """The mean over tokens."""
        return float(self.log_probs.sum() / len(self))

    def first(self, count: int) -> "TokenStats":
        return replace(self, **{name: getattr(self, name)[:count] for name in self.__slots__})


@dataclass(frozen=True, slots=True)
class Likelihood:
    """Answered by `TokenStats`.

    After a `prefix` the same tokens are scored as without it, as far as they fit the context.
    """

    passage: Passage
    role: Role = "target"
    prefix: str = ""


@dataclass(frozen=True, slots=True)
class LogFrequencies:
    """Answered by an array over the target's vocabulary: smoothed log-frequencies in a corpus."""


@dataclass(frozen=True, slots=True)
class GradientNorm:
    """Answered by the mean, over parameter tensors, of the p-norm of the loss's gradient."""

    passage: Passage
    p: float = 2


@dataclass(frozen=True, slots=True)
class Divergence:
    """Answered by KL(reference, target) of the next-token distributions, for each scored token."""

    passage: Passage


@dataclass(frozen=True, slots=True)
class Shots:
    """Answered by the run's one prefix of known members or non-members."""

    members: bool
    count: int | None = None


@dataclass(frozen=True, slots=True)
class Swaps:
    """Answered by copies of a text, each with a share of its words swapped at random."""

    text: str
    copies: int
    share: float


@dataclass(frozen=True, slots=True)
class Neighbours:
    """Answered by the text as a masked model spells it, then its likeliest one-token changes."""

    text: str
    model: str
    count: int
    candidates: int
    dropout: float
    window: int


class Decoding(NamedTuple):
    """Logits are divided by the temperature, cut to the top k, and then to the top p."""

    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = 0  # 0 is off


Request = Likelihood | LogFrequencies | GradientNorm | Divergence | Shots | Swaps | Neighbours


class UnscorableError(Exception):
    """Raised in an attack, or for it, to leave a row without a score. The message says why."""

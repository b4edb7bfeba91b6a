"""The values that pass between attacks and models."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from miaforge.core.errors import InputError
from miaforge.core.roc import Floats

Role = Literal["target", "reference", "paraphraser"]
# What a backend shows of a model. Each includes those before it.
Access = Literal["text", "log-probabilities", "whole distributions", "weights"]
Request = Hashable  # an instance of a class in requests/registry.py
FLOOR = 1e-8  # of variances, and of losses that are divided by


class Passage(NamedTuple):
    """One row's text, already cut to the context.

    Of a chat row, `text` is the assistant's text in all its turns, and `prompt` that of the other
    side. A changed `text` is scored in the place of the original, inside the same conversation.
    """

    text: str
    prompt: str | None = None
    prompt_scored: bool = False
    chat: str | None = None  # the turns and tools as JSON, which chat/passages.py reads

    @property
    def scored_text(self) -> str:
        return f"{self.prompt}\n{self.text}" if self.prompt_scored else self.text

    def map(self, change: Callable[[str], str]) -> "Passage":
        """The passage with a change made to all its scored text."""
        prompt = change(self.prompt) if self.prompt and self.prompt_scored else self.prompt
        return self._replace(text=change(self.text), prompt=prompt)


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


class LogProbsOnly(TokenStats):
    """From a backend that cannot see whole distributions. To read of those is an error."""

    def __init__(self, ids: NDArray[np.int32], log_probs: Floats) -> None:
        object.__setattr__(self, "ids", ids)
        object.__setattr__(self, "log_probs", log_probs)

    def __getattr__(self, name: str) -> Any:
        if name in TokenStats.__slots__:
            raise InputError(f"an attack reads `{name}`, which needs --backend transformers")
        raise AttributeError(name)

    def first(self, count: int) -> "LogProbsOnly":
        return LogProbsOnly(self.ids[:count], self.log_probs[:count])


class Decoding(NamedTuple):
    """Logits are divided by the temperature, cut to the top k, and then to the top p."""

    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = 0  # 0 is off


PLAIN, GREEDY = Decoding(), Decoding(temperature=0.0)


class UnscorableError(Exception):
    """Raised in an attack, or for it, to leave a row without a score. The message says why."""


def share_size(share: float, count: int) -> int:
    # The margin keeps 0.29 * 100 from rounding down to 28.
    return max(1, int(share * count + 1e-9))


def seed_for(*parts: object) -> int:
    """A seed that depends on these JSON values alone, and so on no order of work."""
    return xxh3_64_intdigest(orjson.dumps(parts))

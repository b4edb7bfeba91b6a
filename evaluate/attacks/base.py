"""The attack interface, and the arithmetic that several attacks share."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from miaforge.core.roc import Floats
from miaforge.evaluate.generation.requests import Continuations
from miaforge.evaluate.values import FLOOR, Access, Decoding, Passage, Request, share_size

Share = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
SampleCount = Annotated[int, Field(ge=1, le=10_000)]
Temperature = Annotated[float, Field(ge=0, le=100)]
TopK = Annotated[int, Field(ge=0)]


class Partial(float):
    """A score that covers only the start of the text. Its row is flagged as truncated."""


Steps = Generator[Request | Sequence[Request], Any, float]
FeatureSteps = Generator[Request | Sequence[Request], Any, ArrayLike]


class Attack(BaseModel):
    """A pure function from model answers to one score. Its fields are its settings."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        arbitrary_types_allowed=True,
    )

    name: ClassVar[str]
    access: ClassVar[Access] = "log-probabilities"  # the most that it must see of the target
    needs: ClassVar[tuple[str, ...]] = ()  # inputs beyond the target, such as "reference"
    grid: ClassVar[Mapping[str, Sequence[float]]] = {}  # the settings that --tune tries

    @property
    def passes(self) -> int:
        """About how many texts it asks for per row. This only sizes the units of work."""
        return 1

    @property
    def learns(self) -> bool:
        """Whether it has a `fit` step, so that its scores depend on other rows' labels."""
        return type(self).fit is not Attack.fit

    @property
    def scores_together(self) -> bool:
        """Whether it has a `score_together` step."""
        return type(self).score_together is not Attack.score_together

    def score(self, passage: Passage) -> FeatureSteps:
        """Yield a request or a list of them, receive the answers, and return the score.

        A higher score means member. An attack may yield again after it has seen answers.
        One that has `fit` or `score_together` returns features instead: the same count of
        numbers for every text.
        """
        raise NotImplementedError

    def fit(
        self, features: Floats, labels: NDArray[np.bool], groups: NDArray[np.intp]
    ) -> Callable[[Floats], ArrayLike]:
        """Optional: learn from labelled rows, and return a function from features to scores.

        It is called once for each fold of a subset, with the rows of the other folds.

        Args:
            features: A row for each text, as `score` returned it.
            labels: True for members.
            groups: Equal for rows that a cross-validation of your own must keep together.
        """
        raise NotImplementedError

    def score_together(self, features: Floats) -> ArrayLike:
        """Optional, in place of `fit`: score all of a subset's rows at once, without labels."""
        raise NotImplementedError


class SamplingAttack(Attack):
    """An attack on continuations of a text's prefix. The defaults are N-Gram Coverage's."""

    access = "text"
    samples: SampleCount = 50
    temperature: Temperature = 1.0
    top_p: Share = 0.95
    top_k: TopK = 0
    prefix: Annotated[float, Field(gt=0, lt=1)] = 0.5

    @property
    def passes(self) -> int:
        return self.samples // 12 + 1  # text takes a twelfth of the room of token statistics

    def continuations(self, passage: Passage) -> Continuations:
        decoding = Decoding(self.temperature, self.top_p, self.top_k)
        return Continuations(passage, self.samples, decoding, self.prefix)


def lowest_mean(values: Floats, share: float) -> float:
    size = share_size(share, len(values))
    return float(np.partition(values, size - 1)[:size].sum() / size)


def over_likelihood(value: float, log_likelihood: float) -> float:
    """Divide by a log-likelihood, which can round to zero on a memorised text."""
    return value / min(log_likelihood, -FLOOR)

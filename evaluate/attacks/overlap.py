"""The N-Gram Coverage family: how much of a text's second half a model writes again."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.base import Count, SamplingAttack, Steps
from miaforge.evaluate.text.matching import Overlaps, compare
from miaforge.evaluate.values import Passage


class _OverlapAttack(SamplingAttack):
    aggregate: Literal["max", "min", "mean", "median"] = "max"

    def score(self, passage: Passage) -> Steps:
        suffix, samples = yield self.continuations(passage)
        return float(getattr(np, self.aggregate)(self._similarities(compare(suffix, samples))))

    def _similarities(self, overlaps: Overlaps) -> Floats:
        raise NotImplementedError


class Coverage(_OverlapAttack):
    name = "coverage"
    n: Count = 3
    of: Literal["suffix", "sample"] = "suffix"  # the paper's formula, or its code's

    def _similarities(self, overlaps: Overlaps) -> Floats:
        return (overlaps.coverage if self.of == "suffix" else overlaps.sample_coverage)(self.n)


class Creativity(_OverlapAttack):
    name = "creativity"
    shortest: Count = 2
    longest: Annotated[int, Field(le=1000, validate_default=True)] = 12

    @field_validator("longest")
    @classmethod
    def _is_ordered(cls, longest: int, others: ValidationInfo) -> int:
        if longest < others.data.get("shortest", 1):
            raise ValueError("it is less than `shortest`")
        return longest

    def _similarities(self, overlaps: Overlaps) -> Floats:
        return overlaps.creativity(self.shortest, self.longest)


class LcsWord(_OverlapAttack):
    name = "lcs_word"

    def _similarities(self, overlaps: Overlaps) -> Floats:
        return np.asarray(overlaps.lcs_word, float)


class LcsChar(_OverlapAttack):
    name = "lcs_char"

    def _similarities(self, overlaps: Overlaps) -> Floats:
        return np.asarray(overlaps.lcs_char, float)

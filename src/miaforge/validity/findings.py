"""What the checks found in one subset, as it is stored (docs/benchmark-format.md)."""

from typing import Literal

from pydantic import Field

from miaforge.core.manifest import Stored

METHOD = 2  # a change to any baseline or statistic needs a new number
START, END = "\x02", "\x03"  # frame a text, so that how it opens and closes is a feature
BaselineName = Literal["length", "dates", "words", "character_ngrams", "rare_ngrams"]
FluencyStatus = Literal[
    "checked",
    "unread",  # measured, but the model reads most of the texts too badly to vouch for them
    "off",
    "unavailable",  # the model could not be loaded
    "target",  # the model is the target, or was trained from it
]


class Baseline(Stored):
    auroc: float
    low: float  # of the 90% interval
    high: float
    p_value: float  # two-sided, before any allowance for other tests
    chance_error: float  # the standard error if the labels were random


class Fluency(Stored):
    """How well a small language model tells the classes apart, on a sample of the rows."""

    status: FluencyStatus
    model: str = ""
    rows: int = 0
    measures: dict[str, Baseline] = Field(default_factory=dict)  # by attack


class Leak(Stored):
    """Something that one class holds more often than the other."""

    kind: Literal["year", "word", "mark", "characters", "length"]
    feature: str
    member_share: float
    nonmember_share: float


class Overlap(Stored):
    texts_in_both_classes: int
    repeated_rows: int  # copies of another row of the same class
    ngram: int
    nonmembers_compared: int
    mean_share: float  # of a non-member's n-grams that some member holds
    above_20pct: int
    above_80pct: int


class Histogram(Stored):
    """Rows by length. A bin runs from its edge to just before the next."""

    unit: Literal["words", "characters"] = "words"
    logarithmic: bool = False
    edges: list[int]
    members: list[int]
    nonmembers: list[int]


class Findings(Stored):
    method: int = 1  # the first release stored none
    members: int
    nonmembers: int
    groups: int
    sampled_from: int | None = None  # the subset's size, if only a sample was checked
    fitted_rows: int = 0
    baselines: dict[BaselineName, Baseline] = Field(default_factory=dict)
    fluency: Fluency | None = None  # None until it is checked
    leaks: list[Leak] = Field(default_factory=list)
    overlap: Overlap | None = None
    lengths: Histogram | None = None

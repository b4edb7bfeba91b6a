"""What a measurement is made on: its settings, and a cell's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.analyses.labels import shuffled
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.models.tokenizing import Encoded
from miaforge.evaluate.values import Passage


class MeasureSettings(BaseModel):
    """The defaults are Chen et al.'s. docs/analyses.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_rows: int = Field(2000, ge=4)
    max_tokens: PositiveInt | None = None
    shuffles: int = Field(200, ge=20, le=10_000)
    ngram: PositiveInt = 7
    entropy_tokens: PositiveInt = 36
    prompt_tokens: PositiveInt = 32
    continuation_tokens: PositiveInt = 32
    probed_layers: PositiveInt | None = None
    probe_width: PositiveInt = 256
    probe_depth: PositiveInt = 4
    probe_heads: PositiveInt = 8
    probe_dropout: float = Field(0.1, ge=0, lt=1)
    probe_epochs: PositiveInt = 4
    probe_batch: PositiveInt = 4
    probe_learning_rate: PositiveFloat = 1e-4
    probe_disk_gb: PositiveFloat = 16

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.probe_width % self.probe_heads:
            raise ValueError("probe_width must be a multiple of probe_heads")
        return self


@dataclass(frozen=True)
class MeasuredRows:
    passages: Sequence[Passage]
    rows: pa.Table  # label and group
    settings: MeasureSettings
    seed: int
    skipped: int = 0

    @property
    def labels(self) -> Mask:
        return np.asarray(self.rows["label"].to_numpy() == 1)

    @property
    def has_both_classes(self) -> bool:
        return len(set(self.labels.tolist())) == 2

    @property
    def counts(self) -> dict[str, int]:
        members = int(self.labels.sum())
        return {"members": members, "nonmembers": len(self.rows) - members, "skipped": self.skipped}

    def where(self, usable: Sequence[bool]) -> Self:
        """The other rows count as skipped."""
        passages = [passage for passage, kept in zip(self.passages, usable, strict=True) if kept]
        skipped = self.skipped + len(usable) - len(passages)
        rows = self.rows.filter(pa.array(usable, pa.bool_()))
        return replace(self, passages=passages, rows=rows, skipped=skipped)

    def labelings(self) -> Mask:
        """The true labels, and then a row for each shuffle."""
        groups = self.rows["group"].to_pylist()
        return np.vstack(
            [self.labels, shuffled(self.labels, groups, self.settings.shuffles, self.seed)]
        )

    def tokens(self, model: Model, fewest: int) -> tuple[Self, list[Encoded]]:
        """The texts of `fewest` tokens or more. `scored` holds the positions of their own."""
        texts = model.encoder.encode(self.passages)
        for place, (passage, (ids, _)) in enumerate(zip(self.passages, texts, strict=True)):
            if passage.prompt is None:
                texts[place] = Encoded(ids, np.arange(len(model.encoder.start), len(ids)))
        usable = [len(text.scored) >= fewest for text in texts]
        return self.where(usable), [text for text in texts if len(text.scored) >= fewest]


def class_means(labelings: Mask, values: Floats) -> tuple[Floats, Floats]:
    """The members' and non-members' mean rows of `values`, under each labeling."""
    with np.errstate(invalid="ignore"):
        members, others = (
            in_class / in_class.sum(1, keepdims=True) for in_class in (labelings, ~labelings)
        )
    blank = np.full((len(labelings), values.shape[1]), np.nan)
    return (members @ values, others @ values) if len(values) else (blank, blank)


def shuffled_band(values: Floats) -> dict[str, Floats]:
    """The central 95% of the shuffles' rows. The bounds are values that occurred."""
    low = np.percentile(values[1:], 2.5, axis=0, method="lower")
    high = np.percentile(values[1:], 97.5, axis=0, method="higher")
    return {"shuffled_low": low, "shuffled_high": high}

"""What the builders that match lengths share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import pyarrow.parquet as pq

from miaforge.builders.base import Files, MaxPerClass, Seed, Setting, SourceBuilder
from miaforge.builders.length_report import describe_matched
from miaforge.builders.lengths import Ruler, chosen_unit
from miaforge.builders.matching import Matching
from miaforge.core.errors import InputError
from miaforge.core.manifest import Provenance
from miaforge.core.options import DEFAULT_SEED, PathLike

Grid = Annotated[bool, Setting("Match prompt and response as two axes.")]
Trim = Annotated[float, Setting("Per cent of each class to drop at either end.")]
_MOST_BINS = 10_000


@dataclass(frozen=True, kw_only=True)
class MatchingBuilder(SourceBuilder):
    unit: Annotated[str | None, Setting("words, characters or tokens.", shown_default="words")] = (
        None
    )
    tokenizer: Annotated[
        PathLike | None,
        Files(
            "Count this model's tokens: a Hub id, folder or tokenizer.json.",
            role="tokenizer",
            repeated=False,
            optional=True,
        ),
    ] = None
    bins: Annotated[
        int | None,
        Setting(
            "Bins on each axis.",
            shown_default="10, or 4 on a grid, cut finer while length tells the classes apart",
            minimum=1,
        ),
    ] = None
    trim: Trim = 5.0
    max_per_class: MaxPerClass = None
    balance: Annotated[
        bool, Setting("Also match on blind scores, learnt and judged on the unused rows.")
    ] = False
    seed: Seed = DEFAULT_SEED

    def matching(self) -> Matching:
        if self.bins and self.bins > _MOST_BINS:
            raise InputError(f"--bins must be at most {_MOST_BINS}, not {self.bins}")
        if not 0 <= self.trim < 50:
            raise InputError(f"--trim is a per cent from 0 to below 50, not {self.trim:g}")
        return Matching(
            trim=float(self.trim),
            bins=self.bins,
            max_per_class=self.max_per_class,
            seed=self.seed,
            balance=self.balance,
        )

    def ruler(self) -> Ruler:
        return Ruler(self.unit, self.tokenizer)

    def parameters(self) -> dict[str, Any]:
        parameters = {"unit": chosen_unit(self.unit, self.tokenizer), **asdict(self.matching())}
        if not self.balance:  # so that a folder built before this option is the same build
            del parameters["balance"]
        return parameters

    def describe(self, provenance: Provenance, rows: pq.ParquetFile) -> None:
        describe_matched(provenance, rows)

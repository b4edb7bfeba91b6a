"""Dolma against Paloma: members of OLMo's pretraining data, and text held out from it."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc

from miaforge.builders.base import Files, MaxPerClass
from miaforge.builders.matched import add_matched_subset
from miaforge.builders.matching_options import MatchingBuilder, Trim
from miaforge.builders.pool import Pool
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.credits import DOLMA_PAPER, HALLINAN, PALOMA_PAPER, About
from miaforge.core.declaring import OutputFolder
from miaforge.core.manifest import LabelScope, Provenance
from miaforge.core.options import Paths
from miaforge.core.readers import first_release
from miaforge.core.readers.batches import read_batches
from miaforge.core.readers.records import read_records
from miaforge.core.readers.sources import Source, find_sources
from miaforge.core.readers.tables import Columns
from miaforge.core.roc import Mask

DOLMA = "emozilla/dolma-v1_7-3B"
PALOMA = "allenai/paloma"
PALOMA_FILES = "dolma-v1_5/test/*"
# Matching draws from a uniform sample this many times the class size.
_POOL_FACTOR = 100
_HALF_USED = r"^(common[-_ ]?crawl|cc_en|c4)"  # sources that OLMo's training sampled at 50%
_SCOPE = LabelScope(
    statement="These labels hold for OLMo models pretrained on Dolma 1.7: the July 2024 1B and 7B "
    "checkpoints, and their SFT and Instruct variants. Their training sampled only half of "
    "Dolma's Common Crawl and C4, so a member from those sources may be unseen.",
    models=["allenai/OLMo-1B-0724*", "allenai/OLMo-7B-0724*"],
)


@dataclass(frozen=True)
class Dolma(MatchingBuilder):
    """Dolma against Paloma: membership in OLMo's pretraining data."""

    command = "dolma"
    card = About(
        "Dolma against Paloma",
        "Dolma against Paloma, matched by length.",
        [HALLINAN, DOLMA_PAPER, PALOMA_PAPER],
    )
    derived_parameters = ("grid",)

    output: OutputFolder
    _: KW_ONLY
    members: Annotated[
        Paths | None, Files("Dolma's files.", shown_default=DOLMA, role="members")
    ] = None
    nonmembers: Annotated[
        Paths | None, Files("Paloma's files.", shown_default=PALOMA, role="non-members")
    ] = None
    trim: Trim = 2.5
    max_per_class: MaxPerClass = 1000

    def fill(self, writer: BenchmarkWriter) -> Provenance:
        provenance = Provenance(
            sources=[],
            labels_hold_for=_SCOPE,
            redistributable=False,
            notes=[
                "Paloma is under the AI2 ImpACT Low Risk licence: do not republish its text.",
                "The two classes may mix their sources differently, which style can reveal.",
            ],
        )
        paloma = find_sources(self.nonmembers or f"hf://datasets/{PALOMA}", PALOMA_FILES)
        dolma = find_sources(self.members or f"hf://datasets/{DOLMA}")
        limit = self.max_per_class and _POOL_FACTOR * self.max_per_class
        ruler, pools = self.ruler(), {}
        # Paloma is small and gated, so a lack of access shows before the long read.
        for name, sources in (("non-members", paloma), ("members", dolma)):
            pools[name] = Pool(writer.checkpoints, name, ruler, self.seed, limit)
            # What a file leaves in the sample depends on the files before it.
            identity = [self.seed, limit, ruler.unit, str(ruler.sources)]
            for source in sources:
                identity.append(source.identity)
                pools[name].add(_documents(source), identity)
                provenance.sources.append(source.record(name))
        members, nonmembers = pools["members"], pools["non-members"]
        unfit = None if first_release.is_repeated() else self._half_used(pools, provenance)
        matching = self.matching()
        add_matched_subset(members, nonmembers, ruler, matching, writer, provenance, None, unfit)
        return provenance

    def _half_used(self, pools: dict[str, Pool], provenance: Provenance) -> dict[str, Mask] | None:
        """The members that OLMo may not have seen, if there are enough without them."""
        sources = pools["members"].numbers()["source"].fill_null("")
        is_half_used = pc.match_substring_regex(sources, _HALF_USED, ignore_case=True).to_numpy()
        wanted = min(self.max_per_class or math.inf, len(pools["non-members"].all_digests))
        if not is_half_used.any():
            return None
        if (~is_half_used).sum() < wanted:
            provenance.notes.append(
                "Members from Common Crawl and C4 were kept, for want of enough others."
            )
            return None
        provenance.notes.append("Members from Common Crawl and C4 were left out.")
        return {"from a source that training only half used": is_half_used}


def _documents(file: Source) -> Iterator[pa.RecordBatch]:
    # Paloma names Dolma's sources in `subdomain`.
    has_subdomain = any("subdomain" in record for _, record in islice(read_records(file), 1))
    for batch in read_batches(file, Columns(source="subdomain" if has_subdomain else None)):
        # An id is unique only within its source.
        ids = pc.coalesce(
            pc.binary_join_element_wise(batch["source"], batch["id"], "/"), batch["id"]
        )
        yield batch.set_column(batch.schema.get_field_index("id"), "id", ids)

"""Random halves of a corpus: labels that no feature of the text can reveal."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from miaforge.builders.base import (
    Files,
    MaxPerClass,
    Setting,
    SourceBuilder,
    TextLicense,
    column_parameters,
    license_fields,
)
from miaforge.core.benchmark import RESERVE_PER_CLASS, ROW_SCHEMA, BenchmarkWriter
from miaforge.core.chat import CHAT_COLUMNS
from miaforge.core.credits import About
from miaforge.core.declaring import OutputFolder
from miaforge.core.errors import InputError
from miaforge.core.hashing import Hashes, digests, hex_ids, sample_keys
from miaforge.core.manifest import LabelScope, Provenance
from miaforge.core.options import DEFAULT_SEED, Integers, Paths, seed_list
from miaforge.core.readers import first_release
from miaforge.core.readers.columns import TextColumnOptions
from miaforge.core.readers.sources import find_sources
from miaforge.core.readers.tables import TextRow, read_rows, with_chat_columns
from miaforge.validity.units import find_units

# A reserve is set aside where it costs at most a tenth of the groups.
_GROUPS_FOR_RESERVE = 20 * RESERVE_PER_CLASS
_SCOPE = LabelScope(
    statement="These labels hold for no model until one is trained on the members and not on the "
    "non-members, for example with miaforge plant."
)
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Split(TextColumnOptions, SourceBuilder):
    """Random halves of your own corpus, with duplicates removed first.

    The labels hold for no model until one is trained on the members, as `plant` does.
    """

    command = "split"
    example = "corpus.jsonl -o halves"
    card = About("Random split", "Random halves of one corpus, with duplicates removed first.")

    corpus: Annotated[
        Paths, Files("Files, folders, globs or Hub ids.", positional=True, role="corpus")
    ]
    output: OutputFolder
    _: KW_ONLY
    seeds: Annotated[Integers, Setting("One subset for each.")] = DEFAULT_SEED
    max_per_class: MaxPerClass = None
    license: TextLicense = None

    @cached_property
    def sorted_seeds(self) -> list[int]:
        return seed_list(self.seeds)

    def parameters(self) -> dict[str, Any]:
        columns = column_parameters(self.columns, "text", "id", "group")
        drawing = {"seeds": self.sorted_seeds, "max_per_class": self.max_per_class}
        return drawing | columns | license_fields(self.license)

    def fill(self, writer: BenchmarkWriter) -> Provenance:
        sources, seeds = find_sources(self.corpus), self.sorted_seeds
        drops: Counter[str] = Counter()
        corpus = _distinct(read_rows(sources, self.columns, labelled=False), drops)
        ids, groups = digests(corpus["id"].to_pylist()), _units(corpus)
        group_count = len(np.unique(groups))
        if group_count < 2:
            raise InputError(
                f"{sources[0]}: two classes need two texts in different groups that are no near "
                f"copies; found {len(corpus)} in {group_count}"
            )
        reserved = np.empty(0, np.intp)
        if group_count >= _GROUPS_FOR_RESERVE:
            reserved = _one_row_from_each_of_some_groups(groups, 2 * RESERVE_PER_CLASS)
        reserve = _labelled(corpus, reserved[::2], reserved[1::2])
        pool = np.flatnonzero(~np.isin(groups, groups[reserved]))
        drops["in a reserved group"] = len(corpus) - len(pool) - len(reserved)

        for seed in seeds:
            halves = [pool[half] for half in _halves(groups[pool], seed)]
            size = min(*map(len, halves), self.max_per_class or len(pool))
            keys = sample_keys(ids, seed, "rows")
            members, nonmembers = (half[np.argsort(keys[half])[:size]] for half in halves)
            writer.add_subset(f"seed-{seed}", _labelled(corpus, members, nonmembers), reserve)
            where = f" (seed {seed})" if len(seeds) > 1 else ""
            drops[f"beyond the class size{where}"] = len(pool) - 2 * size
        return Provenance(
            sources=[source.record("corpus") for source in sources],
            labels_hold_for=_SCOPE,
            seeds=seeds,
            drops=drops,
            **license_fields(self.license),
        )


def _units(corpus: pa.Table) -> Hashes:
    """A member's near copy would be a non-member that the model has all but seen."""
    names = corpus["group"].to_pylist()
    if first_release.is_repeated():
        return digests(names)
    # Any random halves will do to tell the corpus's templates from its copies.
    halves = digests(corpus["id"].to_pylist()) & np.uint64(1)
    return find_units(corpus["text"], names, halves)


def _distinct(rows: Iterable[TextRow], drops: Counter[str]) -> pa.Table:
    """One row for each text, white space aside, in order of id."""
    kept: dict[int, TextRow] = {}
    for row in rows:
        words = " ".join(row.text.split())
        if not words:
            drops["empty"] += 1
            continue
        digest = int(digests([words])[0])
        rival = kept.setdefault(digest, row)
        if rival is not row:
            drops["duplicate"] += 1
            # The survivor must not depend on which copy came first.
            kept[digest] = min(rival, row, key=_precedence)
    by_id: dict[str, TextRow] = {}
    text_ids = hex_ids(digests(row.text for row in kept.values()))
    for row, text_id in zip(kept.values(), text_ids, strict=True):
        rival = by_id.setdefault(row.id or text_id, row)
        if rival is not row:
            raise InputError(f"{row.place}: id {row.id!r} names another text at {rival.place}")
    ids = sorted(by_id)
    texts = [by_id[row_id].text for row_id in ids]
    groups = [by_id[row_id].group or row_id for row_id in ids]
    table = pa.table({"id": ids, "text": pa.array(texts, pa.large_string()), "group": groups})
    if first_release.is_repeated():
        return table
    return with_chat_columns(table, [by_id[row_id] for row_id in ids])


def _precedence(row: TextRow) -> list[str]:
    fields = row.text, row.id, row.group, *(getattr(row, name) for name in CHAT_COLUMNS)
    return [field or "" for field in fields]


def _one_row_from_each_of_some_groups(groups: Hashes, count: int) -> Rows:
    _, first_rows = np.unique(sample_keys(groups, 0, "reserve"), return_index=True)
    return first_rows[:count]


def _halves(groups: Hashes, seed: int) -> tuple[Rows, Rows]:
    """Shuffle the groups, and cut at the boundary nearest to the middle row."""
    keys = sample_keys(groups, seed)
    order = np.argsort(keys, kind="stable")
    boundaries = np.flatnonzero(np.diff(keys[order])) + 1
    cut = boundaries[np.argmin(np.abs(2 * boundaries - len(order)))]
    return order[:cut], order[cut:]


def _labelled(corpus: pa.Table, members: Rows, nonmembers: Rows) -> pa.Table:
    rows = np.sort(np.concatenate([members, nonmembers]))
    labels = pa.array(np.isin(rows, members).astype(np.int64))
    return corpus.take(rows).append_column(ROW_SCHEMA.field("label"), labels)

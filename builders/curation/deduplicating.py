"""The step that keeps one of each set of exact or near copies."""

import os
from collections import defaultdict
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from miaforge.builders.base import Setting
from miaforge.builders.curation.data import Data
from miaforge.builders.curation.groups import Groups
from miaforge.builders.curation.step import DroppingStep, Rejected
from miaforge.builders.sampling import Codes, combine, ranks
from miaforge.core.credits import About
from miaforge.core.declaring import Option, OutputFolder
from miaforge.core.hashing import content_sha256, digests, hex_ids
from miaforge.core.manifest import Provenance
from miaforge.core.options import Paths, path_list
from miaforge.core.published import find_benchmark
from miaforge.core.readers.plain import read_plain
from miaforge.core.roc import Mask
from miaforge.validity.near_copies import LOWEST_SIMILARITY, copy_sets


@dataclass(frozen=True)
class Dedup(DroppingStep):
    """Keep one of each set of exact or near copies in a subset.

    A set that has both classes is dropped altogether, unless it is one pair.
    """

    command = "dedup"
    card = About("deduplicated", "Exact and near copies were removed.")
    derived_parameters = ("compared_with",)

    data: Data
    output: OutputFolder
    _: KW_ONLY
    similarity: Annotated[
        float,
        Setting(
            "The Jaccard similarity from which two texts are copies. 1 means the same words.",
            minimum=LOWEST_SIMILARITY,
            maximum=1,
        ),
    ] = 0.8
    against: Annotated[
        Paths | None,
        Option("Also drop copies of the rows of this benchmark or file.", repeated=True),
    ] = None

    def choices(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {"similarity": float(self.similarity)}
        if self._others:
            chosen["compared_with"] = [
                f"{name} ({content_sha256(texts)[:12]})" for name, texts in self._others
            ]
        return chosen

    def reject(
        self, subset: str, rows: pa.Table, groups: Groups, provenance: Provenance
    ) -> Rejected:
        texts = self._texts(subset, rows)
        named = combine(copy_sets(texts["text"], self.similarity))
        sets, reserved_sets = named[: len(rows)], named[len(rows) :]
        elsewhere = self._copied_elsewhere.get(subset, np.zeros(len(texts), np.bool))
        rejected = {
            "copy of a row of --against": elsewhere[: len(rows)],
            "copies in both classes": _in_both_classes(sets, groups, rows),
        }
        alive = ~groups.having(np.logical_or(*rejected.values()))
        rejected["copy of a kept row"] = _later_copies(sets, groups, alive)
        in_reserve = elsewhere[len(rows) :] | np.isin(reserved_sets, sets)
        in_reserve |= _all_but_first(reserved_sets)
        repeats = _all_but_first(combine(sets, groups.of_row, groups.is_member))
        return Rejected(rejected, in_reserve, repeats)

    def _texts(self, subset: str, rows: pa.Table) -> pa.Table:
        """Those of the rows, then those of the reserve."""
        tables = filter(None, [rows, self.source.reserve(subset)])
        return pa.concat_tables(table.select(["text"]) for table in tables)

    @cached_property
    def _others(self) -> list[tuple[str, pa.Table]]:
        """The name and the texts of each thing that --against names."""
        others = []
        for spec in path_list(self.against or []):
            if benchmark := find_benchmark(spec):
                readers = benchmark.rows, benchmark.reserve
                tables = [read(subset) for subset in benchmark.subsets for read in readers]
            else:
                tables = [read_plain(spec, self.columns.for_side_file("--against"), False)]
            texts = pa.concat_tables(
                table.select(["text"]) for table in tables if table is not None
            )
            others.append((Path(os.path.realpath(spec)).name, texts))
        return others

    @cached_property
    def _copied_elsewhere(self) -> dict[str, Mask]:
        """One search serves all subsets, since --against may be far larger than any of them."""
        if not self._others:
            return {}
        ours = {name: self._texts(name, self.source.rows(name)) for name in self.source.subsets}
        everything = pa.concat_tables([*ours.values(), *(texts for _, texts in self._others)])
        ends = np.cumsum([len(texts) for texts in ours.values()])
        sets = copy_sets(everything["text"], self.similarity)
        is_copy = np.isin(sets[: ends[-1]], sets[ends[-1] :])
        return dict(zip(ours, np.split(is_copy, ends[:-1]), strict=True))


def _all_but_first(sets: Codes) -> Mask:
    return np.asarray(ranks(sets, np.arange(len(sets))) > 0)


def _in_both_classes(sets: Codes, groups: Groups, rows: pa.Table) -> Mask:
    """Such copies contradict each other, unless they are the two versions that make up a pair."""
    is_mixed = np.isin(sets, sets[groups.is_member]) & np.isin(sets, sets[~groups.is_member])
    in_group = combine(sets, groups.of_row)
    is_pair = is_mixed & (np.bincount(sets)[sets] == 2) & (np.bincount(in_group)[in_group] == 2)
    # Identical texts that were given no group share one that is named by their hash.
    pairs = rows.select(["text", "group"]).filter(is_pair).to_pydict()
    is_pair[is_pair] = np.not_equal(hex_ids(digests(pairs["text"])), pairs["group"])
    return np.asarray(is_mixed & ~np.isin(sets, sets[is_pair]))


def _later_copies(sets: Codes, groups: Groups, alive: Mask) -> Mask:
    """Go through the groups, and keep each one that holds no copy of a row kept so far.

    Choosing a row from each set separately could break both pairs that share two sets.
    """
    first_in_group = alive & ~_all_but_first(combine(sets, groups.of_row))
    groups_in_set = np.bincount(sets[first_in_group], minlength=sets.max() + 1)
    contested = np.flatnonzero(alive & (groups_in_set[sets] > 1))
    rows_by_group = defaultdict(list)
    for row, group in zip(contested.tolist(), groups.of_row[contested].tolist(), strict=True):
        rows_by_group[group].append(row)
    sizes, set_of = groups.count_rows(alive).tolist(), sets.tolist()
    copies, taken = np.zeros(len(sets), np.bool), set[int]()
    # Larger groups first, since losing one costs more rows.
    for group in sorted(rows_by_group, key=lambda group: (-sizes[group], group)):
        rows = rows_by_group[group]
        if clashing := [row for row in rows if set_of[row] in taken]:
            copies[clashing] = True
        else:
            taken.update(set_of[row] for row in rows)
    return copies

"""A length-matched subset from a pool of members and a pool of non-members."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from miaforge.builders.balance_report import record_balancing
from miaforge.builders.base import Files, Setting, TextLicense, column_parameters, license_fields
from miaforge.builders.length_report import describe_pools
from miaforge.builders.lengths import Ruler
from miaforge.builders.matching import Candidates, Match, Matching, match_lengths
from miaforge.builders.matching_options import Grid, MatchingBuilder
from miaforge.builders.pool import CHAT_LENGTHS, Pool
from miaforge.builders.sampling import Codes, codes
from miaforge.builders.shared_prompts import SHARED_PROMPT, PromptSearch
from miaforge.core.benchmark import DEFAULT_SUBSET, RESERVE_PER_CLASS, BenchmarkWriter
from miaforge.core.credits import HALLINAN, About
from miaforge.core.declaring import Option, OutputFolder
from miaforge.core.errors import InputError
from miaforge.core.hashing import hex_ids, is_among, sample_keys
from miaforge.core.manifest import LabelScope, Provenance, SourceRecord
from miaforge.core.options import Paths, worker_count
from miaforge.core.readers import first_release
from miaforge.core.readers.batches import TEXT_FIELDS, read_batches
from miaforge.core.readers.columns import TextColumnOptions
from miaforge.core.readers.detection import ColumnsRead
from miaforge.core.readers.sources import Source, find_sources
from miaforge.core.roc import Mask

_SCOPE = LabelScope(
    statement="These labels hold for a model that was trained on the member pool and not on the "
    "non-member pool. miaforge has not checked that any model was."
)
_ROWS_SORTED_AT_ONCE = 20_000
_SORTING_THREADS = 2  # each holds a second copy of its part


@dataclass(frozen=True)
class Matched(TextColumnOptions, MatchingBuilder):
    """Binned length matching of any two pools.

    Each bin of length gets equally many members and non-members, drawn evenly over sources.
    """

    command = "matched"
    example = "--members seen.jsonl --nonmembers unseen.csv -o matched"
    card = About("Matched pools", "Two pools, drawn equally in each bin of length.", [HALLINAN])

    members: Annotated[Paths, Files("Files, folders, globs or Hub ids.", role="members")]
    nonmembers: Annotated[Paths, Files("Likewise, for non-members.", role="non-members")]
    output: OutputFolder
    _: KW_ONLY
    grid: Grid = False
    source_column: Annotated[
        str | None, Option("Column of sources to spread over.", shown_default="source")
    ] = None
    keep_shared_prompts: Annotated[
        bool, Setting("Keep chat non-members whose prompt also occurs among the members.")
    ] = False
    license: TextLicense = None

    def matching(self) -> Matching:
        return replace(super().matching(), grid=self.grid)

    def parameters(self) -> dict[str, Any]:
        keeping = {"keep_shared_prompts": True} if self.keep_shared_prompts else {}
        licensing = license_fields(self.license)
        return column_parameters(self.columns) | super().parameters() | keeping | licensing

    def fill(self, writer: BenchmarkWriter) -> Provenance:
        files = {
            "members": find_sources(self.members),
            "non-members": find_sources(self.nonmembers),
        }
        ruler = self.ruler()
        members, nonmembers = (Pool(writer.scratch, name, ruler, self.seed) for name in files)
        sources = self._read_side_by_side([members, nonmembers], files)
        provenance = Provenance(
            sources=sources, labels_hold_for=_SCOPE, **license_fields(self.license)
        )
        keeps_all = self.keep_shared_prompts or first_release.is_repeated()
        unfit = None if keeps_all else _with_shared_prompts(members, nonmembers)
        add_matched_subset(members, nonmembers, ruler, self.matching(), writer, provenance, unfit)
        return provenance

    def _read_side_by_side(
        self, pools: Sequence[Pool], files: Mapping[str, Sequence[Source]]
    ) -> list[SourceRecord]:
        """Fill each pool in a thread of its own. Errors are raised in the order of the pools."""
        stopped, columns = threading.Event(), self.columns

        def read_pool(pool: Pool) -> tuple[ColumnsRead, list[SourceRecord]]:
            read, sources = ColumnsRead(), files[pool.name]
            batches = (batch for file in sources for batch in read_batches(file, columns, read))
            pool.add(takewhile(lambda _: not stopped.is_set(), batches))
            return read, [source.record(pool.name) for source in sources if not stopped.is_set()]

        records = []
        with ThreadPoolExecutor(worker_count(self.workers)) as threads:
            # The context says whether a build of the first release is being repeated.
            jobs = [threads.submit(copy_context().run, read_pool, pool) for pool in pools]
            try:
                for pool, job in zip(pools, jobs, strict=True):
                    read, of_pool = job.result()
                    read.say(files[pool.name])
                    records += of_pool
            finally:
                stopped.set()
        return records


def _with_shared_prompts(members: Pool, nonmembers: Pool) -> dict[str, Mask] | None:
    """A model that was trained on a prompt has seen a part of each row that has it."""
    if all(batch["prompt"].null_count == len(batch) for batch in nonmembers.batches(["prompt"])):
        return None
    prompts = PromptSearch()
    for batch in nonmembers.batches(["prompt"]):
        for prompt in batch["prompt"].fill_null("").to_pylist():
            prompts.expect(prompt)
    for batch in members.batches(["prompt"]):
        prompts.meet(batch["prompt"].drop_null().to_pylist())
    is_shared = prompts.found()
    if is_shared.all():
        raise InputError(
            "every non-member's prompt occurs among the members; if only the responses are to "
            "be told apart, pass --keep-shared-prompts"
        )
    return {SHARED_PROMPT: is_shared}


def add_matched_subset(
    members: Pool,
    nonmembers: Pool,
    ruler: Ruler,
    matching: Matching,
    writer: BenchmarkWriter,
    provenance: Provenance,
    unfit_nonmembers: dict[str, Mask] | None = None,
    unfit_members: dict[str, Mask] | None = None,
) -> None:
    """Match two pools, store the rows, and add the counts and settings to `provenance`.

    Each `unfit` argument maps a reason to the rows, in the order added, that it rules out.
    """
    pools, drops = (members, nonmembers), Counter(provenance.drops)
    unfit = unfit_nonmembers or {}, unfit_members or {}
    numbers = _usable_numbers(members, nonmembers, unfit, drops)
    if plain := int((numbers["prompt_length"].to_numpy() < 0).sum()):
        if matching.grid or plain < len(numbers):
            raise InputError(
                f"{plain} of {len(numbers)} rows have no prompt and response, which "
                f"{'--grid needs' if matching.grid else 'the others have'}"
            )
        numbers = numbers.drop_columns(list(CHAT_LENGTHS))
    axes = CHAT_LENGTHS if matching.grid else ("length",)
    candidates = Candidates(
        lengths=_matrix(numbers, axes),
        parts=_matrix(numbers, () if plain else CHAT_LENGTHS),
        is_member=numbers["label"].to_numpy() == 1,
        sources=codes(numbers["source"]),
        kinds=codes(numbers["kind"]),
        keys=sample_keys(numbers["digest"].to_numpy(), matching.seed),
    )
    by_length = match = match_lengths(candidates, matching.before_balancing())
    balanced = None
    if matching.balance:
        from miaforge.builders.pool_balancing import balance_match  # loads the classifiers

        match, balanced = balance_match(
            candidates, match, matching, partial(_texts, pools, numbers)
        )
    reserved = _reserve(candidates, by_length, numbers["group_digest"].to_numpy())

    for pool, side in zip(pools, (candidates.is_member, ~candidates.is_member), strict=True):
        left = side & ~by_length.chosen & ~reserved
        drops[f"{pool.name}: outside the shared lengths"] += int((left & (match.bins < 0)).sum())
        drops[f"{pool.name}: surplus in its bin"] += int((left & (match.bins >= 0)).sum())
    numbers = numbers.append_column("bin", pa.array(match.bins))
    if match.band_count > 1:
        numbers = numbers.append_column("band", pa.array(match.bands))
        provenance.notes.append(
            f"Each bin was also matched in {match.band_count} bands of the response's share, "
            "because the length of the prompt or the response told the classes apart."
        )
    kept = match.chosen | reserved
    rows = _fetch(pools, numbers.append_column("reserved", pa.array(reserved)).filter(kept))
    writer.add_subset(DEFAULT_SUBSET, *_unflagged_and_flagged(rows, "reserved"))

    provenance.seeds, provenance.drops = [matching.seed], dict(drops)
    provenance.sources += ruler.sources
    if balanced:
        record_balancing(provenance, {DEFAULT_SUBSET: balanced})
    describe_pools(provenance, numbers, ruler.unit, dict(zip(axes, match.edges, strict=True)))
    if match.halvings:
        provenance.notes.append(
            f"Each of the usual bins was cut into {2**match.halvings} on each axis, because "
            "length still told the classes apart."
        )


def _matrix(numbers: pa.Table, names: Sequence[str]) -> NDArray[np.int64]:
    columns = np.array([numbers[name].to_numpy() for name in names], np.int64)
    return columns.reshape(len(names), len(numbers)).T


def _usable_numbers(
    members: Pool, nonmembers: Pool, unfit: Sequence[dict[str, Mask]], drops: Counter[str]
) -> pa.Table:
    """The candidates' numbers, with the label and the place of each among the stored rows.

    `unfit` has an entry for each label.
    """
    tables, first = [], 0
    for label, pool in ((1, members), (0, nonmembers)):
        numbers = pool.numbers()
        excluded = unfit[label]
        if not label:
            trained = is_among(numbers["digest"].to_numpy(), members.all_digests)
            excluded = {**excluded, "text is also a member": trained}
        usable = pool.usable(numbers, excluded, drops)
        numbers = numbers.append_column("label", pa.repeat(label, len(numbers)))
        numbers = numbers.append_column("place", pa.array(first + np.arange(len(numbers))))
        tables.append(numbers.filter(usable))
        first += len(numbers)
    return pa.concat_tables(tables)


def _reserve(candidates: Candidates, match: Match, groups: NDArray[np.uint64]) -> Mask:
    """Spare rows of unused groups, as near to the matched lengths as there are."""
    low, high = ([edges[end] for edges in match.edges] for end in (0, -1))
    beyond = np.abs(candidates.lengths - candidates.lengths.clip(low, np.subtract(high, 1)))
    spare = ~is_among(groups, groups[match.chosen])
    reserved = np.zeros(len(groups), np.bool)
    for side in (candidates.is_member, ~candidates.is_member):
        rows = np.flatnonzero(spare & side)
        if len(rows) < RESERVE_PER_CLASS:
            return np.zeros_like(reserved)
        order = np.lexsort((candidates.keys[rows], beyond[rows].sum(axis=1)))
        reserved[rows[order[:RESERVE_PER_CLASS]]] = True
    return reserved


def _fetch(pools: Sequence[Pool], numbers: pa.Table) -> pa.Table:
    """The stored rows that `numbers` lists, in order of digest, with the reserved ones last."""
    by_place = numbers["place"].to_numpy()
    order = np.lexsort((numbers["digest"].to_numpy(), numbers["reserved"].to_numpy()))
    positions = np.argsort(order)
    fields = [name for name in TEXT_FIELDS if name != "source"]
    # Sorting a part at a time spares a second copy of all the texts.
    parts: dict[int, list[pa.RecordBatch]] = {}
    first = 0
    for batch in (batch for pool in pools for batch in pool.batches(fields)):
        wanted = np.arange(*np.searchsorted(by_place, [first, first + len(batch)]))
        for part in np.unique(positions[wanted] // _ROWS_SORTED_AT_ONCE):
            rows = wanted[positions[wanted] // _ROWS_SORTED_AT_ONCE == part]
            piece = batch.take(by_place[rows] - first)
            parts.setdefault(part, []).append(piece.append_column("position", positions[rows]))
        first += len(batch)

    def in_order(part: int) -> pa.Table:
        return pa.Table.from_batches(parts.pop(part)).sort_by("position")

    with ThreadPoolExecutor(_SORTING_THREADS) as threads:
        texts = pa.concat_tables(threads.map(in_order, sorted(parts)))
    numbers = numbers.take(order).rename_columns({"kind": "wrapping"})
    columns = {name: texts[name] for name in fields if texts[name].null_count < len(texts)}
    columns["id"] = _unique_ids(texts["id"], numbers["digest"].to_numpy())
    columns["group"] = pc.coalesce(texts["group"], columns["id"])
    for name in ("label", "source", "wrapping", "length", *CHAT_LENGTHS, "bin", "band", "reserved"):
        if name in numbers.column_names and numbers[name].null_count < len(numbers):
            columns[name] = numbers[name]
    return pa.table(columns)


def _texts(pools: Sequence[Pool], numbers: pa.Table, rows: Mask) -> tuple[pa.Table, Codes]:
    """Some candidates as a table, and which candidate each of its rows is."""
    wanted = numbers.filter(rows)
    table = _fetch(pools, wanted.append_column("reserved", pa.repeat(False, len(wanted))))
    return table, np.flatnonzero(rows)[np.argsort(wanted["digest"].to_numpy(), kind="stable")]


def _unique_ids(ids: pa.ChunkedArray, digest: NDArray[np.uint64]) -> pa.ChunkedArray:
    """Two pools may both count from 1, so an id that recurs gets its text's hash appended."""
    hashes, id_codes = pa.array(hex_ids(digest)), codes(ids)
    recurs = np.bincount(id_codes)[id_codes] > 1
    named = pc.if_else(recurs, pc.binary_join_element_wise(ids, hashes, "-"), ids)
    return pc.coalesce(named, hashes)


def _unflagged_and_flagged(rows: pa.Table, flag: str) -> tuple[pa.Table, pa.Table]:
    """Cut a table whose flagged rows stand last."""
    cut = len(rows) - pc.sum(rows[flag]).as_py()
    rows = rows.drop_columns(flag)
    return rows.slice(0, cut), rows.slice(cut)

"""The overlap filter: drops non-members that share too many n-grams with a member corpus.

It stands between any builder and its output. The builder's subsets wait on disk, the corpus
streams past them once, and what the builder balanced is balanced again.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import feather

from miaforge.builders.sampling import MATCHED_ON, codes, combine, common_counts, take_evenly
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.console import progress
from miaforge.core.errors import InputError
from miaforge.core.hashing import digests, fingerprint, sample_keys
from miaforge.core.manifest import OVERLAP_CORPUS, Provenance
from miaforge.core.output import atomic_file
from miaforge.core.readers.sources import Source
from miaforge.core.readers.tables import Columns
from miaforge.core.readers.text_stream import visit_texts
from miaforge.core.roc import Mask
from miaforge.validity.ngrams import NgramIndex

_CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class OverlapFilter:
    corpus: list[Source]  # none: each subset's own members
    n: int
    max_overlap: float
    text_column: str | None = None
    workers: int = 1
    share_name: str = "max_overlap"  # among the parameters

    @property
    def parameters(self) -> dict[str, Any]:
        return {
            "overlap_ngram": self.n,
            self.share_name: self.max_overlap,
            "overlap_against": "corpus" if self.corpus else "members",
            "overlap_text_column": self.text_column,
        }


@dataclass
class _Tally:
    drops: Counter[str] = field(default_factory=Counter)
    too_short: int = 0
    emptied: list[str] = field(default_factory=list)


class FilteringWriter(BenchmarkWriter):
    """Holds subsets back until `release`, which passes them on to `target`."""

    def __init__(self, target: BenchmarkWriter, settings: OverlapFilter) -> None:
        super().__init__(target.output)
        self._target, self._settings = target, settings
        self._held: dict[str, list[Path]] = {}

    def add_subset(self, name: str, rows: pa.Table, reserve: pa.Table | None = None) -> None:
        tables = [rows, reserve] if reserve is not None and len(reserve) else [rows]
        self._held[name] = [self.scratch / f"held-{name}-{part}" for part in range(len(tables))]
        for table, file in zip(tables, self._held[name], strict=True):
            feather.write_feather(table, file, compression="uncompressed")

    def release(
        self, provenance: Provenance, note_kept: Callable[[Provenance, str, list[pa.Table]], None]
    ) -> None:
        """Filter and store the subsets, and add to `provenance` what was done."""
        settings, tally = self._settings, _Tally()
        if settings.corpus:
            index = NgramIndex(self._texts(sorted(self._held)), settings.n)
            with ThreadPoolExecutor(1) as hasher:
                records = hasher.map(lambda file: file.record(OVERLAP_CORPUS), settings.corpus)
                try:
                    _scan_corpus(index, settings, self.checkpoints)
                except BaseException:
                    hasher.shutdown(cancel_futures=True)
                    raise
                provenance.sources += records
        for name, files in sorted(self._held.items()):
            tables = [feather.read_table(file, memory_map=False) for file in files]
            if not settings.corpus:
                index = NgramIndex(self._texts([name]), settings.n)
                for table in tables:
                    index.scan(table["text"].filter(table["label"].to_numpy() == 1))
            rows = _filter(tables[0], index, settings, tally, "")
            reserve = [_filter(table, index, settings, tally, "reserve, ") for table in tables[1:]]
            emptied = rows["label"].to_numpy().all()
            note_kept(provenance, name, [] if emptied else [rows, *reserve])
            if emptied:
                tally.emptied.append(name)
                tally.drops["overlap: no non-member left in the subset"] += len(rows)
            else:
                self._target.add_subset(name, rows, *reserve)
        if len(tally.emptied) == len(self._held):
            raise InputError(
                f"every non-member shares more than {settings.max_overlap:g} of its "
                f"{settings.n}-grams with the member corpus; does that corpus hold them?"
            )
        provenance.drops = dict(Counter(provenance.drops) + tally.drops)
        provenance.notes += _notes(settings, tally)

    def _texts(self, subsets: list[str]) -> Iterator[pa.ChunkedArray]:
        for file in (file for name in subsets for file in self._held[name]):
            yield feather.read_table(file, columns=["text"], memory_map=False)["text"]


def _scan_corpus(index: NgramIndex, settings: OverlapFilter, checkpoints: Path) -> None:
    files = [source.identity for source in settings.corpus]
    job = fingerprint([hashlib.sha256(index.keys.data).hexdigest(), settings.text_column, files])
    checkpoint, done = checkpoints / f"overlap-{job}.npz", 0
    if checkpoint.exists():
        with np.load(checkpoint) as saved:
            done, index.seen = int(saved["done"]), saved["seen"]
    waiting, saved_at = settings.corpus[done:], time.monotonic()
    columns = Columns(text=settings.text_column, advice="name it with --overlap-text-column")
    with progress("overlap", sum(source.size for source in waiting), "B") as bar:
        for count, source in enumerate(waiting, done + 1):
            visit_texts(source, columns, index.scan, settings.workers, bar.update)
            if time.monotonic() - saved_at >= _CHECKPOINT_SECONDS:
                with atomic_file(checkpoint) as partial, partial.open("wb") as file:
                    np.savez(file, done=count, seen=index.seen)
                saved_at = time.monotonic()
    if not done and not index.has_scanned:
        raise InputError(f"{settings.corpus[0]}: the overlap corpus holds no text")


def _filter(
    rows: pa.Table, index: NgramIndex, settings: OverlapFilter, tally: _Tally, where: str
) -> pa.Table:
    met, total = index.counts(rows["text"])
    overlap = met / np.maximum(total, 1)
    is_member = rows["label"].to_numpy() == 1
    passed = is_member | (overlap <= settings.max_overlap)
    kept = _rebalanced(rows, is_member, passed) if not passed.all() else passed
    tally.too_short += int((kept & ~is_member & (total == 0)).sum())
    tally.drops[f"overlap: {where}non-member above the limit"] += int((~passed).sum())
    tally.drops[f"overlap: {where}member without a counterpart"] += int((passed & ~kept).sum())
    return rows.append_column("overlap", pa.array(overlap)).filter(kept)


def _rebalanced(rows: pa.Table, is_member: Mask, passed: Mask) -> Mask:
    """Drop members until the finest balance that the rows had holds again."""
    groups = codes(rows["group"])
    matched = [codes(rows[name]) for name in MATCHED_ON if name in rows.column_names]
    whole = np.zeros(len(rows), np.int64)
    sources = codes(rows["source"]) if "source" in rows.column_names else whole
    keys = sample_keys(digests(rows["id"].to_pylist()), 0, "overlap")
    for strata in (groups, combine(whole, *matched), whole):
        size = strata.max() + 1
        if 2 * common_counts(strata, is_member, size).sum() == len(rows):
            quotas = common_counts(strata[passed], is_member[passed], size)
            kept = passed.copy()
            kept[is_member] = take_evenly(
                strata[is_member], sources[is_member], keys[is_member], quotas
            )
            return kept
    return passed


def _notes(settings: OverlapFilter, tally: _Tally) -> list[str]:
    corpus = "the overlap corpus" if settings.corpus else "their subset's members"
    notes = [
        f"Non-members that share more than {settings.max_overlap:g} of their {settings.n}-grams "
        f"with {corpus} were dropped; the overlap column has each row's share."
    ]
    if tally.too_short:
        notes.append(
            f"{tally.too_short} non-members have fewer than {settings.n} words, and so overlap 0."
        )
    if tally.emptied:
        notes.append(f"The overlap filter left no non-member in: {', '.join(tally.emptied)}.")
    return notes

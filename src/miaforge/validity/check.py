"""Checking rows, and reusing stored checks. Reuse loads no classifier."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from miaforge.core.chat import CHAT_COLUMNS
from miaforge.core.errors import InputError
from miaforge.core.hashing import column_digests, file_sha256
from miaforge.core.manifest import BlindSelection, Manifest
from miaforge.core.output import atomic_file
from miaforge.core.receipts import has_receipt, keep_receipt
from miaforge.core.roc import Floats
from miaforge.validity import summaries
from miaforge.validity.findings import METHOD, Findings, Fluency
from miaforge.validity.statistics import measure, midranks
from miaforge.validity.verdict import FEWEST_GROUPS, FEWEST_ROWS, Judgement

FOLDER = "validity"
_COLUMNS = ("id", "text", "label", "group", *CHAT_COLUMNS)
_MOST_STRATA, _ROWS_PER_STRATUM = 10, 20


@dataclass(frozen=True, eq=False, repr=False)
class Check(Judgement):
    """Whether one subset's classes can be told apart without the target model."""

    scores: dict[str, Floats] = field(default_factory=dict)  # by baseline

    def __repr__(self) -> str:
        return f"Check({self.verdict}: {self.summary})"

    def with_fluency(self, fluency: Fluency | None) -> "Check":
        return replace(self, findings=self.findings.model_copy(update={"fluency": fluency}))

    def without_words(self) -> "Check":
        """For a version without text: a word that leaks can be a name in a system prompt."""
        leaks = [
            leak if leak.kind in ("length", "year") else leak.model_copy(update={"feature": ""})
            for leak in self.findings.leaks
        ]
        return replace(self, findings=self.findings.model_copy(update={"leaks": leaks}))

    @property
    def blind_scores(self) -> Floats | None:
        """Out of fold, in the order of the rows; higher means member.

        They are never those of the fluency baseline, which reads only a sample.
        """
        scored = {name: found for name, found in self.baselines.items() if name in self.scores}
        return self.scores.get(self._reported(scored) or "")

    @property
    def summary(self) -> str:
        return summaries.summary(self)

    @property
    def overlap_summary(self) -> str:
        return summaries.overlap_summary(self.findings.overlap)

    def as_dict(self) -> dict[str, Any]:
        low, high = self.interval or (None, None)
        return {
            "verdict": self.verdict,
            "blind_auroc": self.blind_auroc,
            "blind_auroc_low": low,
            "blind_auroc_high": high,
            "baseline": self.baseline,
            "detectable_auroc": self.detectable_auroc,
            "summary": self.summary,
            "subsets_judged": self.subsets,
            **self.findings.model_dump(),
            "leaks": [leak.model_dump() for leak in self.leaks],
        }


def stored_check(
    rows: pa.Table,
    subsets: int = 1,
    folder: Path | None = None,
    cache_dir: Path | None = None,
    blind_selection: BlindSelection = "none",
) -> Check:
    """The rows' check without fluency, made anew only if none is stored.

    Args:
        rows: With an id, text, label and group.
        subsets: How many are judged together, so that a grid is not called leaky by chance.
        folder: A benchmark's. Its check is reused only if this user made it there.
        cache_dir: Where other checks are looked for, and a new one is stored.
        blind_selection: As the benchmark's manifest gives it.
    """
    check = RowSet.of(rows).stored(subsets, folder, cache_dir)
    return replace(check, blind_selection=blind_selection)


def matched_groups(blind_scores: ArrayLike) -> NDArray[np.int64]:
    """Number rows by quantile of blind score, with about 20 rows or more to a stratum.

    Equal scores share a stratum. `core.roc.Auroc.of` takes the result as `strata`.
    """
    ranks = midranks(blind_scores)
    bins = np.floor(ranks * max(1, min(_MOST_STRATA, len(ranks) // _ROWS_PER_STRATUM)))
    return np.asarray(np.unique(bins, return_inverse=True)[1], np.int64)


def forget_checks(cache_dir: Path) -> None:
    """Only files named as checks go: the user may keep others in a folder of the same name."""
    for pattern in check_files("[0-9a-f]" * 32):
        for file in cache_dir.glob(pattern):
            file.unlink()


def check_files(key: str) -> tuple[str, str]:
    return f"{FOLDER}/{key}.json", f"{FOLDER}/{key}.npy"


def read_findings(folder: Path, key: str) -> Findings:
    """Anything but a plain file is read as empty, and so raises `ValueError` as damage does."""
    file = folder / check_files(key)[0]
    return Findings.model_validate_json(file.read_bytes() if file.is_file() else b"")


def recorded_checks(folder: Path, manifest: Manifest) -> dict[str, Check]:
    """The checks that a benchmark's manifest lists, as its author states them."""
    checks, selection = {}, manifest.blind_selection
    for name, key in manifest.checks.items():
        try:
            checks[name] = Check(read_findings(folder, key), len(manifest.subsets), selection)
        except (OSError, ValueError) as error:
            raise InputError(f"{folder / check_files(key)[0]}: missing or damaged") from error
    return checks


@dataclass(frozen=True)
class RowSet:
    """A table with an order and a name that depend on its rows alone."""

    table: pa.Table
    order: NDArray[np.intp]
    key: str

    @classmethod
    def of(cls, table: pa.Table) -> "RowSet":
        columns = np.array(
            [column_digests(table[name]) for name in _COLUMNS if name in table.schema.names]
        )
        order = np.lexsort(columns[::-1])
        content = b"blind baselines %d" % METHOD + columns[:, order].astype("<u8").tobytes()
        return cls(table, order, hashlib.sha256(content).hexdigest()[:32])

    def check(self, subsets: int = 1) -> Check:
        from miaforge.validity.corpus import Corpus

        if not len(self.table):
            return Check(Findings(method=METHOD, members=0, nonmembers=0, groups=0), subsets)
        corpus = Corpus.of(self.table, self.order)
        sides = corpus.is_member, ~corpus.is_member
        members, others = (int(side.sum()) for side in sides)
        units = len(np.unique(corpus.units))
        found = Findings(method=METHOD, members=members, nonmembers=others, groups=units)
        if not members or not others:
            return Check(found, subsets)
        from miaforge.validity.baselines import Baselines
        from miaforge.validity.leaks import find_leaks, find_overlap, length_histogram

        found.overlap, found.lengths = find_overlap(corpus), length_histogram(corpus)
        fewest_groups = min(len(np.unique(corpus.units[side])) for side in sides)
        if min(members, others) < FEWEST_ROWS or fewest_groups < FEWEST_GROUPS:
            return Check(found, subsets)
        baselines = Baselines(corpus)
        # Rounded as they are stored, so that a reused check equals a new one.
        scores = {
            name: values.astype(np.float32).astype(np.float64)
            for name, values in baselines.scores().items()
        }
        found.baselines = {
            name: measure(values, corpus.is_member, corpus.units) for name, values in scores.items()
        }
        found.fitted_rows, found.leaks = len(baselines.sample), find_leaks(baselines)
        places = np.argsort(self.order)
        reordered: dict[str, Floats] = {name: values[places] for name, values in scores.items()}
        return Check(found, subsets, scores=reordered)

    def stored(self, subsets: int, folder: Path | None, cache_dir: Path | None) -> Check:
        trusted = folder if folder and has_receipt(*self._receipt_facts(folder)) else None
        for place in filter(None, (trusted, cache_dir)):
            if check := self.load(place):
                # A card's fluency model may not be the one that is asked for now.
                return replace(check.with_fluency(None), subsets=subsets)
        check = self.check(subsets)
        if cache_dir:
            with suppress(OSError):  # a cache that cannot be written costs only time
                self.store(check, cache_dir)
        return check

    def store_as_own(self, check: Check, folder: Path) -> None:
        """In a benchmark's folder, where anyone could have written a check."""
        self.store(check, folder)
        keep_receipt(*self._receipt_facts(folder))

    def _receipt_facts(self, folder: Path) -> list[str]:
        files = (folder / name for name in check_files(self.key))
        return [self.key, *(file_sha256(file) for file in files if file.is_file())]

    def load(self, folder: Path) -> Check | None:
        """None if the check is absent or damaged."""
        try:
            findings = read_findings(folder, self.key)
            stored = np.load(folder / check_files(self.key)[1], mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return None
        shape = len(findings.baselines), len(self.table)
        if not isinstance(stored, np.ndarray) or (stored.shape, stored.dtype) != (shape, "<f4"):
            return None
        scores = np.array(stored, np.float64)[:, np.argsort(self.order)]
        return Check(findings, scores=dict(zip(findings.baselines, scores, strict=True)))

    def store(self, check: Check, folder: Path) -> None:
        """Write the findings and, unless the rows are a sample of a subset, the scores."""
        findings, scores = (folder / name for name in check_files(self.key))
        findings.parent.mkdir(parents=True, exist_ok=True)
        if not check.findings.sampled_from:
            ordered = np.array([values[self.order] for values in check.scores.values()], "<f4")
            with atomic_file(scores) as partial, partial.open("wb") as file:
                np.save(file, ordered.reshape(len(check.scores), len(self.table)))
        with atomic_file(findings) as partial:
            partial.write_bytes(check.findings.model_dump_json(indent=1).encode() + b"\n")

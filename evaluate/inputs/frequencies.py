"""Token frequencies in a corpus, for DC-PDD."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from miaforge.core.console import progress
from miaforge.core.errors import InputError
from miaforge.core.hashing import digests
from miaforge.core.options import Paths
from miaforge.core.readers.columns import CONTENT_PARTS, column_key
from miaforge.core.readers.sources import find_sources
from miaforge.core.readers.tables import Columns, read_rows
from miaforge.core.roc import Floats
from miaforge.evaluate.models.model import Model

DEFAULT_CORPUS = "hf://datasets/allenai/c4/en/c4-train.00000-of-01024.json.gz"
DEFAULT_DOCUMENTS = 100_000
_TOKENS_PER_DOCUMENT = 1024
_OPENING_WORDS = 16


def opening_hashes(texts: Iterable[str]) -> list[int]:
    """Of the first words, which a document has in common with a row that was cut from it."""
    openings = (text[:2000].split(maxsplit=_OPENING_WORDS)[:_OPENING_WORDS] for text in texts)
    return list(digests(map(" ".join, openings)).tolist())


class FrequencyCorpus:
    def __init__(self, files: Paths | None, documents: int | None, columns: Columns) -> None:
        self._columns = Columns() if files is None else columns.for_side_file("--corpus")
        self._sources = find_sources(DEFAULT_CORPUS if files is None else files)
        self._limit = documents or (DEFAULT_DOCUMENTS if files is None else None)
        records = [
            source.record("corpus").model_dump(exclude_none=True) for source in self._sources
        ]
        self.description: dict[str, Any] = {"sources": records, "max_documents": self._limit}
        if chosen := self._unusual_columns():
            self.description["columns"] = chosen

    def log_frequencies(self, model: Model, scored_openings: Collection[int]) -> Floats:
        """Add-one smoothed, over the documents that open like no scored text."""

        def counted(left_out: list[int]) -> list[list[int]]:
            question = ["counts", self.description, left_out]
            return list(
                model.cache.value(model.owner, question, lambda: self._count(model, set(left_out)))
            )

        # Counts of the whole corpus serve every benchmark that shares no text with it.
        counts, openings = counted([])
        shared = sorted(set(openings) & set(scored_openings))
        if shared:
            counts, _ = counted(shared)
        if not any(counts):
            raise InputError(f"{self._sources[0]}: the corpus has no text beyond the scored rows")
        smoothed: Floats = np.log((np.array(counts) + 1) / (sum(counts) + len(counts)))
        return smoothed

    def _count(self, model: Model, left_out: Collection[int]) -> list[list[int]]:
        encoder = model.encoder
        counts, openings = np.zeros(encoder.vocabulary_size, np.int64), []
        texts = self._texts()
        with progress("Counting tokens", self._limit, "document") as bar:
            while some := list(islice(texts, 512)):
                hashes = opening_hashes(some)
                kept = [text for text, key in zip(some, hashes, strict=True) if key not in left_out]
                ids = [i for text in encoder.ids(kept) for i in text[:_TOKENS_PER_DOCUMENT]]
                counts += np.bincount(np.array(ids, np.intp), minlength=len(counts))
                openings += hashes
                bar.update(len(some))
        return [counts.tolist(), openings]

    def _unusual_columns(self) -> list[str]:
        """The columns that are read, unless that is plain text under a usual name."""
        if not self._columns.side_file:
            return []
        chosen = {column_key(name) for name in self._columns.chosen.values()}
        for row in read_rows(self._sources, self._columns, labelled=False, quiet=True):
            names = row.found.names if row.found else {}
            read = [name for part, name in names.items() if part in CONTENT_PARTS]
            return read if row.prompt is not None or chosen & set(map(column_key, read)) else []
        return []

    def _texts(self) -> Iterator[str]:
        rows = islice(
            read_rows(self._sources, self._columns, labelled=False, quiet=True), self._limit
        )
        return (row.text[: 32 * _TOKENS_PER_DOCUMENT] for row in rows)

"""Content hashes, and the keyed hash that all sampling uses.

A sample is the records with the smallest keys. It therefore depends on neither input order nor
worker count, and the samples of two parts merge into the sample of the whole.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]


def digests(values: Iterable[str | bytes | memoryview]) -> Hashes:
    """A 64-bit digest of each record id or text."""
    encoded = (value.encode() if isinstance(value, str) else value for value in values)
    return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64)


def span_digests(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> Hashes:
    """`digests` of the texts that `string_buffers` gives."""
    edges = offsets.tolist()
    texts = map(data.data.__getitem__, map(slice, edges, edges[1:]))
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(edges) - 1)


def column_digests(column: pa.ChunkedArray) -> Hashes:
    """`digests` of a column's values, without a Python string for each."""
    parts = [span_digests(*string_buffers(chunk)) for chunk in column.chunks]
    return np.concatenate([np.empty(0, np.uint64), *parts])


def hex_ids(record_digests: Hashes) -> list[str]:
    """Sixteen hexadecimal digits for each."""
    return record_digests.astype(">u8").tobytes().hex(" ", 8).split()


def is_among(hashes: Hashes, others: Hashes) -> NDArray[np.bool]:
    """As `numpy.isin`, but with a hash table, which is several times as fast on many rows."""
    return np.asarray(pc.is_in(hashes, pa.array(others)))


def sample_keys(record_digests: Hashes, seed: int, purpose: str = "sample") -> Hashes:
    """Uniform keys that are independent between seeds, and between purposes under one seed."""
    keys: Hashes = record_digests ^ np.uint64(xxh3_64_intdigest(f"{purpose}:{seed}".encode()))
    # The SplitMix64 finaliser is a bijection, so distinct records never tie.
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


def fingerprint(value: object) -> str:
    """SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def string_buffers(column: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The UTF-8 bytes of a column's values, and the offsets that delimit them."""
    strings = column.cast(pa.large_string())
    _, offsets, data = strings.buffers()
    return (
        np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8),
        np.frombuffer(offsets, np.int64)[strings.offset : strings.offset + len(strings) + 1].copy(),
    )


def content_sha256(table: pa.Table) -> str:
    """A hash of the rows themselves, whatever library version encoded the file."""
    hasher = hashlib.sha256()
    for name in table.column_names:
        column = table[name].cast(pa.large_string())
        hasher.update(name.encode() + b"\0")
        hasher.update(pc.binary_length(column).fill_null(-1).to_numpy().astype("<i8"))
        for chunk in column.chunks:
            data, offsets = string_buffers(chunk)
            hasher.update(data[offsets[0] : offsets[-1]].data)
    return hasher.hexdigest()

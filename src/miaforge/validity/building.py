"""The check with which a build ends, held to a small share of the build's own cost."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from miaforge.core.benchmark import data_file
from miaforge.core.hashing import column_digests
from miaforge.validity.check import RowSet
from miaforge.validity.corpus import spread
from miaforge.validity.leaks import arrow_mask

MOST_SUBSETS = 12
_MOST_ROWS, _MOST_ROWS_IN_ALL = 5_000, 20_000
_MOST_BYTES = 32 << 20


def check_built(folder: Path, subsets: Collection[str]) -> dict[str, str]:
    """Store a check of each subset, or of a sample of a large one, and return their keys."""
    if len(subsets) > MOST_SUBSETS:
        return {}
    keys = {}
    for name in subsets:
        with pq.ParquetFile(folder / data_file(name, "test")) as file:
            total = file.metadata.num_rows
            rows = RowSet.of(_sample(file, min(_MOST_ROWS, _MOST_ROWS_IN_ALL // len(subsets))))
        if not rows.load(folder):
            check = rows.check()
            check.findings.sampled_from = total if len(rows.table) < total else None
            rows.store_as_own(check, folder)
        keys[name] = rows.key
    return keys


def _sample(file: pq.ParquetFile, most_rows: int) -> pa.Table:
    total, stored = file.metadata.num_rows, file.metadata
    size = sum(stored.row_group(at).total_byte_size for at in range(stored.num_row_groups))
    most_rows = min(most_rows, max(200, _MOST_BYTES * total // max(size, 1)))
    if total <= most_rows:
        return file.read()
    names = file.read(["label", "group", "id"])
    is_member = names["label"].to_numpy() == 1
    chosen = np.zeros(total, np.bool)
    for rows in spread(is_member, column_digests(names["group"]), column_digests(names["id"])):
        chosen[rows[: most_rows // 2]] = True
    batches, first = [], 0
    for batch in file.iter_batches(min(most_rows, 1000)):
        batches.append(batch.filter(arrow_mask(chosen[first : first + len(batch)])))
        first += len(batch)
    return pa.Table.from_batches(batches)

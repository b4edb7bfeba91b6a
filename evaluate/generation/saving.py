"""A run's samples as files. generations.parquet can be scored again with --generations."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from miaforge.core.runs import GENERATIONS_FILE, REPLIES_FILE
from miaforge.evaluate.generation.given import POOL_SETTINGS, settings_of
from miaforge.evaluate.generation.sampler import Sampler
from miaforge.evaluate.inputs.rows import Data
from miaforge.evaluate.models.samples import Sample
from miaforge.evaluate.values import Passage

_SAMPLES = {"generations": pa.list_(pa.string()), "outcomes": pa.list_(pa.string())}
_SCHEMAS = {
    GENERATIONS_FILE: pa.schema(
        {
            **dict.fromkeys(("subset", "id", "model"), pa.string()),
            **dict.fromkeys(("temperature", "top_p", "prefix"), pa.float64()),
            **dict.fromkeys(("top_k", "max_tokens"), pa.int64()),
            **dict.fromkeys(("prompt", "suffix"), pa.string()),
            **_SAMPLES,
        }
    ),
    REPLIES_FILE: pa.schema(
        {**dict.fromkeys(("model", "role", "prompt"), pa.string()), **_SAMPLES}
    ),
}


def sample_tables(
    samplers: Mapping[str, Sampler], owners: Mapping[Passage, Iterable[tuple[str, int]]]
) -> dict[str, pa.Table]:
    """What the samplers collected, by the name of the file that it belongs in.

    A unit does not know its rows' names. `owners` gives each passage's evaluation and index
    instead, which stand under `subset` and `id` until `GenerationRows` replaces them.
    """
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in _SCHEMAS}
    for role, sampler in samplers.items():
        model = sampler.model.checkpoint.name
        for request, prompt, suffix, samples in sampler.continued:
            fields = {"model": model, "prompt": prompt, "suffix": suffix, **_columns(samples)}
            rows[GENERATIONS_FILE] += [
                {"subset": key, "id": str(index), **settings_of(request), **fields}
                for key, index in owners.get(request.passage, ())
            ]
        rows[REPLIES_FILE] += [
            {"model": model, "role": role, "prompt": prompt, **_columns(samples)}
            for prompt, samples in sampler.replied
        ]
    return {name: pa.Table.from_pylist(rows[name], _SCHEMAS[name]) for name in rows if rows[name]}


class GenerationRows:
    """Repeats one evaluation's samples of a passage for every row that holds the passage."""

    def __init__(self, key: str, data: Data) -> None:
        self.key, subsets = key, data.subsets
        self._names = pa.concat_arrays(
            [pa.repeat(subset.name, len(subset.rows)) for subset in subsets]
        )
        self._ids = pa.concat_arrays([subset.rows["id"].combine_chunks() for subset in subsets])
        passages = np.concatenate([subset.passages for subset in subsets])
        self._rows = np.argsort(passages, kind="stable")
        self._starts = np.searchsorted(passages[self._rows], np.arange(len(data.passages) + 1))
        # A resumed study may draw on a pool again, for an attack that had failed.
        self._is_written: dict[object, Any] = defaultdict(
            lambda: np.zeros(len(data.passages), np.bool)
        )

    def of(self, unit_samples: pa.Table) -> pa.Table:
        table = unit_samples.filter(pc.equal(unit_samples["subset"], self.key))
        pools = zip(*(table[name].to_pylist() for name in POOL_SETTINGS), strict=True)
        drawn = list(zip(pools, map(int, table["id"].to_pylist()), strict=True))
        pairs = [
            (sample, row)
            for sample, (pool, passage) in enumerate(drawn)
            if not self._is_written[pool][passage]
            for row in self._rows[self._starts[passage] : self._starts[passage + 1]]
        ]
        for pool, passage in drawn:
            self._is_written[pool][passage] = True
        samples, rows = np.array(pairs, np.intp).reshape(-1, 2).T
        table = table.take(samples).set_column(0, "subset", self._names.take(rows))
        return table.set_column(1, "id", self._ids.take(rows))


class SampleFiles:
    """Appends tables to their files, each of which exists only if it has rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writers: dict[str, pq.ParquetWriter] = {}

    def add(self, name: str, table: pa.Table) -> None:
        if not len(table):
            return
        if name not in self._writers:
            file = self._folder / name
            self._writers[name] = pq.ParquetWriter(file, _SCHEMAS[name], compression="zstd")
        self._writers[name].write_table(table)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def _columns(samples: list[Sample]) -> dict[str, list[str]]:
    return {
        "generations": [sample.text for sample in samples],
        "outcomes": [sample.outcome for sample in samples],
    }

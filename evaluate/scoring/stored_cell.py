"""One model's scores on one subset, read back from a run folder with their rows' ids."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from miaforge.core.roc import Floats, Mask
from miaforge.core.runs import SCORES_FILE, Run


class StoredCell(NamedTuple):
    ids: pa.Array
    groups: list[str]
    is_member: Mask
    scores: dict[str, Floats]  # by attack, with NaN where one is missing

    @classmethod
    def read(cls, run: Run, subset: str, model: str) -> "StoredCell":
        """Every attack of a cell has the same rows, in the same order."""
        table = pq.read_table(
            run.path / SCORES_FILE,
            columns=["id", "group", "label", "attack", "score"],
            filters=[("subset", "=", subset), ("model", "=", model)],
        )
        attacks = table["attack"].unique().to_pylist()
        scores = table["score"].fill_null(np.nan).to_numpy().reshape(len(attacks), -1)
        rows = table.slice(0, scores.shape[1])
        is_member = pc.equal(rows["label"], 1).fill_null(False).to_numpy()
        by_attack = dict(zip(attacks, scores, strict=True))
        return cls(rows["id"].combine_chunks(), rows["group"].to_pylist(), is_member, by_attack)

"""How many of a model's replies say nothing about the texts that it was asked to continue."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from miaforge.core.roc import Floats
from miaforge.core.words import first_words
from miaforge.evaluate.generation.stock_replies import refusing_stock_replies
from miaforge.evaluate.models.samples import OK, Sample

_FEWEST_WORDS = 5  # a shorter reply continues nothing, and is never taken for a stock reply
_POOLS_AT_ONCE = 1000


def lost_shares(suffixes: Sequence[str], pools: Sequence[Sequence[Sample]]) -> Floats:
    """For each text, the share of its replies that are refused, stock replies or next to empty.

    A run looks for stock replies only from a chat model, and among the few texts that it samples
    together. An audit must not conclude from any, so it looks again.

    Args:
        suffixes: How each text really goes on.
        pools: The model's replies for each text.
    """
    shares = []
    for suffix, pool in zip(suffixes, refusing_stock_replies(suffixes, pools), strict=True):
        # The true reply of a chat row may be short itself.
        enough = first_words(suffix, 2 * _FEWEST_WORDS)[1] / 2
        is_lost = [
            sample.outcome != OK or first_words(sample.text, _FEWEST_WORDS)[1] < enough
            for sample in pool
        ]
        shares.append(np.mean(is_lost))
    return np.array(shares)


def lost_shares_in_file(generations: Path, model: str, ids: pa.ChunkedArray) -> Floats:
    """`lost_shares` of a model's samples in generations.parquet, for the rows with these ids."""
    shares = np.zeros(len(ids))
    for batch in pq.ParquetFile(generations).iter_batches(_POOLS_AT_ONCE):
        batch = batch.filter(pc.equal(batch["model"], model))
        pools = [
            list(map(Sample, row["generations"], row["outcomes"])) for row in batch.to_pylist()
        ]
        rows = pc.index_in(batch["id"], ids.combine_chunks()).to_numpy()
        # Attacks with other sampling settings give a row several pools, and the worst counts.
        np.maximum.at(shares, rows, lost_shares(batch["suffix"].to_pylist(), pools))
    return shares

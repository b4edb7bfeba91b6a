"""--tune on a benchmark that has a dev part: settings are chosen there and reported on test."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.core.errors import InputError
from miaforge.core.roc import Mask
from miaforge.evaluate.inputs.row_selection import FEWEST_VALIDATION_ROWS, balanced_sample
from miaforge.evaluate.inputs.units import with_units
from miaforge.evaluate.options import Selection


def with_dev_rows(
    test: pa.Table, dev: pa.Table, selection: Selection, where: str
) -> tuple[pa.Table, Mask]:
    """Both parts as one table with its units, and which of its rows only tune."""
    if selection.max_rows:
        size = max(selection.max_rows, 2 * FEWEST_VALIDATION_ROWS)
        dev = balanced_sample(dev, size, selection.seed)
    # Parts that `partition` did not cut may share texts, which would flatter the chosen settings.
    is_new = pc.invert(pc.is_in(dev["text"], test["text"].combine_chunks()))
    is_new = pc.and_(is_new, pc.invert(pc.is_in(dev["group"], test["group"].combine_chunks())))
    dev = dev.filter(is_new)
    fewest = np.bincount(dev["label"].to_numpy(), minlength=2).min()
    if fewest < FEWEST_VALIDATION_ROWS:
        raise InputError(
            f"{where}: --tune needs {FEWEST_VALIDATION_ROWS} rows of each class in the dev part, "
            f"which has {fewest}; give it a larger share"
        )
    table = with_units(pa.concat_tables([test, dev], promote_options="permissive"))
    return table, np.arange(len(table)) >= len(test)

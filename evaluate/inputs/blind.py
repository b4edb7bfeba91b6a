"""The blind baseline for a run's rows."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from miaforge.core.roc import Floats
from miaforge.evaluate.inputs.rows import Data, Subset
from miaforge.validity.check import Check, stored_check


@dataclass(frozen=True)
class Blind:
    check: Check
    scores: Floats | None  # for the subset's rows; None if they are too few


class Blinds:
    """Each subset's baseline, found once."""

    def __init__(self, data: Data, cache_dir: Path | None) -> None:
        self._data, self._cache_dir = data, cache_dir
        self._found: dict[str, Blind] = {}

    def __call__(self, subset: Subset) -> Blind:
        if subset.name not in self._found:
            self._found[subset.name] = self._find(subset)
        return self._found[subset.name]

    def _find(self, subset: Subset) -> Blind:
        rows, data = subset.checked_rows(), self._data
        check = stored_check(
            rows, data.subset_count, data.folder, self._cache_dir, data.blind_selection
        )
        if check.blind_scores is None:
            return Blind(check, None)
        # The rows of a dev part were not checked, and are never reported.
        places = pc.index_in(subset.rows["id"], rows["id"].combine_chunks()).fill_null(0).to_numpy()
        return Blind(check, check.blind_scores[places])

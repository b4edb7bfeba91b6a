"""How many outlying cells luck gives, when cells and attacks share their texts."""

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Floats
from miaforge.validity.statistics import BUCKETS
from miaforge.validity.verdict import LEVEL

_DRAWS = 500


class OutlierLuck:
    """Counts outliers in draws that give each group's pull on an AUROC a random sign.

    A group has one sign in all cells of a draw, so cells with the same texts are lucky together.
    """

    def __init__(self, attacks: int, above: float, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._signs = 2 * random.integers(2, size=(BUCKETS, _DRAWS), dtype=np.int8) - 1
        self._counts = np.zeros((attacks, _DRAWS), np.int64)
        self._lead = above - 0.5

    def add_cell(self, attacks: list[int], pulls: Floats, buckets: NDArray[np.intp]) -> None:
        """`pulls` has a row for each of `attacks`, which adds up over groups to AUROC - 0.5."""
        signs = self._signs[buckets].astype(np.float32)
        self._counts[attacks] += pulls.astype(np.float32) @ signs > self._lead

    def limits(self) -> NDArray[np.int64]:
        """For each attack, a count. In 19 runs of 20, luck exceeds none of them."""
        share = 1 - LEVEL / max(len(self._counts), 1)
        return np.asarray(np.quantile(self._counts, share, axis=1, method="higher"))

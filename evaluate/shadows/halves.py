"""Which passages each shadow model is trained on. Nothing here reads a label."""

import numpy as np
from numpy.typing import NDArray

from miaforge.core.roc import Mask
from miaforge.evaluate.values import seed_for

UnitNumbers = NDArray[np.intp]


def draw_halves(units: UnitNumbers, shadows: int, seed: int) -> Mask:
    """Shadows by passages. Shadows 0 and 1 divide the units between them, as do 2 and 3, and so on.

    Asking for more shadows leaves the first ones as they were.
    """
    sizes = np.bincount(units)
    trained_on = []
    for pair in range(shadows // 2):
        order = np.random.default_rng(seed_for("shadows", seed, pair)).permutation(len(sizes))
        in_first, lead = np.zeros(len(sizes), np.bool), 0
        for unit in order:
            in_first[unit] = lead <= 0
            lead += sizes[unit] if in_first[unit] else -sizes[unit]
        trained_on += [in_first[units], ~in_first[units]]
    return np.array(trained_on)

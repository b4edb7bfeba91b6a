"""The sums over one tile of logits from which every single-pass attack's statistics follow."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from miaforge.core.compiling import compiled_with_vector_sums

_LOG2_E = math.log2(math.e)
# The compiled loop has one thread. With more threads than this, torch's nine passes are faster.
_MOST_THREADS_FOR_LOOP = 4
_LOWEST_EXPONENT = np.float32(-100)  # smaller powers of 2 add nothing to a sum that holds a 1
# The Taylor series of 2^x, highest power first. From -0.5 to 0.5 its error is under 2e-7.
_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
Singles = NDArray[np.float32]


def sums_of_tile(logits: Tensor, keeps_masses: bool = False) -> Tensor:
    """Each row's top logit, and its sums of e^g, g e^g and g^2 e^g over gaps g to that top.

    The logits are overwritten: with e^g, if `keeps_masses`.
    """
    top = logits.amax(1)
    is_cpu_float32 = logits.is_cpu and logits.dtype == torch.float32
    if is_cpu_float32 and torch.get_num_threads() <= _MOST_THREADS_FOR_LOOP:
        sums = torch.from_numpy(_sums_in_one_pass(logits.numpy(), top.numpy(), keeps_masses))
    else:
        sums = _sums_by_torch(logits, top, keeps_masses)
    return torch.stack([top, sums[0], sums[1] / _LOG2_E, sums[2] / _LOG2_E**2])


def _sums_by_torch(logits: Tensor, top: Tensor, keeps_masses: bool) -> Tensor:
    # In base 2, since torch's exp is several times slower than its exp2 on some processors.
    gaps = (logits - top[:, None]).mul_(_LOG2_E)
    masses = torch.exp2(gaps, out=logits)
    total = masses.sum(1)
    weighted = masses * gaps if keeps_masses else masses.mul_(gaps)
    return torch.stack([total, weighted.sum(1), weighted.mul_(gaps).sum(1)])


@compiled_with_vector_sums
def _sums_in_one_pass(logits: Singles, tops: Singles, keeps_masses: bool) -> Singles:
    """A row's NaN or infinity needs no care here, since its top carries it to the result."""
    sums = np.empty((3, len(logits)), np.float32)
    for number in range(len(logits)):  # with `enumerate`, numba does not vectorise the next loop
        row, top = logits[number], tops[number]
        total = first = second = np.float32(0)
        for column in range(len(row)):
            gap = max((row[column] - top) * np.float32(_LOG2_E), _LOWEST_EXPONENT)
            # 2^gap, spelt out because a call to the C library would not be vectorised.
            whole, mass = np.rint(gap), np.float32(0)
            for coefficient in _SERIES:
                mass = mass * (gap - whole) + coefficient
            mass *= np.int32((np.int32(whole) + 127) << 23).view(np.float32)
            if keeps_masses:
                row[column] = mass
            total += mass
            first += mass * gap
            second += mass * gap * gap
        sums[0, number], sums[1, number], sums[2, number] = total, first, second
    return sums

"""Keeps freed tensors' memory in the process while a model runs on the CPU.

glibc hands large freed blocks back to the kernel, which must then zero and map them again for
the next layer. That costs a small model a tenth of its time.
"""

import ctypes
import math
import platform
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST_HEAP_BLOCK = 32 << 20  # glibc's limit
_KEPT_BYTES = 512 << 20


@contextmanager
def reusing_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    trim = libc.malloc_trim  # a lookup would fail if this ends while Python shuts down
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
    try:
        yield
    finally:
        # The thresholds that glibc itself ends up with in any process that frees large blocks.
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_HEAP_BLOCK)
        trim(0)


class Buffers:
    """Large, uninitialised tensors, whose memory serves again after each `recycle`.

    They are too large for glibc to keep. On a GPU, torch's own allocator does this.
    """

    def __init__(self) -> None:
        self._in_use: deque[NDArray[np.uint8]] = deque()
        self._free: deque[NDArray[np.uint8]] = deque()

    def recycle(self) -> None:
        """Tensors taken so far must no longer be used. Their memory is given out in order."""
        self._free, self._in_use = self._in_use, deque()

    def take(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if device.type != "cpu" or not size:
            return torch.empty(shape, dtype=dtype, device=device)
        memory = self._free.popleft() if self._free else None
        if memory is None or len(memory) < size:
            # NumPy asks Linux for huge pages, whose first use is 5x as fast. The spare quarter,
            # for a slightly larger request next time, costs nothing until it is written.
            memory = np.empty(size + size // 4, np.uint8)
        self._in_use.append(memory)
        return torch.from_numpy(memory[:size]).view(dtype).view(*shape)

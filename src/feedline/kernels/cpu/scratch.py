"""Working memory that each thread keeps between calls, so that it stays mapped and in the CPU's cache."""

from __future__ import annotations

import threading

import numpy as np
from numpy.typing import DTypeLike

from feedline.core import buffers
from feedline.core.columns import Array

_LARGEST_KEPT = 4 << 20
_CACHE_LINE = 64

_kept = threading.local()


def scratch(purpose: str, count: int, dtype: DTypeLike = np.uint8) -> Array:
    """`count` elements of any value, which last until this thread next asks with the same `purpose`."""
    size = count * np.dtype(dtype).itemsize
    block = getattr(_kept, purpose, None)
    if block is None or len(block) < size:
        block = buffers.empty((size + _CACHE_LINE,), np.uint8)
        block = block[-block.ctypes.data % _CACHE_LINE :]
        if size <= _LARGEST_KEPT:
            setattr(_kept, purpose, block)
    return block[:size].view(dtype)

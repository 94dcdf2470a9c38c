"""Copies stretches of bytes into an array of their own."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.spans import INT, copy_bytes, span_of


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), INT, writes(np.uint8))
def gather(
    values: NDArray[np.uint8],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    stride: int,
    out: NDArray[np.uint8],
) -> None:
    """Writes a stretch every `stride` bytes, or end to end if `stride` is 0."""
    source, target = span_of(values), span_of(out)
    to = 0
    for row in range(len(starts)):
        copy_bytes(target, to, source, starts[row], lengths[row])
        to += stride if stride else lengths[row]

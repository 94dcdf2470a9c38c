"""TFRecord framing. A frame is a 64-bit length, the length's CRC, the data, and the data's CRC."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.crc32c import crc32c, crc32c_of_word
from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.spans import copy_bytes, load32, load64, span_of, store32, store64

HEADER = 12
FOOTER = 4
OVERHEAD = HEADER + FOOTER

# What `find_frames` can meet after the last whole frame.
SHORT_HEADER, BAD_HEADER, SHORT_DATA = range(3)


@inline
def _masked(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@kernel(reads(np.uint8), writes(np.int64))
def find_frames(block: NDArray[np.uint8], offsets: NDArray[np.int64]) -> tuple[int, int, int]:
    """Writes where each whole frame starts, then where the last one ends.

    Returns their number, what follows them, and for SHORT_DATA the length in its header. `offsets` has
    room for `len(block) // OVERHEAD + 1`.
    """
    data = span_of(block)
    count = at = 0
    while True:
        offsets[count] = at
        if len(block) - at < HEADER:
            return count, SHORT_HEADER, 0
        length = load64(data, at)
        if _masked(crc32c_of_word(length)) != load32(data, at + 8):
            return count, BAD_HEADER, 0
        if length < 0 or length > len(block) - at - OVERHEAD:
            return count, SHORT_DATA, length
        at += length + OVERHEAD
        count += 1


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), writes(np.bool_))
def check_frames(
    block: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64], damaged: NDArray[np.bool_]
) -> None:
    """Marks the frames with a wrong length or CRC. Each has room for at least a header and a footer."""
    data = span_of(block)
    for row in range(len(damaged)):
        at, stop = starts[row], stops[row] - FOOTER
        length = stop - at - HEADER
        wrong = load64(data, at) ^ length
        wrong |= load32(data, at + 8) ^ _masked(crc32c_of_word(length))
        wrong |= load32(data, stop) ^ _masked(crc32c(data, at + HEADER, stop))
        damaged[row] = wrong != 0


@kernel(reads(np.uint8), reads(np.int64), writes(np.uint8))
def write_frames(joined: NDArray[np.uint8], lengths: NDArray[np.int64], block: NDArray[np.uint8]) -> None:
    source, target = span_of(joined), span_of(block)
    at = to = 0
    for row in range(len(lengths)):
        length = lengths[row]
        store64(target, to, length)
        store32(target, to + 8, _masked(crc32c_of_word(length)))
        copy_bytes(target, to + HEADER, source, at, length)
        store32(target, to + HEADER + length, _masked(crc32c(source, at, at + length)))
        at += length
        to += length + OVERHEAD

"""Undoes the filters that PNG puts on each row of 8-bit pixels."""

from __future__ import annotations

import numpy as np
from numba import int64

from feedline.core import buffers
from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.simd import Vector

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
# A pixel takes a whole register. Its spare lanes spill into the next pixels, which are written later.
_LANES = 8


def unfiltered(rows: bytes, height: int, width: int, channels: int) -> Array | None:
    """The image in these rows, each led by the number of its filter. None if one is unknown."""
    out = buffers.empty((height * width * channels + _LANES,), np.uint8)
    if not _unfilter(np.frombuffer(rows + bytes(_LANES), np.uint8), height, width * channels, channels, out):
        return None
    return out[:-_LANES].reshape(height, width, channels)


@kernel(reads(np.uint8), int64, int64, int64, writes(np.uint8))
def _unfilter(rows: Array, height: int, size: int, channels: int, out: Array) -> bool:
    zero = simd.convert(simd.splat(0, _LANES), np.int16)
    for y in range(height):
        start, place = y * (size + 1) + 1, y * size
        kind, left, corner = simd.item(rows, start - 1), zero, zero
        if kind == _NONE or (kind == _UP and not y):
            for at in range(size):
                simd.put(out, place + at, simd.item(rows, start + at))
        elif kind == _UP:
            for at in range(size):
                simd.put(out, place + at, simd.item(rows, start + at) + simd.item(out, place - size + at))
        elif kind == _SUB or (kind == _PAETH and not y):
            for at in range(0, size, channels):
                left = _restore(rows, start + at, left, out, place + at)
        elif kind == _AVERAGE:
            for at in range(0, size, channels):
                above = _pixel(out, place - size + at) if y else zero
                left = _restore(rows, start + at, left + above >> 1, out, place + at)
        elif kind == _PAETH:
            for at in range(0, size, channels):
                above = _pixel(out, place - size + at)
                left, corner = (
                    _restore(rows, start + at, _nearest(left, above, corner), out, place + at),
                    above,
                )
        else:
            return False
    return True


@inline
def _pixel(array: Array, at: int) -> Vector:
    return simd.convert(simd.load(array, at, _LANES), np.int16)


@inline
def _restore(rows: Array, at: int, guess: Vector, out: Array, place: int) -> Vector:
    pixel = guess + _pixel(rows, at) & 255
    simd.store(out, place, simd.convert(pixel, np.uint8))
    return pixel


@inline
def _nearest(left: Vector, above: Vector, corner: Vector) -> Vector:
    """Whichever is nearest to `left + above - corner`, the earlier in a tie."""
    # Only where `corner` lies between the two can it win, and then only in the middle third.
    low, high = simd.minimum(left, above), simd.maximum(left, above)
    mark = corner * 3 - above - left
    return simd.where_positive(mark - low, simd.where_positive(high - mark, corner, low), high)

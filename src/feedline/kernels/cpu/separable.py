"""The walk that separable filters share: a window down each column, then a window along each row.

A strip of rows is filtered downwards into a buffer that stays in the fastest cache, given its left and
right borders there, and filtered across into the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numba import int64, types
from numpy.typing import DTypeLike

from feedline.core import buffers
from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.jit import inline, reads, writes

# np.pad's names for what lies beyond the image.
Border = Literal["edge", "reflect"]

_STRIP_BYTES = 16 << 10
_CACHE_LINE = 64
_PIXEL_LANES = 4


def arguments(dtype: DTypeLike, strip_dtype: DTypeLike) -> tuple[Any, ...]:
    """The types of a kernel's first three arguments, which it hands to `slide`: source, target and walk."""
    offsets = reads(np.int64)
    walk = types.Tuple([writes(strip_dtype), offsets, offsets, reads(np.int64, 2), types.UniTuple(int64, 6)])
    return reads(dtype), writes(dtype), walk


def lanes_for(row: int, itemsize: int, unrolled: bool) -> int:
    """How many values to filter at once. A loop over taps is paid for by doing more in each turn."""
    lanes = _CACHE_LINE // itemsize
    return lanes if unrolled or row < 8 * lanes else 4 * lanes


def run(
    kernel: Callable[..., None],
    images: Array,
    out: Array,
    window: tuple[int, int],
    border: Border,
    strip_dtype: DTypeLike,
    lanes: int,
    *extra: Any,
) -> None:
    _, height, width, channels = images.shape
    itemsize = np.dtype(strip_dtype).itemsize
    strip_size, *tables = _plan(height, width, channels, window, border, itemsize, lanes)
    source = images.reshape(-1)
    if width * channels < lanes:
        source = _with_slack(source, lanes)
    kernel(source, out.reshape(-1), (np.zeros(strip_size, strip_dtype), *tables), *extra)


def _with_slack(values: Array, count: int) -> Array:
    longer = buffers.empty((len(values) + count,), values.dtype)
    longer[:-count], longer[-count:] = values, 0
    return longer


@functools.lru_cache(maxsize=256)
def _plan(
    height: int, width: int, channels: int, window: tuple[int, int], border: Border, itemsize: int, lanes: int
) -> tuple[Any, ...]:
    above, left = window[0] // 2, window[1] // 2
    right = window[1] - 1 - left
    row = width * channels
    rows = np.pad(np.arange(height), (above, window[0] - 1 - above), border)
    columns = np.pad(np.arange(width), (left, right), border)

    # A border pixel is copied as four lanes whatever its channels, so the spare lanes must point away from
    # the row, at pixels that are copied later.
    spare = _PIXEL_LANES - channels
    copies = [(x * channels - spare, columns[left + x] * channels - spare) for x in range(-1, -left - 1, -1)]
    copies += [(x * channels, columns[left + x] * channels) for x in range(width, width + right)]

    line = _CACHE_LINE // itemsize
    margin = -(-(left * channels + spare) // line) * line
    pitch = -(-((left + right) * channels + 2 * spare + max(row, lanes)) // line) * line
    strip_rows = min(height, max(2, _STRIP_BYTES // (pitch * itemsize)))
    return (
        margin + line + strip_rows * pitch,
        rows * row,
        np.arange(-left, right + 1) * channels,
        np.array(copies, np.int64).reshape(-1, 2),
        (height, row, strip_rows, pitch, margin, itemsize),
    )


@inline
def slide(
    source: Array,
    target: Array,
    walk: Any,
    lanes: int,
    down: Any,
    how_down: Any,
    across: Any,
    how_across: Any,
) -> None:
    """Filters every image.

    `down` and `across` are called as `(array, start, offsets, first, lanes, how)`, and combine the vectors at
    `start + offsets[first]`, `start + offsets[first + 1]` and so on into one.
    """
    strip, row_offsets, pixel_offsets, border_copies, (height, row, strip_rows, pitch, margin, itemsize) = (
        walk
    )
    origin = margin + -np.int64(strip.ctypes.data) % _CACHE_LINE // itemsize
    # A row's last vector overlaps the one before it. In a row shorter than a vector it runs over into the
    # next row, which is written later.
    last = max(0, row - lanes)
    vectors = (row + lanes - 1) // lanes
    image = 0
    while image < target.size:
        top = 0
        while top < height:
            count = min(strip_rows, height - top)
            for y in range(count):
                for vector in range(vectors):
                    x = min(vector * lanes, last)
                    combined = down(source, image + x, row_offsets, top + y, lanes, how_down)
                    simd.store(strip, origin + y * pitch + x, combined)
            for copy in range(len(border_copies)):
                to, from_ = simd.item(border_copies, 2 * copy), simd.item(border_copies, 2 * copy + 1)
                for y in range(count):
                    start = origin + y * pitch
                    simd.store(strip, start + to, simd.load(strip, start + from_, _PIXEL_LANES))
            for y in range(count):
                for vector in range(vectors):
                    x = min(vector * lanes, last)
                    combined = across(strip, origin + y * pitch + x, pixel_offsets, 0, lanes, how_across)
                    simd.store_clipped(target, image + (top + y) * row + x, combined)
            top += count
        image += height * row

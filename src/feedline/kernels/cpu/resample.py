"""Resizing with a separable filter: along the rows, and then down the columns.

Both passes weigh whole vectors, since the first works on strips of rows that are turned on their side.
uint8 goes through the same fixed-point steps as in Pillow.

Pillow goes down the columns first where those shrink most. The order moves a bilinear result by a level at
most, but a cubic one by more, since it overshoots and is clipped in between. So only cubics follow it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import boolean

from feedline.core.columns import Array
from feedline.kernels.cpu import pointwise, simd
from feedline.kernels.cpu.helpers import inline, routine
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.scratch import scratch
from feedline.kernels.cpu.simd import Vector
from feedline.kernels.frames import EXTENT, FLIPPED, FRACTION_BITS, LENGTH, OFFSET, RESIZED, START

_VECTOR_BYTES = 64
_NO_FACTORS = np.zeros((2, 0), np.float32)


def resample(
    sources: Array,
    dtype: np.dtype[Any],
    channels: int,
    frames: Array,
    targets: Array,
    is_cubic: bool,
    antialias: bool,
    normalising: tuple[Array, np.dtype[Any], bool] | None = None,
    batch_bytes: int = 0,
) -> None:
    """Writes what each frame keeps of its source, an `(address, height, width)`, to its target address.

    `normalising` holds the factors, result dtype and `planar` of a `pointwise.normalise` to do on the way.
    `batch_bytes` is the size of the column that is being filled, of which the targets may be a part.
    """
    factors, result, planar = normalising or (_NO_FACTORS, None, False)
    lanes = _VECTOR_BYTES // dtype.itemsize
    (height, width), (rows, columns) = frames.max(axis=0)[:, (LENGTH, EXTENT)].T.tolist()
    pitch = columns * channels + 2 * lanes
    # Two or four taps for each pixel of the longer side, and up to two more at the ends of each output.
    taps = 4 * (height + width) + 6 * (rows + columns)
    reorders = is_cubic and dtype == np.uint8
    _kernel(dtype, channels, result, planar, reorders)(
        sources,
        frames,
        targets,
        is_cubic,
        antialias,
        pointwise.is_large(batch_bytes),
        pointwise.tiled(factors),
        scratch("spans", 2 * (rows + columns), np.int32),
        scratch("weights", taps, _weights_dtype(dtype)),
        scratch("strips", (width * channels + 2 * lanes + pitch) * lanes, dtype),
        scratch("rows", (height + lanes) * pitch, dtype),
        scratch("shortened", reorders * rows * (width * channels + lanes), dtype),
    )


def _weights_dtype(dtype: np.dtype[Any]) -> Any:
    return np.int32 if dtype == np.uint8 else np.float32


@functools.cache
def _kernel(
    dtype: np.dtype[Any], channels: int, result: np.dtype[Any] | None, planar: bool, reorders: bool
) -> Callable[..., None]:
    in_bytes, normalises, value = dtype == np.uint8, result is not None, dtype.type
    stored = value if result is None else pointwise.stored_as(result).type
    lanes, side = _VECTOR_BYTES // dtype.itemsize, 16 // dtype.itemsize
    pixel_lanes, planes = pointwise.PIXELS * channels, channels if planar else 1
    inputs = reads(np.int64, 2), reads(np.int64, 3), reads(np.int64), *[boolean] * 3, reads(np.float32, 2)
    working = writes(np.int32), writes(_weights_dtype(dtype)), writes(dtype), writes(dtype), writes(dtype)

    @kernel(*inputs, *working, variant=f"{dtype}_{channels}_{result}_{planar}_{reorders}")
    def resample(
        sources: Array,
        frames: Array,
        targets: Array,
        is_cubic: bool,
        antialias: bool,
        streams: bool,
        factors: Array,
        spans: Array,
        weights: Array,
        strips: Array,
        rows: Array,
        shortened: Array,
    ) -> None:
        narrow = _to_bytes if in_bytes else _unchanged
        for image in range(len(frames)):
            down, across = frames[image, 0], frames[image, 1]
            height, width, source_row = down[EXTENT], across[EXTENT], sources[image, 2] * channels
            source = simd.array_at(sources[image, 0], sources[image, 1] * source_row, value)
            how = is_cubic, antialias, in_bytes
            left, right, used = _weigh(across, how, spans, 0, weights, 0)
            top, bottom, _ = _weigh(down, how, spans, width, weights, used)

            row = width * channels
            # An odd count of cache lines, so that a column does not crowd into a few of the cache's sets.
            pitch = ((row + lanes - 1) // lanes | 1) * lanes
            needed = (right - left) * channels
            narrowed = (needed + side) * lanes
            corner = (down[START] + top) * source_row + (across[START] + left) * channels
            shrinks_most = down[LENGTH] - down[RESIZED] > max(0, 2 * (across[LENGTH] - across[RESIZED]))
            if reorders and shrinks_most:
                table = spans[2 * width : 2 * (width + height)], weights[used:], top
                _shorten(source, corner, source_row, needed, table, shortened)
                source, corner, source_row, top, bottom = shortened, 0, needed, 0, height
            for first in range(0, bottom - top, lanes):
                start = corner + first * source_row
                count = min(lanes, bottom - top - first)
                _turn(source, start, source_row, count, needed, strips, lanes, side)
                tap, fetched, upcoming = 0, 0, min(lanes, bottom - top - first - lanes)
                for x in range(width):
                    at, taps = (simd.item(spans, 2 * x) - left) * channels, simd.item(spans, 2 * x + 1)
                    for channel in range(channels):
                        total = _sum(
                            strips, (at + channel) * lanes, channels * lanes, weights, tap, taps, lanes
                        )
                        simd.store(strips, narrowed + (x * channels + channel) * lanes, narrow(total))
                    tap += taps
                    # The next strip's rows are fetched while this one is worked on.
                    while fetched * width < x * upcoming:
                        for at in range(0, needed + lanes, lanes):
                            simd.prefetch(source, start + (lanes + fetched) * source_row + at)
                        fetched += 1
                for y in range(0, count, side):
                    for at in range(0, row, lanes):
                        place = (first + y) * pitch + at
                        simd.transpose_tile(
                            strips, narrowed + at * lanes + y, lanes, lanes, rows, place, pitch
                        )

            target, tap = simd.array_at(targets[image], height * row, stored), used
            for y in range(height):
                start, taps = (spans[2 * (width + y)] - top) * pitch, spans[2 * (width + y) + 1]
                for at in range(0, row, lanes):
                    values = narrow(_sum(rows, start + at, pitch, weights, tap, taps, lanes))
                    if normalises:
                        simd.store(strips, at, values)
                    else:
                        # It runs over into the next row, which is written later.
                        simd.store_clipped(target, y * row + at, values)
                if normalises:
                    where = target, y * row // planes, height * width, streams
                    pointwise.normalise_run(strips, row, factors, where, channels, pixel_lanes, planes)
                tap += taps
        simd.fence()

    return resample


@inline
def _turn(
    source: Array, start: int, pitch: int, count: int, size: int, strip: Array, lanes: int, side: int
) -> None:
    """Makes a vector in `strip` of each of `size` columns in `count` rows."""
    if size < side:
        for column in range(size):
            for y in range(lanes):
                simd.put(
                    strip, column * lanes + y, simd.item(source, start + min(y, count - 1) * pitch + column)
                )
        return
    for tile in range((size + side - 1) // side):
        at = min(tile * side, size - side)
        if count == lanes:
            simd.transpose_tile(source, start + at, pitch, lanes, strip, at * lanes, lanes)
        else:
            simd.transpose_tile(source, start + at, pitch, count - 1, strip, at * lanes, lanes)


@routine
def _shorten(source: Array, corner: int, pitch: int, size: int, table: Any, target: Array) -> None:
    """Filters `size` columns of uint8 downwards, and leaves spans and weights that only copy the results."""
    spans, weights, top = table
    tap = 0
    for y in range(len(spans) // 2):
        start, taps = corner + (spans[2 * y] - top) * pitch, spans[2 * y + 1]
        whole = size - size % _VECTOR_BYTES
        for at in range(0, whole, _VECTOR_BYTES):
            total = _sum(source, start + at, pitch, weights, tap, taps, _VECTOR_BYTES)
            simd.store(target, y * size + at, _to_bytes(total))
        for at in range(whole, size):
            level = 1 << FRACTION_BITS - 1
            for row in range(taps):
                level += simd.item(source, start + row * pitch + at) * simd.item(weights, tap + row)
            simd.put(target, y * size + at, min(max(level >> FRACTION_BITS, 0), 255))
        spans[2 * y], spans[2 * y + 1], weights[y] = y, 1, 1 << FRACTION_BITS
        tap += taps


@inline
def _sum(array: Array, start: int, pitch: int, weights: Array, first: int, count: int, lanes: int) -> Vector:
    total = simd.unpacked(simd.load(array, start, lanes)) * simd.item(weights, first)
    for tap in range(1, count):
        total += simd.unpacked(simd.load(array, start + tap * pitch, lanes)) * simd.item(weights, first + tap)
    return total


@inline
def _to_bytes(total: Vector) -> Vector:
    return simd.packed(simd.minimum(simd.maximum(total + (1 << FRACTION_BITS - 1) >> FRACTION_BITS, 0), 255))


@inline
def _unchanged(total: Vector) -> Vector:
    return total


@inline
def _filter(distance: float, is_cubic: bool) -> float:
    x = abs(distance)
    if not is_cubic:
        return max(0.0, 1 - x)
    # Keys' cubic with a = -0.5.
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0


@routine
def _weigh(axis: Array, how: Any, spans: Array, span: int, weights: Array, tap: int) -> tuple[int, int, int]:
    """Writes the first source pixel, tap count and weights of each result along an axis.

    Gives the range of source pixels that they use, and the place after the weights.
    """
    is_cubic, antialias, in_fixed_point = how
    length, extent = axis[LENGTH], axis[EXTENT]
    scale = length / axis[RESIZED]
    stretch = max(1.0, scale) if antialias else 1.0
    reach, squeeze = stretch * (2 if is_cubic else 1), 1 / stretch
    lowest, highest = length, 0
    for index in range(extent):
        position = axis[OFFSET] + (extent - 1 - index if axis[FLIPPED] else index)
        centre = (position + 0.5) * scale
        first, last = max(0, int(centre - reach + 0.5)), min(length, int(centre + reach + 0.5))
        if length == axis[RESIZED]:
            first, last = position, position + 1  # A tap of no weight would spread a NaN.
        total = 0.0
        for pixel in range(first, last):
            total += _filter((pixel - centre + 0.5) * squeeze, is_cubic)
        for pixel in range(first, last):
            weight = _filter((pixel - centre + 0.5) * squeeze, is_cubic) / total
            if in_fixed_point:
                weight = weight * (1 << FRACTION_BITS) + (0.5 if weight >= 0 else -0.5)
            simd.put(weights, tap, weight)
            tap += 1
        spans[2 * (span + index)], spans[2 * (span + index) + 1] = first, last - first
        lowest, highest = min(lowest, first), max(highest, last)
    return lowest, highest, tap

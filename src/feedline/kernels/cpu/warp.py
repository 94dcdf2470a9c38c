"""Affine warps: bilinear for images, nearest for masks.

A block of rows is done in two loops: one finds where each pixel comes from, the other fetches and blends.
Positions beyond the image are folded or clamped into it first, so the second loop has no border cases.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import boolean, float32, from_dtype, int64

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.simd import Vector

_LANES = 16
_HALF_WORDS = 2 * _LANES
# Half a grey level, and about what the products lose by being cut short.
_ROUNDING = 128 + 3
_BLOCK_PIXELS = 1024
# In a longer side, float32 positions would be off by enough to show in uint8.
_LONGEST_FLOAT32_SIDE = 2048


def bilinear(images: Array, out: Array, matrices: Array, fill: str, fill_value: float) -> None:
    """Fills `out` from the C-contiguous NHWC `images`.

    `matrices` is float64 of shape (6, N): the output's pixel (x, y) is taken from
    `(m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5])`.
    """
    _, height, width, channels = images.shape
    if height == 1 or width == 1:
        # Neighbours are fetched even where they have no weight.
        images = np.pad(images, ((0, 0), (0, height == 1), (0, width == 1), (0, 0)), "edge")
    large = max(height, width) > _LONGEST_FLOAT32_SIDE
    rows = min(height, max(1, _BLOCK_PIXELS // width))
    size = -(-rows * width // _LANES) * _LANES + _LANES
    offsets, shares = np.zeros(size, _number_types(large)[1]), np.zeros((3, size), np.float32)
    compiled = _bilinear_kernel(images.dtype, channels, fill, large)
    compiled(images, out, matrices, fill_value, rows, offsets, shares)


def nearest(masks: Array, out: Array, matrices: Array, fill: str, fill_value: Array | None) -> None:
    """Like `bilinear`, for any dtype and channels. A `fill_value` is used outside whatever `fill` is."""
    bits = np.dtype(f"u{masks.itemsize}")
    value = 0 if fill_value is None else fill_value.view(bits)[()]
    large = max(masks.shape[1:3]) > _LONGEST_FLOAT32_SIDE
    places = np.empty((2, masks.shape[2] + _LANES), _number_types(large)[1])
    fills = fill == "constant" or fill_value is not None
    compiled = _nearest_kernel(bits, large)
    compiled(masks.view(bits), out.view(bits), matrices, fill == "reflect", fills, value, places)


def _number_types(large: bool) -> tuple[Any, Any]:
    """The types of a position and of an offset."""
    return (np.float64, np.int64) if large else (np.float32, np.int32)


@inline
def _positions(matrices: Array, image: int, axis: int, xs: Vector, y: int, real: Any) -> Vector:
    count = matrices.shape[1]
    first = 3 * axis * count + image
    row_start = simd.item(matrices, first + count) * y + simd.item(matrices, first + 2 * count)
    return simd.multiply_add(xs, real(simd.item(matrices, first)), real(row_start))


@inline
def _inside(positions: Vector, side: int, reflects: bool, real: Any) -> Vector:
    """Positions in [0, side - 1] that hold the same values. Even NaN and infinity end up there."""
    if reflects:
        # Adding this leaves no bits for a fraction, so it rounds without an instruction that some CPUs lack.
        rounder = 1.5 / np.finfo(real).eps
        from_edge = positions + 0.5
        periods = simd.multiply_add(from_edge, 0.5 / side, rounder) - rounder
        positions = simd.absolute(simd.multiply_add(periods, -2 * side, from_edge)) - 0.5
    return simd.minimum(simd.maximum(positions, 0), side - 1)


@functools.cache
def _bilinear_kernel(dtype: np.dtype[Any], channels: int, fill: str, large: bool) -> Callable[..., None]:
    real, whole = _number_types(large)
    reflects, fills, in_bytes = fill == "reflect", fill == "constant", dtype == np.uint8
    # A pixel and its right neighbour are fetched as one run, whose length is a power of two. Three channels
    # leave two spare values: after the upper run and before the lower one, so that both stay in the image.
    padded = 1 if channels == 1 else 4
    run, spare = 2 * padded, 2 * (padded - channels)
    after_spare = spare + channels
    pixel, pair = (np.uint8, np.uint16) if channels == 1 else (np.uint32, np.uint64)
    step = _LANES if in_bytes else _LANES // padded
    arguments = reads(dtype, 4), writes(dtype, 4), reads(np.float64, 2), float32, int64

    @kernel(*arguments, writes(whole), writes(np.float32, 2), variant=f"{dtype}_{channels}_{fill}_{large}")
    def warp_bilinear(
        source: Array,
        target: Array,
        matrices: Array,
        fill_value: float,
        rows: int,
        offsets: Array,
        shares: Array,
    ) -> None:
        count, height, width, _ = target.shape
        source_height, source_width = source.shape[1], source.shape[2]
        source_row = source_width * channels
        rightward, downward, covered = 0, len(offsets), 2 * len(offsets)
        for image in range(count):
            upper_start = image * source_height * source_row
            lower_start = upper_start + source_row - spare
            top = 0
            while top < height:
                bottom = min(height, top + rows)
                for y in range(top, bottom):
                    xs = simd.arange(real, _LANES)
                    for vector in range((width + _LANES - 1) // _LANES):
                        at = (y - top) * width + vector * _LANES
                        wanted_x = _positions(matrices, image, 0, xs, y, real)
                        wanted_y = _positions(matrices, image, 1, xs, y, real)
                        from_x = _inside(wanted_x, width, reflects, real)
                        from_y = _inside(wanted_y, height, reflects, real)
                        left = simd.convert(simd.minimum(from_x, source_width - 2), whole)
                        upper = simd.convert(simd.minimum(from_y, source_height - 2), whole)
                        simd.store(offsets, at, upper * source_row + left * channels)
                        simd.store(
                            shares,
                            rightward + at,
                            simd.convert(from_x - simd.convert(left, real), np.float32),
                        )
                        simd.store(
                            shares,
                            downward + at,
                            simd.convert(from_y - simd.convert(upper, real), np.float32),
                        )
                        if fills:
                            overlap = _overlap(wanted_x - from_x) * _overlap(wanted_y - from_y)
                            simd.store(shares, covered + at, simd.convert(overlap, np.float32))
                        xs += _LANES
                # The last vector runs over into the next block, which is written later.
                for vector in range(((bottom - top) * width + step - 1) // step):
                    at = vector * step
                    above = simd.gather(source, upper_start, offsets, at, step, run)
                    below = simd.gather(source, lower_start, offsets, at, step, run)
                    right = simd.load(shares, rightward + at, step)
                    down = simd.load(shares, downward + at, step)
                    cover = simd.load(shares, covered + at, step)
                    if in_bytes:
                        above_left, above_right = _unpack(simd.bitcast(above, pair), 0, channels)
                        below_left, below_right = _unpack(simd.bitcast(below, pair), spare, channels)
                        corners = above_left, above_right, below_left, below_right
                        words = _blend_bytes(corners, right, down, cover, fills, fill_value)
                        blended = simd.bitcast(simd.convert(words, pixel), np.uint8)
                    else:
                        corners = (
                            simd.pick(above, run, 0, padded),
                            simd.pick(above, run, channels, padded),
                            simd.pick(below, run, spare, padded),
                            simd.pick(below, run, after_spare, padded),
                        )
                        blended = _blend_floats(corners, right, down, cover, fills, fill_value, padded)
                    place = ((image * height + top) * width + at) * channels
                    simd.store_clipped(target, place, simd.squeezed(blended, padded, channels))
                top = bottom

    return warp_bilinear


@inline
def _overlap(beyond: Vector) -> Vector:
    """The weight that the image keeps against the fill value, at this distance from its outermost pixels."""
    return simd.maximum(1 - simd.absolute(beyond), 0)


@inline
def _mix_floats(first: Vector, second: Vector, share: Vector) -> Vector:
    # Unlike `first + share * (second - first)`, this is exact at both ends.
    return simd.multiply_add(share, second, (1 - share) * first)


@inline
def _blend_floats(
    corners: Any, right: Vector, down: Vector, cover: Vector, fills: bool, fill_value: float, channels: int
) -> Vector:
    right = simd.pick(right, 1, 0, channels)
    above, below = _mix_floats(corners[0], corners[1], right), _mix_floats(corners[2], corners[3], right)
    blended = _mix_floats(above, below, simd.pick(down, 1, 0, channels))
    if fills:
        cover = simd.pick(cover, 1, 0, channels)
        # Selected, not weighted by zero, since either side may be NaN.
        inner = simd.where_positive(cover, cover * blended, 0)
        return inner + simd.where_positive(1 - cover, (1 - cover) * fill_value, 0)
    return blended


@inline
def _unpack(pairs: Vector, skipped: int, channels: int) -> tuple[Vector, Vector]:
    """Both pixels of each pair, with a pixel's channels in the low bytes of a uint32."""
    return simd.convert(pairs >> 8 * skipped, np.uint32), simd.convert(
        pairs >> 8 * (skipped + channels), np.uint32
    )


@inline
def _fixed_point(share: Vector) -> Vector:
    """Shares of 65535, each twice."""
    scaled = simd.convert(share * 65535, np.uint32)
    return simd.bitcast(scaled | scaled << 16, np.uint16)


@inline
def _mix_fixed(first: Vector, second: Vector, share: Vector) -> Vector:
    return simd.multiply_high(first, 65535 - share) + simd.multiply_high(second, share)


@inline
def _blend_bytes(
    corners: Any, right: Vector, down: Vector, cover: Vector, fills: bool, fill_value: float
) -> Vector:
    """Blends the even bytes and then the odd bytes as the high halves of uint16, which needs no shuffle."""
    right, down, cover = _fixed_point(right), _fixed_point(down), _fixed_point(cover)
    # As a loop over the two halves, this is up to a third slower on AVX2.
    even = _blend_half(corners, 8, right, down, cover, fills, fill_value)
    odd = _blend_half(corners, 0, right, down, cover, fills, fill_value)
    return simd.bitcast(even >> 8 | odd & 0xFF00, np.uint32)


@inline
def _blend_half(
    corners: Any, shift: int, right: Vector, down: Vector, cover: Vector, fills: bool, fill_value: float
) -> Vector:
    above_left = simd.bitcast(corners[0], np.uint16) << shift & 0xFF00
    above_right = simd.bitcast(corners[1], np.uint16) << shift & 0xFF00
    below_left = simd.bitcast(corners[2], np.uint16) << shift & 0xFF00
    below_right = simd.bitcast(corners[3], np.uint16) << shift & 0xFF00
    above, below = _mix_fixed(above_left, above_right, right), _mix_fixed(below_left, below_right, right)
    mixed = _mix_fixed(above, below, down)
    if fills:
        mixed = _mix_fixed(simd.splat(np.uint16(fill_value * 256), _HALF_WORDS), mixed, cover)
    return mixed + _ROUNDING


@functools.cache
def _nearest_kernel(dtype: np.dtype[Any], large: bool) -> Callable[..., None]:
    real, whole = _number_types(large)
    arguments = reads(dtype, 4), writes(dtype, 4), reads(np.float64, 2), boolean, boolean, from_dtype(dtype)

    @kernel(*arguments, writes(whole, 2), variant=f"{dtype}_{large}")
    def warp_nearest(
        source: Array,
        target: Array,
        matrices: Array,
        reflects: bool,
        fills: bool,
        fill_value: int,
        places: Array,
    ) -> None:
        count, height, width, channels = target.shape
        offsets, outside = places[0], places[1]
        for image in range(count):
            values = source[image].reshape(-1)
            for y in range(height):
                xs = simd.arange(real, _LANES)
                for at in range(0, width, _LANES):
                    wanted_x = _positions(matrices, image, 0, xs, y, real)
                    wanted_y = _positions(matrices, image, 1, xs, y, real)
                    column = simd.convert(_inside(wanted_x, width, reflects, real) + 0.5, whole)
                    row = simd.convert(_inside(wanted_y, height, reflects, real) + 0.5, whole)
                    simd.store(offsets, at, (row * width + column) * channels)
                    beyond = simd.maximum(_beyond_edge(wanted_x, width), _beyond_edge(wanted_y, height))
                    simd.store(outside, at, simd.convert(simd.where_positive(beyond, 1, 0), whole))
                    xs += _LANES
                line = target[image, y]
                for channel in range(channels):
                    for x in range(width):
                        value = simd.item(values, offsets[x] + channel)
                        line[x, channel] = fill_value if fills and outside[x] else value

    return warp_nearest


@inline
def _beyond_edge(positions: Vector, side: int) -> Vector:
    return simd.absolute(positions - (side - 1) / 2) - side / 2

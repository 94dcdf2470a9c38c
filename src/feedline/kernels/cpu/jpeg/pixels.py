"""From coefficients to RGB, in the integer arithmetic that libjpeg's results are defined by."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.simd import Vector

# Two blocks side by side: the width of a row, and all their coefficients.
PAIR_WIDTH, PAIR_SIZE = 16, 128
# How far the functions on rows read and write past a row's end.
ROW_SLACK = 128
_WORDS, _PIXELS = 32, 16


@inline
def reconstruct(
    blocks: Array, pair: int, steps: Array, quantiser: int, planes: Array, at: int, pitch: int
) -> None:
    """Turns a pair of blocks into samples, and leaves their coefficients zero."""
    rows = (
        _dequantised(blocks, pair, steps, quantiser, 0),
        _dequantised(blocks, pair, steps, quantiser, 1),
        _dequantised(blocks, pair, steps, quantiser, 2),
        _dequantised(blocks, pair, steps, quantiser, 3),
        _dequantised(blocks, pair, steps, quantiser, 4),
        _dequantised(blocks, pair, steps, quantiser, 5),
        _dequantised(blocks, pair, steps, quantiser, 6),
        _dequantised(blocks, pair, steps, quantiser, 7),
    )
    samples = _inverse_dct(_inverse_dct(rows, 11), 18)
    for row in range(8):
        simd.store(planes, at + row * pitch, _as_bytes(samples[row] + 128))


@inline
def _dequantised(blocks: Array, pair: int, steps: Array, quantiser: int, row: int) -> Vector:
    values = simd.load(blocks, pair + row * PAIR_WIDTH, PAIR_WIDTH)
    simd.store(blocks, pair + row * PAIR_WIDTH, simd.splat(np.int16(0), PAIR_WIDTH))
    return values * simd.load(steps, quantiser + row * PAIR_WIDTH, PAIR_WIDTH)


@inline
def _as_bytes(values: Vector) -> Vector:
    return simd.convert(simd.minimum(simd.maximum(values, 0), 255), np.uint8)


@inline
def _inverse_dct(rows: Any, shift: int) -> Any:
    """Down eight rows of int16, by Loeffler, Ligtenberg and Moschytz's factoring. Gives the transpose."""
    c0, c1 = simd.convert(rows[0], np.int32), simd.convert(rows[1], np.int32)
    c2, c3 = simd.convert(rows[2], np.int32), simd.convert(rows[3], np.int32)
    c4, c5 = simd.convert(rows[4], np.int32), simd.convert(rows[5], np.int32)
    c6, c7 = simd.convert(rows[6], np.int32), simd.convert(rows[7], np.int32)
    # The factors are sums of cosines, with 13 bits of fraction.
    half = 1 << shift - 1
    outer, inner, turned = (c0 + c4 << 13) + half, (c0 - c4 << 13) + half, (c2 + c6) * 4433
    wide, narrow = turned + c2 * 6270, turned - c6 * 15137
    even0, even1, even2, even3 = outer + wide, inner + narrow, inner - narrow, outer - wide
    common = (c1 + c3 + c5 + c7) * 9633
    by17, by35 = (c1 + c7) * 7373, (c3 + c5) * 20995
    by37, by15 = common - (c3 + c7) * 16069, common - (c1 + c5) * 3196
    odd0, odd1 = c1 * 12299 + by15 - by17, c3 * 25172 + by37 - by35
    odd2, odd3 = c5 * 16819 + by15 - by35, c7 * 2446 + by37 - by17
    return simd.transposed(
        (
            simd.convert(even0 + odd0 >> shift, np.int16),
            simd.convert(even1 + odd1 >> shift, np.int16),
            simd.convert(even2 + odd2 >> shift, np.int16),
            simd.convert(even3 + odd3 >> shift, np.int16),
            simd.convert(even3 - odd3 >> shift, np.int16),
            simd.convert(even2 - odd2 >> shift, np.int16),
            simd.convert(even1 - odd1 >> shift, np.int16),
            simd.convert(even0 - odd0 >> shift, np.int16),
        )
    )


@inline
def _blend_rows(planes: Array, near: int, far: int) -> Vector:
    nearer = simd.convert(simd.load(planes, near, _WORDS), np.uint16)
    return nearer * 3 + simd.convert(simd.load(planes, far, _WORDS), np.uint16)


@inline
def double_width(planes: Array, near: int, far: int, count: int, line: int, biases: tuple[int, int]) -> None:
    """Interpolates 2 × `count` samples from two rows, each with one more sample at both ends."""
    for at in range(0, count, _WORDS):
        middle = _blend_rows(planes, near + at, far + at) * 3
        left = middle + _blend_rows(planes, near + at - 1, far + at - 1) + biases[0] >> 4
        right = middle + _blend_rows(planes, near + at + 1, far + at + 1) + biases[1] >> 4
        simd.store(planes, line + 2 * at, simd.bitcast(left | right << 8, np.uint8))


@inline
def between_rows(planes: Array, near: int, far: int, count: int, line: int, bias: int) -> None:
    for at in range(0, count, _WORDS):
        simd.store(
            planes, line + at, simd.convert(_blend_rows(planes, near + at, far + at) + bias >> 2, np.uint8)
        )


@inline
def repeat_samples(planes: Array, row: int, count: int, line: int, times: int) -> None:
    for at in range(count):
        simd.store(planes, line + at * times, simd.splat(simd.item(planes, row + at), 4))


@inline
def colour_row(planes: Array, luma: int, blue: int, red: int, count: int, target: Array, place: int) -> None:
    """JFIF's YCbCr to RGB, with 16 bits of fraction. It writes on into the next row."""
    for at in range(0, count, _PIXELS):
        y = (simd.convert(simd.load(planes, luma + at, _PIXELS), np.int32) << 16) + 32768
        cb = simd.convert(simd.load(planes, blue + at, _PIXELS), np.int32) - 128
        cr = simd.convert(simd.load(planes, red + at, _PIXELS), np.int32) - 128
        r, g, b = _level(y + cr * 91881), _level(y - cb * 22554 - cr * 46802), _level(y + cb * 116130)
        _store_pixels(target, place + 3 * at, r, g, b)


@inline
def _store_pixels(target: Array, place: int, r: Vector, g: Vector, b: Vector) -> None:
    simd.store_clipped(target, place, simd.squeezed(simd.bitcast(r | g << 8 | b << 16, np.uint8), 4, 3))


@inline
def _level(fixed: Vector) -> Vector:
    return simd.minimum(simd.maximum(fixed >> 16, 0), 255)


@inline
def grey_row(planes: Array, luma: int, count: int, target: Array, place: int) -> None:
    for at in range(0, count, _PIXELS):
        grey = simd.convert(simd.load(planes, luma + at, _PIXELS), np.int32)
        _store_pixels(target, place + 3 * at, grey, grey, grey)

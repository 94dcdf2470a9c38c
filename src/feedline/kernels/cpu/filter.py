"""Separable filters whose taps are symmetric, are not negative and sum to one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.cpu import separable, simd
from feedline.kernels.cpu.jit import inline, kernel, reads
from feedline.kernels.cpu.simd import Vector

# From the centre outwards.
Taps = tuple[float, ...]

_MOST_UNROLLED_TAPS = 6
# uint8 is filtered in uint16 with this many bits of fraction, which leaves room to add two values.
_FRACTION = 7
# Each product is cut to that fraction, and over more taps than this the error would show.
_MOST_FIXED_TAPS = 24
# Outer taps that move a uint8 result by less than this many grey levels are dropped.
_NEGLIGIBLE = 0.25
# A subnormal tap would slow every product that it is in.
_SMALLEST_TAP = 1e-20


def smooth(images: Array, out: Array, down: Taps, across: Taps, own: list[Array] | None = None) -> None:
    """Fills `out` from the C-contiguous NHWC `images`, which are mirrored about their outermost pixels.

    `own` holds other taps for both directions, with a row for each image and none wider than those given.
    """
    weights = _weights(down, across, images.dtype)
    counts, working = (weights[0].shape[1], weights[1].shape[1]), weights[0].dtype
    if own is not None:
        weights = [_stored(taps[:, :count], working) for taps, count in zip(own, counts)]
    unrolled = counts[0] if counts[0] == counts[1] <= _MOST_UNROLLED_TAPS else 0
    lanes = separable.lanes_for(images.shape[2] * images.shape[3], working.itemsize, unrolled > 0)
    compiled = _kernel(images.dtype, working, lanes, unrolled)
    window = 2 * counts[0] - 1, 2 * counts[1] - 1
    separable.run(compiled, images, out, window, "reflect", working, lanes, *weights)


@functools.lru_cache(maxsize=256)
def _weights(down: Taps, across: Taps, dtype: np.dtype[Any]) -> list[Array]:
    """One row of the taps that matter for each direction, in the dtype to filter in."""
    both = [_trimmed(np.array(taps), dtype) for taps in (down, across)]
    is_fixed = dtype == np.uint8 and max(map(len, both)) <= _MOST_FIXED_TAPS
    return [_stored(taps[None], np.dtype(np.uint16 if is_fixed else np.float32)) for taps in both]


def _trimmed(taps: Array, dtype: np.dtype[Any]) -> Array:
    beyond = 2 * np.cumsum(taps[::-1])[::-1]
    return taps[255 * beyond >= _NEGLIGIBLE if dtype == np.uint8 else taps > _SMALLEST_TAP]


def _stored(taps: Array, working: np.dtype[Any]) -> Array:
    taps = taps / (2 * taps.cumsum(axis=1)[:, -1:] - taps[:, :1])
    if working == np.float32:
        return np.where(taps > _SMALLEST_TAP, taps, 0).astype(np.float32)
    scaled = np.rint(taps * 65536)
    scaled[:, 0] = np.minimum(65535, 65536 - 2 * scaled[:, 1:].sum(axis=1))
    return np.asarray(scaled, np.uint16)


@functools.cache
def _kernel(dtype: np.dtype[Any], working: np.dtype[Any], lanes: int, unrolled: int) -> Callable[..., None]:
    arguments = *separable.arguments(dtype, working), reads(working, 2), reads(working, 2)
    fixed_point, rounds = working == np.uint16, dtype == np.uint8

    @kernel(*arguments, variant=f"{dtype}_{working}_{lanes}_{unrolled}")
    def separable_filter(source: Array, target: Array, walk: Any, vertical: Array, horizontal: Array) -> None:
        size = len(target) // len(vertical)
        for row in range(len(vertical)):
            values, results = source[row * size :], target[row * size : (row + 1) * size]
            down = vertical[row], unrolled or vertical.shape[1]
            across = horizontal[row], unrolled or horizontal.shape[1]
            if fixed_point:
                separable.slide(values, results, walk, lanes, _fixed_down, down, _fixed_across, across)
            elif rounds:
                separable.slide(values, results, walk, lanes, _float_sum, down, _rounded_sum, across)
            else:
                separable.slide(values, results, walk, lanes, _float_sum, down, _float_sum, across)

    return separable_filter


@inline
def _fixed_sum(
    array: Array, start: int, offsets: Array, first: int, lanes: int, how: Any, shift: int
) -> Vector:
    weights, count = how
    centre = first + count - 1
    middle = simd.convert(simd.load(array, start + simd.item(offsets, centre), lanes), np.uint16)
    total = simd.multiply_high(middle << shift, simd.item(weights, 0))
    for tap in range(1, count):
        before = simd.convert(simd.load(array, start + simd.item(offsets, centre - tap), lanes), np.uint16)
        after = simd.convert(simd.load(array, start + simd.item(offsets, centre + tap), lanes), np.uint16)
        total += simd.multiply_high((before + after) << shift, simd.item(weights, tap))
    return total


@inline
def _fixed_down(array: Array, start: int, offsets: Array, first: int, lanes: int, how: Any) -> Vector:
    return _fixed_sum(array, start, offsets, first, lanes, how, _FRACTION)


@inline
def _fixed_across(array: Array, start: int, offsets: Array, first: int, lanes: int, how: Any) -> Vector:
    # Half a grey level to round, and the half unit that each product of both passes loses on average.
    bias = (1 << _FRACTION - 1) + how[1]
    return simd.convert(
        (_fixed_sum(array, start, offsets, first, lanes, how, 0) + bias) >> _FRACTION, np.uint8
    )


@inline
def _float_sum(array: Array, start: int, offsets: Array, first: int, lanes: int, how: Any) -> Vector:
    weights, count = how
    centre = first + count - 1
    middle = simd.convert(simd.load(array, start + simd.item(offsets, centre), lanes), np.float32)
    total = middle * simd.item(weights, 0)
    for tap in range(1, count):
        before = simd.convert(simd.load(array, start + simd.item(offsets, centre - tap), lanes), np.float32)
        after = simd.convert(simd.load(array, start + simd.item(offsets, centre + tap), lanes), np.float32)
        total = simd.multiply_add(before + after, simd.item(weights, tap), total)
    return total


@inline
def _rounded_sum(array: Array, start: int, offsets: Array, first: int, lanes: int, how: Any) -> Vector:
    return simd.convert(_float_sum(array, start, offsets, first, lanes, how) + 0.5, np.uint8)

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


def smooth(images: Array, out: Array, down: Taps, across: Taps) -> None:
    """Fills `out` from the C-contiguous NHWC `images`, which are mirrored about their outermost pixels."""
    weights = _weights(down, across, images.dtype)
    counts, working = (len(weights[0]), len(weights[1])), weights[0].dtype
    unrolled = counts[0] if counts[0] == counts[1] <= _MOST_UNROLLED_TAPS else 0
    lanes = separable.lanes_for(images.shape[2] * images.shape[3], working.itemsize, unrolled > 0)
    compiled = _kernel(images.dtype, working, lanes, unrolled)
    window = 2 * counts[0] - 1, 2 * counts[1] - 1
    separable.run(compiled, images, out, window, "reflect", working, lanes, *weights)


@functools.lru_cache(maxsize=256)
def _weights(down: Taps, across: Taps, dtype: np.dtype[Any]) -> tuple[Array, ...]:
    both = [np.array(down), np.array(across)]
    if dtype == np.uint8:
        both = [_trimmed(taps) for taps in both]
        if max(map(len, both)) <= _MOST_FIXED_TAPS:
            return tuple(_in_fixed_point(taps) for taps in both)
    # A subnormal tap would slow every product that it is in.
    return tuple(taps[taps > 1e-20].astype(np.float32) for taps in both)


def _trimmed(taps: Array) -> Array:
    beyond = 2 * np.cumsum(taps[::-1])[::-1]
    kept = taps[255 * beyond >= _NEGLIGIBLE]
    return np.asarray(kept / (2 * kept.sum() - kept[0]))


def _in_fixed_point(taps: Array) -> Array:
    scaled = np.rint(taps * 65536)
    scaled[0] = min(65535, 65536 - 2 * scaled[1:].sum())
    return np.asarray(scaled, np.uint16)


@functools.cache
def _kernel(dtype: np.dtype[Any], working: np.dtype[Any], lanes: int, unrolled: int) -> Callable[..., None]:
    arguments = *separable.arguments(dtype, working), reads(working), reads(working)
    fixed_point, rounds = working == np.uint16, dtype == np.uint8

    @kernel(*arguments, variant=f"{dtype}_{working}_{lanes}_{unrolled}")
    def separable_filter(source: Array, target: Array, walk: Any, vertical: Array, horizontal: Array) -> None:
        down, across = (vertical, unrolled or len(vertical)), (horizontal, unrolled or len(horizontal))
        if fixed_point:
            separable.slide(source, target, walk, lanes, _fixed_down, down, _fixed_across, across)
        elif rounds:
            separable.slide(source, target, walk, lanes, _float_sum, down, _rounded_sum, across)
        else:
            separable.slide(source, target, walk, lanes, _float_sum, down, _float_sum, across)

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

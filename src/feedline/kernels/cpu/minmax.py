"""The smallest or largest value in a rectangle around each pixel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import int64

from feedline.core.columns import Array
from feedline.kernels.cpu import separable, simd
from feedline.kernels.cpu.jit import inline, kernel
from feedline.kernels.cpu.simd import Vector

_LONGEST_UNROLLED = 7


def extreme(images: Array, out: Array, window: tuple[int, int], largest: bool) -> None:
    """Fills `out` from the C-contiguous NHWC `images`. Pixels beyond the image do not count."""
    _, height, width, channels = images.shape
    window = min(window[0], 2 * height - 1), min(window[1], 2 * width - 1)
    unrolled = window[0] if window[0] == window[1] <= _LONGEST_UNROLLED else 0
    lanes = separable.lanes_for(width * channels, images.itemsize, unrolled > 0)
    compiled = _kernel(images.dtype, lanes, unrolled, largest)
    separable.run(compiled, images, out, window, "edge", images.dtype, lanes, *window)


@functools.cache
def _kernel(dtype: np.dtype[Any], lanes: int, unrolled: int, largest: bool) -> Callable[..., None]:
    @kernel(*separable.arguments(dtype, dtype), int64, int64, variant=f"{dtype}_{lanes}_{unrolled}_{largest}")
    def minmax(source: Array, target: Array, walk: Any, height: int, width: int) -> None:
        down, across = (unrolled or height, largest), (unrolled or width, largest)
        separable.slide(source, target, walk, lanes, _combine, down, _combine, across)

    return minmax


@inline
def _combine(array: Array, start: int, offsets: Array, first: int, lanes: int, how: Any) -> Vector:
    count, largest = how
    best = simd.load(array, start + simd.item(offsets, first), lanes)
    for tap in range(1, count):
        values = simd.load(array, start + simd.item(offsets, first + tap), lanes)
        best = simd.maximum(values, best) if largest else simd.minimum(values, best)
    return best

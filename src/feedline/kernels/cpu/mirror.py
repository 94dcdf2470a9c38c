"""Flips. They only move values, so they are exact for every dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.jit import kernel, reads, writes

_PIXELS = 16
_MOST_VECTOR_CHANNELS = 4


def mirror(images: Array, out: Array, horizontal: Array, vertical: Array) -> None:
    """Fills `out` from the C-contiguous NHWC `images`. The two boolean arrays say how to flip each."""
    bits, channels = np.dtype(f"u{images.itemsize}"), images.shape[3]
    compiled = _kernel(bits, channels if channels <= _MOST_VECTOR_CHANNELS else 1)
    compiled(images.view(bits), out.view(bits), horizontal, vertical)


@functools.cache
def _kernel(dtype: np.dtype[Any], group: int) -> Callable[..., None]:
    lanes = _PIXELS * group

    @kernel(reads(dtype, 4), writes(dtype, 4), reads(np.bool_), reads(np.bool_), variant=f"{dtype}_{group}")
    def mirror(source: Array, target: Array, horizontal: Array, vertical: Array) -> None:
        count, height, width, channels = source.shape
        row = width * channels
        vectors, last = (row + lanes - 1) // lanes, row - lanes
        for image in range(count):
            reverses = horizontal[image]
            for y in range(height):
                from_y = height - 1 - y if vertical[image] else y
                start, place = (image * height + from_y) * row, (image * height + y) * row
                if width < _PIXELS or channels != group:
                    for x in range(width):
                        from_x = width - 1 - x if reverses else x
                        for channel in range(channels):
                            target[image, y, x, channel] = simd.item(
                                source, start + from_x * channels + channel
                            )
                    continue
                for vector in range(vectors):
                    at = min(vector * lanes, last)
                    if reverses:
                        values = simd.reverse(simd.load(source, start + last - at, lanes), group)
                    else:
                        values = simd.load(source, start + at, lanes)
                    simd.store(target, place + at, values)

    return mirror

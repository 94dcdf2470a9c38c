"""Passes in which each value of the result depends on one value of the input."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.cpu.jit import kernel, reads, writes


def scale_and_shift(images: Array, out: Array, scales: Array, offsets: Array) -> None:
    """`out[i] = images[i] * scales[i] + offsets[i]` in float32, with the bits that NumPy gives."""
    _kernel(images.dtype)(images.reshape(len(images), -1), out.reshape(len(out), -1), scales, offsets)


@functools.cache
def _kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    @kernel(reads(dtype, 2), writes(np.float32, 2), reads(np.float32), reads(np.float32), variant=str(dtype))
    def scale_and_shift(source: Array, target: Array, scales: Array, offsets: Array) -> None:
        for image in range(len(source)):
            scale, offset = scales[image], offsets[image]
            for index in range(source.shape[1]):
                target[image, index] = np.float32(source[image, index]) * scale + offset

    return scale_and_shift

"""Passes that scale each value by itself, and change the dtype and layout on the way."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.simd import Vector

PIXELS = 16
# A batch is seldom in the cache, so its memory is asked for this many values before it is written.
_AHEAD = 1024


def scale_and_shift(images: Array, out: Array, scales: Array, offsets: Array) -> None:
    """`out[i] = images[i] * scales[i] + offsets[i]` in float32, with the bits that NumPy gives."""
    _scaling_kernel(images.dtype)(images.reshape(len(images), -1), out.reshape(len(out), -1), scales, offsets)


@functools.cache
def _scaling_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    @kernel(reads(dtype, 2), writes(np.float32, 2), reads(np.float32), reads(np.float32), variant=str(dtype))
    def scale_and_shift(source: Array, target: Array, scales: Array, offsets: Array) -> None:
        for image in range(len(source)):
            scale, offset = scales[image], offsets[image]
            for index in range(source.shape[1]):
                target[image, index] = np.float32(source[image, index]) * scale + offset

    return scale_and_shift


def normalise(images: Array, out: Array, factors: Array, planar: bool) -> None:
    """Like `scale_and_shift` by channel, into float32 or float16 that is NHWC or, if `planar`, NCHW.

    `factors` is float32 of shape (2, channels): the scales and the offsets.
    """
    count, _, _, channels = images.shape
    compiled = _normalising_kernel(images.dtype, channels, out.dtype, planar)
    compiled(images.reshape(count, -1), out.reshape(-1).view(stored_as(out.dtype)), tiled(factors))


def tiled(factors: Array) -> Array:
    """Factors for a whole vector of pixels."""
    return factors[:, None].repeat(PIXELS, axis=1).reshape(2, -1)


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Numba has no float16, so kernels write its bits."""
    return np.dtype(np.uint16) if dtype == np.float16 else dtype


@functools.cache
def _normalising_kernel(
    dtype: np.dtype[Any], channels: int, result: np.dtype[Any], planar: bool
) -> Callable[..., None]:
    arguments = reads(dtype, 2), writes(stored_as(result)), reads(np.float32, 2)
    lanes, planes = PIXELS * channels, channels if planar else 1

    @kernel(*arguments, variant=f"{dtype}_{channels}_{result}_{planar}")
    def normalise(source: Array, target: Array, factors: Array) -> None:
        size = source.shape[1]
        for image in range(len(source)):
            where = target, image * size, size // planes
            normalise_run(source[image], size, factors, where, channels, lanes, planes)

    return normalise


@inline
def normalise_run(
    source: Array, size: int, factors: Array, where: Any, channels: int, lanes: int, planes: int
) -> None:
    """Normalises `size` values. `where` is the target, the place in it, and the distance between planes.

    `factors` are `tiled`. The last three are constants: `lanes` is PIXELS × `channels`, and
    `planes` is 1 or `channels`.
    """
    if size < lanes:
        scales, offsets = simd.load(factors, 0, channels), simd.load(factors, lanes, channels)
        for at in range(0, size, channels):
            _store(simd.load(source, at, channels), scales, offsets, where, at, planes)
        return
    target, place, pitch = where
    for vector in range((size + lanes - 1) // lanes):
        at = min(vector * lanes, size - lanes)
        for channel in range(channels):
            simd.prefetch(target, place + at // planes + channel * (pitch if planes > 1 else PIXELS) + _AHEAD)
        # Loaded in each turn: LLVM takes a vector of 48 floats apart to carry it into a loop.
        many_scales, many_offsets = simd.load(factors, 0, lanes), simd.load(factors, lanes, lanes)
        _store(simd.load(source, at, lanes), many_scales, many_offsets, where, at, planes)


@inline
def _store(values: Vector, scales: Vector, offsets: Vector, where: Any, at: int, planes: int) -> None:
    target, place, pitch = where
    results = simd.narrowed(simd.convert(values, np.float32) * scales + offsets, target)
    simd.store_planes(target, place + at // planes, pitch, results, planes)

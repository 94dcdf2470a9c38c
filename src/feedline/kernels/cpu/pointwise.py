"""Passes that scale each value by itself, and change the dtype and layout on the way."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import boolean

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.simd import Vector

PIXELS = simd.STREAMED
# A batch is seldom in the cache, so its memory is asked for this many values before it is written.
_AHEAD = 1024
_LARGE_BYTES = 10 << 20  # above a program's tiles, whose next step finds them in the cache


def is_large(size: int) -> bool:
    """Whether a result will have left the caches before it is used. Streaming it halves the traffic."""
    return size >= _LARGE_BYTES


def scale_and_shift(images: Array, out: Array, scales: Array, offsets: Array) -> None:
    """`out[i] = images[i] * scales[i] + offsets[i]` in float32, with the bits that NumPy gives."""
    source, factors = images.reshape(len(images), -1), np.empty((2, PIXELS), np.float32)
    _scaling_kernel(images.dtype)(source, out.reshape(-1), scales, offsets, factors, is_large(out.nbytes))


@functools.cache
def _scaling_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    arguments = reads(dtype, 2), writes(np.float32), reads(np.float32), reads(np.float32)

    @kernel(*arguments, writes(np.float32, 2), boolean, variant=str(dtype))
    def scale_and_shift(
        source: Array, target: Array, scales: Array, offsets: Array, factors: Array, streams: bool
    ) -> None:
        size = source.shape[1]
        for image in range(len(source)):
            simd.store(factors, 0, simd.splat(scales[image], PIXELS))
            simd.store(factors, PIXELS, simd.splat(offsets[image], PIXELS))
            normalise_run(source[image], size, factors, (target, image * size, size, streams), 1, PIXELS, 1)
        simd.fence()

    return scale_and_shift


def normalise(images: Array, out: Array, factors: Array, planar: bool) -> None:
    """Like `scale_and_shift` by channel, into float32 or float16 that is NHWC or, if `planar`, NCHW.

    `factors` is float32 of shape (2, channels): the scales and the offsets.
    """
    count, _, _, channels = images.shape
    compiled = _normalising_kernel(images.dtype, channels, out.dtype, planar)
    target = out.reshape(-1).view(stored_as(out.dtype))
    compiled(images.reshape(count, -1), target, tiled(factors), is_large(out.nbytes))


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
    arguments = reads(dtype, 2), writes(stored_as(result)), reads(np.float32, 2), boolean
    lanes, planes = PIXELS * channels, channels if planar else 1

    @kernel(*arguments, variant=f"{dtype}_{channels}_{result}_{planar}")
    def normalise(source: Array, target: Array, factors: Array, streams: bool) -> None:
        size = source.shape[1]
        for image in range(len(source)):
            where = target, image * size, size // planes, streams
            normalise_run(source[image], size, factors, where, channels, lanes, planes)
        simd.fence()

    return normalise


@inline
def normalise_run(
    source: Array, size: int, factors: Array, where: Any, channels: int, lanes: int, planes: int
) -> None:
    """Normalises `size` values. The kernel must end with a `simd.fence`.

    `where` is the target, the place in it, the distance between planes, and whether the result `is_large`.
    `factors` are `tiled`. The last three are constants: `lanes` is PIXELS × `channels`, and
    `planes` is 1 or `channels`.
    """
    target, place, pitch, streams = where
    if size < lanes:
        scales, offsets = simd.load(factors, 0, channels), simd.load(factors, lanes, channels)
        for at in range(0, size, channels):
            _store(simd.load(source, at, channels), scales, offsets, where, at, planes, False)
        return
    start = np.int64(target.ctypes.data) // target.itemsize + place
    streams = streams and (start | pitch | size // planes) % simd.STREAMED == 0
    for vector in range((size + lanes - 1) // lanes):
        at = min(vector * lanes, size - lanes)
        for channel in range(0 if streams else channels):
            simd.prefetch(target, place + at // planes + channel * (pitch if planes > 1 else PIXELS) + _AHEAD)
        # Loaded in each turn: LLVM takes a vector of 48 floats apart to carry it into a loop.
        many_scales, many_offsets = simd.load(factors, 0, lanes), simd.load(factors, lanes, lanes)
        _store(simd.load(source, at, lanes), many_scales, many_offsets, where, at, planes, streams)


@inline
def _store(
    values: Vector, scales: Vector, offsets: Vector, where: Any, at: int, planes: int, streams: bool
) -> None:
    target, place, pitch, _ = where
    results = simd.narrowed(simd.convert(values, np.float32) * scales + offsets, target)
    simd.store_planes(target, place + at // planes, pitch, results, planes, streams)

"""Brightness, contrast, saturation and hue. Blends of uint8 are rounded down, as in torchvision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.adjustments import (
    BLUE_SHARE,
    BRIGHTNESS,
    CONTRAST,
    GREEN_SHARE,
    HUE,
    RED_SHARE,
    SATURATION,
)
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.scratch import scratch
from feedline.kernels.cpu.simd import Vector

_PIXELS = 16
Colour = tuple[Vector, Vector, Vector]


def adjust(images: Array, out: Array, kinds: Array, amounts: Array) -> None:
    """Fills `out` from the C-contiguous NHWC `images`, after each one's row of adjustments.

    Kinds other than these four are passed over.
    """
    count, _, _, channels = images.shape
    _kernel(images.dtype, channels)(
        images.reshape(count, -1),
        out.reshape(count, -1),
        np.ascontiguousarray(kinds, np.int64),
        np.ascontiguousarray(amounts, np.float32),
        scratch("colours", images[0].size + _PIXELS * channels, images.dtype),
    )


@functools.cache
def _kernel(dtype: np.dtype[Any], channels: int) -> Callable[..., None]:
    in_bytes, lanes, is_grey = dtype == np.uint8, _PIXELS * channels, channels == 1
    green, blue, last, white = (
        min(1, channels - 1),
        min(2, channels - 1),
        channels - 1,
        255 if in_bytes else 1,
    )
    tables = reads(np.int64, 2), reads(np.float32, 2)

    @kernel(reads(dtype, 2), writes(dtype, 2), *tables, writes(dtype), variant=f"{dtype}_{channels}")
    def adjust_colours(source: Array, target: Array, kinds: Array, amounts: Array, work: Array) -> None:
        count, size = source.shape
        for image in range(count):
            for at in range(size):
                simd.put(work, at, simd.item(source, image * size + at))
            for step in range(kinds.shape[1]):
                kind, amount, mean = kinds[image, step], amounts[image, step], 0.0
                if not BRIGHTNESS <= kind <= (CONTRAST if is_grey else HUE):
                    continue
                if kind == CONTRAST:
                    simd.store(work, size, simd.convert(simd.splat(np.int16(0), lanes), work))
                    totals = simd.splat(0.0, _PIXELS)
                    for at in range(0, size, lanes):
                        planes = simd.load_planes(work, at, _PIXELS, channels)
                        luma = _luma(_floats(planes[0], planes[green], planes[blue]), in_bytes)
                        totals += simd.convert(luma, np.float64)
                    mean = simd.total(totals) * channels / size
                    mean = int(mean + 0.5) if in_bytes else mean
                for at in range(0, size, lanes):
                    planes = simd.load_planes(work, at, _PIXELS, channels)
                    colour = _floats(planes[0], planes[green], planes[blue])
                    if kind == HUE:
                        r, g, b = _turned(colour, amount, 0.5 if in_bytes else 0.0)
                    elif kind == SATURATION and amount == 0:  # luma needs no white, so it is not clipped
                        r = g = b = _luma(colour, in_bytes)
                    else:
                        base = (
                            _luma(colour, in_bytes)
                            if kind == SATURATION
                            else simd.splat(np.float32(mean), _PIXELS)
                        )
                        r, g, b = _blended(colour, base, amount, white)
                    pixels = simd.convert(r, work), simd.convert(g, work), simd.convert(b, work), planes[last]
                    simd.store(work, at, simd.pick(simd.interleave(pixels), 4, 0, channels))
            for at in range(size):
                simd.put(target, image * size + at, simd.item(work, at))

    return adjust_colours


def to_one_channel(images: Array, out: Array) -> None:
    """The first channel that `adjust` would give at a saturation of 0, without making the others."""
    channels, pixels, count = images.shape[3], images.reshape(-1), out.size
    if channels == 1:
        out[...] = images
    elif count < _PIXELS:
        lumas = np.empty(_PIXELS, out.dtype)
        _luma_kernel(images.dtype, channels)(np.resize(pixels, _PIXELS * channels), lumas)
        out.flat[:] = lumas[:count]
    else:
        _luma_kernel(images.dtype, channels)(pixels, out.reshape(-1))


@functools.cache
def _luma_kernel(dtype: np.dtype[Any], channels: int) -> Callable[..., None]:
    in_bytes = dtype == np.uint8

    @kernel(reads(dtype), writes(dtype), variant=f"{dtype}_{channels}")
    def lumas(source: Array, target: Array) -> None:
        for vector in range((len(target) + _PIXELS - 1) // _PIXELS):
            at = min(vector * _PIXELS, len(target) - _PIXELS)
            planes = simd.load_planes(source, at * channels, _PIXELS, channels)
            luma = _luma(_floats(planes[0], planes[1], planes[2]), in_bytes)
            simd.store(target, at, simd.convert(luma, target))

    return lumas


@inline
def _floats(red: Vector, green: Vector, blue: Vector) -> Colour:
    return simd.convert(red, np.float32), simd.convert(green, np.float32), simd.convert(blue, np.float32)


@inline
def _floor(values: Vector) -> Vector:
    """Of values that are not negative."""
    return simd.convert(simd.convert(values, np.int32), np.float32)


@inline
def _luma(colour: Colour, rounds: bool) -> Vector:
    red, green, blue = colour
    luma = red * RED_SHARE + green * GREEN_SHARE + blue * BLUE_SHARE
    return _floor(luma + 0.5) if rounds else luma


@inline
def _blended(colour: Colour, base: Vector, factor: float, white: int) -> Colour:
    red, green, blue = colour
    return (
        _blend(red, base, factor, white),
        _blend(green, base, factor, white),
        _blend(blue, base, factor, white),
    )


@inline
def _blend(values: Vector, base: Vector, factor: float, white: int) -> Vector:
    return simd.minimum(simd.maximum(base + (values - base) * factor, 0), white)


@inline
def _turned(colour: Colour, turns: float, rounding: float) -> Colour:
    """Moves HSV's hue, which leaves the largest and the smallest channel as they are."""
    red, green, blue = colour
    value = simd.maximum(simd.maximum(red, green), blue)
    chroma = value - simd.minimum(simd.minimum(red, green), blue)
    unless_red = simd.where_positive(value - green, red - green + chroma * 4, blue - red + chroma * 2)
    sixths = simd.where_positive(value - red, unless_red, green - blue) / simd.maximum(chroma, 1e-30)
    sixths, value = sixths + (6 * turns + 6), value + rounding
    return (
        value - chroma * _dip(sixths + 5),
        value - chroma * _dip(sixths + 3),
        value - chroma * _dip(sixths + 1),
    )


@inline
def _dip(sixths: Vector) -> Vector:
    within = sixths - _floor(sixths * (1 / 6)) * 6
    return simd.minimum(simd.maximum(simd.minimum(within, 4 - within), 0), 1)

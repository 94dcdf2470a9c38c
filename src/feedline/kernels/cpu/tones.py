"""Sharpness, posterising, solarising, stretching and equalising, as in Pillow's ImageEnhance and ImageOps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import int64

from feedline.core.columns import Array
from feedline.kernels.adjustments import AUTOCONTRAST, EQUALIZE, POSTERIZE, SHARPNESS, SOLARIZE
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.scratch import scratch

_LEVELS = 256


def adjust(images: Array, out: Array, kinds: Array, amounts: Array) -> None:
    """Makes one adjustment to each C-contiguous NHWC image, in `out`, which must start as their copy.

    Kinds other than these five are passed over.
    """
    count, _, width, channels = images.shape
    source, target = images.reshape(count, -1), out.reshape(count, -1)
    counts = scratch("levels", channels * _LEVELS, np.int64)
    _kernel(images.dtype, channels)(source, target, width, kinds, amounts.astype(np.float32), counts)
    if channels == 4:
        out[..., 3] = images[..., 3]


@functools.cache
def _kernel(dtype: np.dtype[Any], channels: int) -> Callable[..., None]:
    in_bytes = dtype == np.uint8
    arguments = reads(dtype, 2), writes(dtype, 2), int64, reads(np.int64), reads(np.float32), writes(np.int64)

    @kernel(*arguments, variant=f"{dtype}_{channels}")
    def adjust_tones(
        source: Array, target: Array, width: int, kinds: Array, amounts: Array, counts: Array
    ) -> None:
        for image in range(len(source)):
            values, out, kind, amount = source[image], target[image], kinds[image], amounts[image]
            if kind == SHARPNESS:
                _sharpen(values, out, width * channels, channels, amount, in_bytes)
            elif kind == POSTERIZE:
                _posterize(values, out, int(amount), in_bytes)
            elif kind == SOLARIZE:
                white = _white(in_bytes)
                for at in range(len(values)):
                    value = np.float32(simd.item(values, at))
                    _put(out, at, white - value if value >= amount * white else value, in_bytes)
            elif kind == AUTOCONTRAST and not in_bytes:
                _stretch_floats(values, out, channels)
            elif kind in (AUTOCONTRAST, EQUALIZE):
                _remap(values, out, channels, counts, kind == EQUALIZE, in_bytes)

    return adjust_tones


@inline
def _white(in_bytes: bool) -> Any:
    return np.float32(255 if in_bytes else 1)


@inline
def _put(out: Array, at: int, value: Any, in_bytes: bool) -> None:
    if in_bytes:
        simd.put(out, at, np.int32(value))
    else:
        simd.put(out, at, value)


@inline
def _three(values: Array, at: int, channels: int) -> Any:
    left, right = np.float32(simd.item(values, at - channels)), np.float32(simd.item(values, at + channels))
    return left + np.float32(simd.item(values, at)) + right


@inline
def _sharpen(values: Array, out: Array, row: int, channels: int, factor: Any, in_bytes: bool) -> None:
    """Blends with a 3×3 average in which the centre counts five times. The outermost pixels stay."""
    for start in range(row, len(values) - row, row):
        for at in range(start + channels, start + row - channels):
            value = np.float32(simd.item(values, at))
            around = _three(values, at - row, channels) + _three(values, at, channels)
            smooth = (around + _three(values, at + row, channels) + np.float32(4) * value) * np.float32(
                1 / 13
            )
            if in_bytes:
                smooth = np.float32(np.int32(smooth + np.float32(0.5)))
            _put(
                out,
                at,
                min(max(smooth + factor * (value - smooth), np.float32(0)), _white(in_bytes)),
                in_bytes,
            )


@inline
def _posterize(values: Array, out: Array, bits: int, in_bytes: bool) -> None:
    levels = np.float32(1 << bits)
    step = np.float32(_LEVELS if in_bytes else 1) / levels
    for at in range(len(values)):
        level = min(max(np.float32(simd.item(values, at)) / step, np.float32(0)), levels - np.float32(1))
        _put(out, at, np.float32(np.int32(level)) * step, in_bytes)


@inline
def _stretch_floats(values: Array, out: Array, channels: int) -> None:
    for channel in range(channels):
        low = high = simd.item(values, channel)
        for at in range(channel, len(values), channels):
            low, high = min(low, simd.item(values, at)), max(high, simd.item(values, at))
        if low < high:
            for at in range(channel, len(values), channels):
                simd.put(out, at, (simd.item(values, at) - low) / (high - low))


@inline
def _level(value: Any, in_bytes: bool) -> int:
    # The mask keeps a NaN within the table.
    return int(value) if in_bytes else int(min(max(value * np.float32(255.999), 0), 255)) & 255


@inline
def _remap(values: Array, out: Array, channels: int, table: Array, equalizes: bool, in_bytes: bool) -> None:
    """Counts each channel's levels in `table`, turns the counts into new levels, and looks those up."""
    for entry in range(len(table)):
        table[entry] = 0
    for at in range(0, len(values), channels):
        for channel in range(channels):
            entry = channel * _LEVELS + _level(simd.item(values, at + channel), in_bytes)
            simd.put(table, entry, simd.item(table, entry) + 1)
    for first in range(0, len(table), _LEVELS):
        low, high = 0, _LEVELS - 1
        while not table[first + low]:
            low += 1
        while not table[first + high]:
            high -= 1
        step = (len(values) // channels - table[first + high]) // 255
        below = step // 2
        for level in range(_LEVELS):
            new = level
            if equalizes and step:
                new = below // step
            elif not equalizes and low < high:
                new = (level - low) * 255 // (high - low)
            below += table[first + level]
            table[first + level] = min(max(new, 0), 255)
    for at in range(0, len(values), channels):
        for channel in range(channels):
            new = simd.item(table, channel * _LEVELS + _level(simd.item(values, at + channel), in_bytes))
            if in_bytes:
                simd.put(out, at + channel, new)
            else:
                simd.put(out, at + channel, np.float32(new) / np.float32(255))

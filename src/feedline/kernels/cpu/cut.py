"""Crops, pads, nearest resizes and quarter turns. They only move values, so any dtype will do."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numba import int64

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline, routine
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.scratch import scratch
from feedline.kernels.frames import EXTENT, LENGTH, OFFSET, RESIZED, START

# np.pad's names for what lies beyond the image.
FILLS = "constant", "edge", "reflect", "symmetric"
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC = range(4)
_COPIED = 32
_TILE = 32


def cut(sources: Array, frames: Array, targets: Array, fill: str, pixel: Array) -> None:
    """Writes what each frame keeps of its source, an `(address, height, width)`, to its target address.

    `pixel` holds the bytes of one pixel of constant fill. Frames are not flipped.
    """
    most = int(frames[:, :, EXTENT].max())
    indices = scratch("indices", 2 * most, np.int64).reshape(2, most)
    _cutting_kernel(_unit(len(pixel)))(sources, frames, targets, FILLS.index(fill), pixel, indices)


def _unit(size: int) -> int:
    """How many bytes of a pixel to copy at once."""
    return next(unit for unit in (16, 12, 8, 4, 3, 2, 1) if size % unit == 0)


@functools.cache
def _cutting_kernel(unit: int) -> Callable[..., None]:
    tables = reads(np.int64, 2), reads(np.int64, 3), reads(np.int64)

    @kernel(*tables, int64, reads(np.uint8), writes(np.int64, 2), variant=str(unit))
    def cut(sources: Array, frames: Array, targets: Array, fill: int, pixel: Array, indices: Array) -> None:
        size, rows, columns = len(pixel), indices[0], indices[1]
        for image in range(len(frames)):
            down, across = frames[image, 0], frames[image, 1]
            height, width, source_row = down[EXTENT], across[EXTENT], sources[image, 2] * size
            source = simd.array_at(sources[image, 0], sources[image, 1] * source_row, np.uint8)
            target = simd.array_at(targets[image], height * width * size, np.uint8)
            _find_sources(down, fill, source_row, rows)
            _find_sources(across, fill, size, columns)
            if across[LENGTH] != across[RESIZED] and size == unit:
                # A frame that resizes does not pad, so every pixel has a source.
                for y in range(height):
                    start, place = simd.item(rows, y), y * width * unit
                    for x in range(width):
                        values = simd.load(source, start + simd.item(columns, x), unit)
                        simd.store(target, place + x * unit, values)
                continue
            # The columns that lie side by side in the source too.
            first, last = max(0, -across[OFFSET]), min(width, across[LENGTH] - across[OFFSET])
            if across[LENGTH] != across[RESIZED] or (last - first) * size < _COPIED:
                first = last = 0
            for y in range(height):
                start, place = simd.item(rows, y), y * width * size
                skipped = 0
                if start >= 0 and last:
                    skipped = last - first
                    _copy(
                        source,
                        start + simd.item(columns, first),
                        target,
                        place + first * size,
                        skipped * size,
                    )
                for number in range(width - skipped):
                    x = number if number < first else number + skipped
                    column, at = simd.item(columns, x), 0
                    while at < size:
                        if start | column < 0:
                            simd.store(target, place + x * size + at, simd.load(pixel, at, unit))
                        else:
                            simd.store(
                                target, place + x * size + at, simd.load(source, start + column + at, unit)
                            )
                        at += unit

    return cut


@inline
def _copy(source: Array, start: int, target: Array, place: int, size: int) -> None:
    for vector in range((size + _COPIED - 1) // _COPIED):
        at = min(vector * _COPIED, size - _COPIED)
        simd.store(target, place + at, simd.load(source, start + at, _COPIED))


@routine
def _find_sources(axis: Array, fill: int, step: int, offsets: Array) -> None:
    """The offset of each result's source along an axis, or -1 for the constant."""
    length = axis[LENGTH]
    if length != axis[RESIZED]:
        # Added up as in Pillow, so that positions on a boundary fall to the same side.
        scale = length / axis[RESIZED]
        position = scale / 2
        for index in range(-axis[OFFSET], axis[EXTENT]):
            if index >= 0:
                offsets[index] = (axis[START] + min(length - 1, int(position))) * step
            position += scale
        return
    for index in range(axis[EXTENT]):
        at = axis[OFFSET] + index
        if not 0 <= at < length:
            if fill == _CONSTANT:
                offsets[index] = -1
                continue
            if fill == _EDGE or length == 1:
                at = 0 if at < 0 else length - 1
            else:
                repeats_edge = fill == _SYMMETRIC
                period = 2 * (length - 1 + repeats_edge)
                at = min(at % period, period - repeats_edge - at % period)
        offsets[index] = (axis[START] + at) * step


def gather(view: Array, address: int) -> None:
    """Writes a view of a C-contiguous HWC image to an address. Its rows and columns may run any way."""
    height, width, channels = view.shape
    _gathering_kernel(channels * view.itemsize)(view.ctypes.data, *view.strides[:2], address, height, width)


@functools.cache
def _gathering_kernel(size: int) -> Callable[..., None]:
    @kernel(*[int64] * 6, variant=str(size))
    def gather(start: int, down: int, across: int, address: int, height: int, width: int) -> None:
        target = simd.array_at(address, height * width * size, np.uint8)
        # In tiles, since a turn reads down the columns.
        for top in range(0, height, _TILE):
            for left in range(0, width, _TILE):
                for y in range(top, min(height, top + _TILE)):
                    for x in range(left, min(width, left + _TILE)):
                        source = simd.array_at(start + y * down + x * across, size, np.uint8)
                        simd.store(target, (y * width + x) * size, simd.load(source, 0, size))

    return gather

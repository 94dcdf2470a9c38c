"""Puts a colour, or a part of the previous image in the batch, into each image."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import boolean, int64

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.jit import kernel, reads, writes


def fill(images: Array, boxes: Array, pixel: Array) -> None:
    """Fills a `(top, left, height, width)` of each C-contiguous NHWC image in place."""
    row = np.tile(pixel, images.shape[2]).view(np.uint8)
    _paste(row[None, None], _rows_of_bytes(images), boxes, pixel.nbytes, True)


def paste_previous(images: Array, out: Array, boxes: Array) -> None:
    """Copies each box to `out` from the image before, or for the first from the last."""
    _paste(_rows_of_bytes(images), _rows_of_bytes(out), boxes, images.shape[3] * images.itemsize, False)


def _rows_of_bytes(images: Array) -> Array:
    return images.reshape(*images.shape[:2], -1).view(np.uint8)


@kernel(reads(np.uint8, 3), writes(np.uint8, 3), reads(np.int64, 2), int64, boolean)
def _paste(source: Array, target: Array, boxes: Array, pixel: int, is_one_row: bool) -> None:
    count, height, row = target.shape
    for image in range(count):
        previous, left = (image + count - 1) % count, boxes[image, 1] * pixel
        for y in range(boxes[image, 0], boxes[image, 0] + boxes[image, 2]):
            start = left if is_one_row else (previous * height + y) * row + left
            place = (image * height + y) * row + left
            for at in range(boxes[image, 3] * pixel):
                simd.put(target, place + at, simd.item(source, start + at))


def blend_with_previous(images: Array, out: Array, shares: Array) -> None:
    """`out[i] = shares[i] * images[i] + (1 - shares[i]) * images[i - 1]`, rounded for uint8."""
    _blending_kernel(images.dtype)(images.reshape(len(images), -1), out.reshape(len(out), -1), shares)


@functools.cache
def _blending_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    rounds = dtype == np.uint8

    @kernel(reads(dtype, 2), writes(dtype, 2), reads(np.float32), variant=str(dtype))
    def blend(source: Array, target: Array, shares: Array) -> None:
        count, size = source.shape
        for image in range(count):
            own, other = shares[image], np.float32(1) - shares[image]
            # An image that keeps all of itself must not catch a NaN from its neighbour.
            previous = (image + count - 1) % count if other else image
            for at in range(size):
                first, second = simd.item(source, image * size + at), simd.item(source, previous * size + at)
                value = np.float32(first) * own + np.float32(second) * other
                simd.put(target, image * size + at, np.int32(value + np.float32(0.5)) if rounds else value)

    return blend

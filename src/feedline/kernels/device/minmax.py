"""The smallest or largest value in a rectangle around each pixel."""

from __future__ import annotations

import functools

import torch

from feedline.core.tensors import Tensor
from feedline.kernels.device.common import padded


def extreme(images: Tensor, out: Tensor, window: tuple[int, int], largest: bool) -> None:
    for axis, size in enumerate(window, 1):
        side = images.shape[axis]
        size = min(size, 2 * side - 1)
        wide = padded(images, axis, size // 2, (size - 1) // 2, "edge")
        shifts = [wide.narrow(axis, start, side) for start in range(size)]
        images = functools.reduce(torch.maximum if largest else torch.minimum, shifts)
    out.copy_(images)

"""The smallest or largest value in a rectangle around each pixel."""

from __future__ import annotations

import functools

import torch

from feedline.core.tensors import Tensor
from feedline.kernels.device.common import padded, uses_triton


def extreme(images: Tensor, out: Tensor, window: tuple[int, int], largest: bool) -> None:
    sizes = [min(size, 2 * side - 1) for size, side in zip(window, images.shape[1:])]
    if uses_triton(images):
        from feedline.kernels.device import triton_filter

        halfway = torch.empty_like(out)
        for axis, size, source, target in zip((1, 2), sizes, (images, halfway), (halfway, out)):
            triton_filter.extreme(source, target, axis, size // 2, (size - 1) // 2, largest)
        return
    for axis, size in enumerate(sizes, 1):
        side = images.shape[axis]
        wide = padded(images, axis, size // 2, (size - 1) // 2, "edge")
        shifts = [wide.narrow(axis, start, side) for start in range(size)]
        images = functools.reduce(torch.maximum if largest else torch.minimum, shifts)
    out.copy_(images)

"""Resizing with a separable filter. uint8 goes through the CPU kernel's fixed-point steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedline.core import tensors
from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device import pointwise
from feedline.kernels.device.common import uses_triton
from feedline.kernels.device.transfer import upload_array
from feedline.kernels.frames import EXTENT, FLIPPED, FRACTION_BITS, LENGTH, OFFSET, RESIZED, START


def resample(
    images: Tensor | Sequence[Tensor],
    frames: Array,
    is_cubic: bool,
    antialias: bool,
    normalising: tuple[Array, np.dtype[Any], bool] | None = None,
) -> Tensor | list[Tensor]:
    """What each frame keeps of its image: one tensor if they are of one size, and else a list."""
    first = images[0]
    factors, dtype, planar = normalising or (None, tensors.numpy_dtype(first), False)
    sizes, channels = frames[:, :, EXTENT], first.shape[2]
    counts = sizes.prod(axis=1) * channels
    flat = first.new_empty(int(counts.sum()), dtype=tensors.torch_dtype(dtype))
    # As on the CPU, which follows Pillow.
    shrinks = frames[:, :, LENGTH] - frames[:, :, RESIZED]
    down_first = (shrinks[:, 0] > np.maximum(0, 2 * shrinks[:, 1])) & (
        is_cubic and first.dtype == torch.uint8
    )

    def shape(size: Array) -> list[int]:
        return [channels, *size.tolist()] if planar else [*size.tolist(), channels]

    is_dense = bool((sizes == sizes[0]).all())
    if uses_triton(first):
        from feedline.kernels.device import triton_resample

        triton_resample.resample(images, frames, down_first, flat, is_cubic, antialias, factors, planar)
    else:
        is_one_batch = torch.is_tensor(images) and is_dense and len(set(down_first)) == 1
        batches, start = [images] if is_one_batch else [image[None] for image in images], 0
        for row, batch in enumerate(batches):
            some = slice(row, row + len(batch))
            for axis in (0, 1) if down_first[row] else (1, 0):
                batch = _along(batch, axis + 1, *_taps(frames[some, axis], is_cubic, antialias))
            out = flat[start : (start := start + int(counts[some].sum()))].view(-1, *shape(sizes[row]))
            if factors is None:
                out.copy_(batch)
            else:
                pointwise.normalise(batch, out, factors, planar)
    if is_dense:
        return flat.view(-1, *shape(sizes[0]))
    return [part.view(shape(size)) for part, size in zip(flat.split(counts.tolist()), sizes)]


def _taps(axes: Array, is_cubic: bool, antialias: bool) -> tuple[Array, Array]:
    """Sources and weights, of shape (taps, images, results), from one axis of each frame."""
    start, length, resized, offset, flipped = (
        axes[:, at, None] for at in (START, LENGTH, RESIZED, OFFSET, FLIPPED)
    )
    index = np.arange(axes[0, EXTENT])
    position, scale = offset + np.where(flipped, index[::-1], index), length / resized
    stretch = np.maximum(1.0, scale * antialias)
    reach, centre = stretch * (1 + is_cubic), (position + 0.5) * scale
    first = np.where(length == resized, position, np.maximum(0, (centre - reach + 0.5).astype(np.int64)))
    last = np.where(
        length == resized, position + 1, np.minimum(length, (centre + reach + 0.5).astype(np.int64))
    )
    sources = first + np.arange((last - first).max())[:, None, None]
    x = np.abs((sources - centre + 0.5) * (1 / stretch))
    if is_cubic:
        far = np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0)
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    else:
        weights = np.maximum(0, 1 - x)
    weights *= sources < last
    return start + np.minimum(sources, last - 1), weights / weights.sum(axis=0)


def _along(images: Tensor, axis: int, sources: Array, weights: Array) -> Tensor:
    in_bytes = images.dtype == torch.uint8
    if in_bytes:
        weights = (weights * (1 << FRACTION_BITS) + np.copysign(0.5, weights)).astype(np.int32)
    lines = images.transpose(1, axis)
    which = torch.arange(len(images), device=images.device)[:, None]
    factors = upload_array(weights if in_bytes else weights.astype(np.float32), images.device)[
        ..., None, None
    ]
    total: Tensor = 1 << FRACTION_BITS - 1 if in_bytes else 0
    for source, factor in zip(upload_array(sources, images.device), factors):
        total = total + lines[which, source] * factor
    return ((total >> FRACTION_BITS).clamp(0, 255).to(torch.uint8) if in_bytes else total).transpose(1, axis)

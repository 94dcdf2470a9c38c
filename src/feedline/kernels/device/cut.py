"""Crops, pads and nearest resizes. They only move values, so any dtype will do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.common import movable, pixels_at
from feedline.kernels.device.transfer import upload_array
from feedline.kernels.frames import EXTENT, LENGTH, OFFSET, RESIZED, START


def cut(images: Tensor | Sequence[Tensor], frames: Array, fill: str, pixel: Array) -> Tensor | list[Tensor]:
    """What each frame keeps of its image. `pixel` is the constant fill. Frames are not flipped."""
    if not torch.is_tensor(images) or (frames[:, :, EXTENT] != frames[0, :, EXTENT]).any():
        return [cut(image[None], frame[None], fill, pixel)[0] for image, frame in zip(images, frames)]
    batch: Tensor = images
    sources = [_sources(frames[:, axis], fill) for axis in (0, 1)]
    rows, columns = (
        upload_array(sources[0][:, :, None], batch.device),
        upload_array(sources[1][:, None], batch.device),
    )
    values = pixels_at(movable(batch), rows, columns)
    if min(sources[0].min(), sources[1].min()) < 0:
        outside = ((rows < 0) | (columns < 0))[..., None]
        values = torch.where(outside, movable(upload_array(pixel, batch.device)), values)
    return values.contiguous().view(batch.dtype)


def _sources(axes: Array, fill: str) -> Array:
    """For each image, the source of each result along an axis, or -1 for the constant."""
    start, length, resized, offset = (axes[:, at, None] for at in (START, LENGTH, RESIZED, OFFSET))
    wanted = offset + np.arange(axes[0, EXTENT])
    if (length != resized).any():
        # Added up as in Pillow, so that positions on a boundary fall to the same side.
        steps = (length / resized).repeat(wanted.max() + 1, axis=1)
        steps[:, 0] /= 2
        positions = np.take_along_axis(steps.cumsum(axis=1), wanted, axis=1)
        return np.asarray(start + np.minimum(length - 1, positions.astype(np.int64)))
    if fill == "constant":
        return np.where((wanted >= 0) & (wanted < length), start + wanted, -1)
    if fill == "edge":
        return np.asarray(start + np.clip(wanted, 0, length - 1))
    repeats_edge = int(fill == "symmetric")
    period = np.maximum(1, 2 * (length - 1 + repeats_edge))
    return np.asarray(start + np.minimum(wanted % period, period - repeats_edge - wanted % period))

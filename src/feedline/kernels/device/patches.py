"""Puts a colour, or a part of the previous image in the batch, into each image."""

from __future__ import annotations

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.common import movable, per_image, store_rounded
from feedline.kernels.device.transfer import upload_array


def fill(images: Tensor, boxes: Array, pixel: Array) -> None:
    _paste(movable(upload_array(pixel, images.device)), images, boxes)


def paste_previous(images: Tensor, out: Tensor, boxes: Array) -> None:
    _paste(movable(images).roll(1, 0), out, boxes)


def _paste(source: Tensor, out: Tensor, boxes: Array) -> None:
    """`boxes` are `(top, left, height, width)`."""
    within = []
    for axis in (0, 1):
        beyond_corner = np.arange(out.shape[axis + 1]) - boxes[:, axis, None]
        within.append(
            upload_array((beyond_corner >= 0) & (beyond_corner < boxes[:, axis + 2, None]), out.device)
        )
    inside = within[0][:, :, None, None] & within[1][:, None, :, None]
    movable(out).copy_(torch.where(inside, source, movable(out)))


def blend_with_previous(images: Tensor, out: Tensor, shares: Array) -> None:
    own = per_image(shares, images)
    # An image that keeps all of itself must not catch a NaN from its neighbour.
    store_rounded(out, torch.where(own == 1, images, images * own + images.roll(1, 0) * (1 - own)))

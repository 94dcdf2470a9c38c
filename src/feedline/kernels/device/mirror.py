"""Flips, chosen for each image."""

from __future__ import annotations

import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.common import movable, per_image


def mirror(images: Tensor, out: Tensor, horizontal: Array, vertical: Array) -> None:
    values = movable(images)
    for axis, chosen in ((2, horizontal), (1, vertical)):
        if chosen.any():
            values = torch.where(per_image(chosen, images), values.flip(axis), values)
    movable(out).copy_(values)

"""Scales, offsets and casts."""

from __future__ import annotations

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.transfer import upload_array


def scale_and_shift(images: Tensor, out: Tensor, scales: Array, offsets: Array) -> None:
    _fill(out, images, np.stack([scales, offsets]).reshape(2, -1, 1, 1, 1))


def normalise(images: Tensor, out: Tensor, factors: Array, planar: bool) -> None:
    _fill(out.permute(0, 2, 3, 1) if planar else out, images, factors)


def _fill(out: Tensor, images: Tensor, factors: Array) -> None:
    scales, offsets = upload_array(factors, images.device)
    out.copy_(torch.addcmul(offsets, images.float(), scales))

"""Scales, offsets and casts."""

from __future__ import annotations

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.transfer import upload_constant


def scale_and_shift(images: Tensor, out: Tensor, scales: Array, offsets: Array) -> None:
    factors = np.stack([scales, offsets])
    are_alike = (factors == factors[:, :1]).all()
    _fill(out, images, factors[:, : 1 if are_alike else None, None, None, None])


def normalise(images: Tensor, out: Tensor, factors: Array, planar: bool) -> None:
    if images.is_cpu and not planar:  # torch's loops would otherwise be vectorised over one pixel
        factors = np.repeat(factors[:, None], images.shape[2], axis=1)
    _fill(out.permute(0, 2, 3, 1) if planar else out, images, factors)


def _fill(out: Tensor, images: Tensor, factors: Array) -> None:
    scales, offsets = upload_constant(factors, images.device)
    if images.requires_grad or images.dtype not in (torch.uint8, torch.float32):
        out.copy_(torch.addcmul(offsets, images.float(), scales))
    else:
        # On the CPU, torch would cast into a temporary tensor.
        is_cast_first = images.is_cpu and out.dtype == torch.float32
        torch.addcmul(offsets, out.copy_(images) if is_cast_first else images, scales, out=out)

"""What the portable image kernels share.

They use only gathers and elementwise arithmetic. Convolutions and matrix products would lose precision under
autocast or TF32, and would spread a NaN through weights of zero.
"""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import Any

import numpy as np
import torch

from feedline.core.tensors import Tensor
from feedline.kernels.device.transfer import upload_array

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def uses_triton(images: Tensor) -> bool:
    """Triton's kernels record no gradient. Its interpreter runs them on the CPU."""
    has_device = images.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return has_device and not images.requires_grad and _has_triton()


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def per_image(values: Any, images: Tensor, dtype: Any = None) -> Tensor:
    """A value for each image, shaped to broadcast over NHWC."""
    return upload_array(np.asarray(values, dtype).reshape(-1, 1, 1, 1), images.device)


def movable(images: Tensor) -> Tensor:
    """A view that torch can index and select in, which it cannot with wide unsigned types."""
    is_unsigned = not images.dtype.is_signed and images.dtype != torch.bool
    return images.view(_INTEGERS[images.element_size()]) if is_unsigned else images


def store_rounded(out: Tensor, values: Tensor) -> None:
    out.copy_(values + 0.5 if out.dtype == torch.uint8 else values)


def padded(images: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    """As `np.pad` does it, along one axis."""
    sources = np.pad(np.arange(images.shape[axis]), (before, after), mode)
    return images.index_select(axis, upload_array(sources, images.device))


def pixels_at(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`rows` and `columns` broadcast to (images, height, width)."""
    return images[torch.arange(len(images), device=images.device)[:, None, None], rows, columns]

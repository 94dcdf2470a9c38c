"""Affine warps: bilinear for images, nearest for masks."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.common import movable, pixels_at, store_rounded, uses_triton
from feedline.kernels.device.transfer import upload_array

# In a longer side, float32 positions would be off by enough to show in uint8.
_LONGEST_FLOAT32_SIDE = 2048


def bilinear(images: Tensor, out: Tensor, matrices: Array, fill: str, fill_value: float) -> None:
    _, height, width, _ = images.shape
    if uses_triton(images):
        from feedline.kernels.device import triton_warp

        triton_warp.bilinear(images, out, matrices, fill, fill_value, _is_large(images))
        return
    wanted_x, wanted_y = _positions(images, matrices)
    x, y = _inside(wanted_x, width, fill), _inside(wanted_y, height, fill)
    left, top = x.long(), y.long()
    right, bottom = (left + 1).clamp(max=width - 1), (top + 1).clamp(max=height - 1)
    rightward, downward = (x - left).float()[..., None], (y - top).float()[..., None]
    above, below = (
        _mix(pixels_at(images, row, left), pixels_at(images, row, right), rightward) for row in (top, bottom)
    )
    values = _mix(above, below, downward)
    if fill == "constant":
        overlaps = [(1 - beyond.abs()).clamp(min=0) for beyond in (wanted_x - x, wanted_y - y)]
        cover = (overlaps[0] * overlaps[1]).float()[..., None]
        # Selected, not weighted by zero, since either side may be NaN.
        values = torch.where(cover > 0, cover * values, 0) + torch.where(
            cover < 1, (1 - cover) * fill_value, 0
        )
    store_rounded(out, values)


def nearest(masks: Tensor, out: Tensor, matrices: Array, fill: str, fill_value: Array | None) -> None:
    _, height, width, _ = masks.shape
    x, y = _positions(masks, matrices)
    rows, columns = ((_inside(at, side, fill) + 0.5).long() for at, side in ((y, height), (x, width)))
    values = pixels_at(movable(masks), rows, columns)
    if fill == "constant" or fill_value is not None:
        outside = ((x - (width - 1) / 2).abs() > width / 2) | ((y - (height - 1) / 2).abs() > height / 2)
        label = (
            values.new_zeros(()) if fill_value is None else movable(upload_array(fill_value, masks.device))
        )
        values = torch.where(outside[..., None], label, values)
    movable(out).copy_(values)


def _is_large(images: Tensor) -> bool:
    return bool(max(images.shape[1:3]) > _LONGEST_FLOAT32_SIDE)


def _positions(images: Tensor, matrices: Array) -> list[Tensor]:
    """The x and y that each pixel comes from, rounded as on the CPU so that masks pick the same pixel."""
    _, height, width, _ = images.shape
    wide: Any = np.float32 if images.device.type == "mps" else np.float64  # MPS has no float64
    real = wide if _is_large(images) else np.float32
    starts = matrices[1::3, :, None] * np.arange(height) + matrices[2::3, :, None]
    table = upload_array(np.dstack([matrices[::3], starts]).astype(real).astype(wide), images.device)
    xs = torch.arange(width, dtype=table.dtype, device=images.device)
    return list((table[:, :, :1, None] * xs + table[:, :, 1:, None]).to(getattr(torch, real.__name__)))


def _inside(positions: Tensor, side: int, fill: str) -> Tensor:
    if fill == "reflect":
        from_edge = positions + 0.5
        positions = (from_edge - (from_edge * (0.5 / side)).round() * (2 * side)).abs() - 0.5
    return positions.clamp(0, side - 1)


def _mix(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    return share * second + (1 - share) * first

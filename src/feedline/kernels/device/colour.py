"""Brightness, contrast, saturation and hue, with the CPU kernel's roundings."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.adjustments import (
    BLUE_SHARE,
    BRIGHTNESS,
    CONTRAST,
    GREEN_SHARE,
    HUE,
    RED_SHARE,
    SATURATION,
)
from feedline.kernels.device.common import per_image
from feedline.kernels.device.transfer import upload_array

# Takes float32 colours without alpha, an amount for each image, and white: 255 or 1.
Adjustment = Callable[[Tensor, Tensor, int], Tensor]


def adjust(images: Tensor, out: Tensor, kinds: Array, amounts: Array) -> None:
    """Fills `out` after each image's row of adjustments. Kinds other than these four are passed over."""
    out.copy_(images)
    known = {kind: each for kind, each in _ADJUSTMENTS.items() if images.shape[3] > 1 or kind <= CONTRAST}
    for step in range(kinds.shape[1]):
        apply_each(known, out, kinds[:, step], amounts[:, step])


def apply_each(adjustments: dict[int, Adjustment], images: Tensor, kinds: Array, amounts: Array) -> None:
    """Makes one adjustment to each image, in place."""
    colours, white = images[..., :3], 255 if images.dtype == torch.uint8 else 1
    for kind, adjustment in adjustments.items():
        if len(chosen := np.flatnonzero(kinds == kind)):
            rows = upload_array(chosen, images.device)
            result = adjustment(colours[rows].float(), per_image(amounts[chosen], images, np.float32), white)
            colours[rows] = result.to(images.dtype)


def blend(colours: Tensor, base: Tensor | float, factor: Tensor, white: int) -> Tensor:
    return (base + (colours - base) * factor).clamp(0, white)


def _luma(colours: Tensor, white: int) -> Tensor:
    if colours.shape[3] == 1:
        return colours
    red, green, blue = colours.split(1, dim=3)
    luma = red * RED_SHARE + green * GREEN_SHARE + blue * BLUE_SHARE
    return luma if white == 1 else (luma + 0.5).floor()


def _contrast(colours: Tensor, factor: Tensor, white: int) -> Tensor:
    luma = _luma(colours, white)
    if white == 1:
        return blend(colours, luma.mean((1, 2), keepdim=True), factor, white)
    count = luma[0].numel()
    return blend(colours, (2 * luma.long().sum((1, 2), keepdim=True) + count) // (2 * count), factor, white)


def _saturation(colours: Tensor, factor: Tensor, white: int) -> Tensor:
    luma = _luma(colours, white)
    return torch.where(factor == 0, luma, blend(colours, luma, factor, white))


def _hue(colours: Tensor, turns: Tensor, white: int) -> Tensor:
    red, green, blue = colours.split(1, dim=3)
    value = colours.amax(3, keepdim=True)
    chroma = value - colours.amin(3, keepdim=True)
    unless_red = torch.where(value > green, red - green + chroma * 4, blue - red + chroma * 2)
    sixths = torch.where(value > red, unless_red, green - blue) / chroma.clamp(min=1e-30)
    sixths = sixths + (6 * turns.double() + 6 if turns.device.type != "mps" else 6 * turns + 6).float()
    sixths = torch.cat([sixths + 5, sixths + 3, sixths + 1], dim=3)
    within = sixths - (sixths * (1 / 6)).floor() * 6
    return value + 0.5 * (white > 1) - chroma * torch.minimum(within, 4 - within).clamp(0, 1)


_ADJUSTMENTS: dict[int, Adjustment] = {
    BRIGHTNESS: lambda colours, factor, white: blend(colours, 0, factor, white),
    CONTRAST: _contrast,
    SATURATION: _saturation,
    HUE: _hue,
}

"""Sharpness, posterising, solarising, stretching and equalising, with the CPU kernel's roundings."""

from __future__ import annotations

import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.adjustments import AUTOCONTRAST, EQUALIZE, POSTERIZE, SHARPNESS, SOLARIZE
from feedline.kernels.device.colour import Adjustment, apply_each, blend

_LEVELS = 256


def adjust(images: Tensor, out: Tensor, kinds: Array, amounts: Array) -> None:
    """Makes one adjustment to each image in `out`, which must start as their copy."""
    apply_each(_ADJUSTMENTS, out, kinds, amounts)


def _sharpen(colours: Tensor, factor: Tensor, white: int) -> Tensor:
    """Blends with a 3×3 average in which the centre counts five times. The outermost pixels stay."""
    result, middle = colours.clone(), colours[:, 1:-1, 1:-1]
    threes = colours[:, :, :-2] + colours[:, :, 1:-1] + colours[:, :, 2:]
    smooth = (threes[:, :-2] + threes[:, 1:-1] + threes[:, 2:] + 4 * middle) * (1 / 13)
    result[:, 1:-1, 1:-1] = blend(middle, smooth if white == 1 else (smooth + 0.5).floor(), factor, white)
    return result


def _posterize(colours: Tensor, bits: Tensor, white: int) -> Tensor:
    levels = (1 << bits.long()).float()
    step = (1 if white == 1 else _LEVELS) / levels
    return torch.minimum((colours / step).clamp(min=0), levels - 1).floor() * step


def _solarize(colours: Tensor, share: Tensor, white: int) -> Tensor:
    return torch.where(colours >= share * white, white - colours, colours)


def _stretch(colours: Tensor, _: Tensor, white: int) -> Tensor:
    low = colours.amin((1, 2), keepdim=True)
    spread = colours.amax((1, 2), keepdim=True) - low
    stretched = (colours - low) / spread if white == 1 else (colours - low) * white // spread
    return torch.where(spread > 0, stretched, colours)


def _equalize(colours: Tensor, _: Tensor, white: int) -> Tensor:
    scaled = (colours * 255.999).nan_to_num().clamp(0, 255) if white == 1 else colours
    levels = scaled.long().flatten(1, 2)
    counts = levels.new_zeros((len(levels), _LEVELS, levels.shape[2]))
    counts.scatter_add_(1, levels, torch.ones_like(levels))
    step = (levels.shape[1] - counts.gather(1, levels.amax(1, keepdim=True))) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    result = torch.where(step > 0, table.gather(1, levels), levels).view(colours.shape).float()
    return result / 255 if white == 1 else result


_ADJUSTMENTS: dict[int, Adjustment] = {
    SHARPNESS: _sharpen,
    POSTERIZE: _posterize,
    SOLARIZE: _solarize,
    AUTOCONTRAST: _stretch,
    EQUALIZE: _equalize,
}

"""TrivialAugment: one change for each image, of a random kind and strength."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.arguments import whole_number
from feedline.core.columns import Array
from feedline.image import checks, colours, matrices
from feedline.image.batches import Batch, Operation
from feedline.image.warps import Fill, Outside, checked_outside, warp_batch
from feedline.kernels import adjustments as kind
from feedline.kernels.backends import kernels

# The choices: five warps, and then the adjustments.
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE, _WARPS = range(6)
_BLENDS = kind.NOTHING, kind.BRIGHTNESS, kind.SATURATION, kind.CONTRAST
_TONES = kind.SHARPNESS, kind.POSTERIZE, kind.SOLARIZE, kind.AUTOCONTRAST, kind.EQUALIZE
_KINDS = np.array([kind.NOTHING] * _WARPS + [*_BLENDS, *_TONES])
_MOST_FACTOR, _MOST_PIXELS, _MOST_DEGREES, _MOST_BITS_LOST = 0.99, 32, 135, 6


def trivial_augment(
    image: Any,
    *,
    bins: int = 31,
    p: float = 1.0,
    fill: Fill = "constant",
    fill_value: float | None = None,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """Gives each image, with probability `p`, one of fourteen changes at one of `bins` strengths.

    Both are those of torchvision's `TrivialAugmentWide`, with bilinear warps.
    """
    outside, bins = checked_outside(fill, fill_value, mask_fill), whole_number("bins", bins, 2)
    return _TRIVIAL_AUGMENT(image, mask, bins=bins, p=checks.probability(p), outside=outside, seed=seed)


def _trivial_augment(batch: Batch, bins: int, p: float, outside: Outside) -> None:
    tones = kernels("tones", batch.images)
    draws = batch.uniform(4)
    choices = np.where(draws[0] < p, (draws[1] * len(_KINDS)).astype(np.int64), _WARPS)
    strengths = np.floor(draws[2] * bins) / (bins - 1)
    signed, kinds = np.where(draws[3] < 0.5, -strengths, strengths), _KINDS[choices]
    amounts = np.select(
        [kinds == kind.POSTERIZE, kinds == kind.SOLARIZE],
        [np.rint(8 - _MOST_BITS_LOST * strengths), 1 - strengths],
        1 + _MOST_FACTOR * signed,
    )
    # Each kernel passes over the images that are not for it. This one copies them.
    colours.adjust(batch, kinds[:, None], amounts[:, None])
    tones.adjust(batch.images, batch.out, kinds, amounts)
    batch.copy_masks()
    warped = np.flatnonzero(choices < _WARPS)
    inverses = _matrices(batch.size, choices[warped], signed[warped])
    batch.apply_to(warped, lambda part: warp_batch(part, inverses, outside))


def _matrices(size: tuple[int, int], choices: Array, strengths: Array) -> Array:
    def amounts(choice: int, most: float) -> Array:
        return np.where(choices == choice, most * strengths, 0)

    right, down = (np.trunc(amounts(choice, _MOST_PIXELS)) for choice in (_TRANSLATE_X, _TRANSLATE_Y))
    result = matrices.compose(
        size, amounts(_ROTATE, _MOST_DEGREES), np.ones(len(choices)), None, (right, down)
    )
    # Shears keep the top left corner in place, which lies half a pixel from the first pixel's centre.
    result[1:3] += amounts(_SHEAR_X, _MOST_FACTOR) * [[1], [0.5]]
    result[3::2] += amounts(_SHEAR_Y, _MOST_FACTOR) * [[1], [0.5]]
    return result


_TRIVIAL_AUGMENT = Operation("trivial_augment", _trivial_augment, random=True)

"""Random boxes of a given share of an image and a given shape, drawn as torchvision draws them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from feedline.core.columns import Array

_ATTEMPTS = 10
DRAW_COUNT = 2 * _ATTEMPTS + 2


class Boxes(NamedTuple):
    """Each has a row per image. `corners` and `sizes` mean nothing where no box was `found`."""

    corners: Array
    sizes: Array
    found: Array


def draw(
    draws: Array, sizes: Array, scale: tuple[float, float], ratio: tuple[float, float], largest: Array
) -> Boxes:
    """The first of ten attempts that is no larger than `largest`. `ratio` bounds the width over the height.

    `draws` has DRAW_COUNT rows of numbers in [0, 1), and `sizes` a `(height, width)` for each of its columns.
    """
    low, high = math.log(ratio[0]), math.log(ratio[1])
    areas = (draws[:_ATTEMPTS] * (scale[1] - scale[0]) + scale[0]) * (sizes[:, 0] * sizes[:, 1])
    ratios = np.exp(draws[_ATTEMPTS : 2 * _ATTEMPTS] * (high - low) + low)
    tried = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=-1)))
    fits = ((tried > 0) & (tried <= largest)).all(axis=-1)
    chosen = np.minimum(tried[fits.argmax(axis=0), np.arange(len(sizes))], sizes).astype(np.int64)
    corners = (draws[-2:].T * (sizes - chosen + 1)).astype(np.int64)
    return Boxes(corners, chosen, np.asarray(fits.any(axis=0)))

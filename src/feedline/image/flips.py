"""Flips, which move values without resampling them."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np

from feedline.core.columns import Array
from feedline.image import checks
from feedline.image.batches import Batch, Operation

Direction = Literal["horizontal", "vertical", "both"]

_DIRECTIONS = get_args(Direction)


def flip(
    image: Any, direction: Direction = "horizontal", *, mask: Any = None, mask_fill: float | None = None
) -> Any:
    """Swaps left and right, top and bottom, or both. With a `mask`, returns `(image, mask)`.

    A flip leaves no pixel for `mask_fill`, which is accepted as by every geometric function.
    """
    return _FLIP(image, mask, direction=checks.choice("direction", direction, _DIRECTIONS))


def random_flip(
    image: Any,
    direction: Direction = "horizontal",
    *,
    p: float = 0.5,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """Like `flip`, for each image with probability `p`. With `"both"`, each direction is drawn by itself."""
    checked = checks.choice("direction", direction, _DIRECTIONS)
    return _RANDOM_FLIP(image, mask, direction=checked, p=checks.probability(p), seed=seed)


def _flip(batch: Batch, direction: Direction) -> None:
    _mirror(batch, direction, np.ones((2, len(batch.images)), np.bool_))


def _random_flip(batch: Batch, direction: Direction, p: float) -> None:
    _mirror(batch, direction, batch.uniform(2) < p)


def _mirror(batch: Batch, direction: Direction, chosen: Array) -> None:
    from feedline.kernels.cpu import mirror

    horizontal, vertical = chosen[0] & (direction != "vertical"), chosen[1] & (direction != "horizontal")
    mirror.mirror(batch.images, batch.out, horizontal, vertical)
    if batch.masks is not None and batch.masks_out is not None:
        mirror.mirror(batch.masks, batch.masks_out, horizontal, vertical)


_FLIP = Operation("flip", _flip)
_RANDOM_FLIP = Operation("random_flip", _random_flip, random=True)

"""Flips, which move values without resampling them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from feedline.core.columns import Array
from feedline.core.keys import Keys, uniform
from feedline.image import chain, checks, steps
from feedline.image.batches import Batch, Operation
from feedline.kernels.backends import kernels
from feedline.kernels.frames import FLIPPED

Direction = Literal["horizontal", "vertical", "both"]

_DIRECTIONS = get_args(Direction)


def flip(
    image: Any, direction: Direction = "horizontal", *, mask: Any = None, mask_fill: float | None = None
) -> Any:
    """Swaps left and right, top and bottom, or both. With a `mask`, returns `(image, mask)`.

    A flip leaves no pixel for `mask_fill`, which is accepted as by every geometric function.
    """
    return _FLIP(image, mask, step=_Flip(checks.choice("direction", direction, _DIRECTIONS)))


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
    return _RANDOM_FLIP(image, mask, step=_Flip(checked, checks.probability(p)), seed=seed)


@dataclass(frozen=True)
class _Flip(steps.Step):
    direction: str
    p: float = 1

    def chosen(self, keys: Keys | None, count: int) -> tuple[Array, Array]:
        """Which images to flip left to right, and which top to bottom."""
        drawn = np.ones((2, count), np.bool_) if keys is None else uniform(keys, 2) < self.p
        return drawn[0] & (self.direction != "vertical"), drawn[1] & (self.direction != "horizontal")

    def can_follow(self, earlier: steps.Chain) -> bool:
        return earlier.interpolates

    def frame(self, frames: Array, keys: Keys | None) -> None:
        horizontal, vertical = self.chosen(keys, len(frames))
        frames[:, 0, FLIPPED] ^= vertical
        frames[:, 1, FLIPPED] ^= horizontal


def _flip(batch: Batch, step: _Flip) -> None:
    mirror = kernels("mirror", batch.images)
    chosen = step.chosen(batch.keys, len(batch.images))
    mirror.mirror(batch.images, batch.out, *chosen)
    if batch.masks is not None and batch.masks_out is not None:
        mirror.mirror(batch.masks, batch.masks_out, *chosen)


_FLIP = Operation("flip", _flip, dtypes=checks.MOVED, fuse=chain.fusing("flip"))
_RANDOM_FLIP = Operation(
    "random_flip", _flip, random=True, dtypes=checks.MOVED, fuse=chain.fusing("random_flip", random=True)
)

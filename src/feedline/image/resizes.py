"""Resizing, of the whole image or of a random box in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from feedline.core.arguments import optional_number
from feedline.core.columns import Array
from feedline.core.keys import Keys, uniform
from feedline.image import boxes, chain, checks, steps
from feedline.image.checks import Size
from feedline.image.steps import Resizing, Step
from feedline.kernels.frames import EXTENT, LENGTH, RESIZED, START

Interpolation = Literal["bilinear", "bicubic", "nearest"]

_INTERPOLATIONS = get_args(Interpolation)


def resize(
    image: Any,
    size: Size,
    *,
    max_size: int | None = None,
    interpolation: Interpolation = "bilinear",
    antialias: bool = True,
    mask: Any = None,
    mask_fill: float | None = None,
) -> Any:
    """Resizes to `(height, width)`, or keeps the shape and makes the shorter side `size`.

    Then the longer side is at most `max_size`. With a `mask`, returns `(image, mask)`.
    """
    how, checked = _checked_resizing(interpolation, antialias), checks.result_size(size)
    if not checks.is_sequence(size):
        step = _ResizeShorter(how, checked[0], optional_number("max_size", max_size, checked[0]))
        return chain.call("resize", step, image, mask)
    if max_size is not None:
        raise ValueError(f"max_size needs a size for the shorter side, not {size!r}")
    return chain.call("resize", _ResizeTo(how, checked), image, mask)


def random_resized_crop(
    image: Any,
    size: Size,
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    interpolation: Interpolation = "bilinear",
    antialias: bool = True,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """Resizes a random box of each image to a square of `size`, or to `(height, width)`.

    `scale` bounds the box's share of the area, and `ratio` its width over its height.
    """
    step = _RandomResizedCrop(
        _checked_resizing(interpolation, antialias),
        checks.result_size(size),
        checks.bounds("scale", scale, above=0),
        checks.bounds("ratio", ratio, above=0),
    )
    return chain.call("random_resized_crop", step, image, mask, seed=seed)


def _checked_resizing(interpolation: Any, antialias: Any) -> Resizing:
    return Resizing(
        checks.choice("interpolation", interpolation, _INTERPOLATIONS), checks.flag("antialias", antialias)
    )


@dataclass(frozen=True)
class _Resize(Step):
    how: Resizing

    @property
    def resizing(self) -> Resizing:
        return self.how


@dataclass(frozen=True)
class _ResizeShorter(_Resize):
    shorter: int
    most: int | None

    def frame(self, frames: Array, keys: Keys | None) -> None:
        steps.settle(frames)
        sizes = frames[:, :, LENGTH]
        resized = self.shorter * sizes // sizes.min(axis=1, keepdims=True)
        if self.most is not None:
            longer = resized.max(axis=1, keepdims=True)
            resized = np.maximum(1, resized * np.minimum(longer, self.most) // longer)
        checks.pixels(*resized[resized.max(axis=1).argmax()].tolist())
        frames[:, :, RESIZED] = frames[:, :, EXTENT] = resized


@dataclass(frozen=True)
class _ResizeTo(_Resize):
    size: tuple[int, int]

    @property
    def fixes_size(self) -> bool:
        return True

    def frame(self, frames: Array, keys: Keys | None) -> None:
        steps.settle(frames)
        frames[:, :, RESIZED] = frames[:, :, EXTENT] = self.size


@dataclass(frozen=True)
class _RandomResizedCrop(_ResizeTo):
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def frame(self, frames: Array, keys: Keys | None) -> None:
        assert keys is not None
        super().frame(frames, keys)
        whole = frames[:, :, LENGTH]
        corners, sizes, found = boxes.draw(
            uniform(keys, boxes.DRAW_COUNT), whole, self.scale, self.ratio, whole
        )
        if not found.all():
            # The middle of the image, in the nearest shape that is allowed.
            allowed = np.rint(np.stack([whole[:, 1] / self.ratio[0], whole[:, 0] * self.ratio[1]], axis=1))
            middle = np.clip(allowed, 1, whole).astype(np.int64)
            sizes[~found], corners[~found] = middle[~found], (whole - middle)[~found] // 2
        frames[:, :, START] += corners
        frames[:, :, LENGTH] = sizes

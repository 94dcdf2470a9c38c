"""Crops and pads, which move values without resampling them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from feedline.core.arguments import whole_number
from feedline.core.columns import Array
from feedline.core.keys import Keys, uniform
from feedline.image import chain, checks, steps
from feedline.image.checks import Size
from feedline.image.steps import Padding, Step
from feedline.kernels.frames import EXTENT, FLIPPED, OFFSET

Fill = Literal["constant", "edge", "reflect", "symmetric"]
# Above and below, then left and right.
Margins = tuple[tuple[int, int], tuple[int, int]]


def crop(
    image: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    *,
    mask: Any = None,
    mask_fill: float | None = None,
) -> Any:
    """A box that lies within the image. With a `mask`, returns `(image, mask)`."""
    corner = whole_number("top", top, 0), whole_number("left", left, 0)
    checks.pixels(corner[0] + 1, corner[1] + 1)
    size = checks.result_size((whole_number("height", height, 1), whole_number("width", width, 1)))
    return chain.call("crop", _Crop(size, None, corner), image, mask)


def center_crop(
    image: Any,
    size: Size,
    *,
    pad_if_needed: bool = False,
    fill: Fill = "constant",
    fill_value: Any = None,
    mask: Any = None,
    mask_fill: float | None = None,
) -> Any:
    """The middle of the image, a square of `size` or `(height, width)`."""
    outside = _checked_padding(fill, fill_value, mask_fill)
    step = _CenterCrop(
        checks.result_size(size), outside if checks.flag("pad_if_needed", pad_if_needed) else None
    )
    return chain.call("center_crop", step, image, mask)


def random_crop(
    image: Any,
    size: Size,
    *,
    padding: Any = 0,
    pad_if_needed: bool = False,
    fill: Fill = "constant",
    fill_value: Any = None,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """A box of `size` at a uniformly drawn place in each image, after `pad(image, padding)`."""
    margins, grows = _checked_margins(padding), checks.flag("pad_if_needed", pad_if_needed)
    outside = _checked_padding(fill, fill_value, mask_fill)
    pads = grows or margins != ((0, 0), (0, 0))
    step = _RandomCrop(checks.result_size(size), outside if pads else None, margins, grows)
    return chain.call("random_crop", step, image, mask, seed=seed)


def pad(
    image: Any,
    padding: Any,
    *,
    fill: Fill = "constant",
    fill_value: Any = None,
    mask: Any = None,
    mask_fill: float | None = None,
) -> Any:
    """Adds `padding` pixels on all sides, `(rows, columns)` on both, or `((top, bottom), (left, right))`.

    `fill` means what `mode` does to `np.pad`. A mask is padded with `mask_fill`, or else by the same
    `fill`, with 0 as its constant.
    """
    step = _Pad(_checked_margins(padding), _checked_padding(fill, fill_value, mask_fill))
    return chain.call("pad", step, image, mask)


def _checked_margins(padding: Any) -> Margins:
    meaning = "(rows, columns) or ((top, bottom), (left, right))"
    top, bottom, left, right = (
        whole_number("padding", margin, 0)
        for axis in checks.pair("padding", padding, meaning)
        for margin in checks.pair("padding", axis, meaning)
    )
    checks.pixels(top + bottom + 1, left + right + 1)
    return (top, bottom), (left, right)


def _checked_padding(fill: Fill, fill_value: Any, mask_fill: Any) -> Padding:
    checks.fill(fill, fill_value, get_args(Fill))
    value = checks.by_channel("fill_value", 0 if fill_value is None else fill_value)
    return Padding(fill, value, checks.label(mask_fill))


@dataclass(frozen=True)
class _Window(Step):
    """Keeps a box of `size`, which reaches beyond the image only if there is an `outside`."""

    size: tuple[int, int]
    outside: Padding | None

    @property
    def padding(self) -> Padding | None:
        return self.outside

    @property
    def fixes_size(self) -> bool:
        return True

    def corners(self, sizes: Array, keys: Keys | None) -> Array:
        raise NotImplementedError

    def frame(self, frames: Array, keys: Keys | None) -> None:
        if self.outside:
            steps.settle(frames)
        sizes = frames[:, :, EXTENT]
        corners = self.corners(sizes, keys)
        frames[:, :, OFFSET] += np.where(frames[:, :, FLIPPED], sizes - self.size - corners, corners)
        frames[:, :, EXTENT] = self.size

    def check_room(
        self, room: Array, sizes: Array, advice: str = "resize it, or pass pad_if_needed=True"
    ) -> None:
        if room.min() < 0:
            height, width = sizes[room.min(axis=1).argmin()]
            raise ValueError(
                f"a crop of {self.size[0]}×{self.size[1]} does not fit in an image of {height}×{width}; "
                + advice
            )


@dataclass(frozen=True)
class _Crop(_Window):
    corner: tuple[int, int]

    def corners(self, sizes: Array, keys: Keys | None) -> Array:
        self.check_room(sizes - self.size - self.corner, sizes, f"it starts at {self.corner}")
        return np.array([self.corner])


@dataclass(frozen=True)
class _CenterCrop(_Window):
    def corners(self, sizes: Array, keys: Keys | None) -> Array:
        room = sizes - self.size
        if not self.outside:
            self.check_room(room, sizes)
        # An odd pixel goes to the side that torchvision gives it to.
        return np.where(room < 0, -(-room // 2), np.rint(room / 2).astype(np.int64))


@dataclass(frozen=True)
class _RandomCrop(_Window):
    margins: Margins
    grows: bool

    def corners(self, sizes: Array, keys: Keys | None) -> Array:
        assert keys is not None
        before, after = np.array(self.margins).T
        room = sizes + (before + after - self.size)
        if not self.grows:
            self.check_room(room, sizes + before + after)
        # An image that is too small lies anywhere within the box.
        places = (uniform(keys, 2).T * (np.abs(room) + 1)).astype(np.int64)
        return np.asarray(places + np.minimum(room, 0) - before)


@dataclass(frozen=True)
class _Pad(Step):
    margins: Margins
    outside: Padding

    @property
    def padding(self) -> Padding:
        return self.outside

    def frame(self, frames: Array, keys: Keys | None) -> None:
        steps.settle(frames)
        before, after = np.array(self.margins).T
        frames[:, :, OFFSET] = -before
        frames[:, :, EXTENT] += before + after

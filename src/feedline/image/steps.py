"""The steps that can share one pass over an image: decode, crop, resize or pad, flip, and scale.

A step only edits the frames (see `kernels.frames`) or says how the pass is to run. It touches no pixel.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core.columns import Array
from feedline.core.keys import Keys
from feedline.image import checks
from feedline.kernels.frames import EXTENT, FIELDS, LENGTH, OFFSET, RESIZED, START


class Decoding(NamedTuple):
    """The options of `decode`."""

    channels: int | None
    depth: int | None
    indices: bool
    orient: bool
    background: tuple[float, ...] | None
    nvjpeg: bool


class Resizing(NamedTuple):
    interpolation: str
    antialias: bool


class Padding(NamedTuple):
    fill: str
    value: tuple[float, ...]
    mask_value: float | None

    def for_mask(self) -> tuple[str, tuple[float, ...]]:
        """A mask's `fill` and `value`."""
        return self.fill if self.mask_value is None else "constant", (self.mask_value or 0,)


NO_PADDING = Padding("constant", (0,), None)


class Scaling(NamedTuple):
    """`factors` is float32 of shape (2, channels): the scales and the offsets."""

    factors: Array
    dtype: np.dtype[Any]
    planar: bool


class Step:
    """What one call does. Subclasses are frozen dataclasses of its checked arguments."""

    @property
    def decoding(self) -> Decoding | None:
        return None

    @property
    def resizing(self) -> Resizing | None:
        return None

    @property
    def padding(self) -> Padding | None:
        return None

    @property
    def fixes_size(self) -> bool:
        """Whether images of all sizes leave it with one size."""
        return False

    @property
    def scales(self) -> bool:
        return False

    def scaling(self, channels: int, dtype: np.dtype[Any]) -> Scaling | None:
        return None

    def can_follow(self, earlier: Chain) -> bool:
        # A frame holds one resize or one pad.
        return not ((self.resizing or self.padding) and (earlier.resizing or earlier.padding))

    def frame(self, frames: Array, keys: Keys | None) -> None:
        """Edits the frames in place. A random step gets a key for each image."""


@dataclass(frozen=True)
class Chain:
    steps: tuple[Step, ...]
    random: tuple[bool, ...]

    @functools.cached_property
    def resizing(self) -> Resizing | None:
        return next((step.resizing for step in self.steps if step.resizing), None)

    @functools.cached_property
    def padding(self) -> Padding | None:
        return next((step.padding for step in self.steps if step.padding), None)

    @property
    def interpolates(self) -> bool:
        return self.resizing is not None and self.resizing.interpolation != "nearest"

    @property
    def fixes_size(self) -> bool:
        return any(step.fixes_size for step in self.steps)

    def frames(self, sizes: Array, keys: list[Keys]) -> Array:
        """The frames of images of these `(height, width)`."""
        if len(sizes) and not any(self.random) and (len(sizes) == 1 or (sizes == sizes[0]).all()):
            return _fixed_frame(self, *sizes[0].tolist()).repeat(len(sizes), axis=0)
        return self._work_out_frames(sizes, keys)

    def _work_out_frames(self, sizes: Array, keys: list[Keys]) -> Array:
        if not sizes.all():
            raise ValueError("the image has no pixels")
        frames, remaining = np.zeros((len(sizes), 2, FIELDS), np.int64), iter(keys)
        frames[:, :, LENGTH] = frames[:, :, RESIZED] = frames[:, :, EXTENT] = sizes
        for step, is_random in zip(self.steps, self.random):
            step.frame(frames, next(remaining) if is_random else None)
        if not self.fixes_size:
            extents = frames[:, :, EXTENT]
            checks.pixels(*extents[extents.prod(axis=1, dtype=np.float64).argmax()].tolist())
        return frames


@functools.lru_cache(maxsize=1024)
def _fixed_frame(chain: Chain, height: int, width: int) -> Array:
    """Working a frame out takes longer than cropping a small image does."""
    return chain._work_out_frames(np.array([[height, width]]), [])


def settle(frames: Array) -> None:
    """Makes what has been cropped the whole image, so that a resize or a pad sees nothing beyond it."""
    frames[:, :, START] += frames[:, :, OFFSET]
    frames[:, :, LENGTH] = frames[:, :, RESIZED] = frames[:, :, EXTENT]
    frames[:, :, OFFSET] = 0

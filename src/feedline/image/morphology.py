"""Dilation and erosion by a rectangle."""

from __future__ import annotations

from typing import Any

from feedline.image import checks
from feedline.image.batches import Batch, Operation
from feedline.image.checks import Size
from feedline.kernels.backends import kernels


def dilate(image: Any, size: Size) -> Any:
    """Each channel's largest value in a window of `size` or `(height, width)` around each pixel."""
    return _DILATE(image, window=checks.window(size), largest=True)


def erode(image: Any, size: Size) -> Any:
    """Each channel's smallest value in a window of `size` or `(height, width)` around each pixel."""
    return _ERODE(image, window=checks.window(size), largest=False)


def _extreme(batch: Batch, window: tuple[int, int], largest: bool) -> None:
    minmax = kernels("minmax", batch.images)
    minmax.extreme(batch.images, batch.out, window, largest)


_DILATE = Operation("dilate", _extreme)
_ERODE = Operation("erode", _extreme)

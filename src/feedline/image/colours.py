"""Changes of brightness, contrast, saturation and hue. Floats run from 0 to 1, and alpha is left as it is."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.image import checks
from feedline.image.batches import Batch, Form, Operation, Shape
from feedline.image.checks import Range
from feedline.kernels.adjustments import BRIGHTNESS, CONTRAST, HUE, NOTHING, SATURATION
from feedline.kernels.backends import kernels

Interval = tuple[float, float]

_JITTERED = np.array([BRIGHTNESS, CONTRAST, SATURATION, HUE])
_UNCHANGED = np.array([[1], [1], [1], [0]])


def color_jitter(
    image: Any,
    brightness: Range = 0.0,
    contrast: Range = 0.0,
    saturation: Range = 0.0,
    hue: Range = 0.0,
    *,
    p: float = 1.0,
    seed: int | None = None,
) -> Any:
    """Changes the four in a random order, by uniformly drawn amounts, in each image with probability `p`.

    The first three are `x` for factors of 1 ± x, or `(low, high)` factors. `hue` is `h` for ±h turns of the
    colour wheel, or `(low, high)`, within ±0.5.
    """
    turns = checks.interval("hue", hue)
    if max(map(abs, turns)) > 0.5:
        raise ValueError(f"hue is in turns and must be within ±0.5, not {hue!r}")
    factors = (
        _factors("brightness", brightness),
        _factors("contrast", contrast),
        _factors("saturation", saturation),
    )
    return _COLOR_JITTER(image, intervals=(*factors, turns), p=checks.probability(p), seed=seed)


def grayscale(image: Any, *, channels: int | None = None, p: float = 1.0, seed: int | None = None) -> Any:
    """Gives each colour channel the luma, in each image with probability `p`. `channels=1` keeps only one."""
    if channels not in (None, 1):
        raise ValueError(f"channels must be 1, or None for those of the image, not {channels!r}")
    if checks.probability(p) == 1:
        return _GRAYSCALE(image, single=channels == 1)
    if channels:
        raise ValueError("channels=1 needs p=1, since the other images keep their colours")
    return _RANDOM_GRAYSCALE(image, single=False, p=float(p), seed=seed)


def adjust(batch: Batch, kinds: Array, amounts: Array) -> None:
    """Makes each image's adjustments in order. Both arrays have a row for each image."""
    colour = kernels("colour", batch.images)
    colour.adjust(batch.images, batch.out, kinds, amounts)


def _factors(name: str, value: Range) -> Interval:
    low, high = checks.interval(name, value, centre=1)
    if low < 0 and checks.is_sequence(value):
        raise ValueError(f"{name} must be factors that are not negative, not {value!r}")
    return max(0, low), high


def _color_jitter(batch: Batch, intervals: tuple[Interval, ...], p: float) -> None:
    draws, (low, high) = batch.uniform(9), np.array(intervals).T[..., None]
    amounts, order = draws[1:5] * (high - low) + low, draws[5:].argsort(axis=0, kind="stable")
    kinds = np.where((draws[0] < p) & (amounts != _UNCHANGED), _JITTERED[:, None], NOTHING)
    adjust(batch, np.take_along_axis(kinds, order, 0).T, np.take_along_axis(amounts, order, 0).T)


def _grayscale(batch: Batch, single: bool, p: float = 1) -> None:
    if single and isinstance(batch.images, np.ndarray):
        kernels("colour", batch.images).to_one_channel(batch.images, batch.out)
        return
    chosen = p > batch.uniform(1).T if p < 1 else np.ones((len(batch.images), 1), np.bool_)
    whole = batch.with_own_outputs() if single else batch
    adjust(whole, np.where(chosen, SATURATION, NOTHING), np.zeros(chosen.shape))
    if single:
        batch.out[..., 0] = whole.out[..., 0]


def _grey_form(shape: Shape, dtype: np.dtype[Any], single: bool) -> Form:
    return (*shape[:2], 1 if single else shape[2]), dtype


_COLOR_JITTER = Operation("color_jitter", _color_jitter, random=True)
_GRAYSCALE = Operation("grayscale", _grayscale, result=_grey_form)
_RANDOM_GRAYSCALE = Operation("grayscale", _grayscale, random=True)

"""Affine warps: rotation, zoom, shear and translation in one resampling."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from feedline.core.columns import Array
from feedline.core.tensors import numpy_dtype
from feedline.image import checks, matrices
from feedline.image.batches import Batch, Operation
from feedline.image.checks import Range
from feedline.image.matrices import Distribution
from feedline.kernels.backends import kernels

Fill = Literal["reflect", "edge", "constant"]

_FILLS = get_args(Fill)
# Beyond this, a position in float32 cannot tell a pixel from its neighbour.
_LARGEST_ENTRY = 2.0**24


def affine(
    image: Any,
    matrix: Any = None,
    *,
    degrees: float = 0.0,
    zoom: float = 1.0,
    translate: tuple[float, float] = (0.0, 0.0),
    shear: float = 0.0,
    fill: Fill = "reflect",
    fill_value: float | None = None,
    mask: Any = None,
    mask_fill: float | None = None,
) -> Any:
    """Shears, zooms and turns anticlockwise about the centre, then moves by `translate=(right, down)` pixels.

    A 2×3 `matrix` from input to output positions, as OpenCV's `warpAffine` takes, can stand for all four.
    With a `mask`, returns `(image, mask)`.
    """
    outside = checked_outside(fill, fill_value, mask_fill)
    right, down = checks.pair("translate", translate, "(right, down)")
    if matrix is None:
        numbers = {
            "degrees": degrees,
            "zoom": zoom,
            "shear": shear,
            "translate[0]": right,
            "translate[1]": down,
        }
        return _AFFINE(image, mask, numbers, outside=outside)
    if (degrees, zoom, shear, right, down) != (0, 1, 0, 0, 0):
        raise ValueError("give either a matrix or degrees, zoom, translate and shear")
    return _AFFINE_BY_MATRIX(image, mask, inverse=matrices.invert(matrix), outside=outside)


def random_affine(
    image: Any,
    *,
    degrees: Range = 0.0,
    zoom: Range = 0.0,
    flip: bool = False,
    translate: float | tuple[float, float] = 0.0,
    shear: Range = 0.0,
    p: float = 1.0,
    fill: Fill = "reflect",
    fill_value: float | None = None,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """Warps each image, with probability `p`, by an `affine` of its own with uniformly drawn arguments.

    `degrees` and `shear` are `d` for ±d, or `(low, high)`. `zoom` is `z` for factors of 1 ± z, or
    `(low, high)` factors. `translate` is the most to move, as a fraction of the size or of `(width, height)`.
    `flip` mirrors half of the images left to right.
    """
    flip = checks.flag("flip", flip)
    distribution = Distribution(
        checks.interval("degrees", degrees), _zooms(zoom), flip, _shears(shear), _fractions(translate)
    )
    return _call(
        _RANDOM_AFFINE, image, distribution, p, checked_outside(fill, fill_value, mask_fill), mask, seed
    )


def random_rotation(
    image: Any,
    *,
    degrees: Range,
    p: float = 1.0,
    fill: Fill = "reflect",
    fill_value: float | None = None,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """`random_affine` with only `degrees`. It is given by keyword because Keras counts in turns."""
    distribution = Distribution(degrees=checks.interval("degrees", degrees))
    return _call(
        _RANDOM_ROTATION, image, distribution, p, checked_outside(fill, fill_value, mask_fill), mask, seed
    )


def random_zoom(
    image: Any,
    zoom: Range,
    *,
    p: float = 1.0,
    fill: Fill = "reflect",
    fill_value: float | None = None,
    mask: Any = None,
    mask_fill: float | None = None,
    seed: int | None = None,
) -> Any:
    """`random_affine` with only `zoom`."""
    distribution = Distribution(zoom=_zooms(zoom))
    return _call(
        _RANDOM_ZOOM, image, distribution, p, checked_outside(fill, fill_value, mask_fill), mask, seed
    )


class Outside(NamedTuple):
    """What lies beyond an image and its mask."""

    fill: str
    value: float
    mask_value: float | None


def checked_outside(fill: Fill, fill_value: Any, mask_fill: Any) -> Outside:
    checks.fill(fill, fill_value, _FILLS)
    value = 0.0 if fill_value is None else checks.real("fill_value", fill_value)
    return Outside(fill, value, checks.label(mask_fill))


def _zooms(zoom: Range) -> tuple[float, float]:
    factors = checks.interval("zoom", zoom, centre=1)
    if factors[0] <= 0:
        raise ValueError(
            f"zoom must be a number under 1, or (low, high) factors such as (0.9, 1.1), not {zoom!r}"
        )
    return factors


def _shears(shear: Range) -> tuple[float, float]:
    low, high = checks.interval("shear", shear)
    _check_shear(max(-low, high))
    return low, high


def _check_shear(steepest: float) -> None:
    if steepest >= 90:
        raise ValueError(f"shear must be under 90 degrees either way, not {steepest}")


def _fractions(translate: Any) -> tuple[float, float]:
    x, y = (checks.number("translate", part) for part in checks.pair("translate", translate, "(x, y)"))
    if not (0 <= x <= 1 and 0 <= y <= 1):
        raise ValueError(f"translate must be a fraction of the image's size from 0 to 1, not {translate!r}")
    return x, y


def _call(
    operation: Operation,
    image: Any,
    distribution: Distribution,
    p: float,
    outside: Outside,
    mask: Any,
    seed: Any,
) -> Any:
    return operation(
        image, mask, distribution=distribution, p=checks.probability(p), outside=outside, seed=seed
    )


def _affine(batch: Batch, outside: Outside) -> None:
    numbers = batch.numbers
    if numbers["zoom"].min() <= 0:
        raise ValueError(f"zoom is a factor and must be positive, not {numbers['zoom'].min()}")
    _check_shear(np.abs(numbers["shear"]).max())
    translate = numbers["translate[0]"], numbers["translate[1]"]
    warp_batch(
        batch,
        matrices.compose(batch.size, numbers["degrees"], numbers["zoom"], numbers["shear"], translate),
        outside,
    )


def _affine_by_matrix(batch: Batch, inverse: tuple[float, ...], outside: Outside) -> None:
    warp_batch(batch, np.array(inverse)[:, None].repeat(len(batch.images), axis=1), outside)


def _random_affine(batch: Batch, distribution: Distribution, p: float, outside: Outside) -> None:
    def warp(part: Batch) -> None:
        # The first draw has decided on `p`.
        draws = part.uniform(1 + distribution.draw_count)[1:]
        warp_batch(part, distribution.matrices(part.size, draws), outside)

    batch.apply_with_probability(p, warp)


def warp_batch(batch: Batch, inverses: Array, outside: Outside) -> None:
    warp = kernels("warp", batch.images)
    if not np.abs(inverses).max() <= _LARGEST_ENTRY:
        raise ValueError("this warp shrinks or moves the image too far to sample it")
    value = checks.storable("fill_value", outside.value, batch.dtype) if outside.value else 0
    warp.bilinear(batch.images, batch.out, inverses, outside.fill, float(value))
    if batch.masks is not None and batch.masks_out is not None:
        label = outside.mask_value
        stored = None if label is None else checks.storable("mask_fill", label, numpy_dtype(batch.masks))
        warp.nearest(batch.masks, batch.masks_out, inverses, outside.fill, stored)


_AFFINE = Operation("affine", _affine)
_AFFINE_BY_MATRIX = Operation("affine", _affine_by_matrix)
_RANDOM_AFFINE = Operation("random_affine", _random_affine, random=True)
_RANDOM_ROTATION = Operation("random_rotation", _random_affine, random=True)
_RANDOM_ZOOM = Operation("random_zoom", _random_affine, random=True)

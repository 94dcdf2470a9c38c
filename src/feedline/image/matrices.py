"""The matrices of affine warps, worked out on the host so that every back end gets the same ones.

They are float64 of shape (6, images), and map a pixel of the result to its place in the input. An image's
matrix must not depend on its neighbours, to the bit: so this uses only arithmetic, and sin and cos of
contiguous arrays.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import Array

Interval = tuple[float, float]

_RADIANS = np.pi / 180


def compose(
    size: tuple[int, int],
    degrees: Array,
    zoom: Array,
    shear: Array | None = None,
    translate: tuple[Array, Array] | None = None,
    flipped: Array | None = None,
) -> Array:
    """Flips, shears, zooms and turns about the centre, and then moves."""
    radians = degrees * _RADIANS
    matrices = np.empty((6, len(degrees)))
    x_by_x, x_by_y, x_shift, y_by_x, y_by_y, y_shift = matrices
    x_by_x[:] = np.divide(np.cos(radians), zoom, out=y_by_y)
    np.negative(np.divide(np.sin(radians), zoom, out=y_by_x), out=x_by_y)
    if shear is not None:
        radians = shear * _RADIANS
        matrices[:2] += np.sin(radians) / np.cos(radians) * matrices[3:5]
    if flipped is not None:
        matrices[:2] *= np.where(flipped, -1.0, 1.0)
    centre_x, centre_y = (size[1] - 1) / 2, (size[0] - 1) / 2
    to_x, to_y = (
        (centre_x, centre_y) if translate is None else (centre_x + translate[0], centre_y + translate[1])
    )
    np.subtract(centre_x, x_by_x * to_x + x_by_y * to_y, out=x_shift)
    np.subtract(centre_y, y_by_x * to_x + y_by_y * to_y, out=y_shift)
    return matrices


@dataclass(frozen=True)
class Distribution:
    """What a random warp draws from. `translate` is the most that it moves, in widths and heights."""

    degrees: Interval = (0, 0)
    zoom: Interval = (1, 1)
    flip: bool = False
    shear: Interval = (0, 0)
    translate: tuple[float, float] = (0, 0)

    @property
    def draw_count(self) -> int:
        return 6 if self.shear != (0, 0) or self.translate != (0, 0) else 3

    def matrices(self, size: tuple[int, int], draws: Array) -> Array:
        """`draws` has `draw_count` rows of numbers in [0, 1)."""
        degrees, zoom = _within(self.degrees, draws[0]), _within(self.zoom, draws[1])
        flipped = draws[2] < 0.5 if self.flip else None
        if self.draw_count == 3:
            return compose(size, degrees, zoom, flipped=flipped)
        most_x, most_y = self.translate[0] * size[1], self.translate[1] * size[0]
        translate = _within((-most_x, most_x), draws[4]), _within((-most_y, most_y), draws[5])
        return compose(size, degrees, zoom, _within(self.shear, draws[3]), translate, flipped)


def _within(interval: Interval, draws: Array) -> Array:
    low, high = interval
    return draws * (high - low) + low


def invert(matrix: Any) -> tuple[float, ...]:
    """The six entries that undo a 2×3 matrix, or a 3×3 one whose last row is (0, 0, 1)."""
    entries = np.asarray(matrix, np.float64)
    if entries.shape == (3, 3) and entries[2].tolist() == [0, 0, 1]:
        entries = entries[:2]
    if entries.shape != (2, 3):
        raise ValueError(f"matrix must be 2×3, or 3×3 with (0, 0, 1) as its last row, not {matrix!r}")
    (a, b, x), (c, d, y) = entries.tolist()
    determinant = a * d - b * c
    if determinant == 0 or not np.isfinite(entries).all():
        raise ValueError(f"matrix must be finite and invertible, not {entries.tolist()}")
    return tuple(entry / determinant for entry in (d, -b, b * y - d * x, -c, a, c * x - a * y))

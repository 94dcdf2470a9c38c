"""EXIF's orientations, from 1 to 8: which way a stored image must be mirrored and then transposed."""

from __future__ import annotations

from typing import Any

from feedline.core.columns import Array

_REVERSES_ROWS, _REVERSES_COLUMNS = (3, 4, 6, 7), (2, 3, 7, 8)


def swaps_axes(turn: Any) -> Any:
    return turn > 4


def upright(stored: Array, turn: int) -> Array:
    """A view of an HWC image as it is to be shown."""
    view = stored[:: -1 if turn in _REVERSES_ROWS else 1, :: -1 if turn in _REVERSES_COLUMNS else 1]
    return view.swapaxes(0, 1) if swaps_axes(turn) else view


def stored_box(box: list[int], size: list[int], turn: int) -> tuple[int, int, int, int]:
    """Where a `(top, left, height, width)` of an upright image of `size` lies in the stored one."""
    (top, left, height, width), (rows, columns) = box, size
    if swaps_axes(turn):
        top, left, height, width, rows, columns = left, top, width, height, columns, rows
    return (
        rows - top - height if turn in _REVERSES_ROWS else top,
        columns - left - width if turn in _REVERSES_COLUMNS else left,
        height,
        width,
    )

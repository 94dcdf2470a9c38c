"""`from_tensor_slices` and `from_tensors`."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from feedline.core import ownership, tree
from feedline.core.columns import Column, Dense, Objects, column_of
from feedline.ops.rows import Rows
from feedline.ops.stacking import to_array


def slices_of(tensors: tree.Tree) -> Rows:
    data = tree.map_leaves(_column, tensors)
    lengths = {len(column) for column in tree.leaves(data)}
    if len(lengths) != 1:
        raise ValueError(
            f"from_tensor_slices needs arrays with one first axis, but got lengths {sorted(lengths)}"
        )
    return Rows(data, lengths.pop())


def single(tensors: tree.Tree) -> Rows:
    return Rows(tree.map_leaves(lambda leaf: _column([leaf]), tensors), 1, "from_tensors")


def _column(values: Any) -> Column:
    if isinstance(values, list | range):
        values = _from_list(list(values))
        if isinstance(values, Column):
            return values
    if isinstance(values, np.ma.MaskedArray):
        return Objects(list(values))
    array = np.asarray(values)
    if array.ndim == 0:
        raise ValueError(f"from_tensor_slices needs arrays or lists to slice, not {type(values).__name__}")
    if array.dtype.kind in "SUT":
        array = array.astype(object)
    return Objects(array.tolist()) if array.ndim == 1 and array.dtype == object else Dense(array)


def _from_list(values: list[Any]) -> Any:
    """One array where the items make one, else the items as they are."""
    if values and all(type(value) is np.ndarray and value.ndim for value in values):
        return column_of(values)
    if not any(tree.is_branch(value) and not isinstance(value, tuple) for value in values[:1]):
        with contextlib.suppress(ValueError):
            if all(ownership.is_plain(value) or ownership.is_tensor(value) for value in values):
                return to_array(values)
    return Objects(values)

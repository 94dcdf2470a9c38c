"""`from_tensor_slices` and `from_tensors`."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from feedline.core import ownership, tree
from feedline.core.columns import Column, Dense, Objects, Ragged, column_of
from feedline.ops.rows import Rows
from feedline.ops.stacking import to_array


def slices_of(tensors: tree.Tree) -> Rows:
    data = tree.map_leaves(_column, tensors)
    lengths = {len(column) for column in tree.leaves(data)}
    if len(lengths) != 1:
        found = f"lengths {sorted(lengths)}" if lengths else "none"
        raise ValueError(f"from_tensor_slices needs arrays with one first axis, but got {found}")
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
    """One array where the items make one, else a column of the items."""
    if values and hasattr(values[0], "__array__") and not isinstance(values[0], np.ndarray | np.generic):
        values = [np.asarray(value)[()] for value in values]  # tensors of any framework
    if values and all(type(value) is np.ndarray and value.ndim for value in values):
        return column_of(values)
    if not ownership.all_plain(values):
        return Objects(values)
    if values and tree.is_branch(values[0]) and not _is_vector(values[0]):
        return Objects(values)
    with contextlib.suppress(ValueError):
        return to_array(values)
    with contextlib.suppress(ValueError):
        if all(type(value) is list for value in values):
            return _ragged(values)
    return Objects(values)


def _is_vector(branch: Any) -> bool:
    """tf.data reads a tuple inside a list as an array. Text beside numbers can only be meant as a record."""
    return type(branch) is tuple and len({isinstance(item, str | bytes) for item in branch}) < 2


def _ragged(rows: list[list[Any]]) -> Column:
    """Lists of different lengths become arrays, as lists of one length do, and of one dtype."""
    flat = to_array([item for row in rows for item in row])
    if flat.dtype.hasobject:
        return Objects([to_array(row).astype(object) for row in rows])
    return Ragged.from_lengths(flat, np.array([len(row) for row in rows]))

"""Lets an operation on a column of `bytes` take whatever holds bytes, whole batches included."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.columns import Array, Bytes, Column, Dense, Objects, Ragged, join_columns, object_array
from feedline.core.errors import DataError

_BYTES_LIKE = (bytes, bytearray, memoryview)
_MANY = 128
_SHORT = 96


@dataclass(frozen=True)
class Batches:
    """How rows fall into elements: `count` batches that each have `shape`."""

    count: int
    shape: tuple[int, ...]

    def stacked(self, column: Column) -> Dense:
        """Dense rows as arrays with the batch's axes in front. Other rows go into object arrays."""
        rows = column.array if isinstance(column, Dense) else as_objects(column)
        return Dense(rows.reshape(self.count, *self.shape, *rows.shape[1:]))

    def padded(self, column: Ragged, padding: Any) -> Objects:
        """Each batch as an array as long as its longest row. The rows lie end to end, with no gaps."""
        values, all_lengths = column.values, column.lengths.reshape(self.count, *self.shape)
        arrays, start = [], 0
        for lengths in all_lengths:
            filled = np.arange(lengths.max(initial=0)) < lengths[..., None]
            array = np.empty((*filled.shape, *values.shape[1:]), values.dtype)
            # `np.full` would drop the trailing zeros of bytes.
            array.fill(padding)
            stop = start + int(lengths.sum())
            array[filled] = values[start:stop]
            arrays.append(array)
            start = stop
        return Objects(arrays)


def as_objects(column: Column) -> Array:
    """The rows in a 1-D object array."""
    if isinstance(column, Bytes) and len(column) >= _MANY:
        lengths = column.lengths
        width = int(lengths.max())
        if 0 < width <= _SHORT:
            return _short_bytes_as_objects(column, lengths, width)
    return object_array(column.rows())


def _short_bytes_as_objects(column: Bytes, lengths: Array, width: int) -> Array:
    """Goes through NumPy's fixed-width bytes, which become objects several times as fast as slices do."""
    from feedline.kernels.cpu.raw import gather

    padded = np.zeros(len(column) * width, np.uint8)
    gather(column.values, column.starts, lengths, width, padded)
    objects = padded.view(f"S{width}").astype(object)
    # That conversion drops trailing zeros.
    cut = ((column.values[column.stops - 1] == 0) & (lengths > 0)).nonzero()[0]
    objects[cut] = object_array(column.take(cut).rows())
    return objects


def holds_batches(column: Column) -> bool:
    return isinstance(column, Dense) and column.array.dtype.hasobject and column.array.ndim > 1


def run_on_bytes(column: Column, name: str, run: Callable[[Bytes, Batches | None], tree.Tree]) -> tree.Tree:
    """Calls `run` with all the values in `column`, and their grouping if each element is a batch.

    A DataError from `run` counts its `row` among those values. It is kept only as a row of one batch.
    """
    batches = None
    if isinstance(column, Bytes):
        values = column
    elif isinstance(column, Dense) and holds_batches(column):
        values = _pack(column.array.ravel().tolist(), name)
        batches = Batches(len(column), column.array.shape[1:])
    elif not any(map(_is_batch, rows := column.rows())):
        values = _pack(rows, name)
    else:
        results = [run_on_bytes(_column_of_one(row), name, run) for row in rows]
        return tree.with_leaves(results[0], map(join_columns, zip(*map(tree.leaves, results))))
    try:
        return run(values, batches)
    except DataError as error:
        if batches is None or batches.count > 1:
            error.row = None
        elif error.row is not None:
            error.row //= math.prod(batches.shape[1:])
        raise


def _is_batch(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.hasobject)


def _column_of_one(value: Any) -> Column:
    if not _is_batch(value):
        return Objects([value])
    return Dense((value if isinstance(value, np.ndarray) else object_array(value))[None])


def _pack(values: Sequence[Any], name: str) -> Bytes:
    if set(map(type, values)) - {bytes}:
        values = [_as_bytes(value, name) for value in values]
    return Bytes.pack(values)


def _as_bytes(value: Any, name: str) -> bytes:
    if isinstance(value, _BYTES_LIKE):
        return bytes(value)
    found = type(value).__name__
    if isinstance(value, np.ndarray):
        found = f"an array of {value.dtype}"
        if value.dtype.kind == "S":
            found += ", which drops trailing zeros; build it with dtype=object"
    raise TypeError(f"{name} takes bytes or a batch of bytes, not {found}")

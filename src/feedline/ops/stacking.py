"""How the values of many elements become one value of a batch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from feedline.core import buffers, ownership, tree
from feedline.core.columns import Array, Bytes, Column, Dense, Objects, Ragged, column_of, object_array
from feedline.core.postponed import Postponed
from feedline.io.batches import as_objects

_TEXT = (bytes, str)
_TEXT_OR_GAP = (*_TEXT, PurePath, type(None))  # tables give None where a text is missing
_NUMBER = (bool, int, float, complex, np.generic)


class Stacker:
    """`batch`: values of one shape along a new first axis."""

    name = "batch"

    def stack(self, values: Sequence[Any]) -> Any:
        """One batch from its elements."""
        first = values[0]
        if not tree.is_branch(first):
            return self.stack_leaves(values)
        children = tree.transpose(values, any_key_order=True)
        if children is None:
            other = next(
                value for value in values if tree.transpose([first, value], any_key_order=True) is None
            )
            raise ValueError(
                f"cannot batch elements that nest differently: {_sketch(first)} and {_sketch(other)}"
            )
        stackers = self.for_children(first)
        return tree.rebuild(first, [stacker.stack(child) for stacker, child in zip(stackers, children)])

    def stack_columns(self, data: tree.Tree, size: int) -> tree.Tree:
        """What `stack` gives for each run of `size` rows."""
        if isinstance(data, Column):
            if (quick := self.stack_quickly(data, size)) is not None:
                return quick
            rows = data.rows()
            return Objects([self.stack(rows[start : start + size]) for start in range(0, len(rows), size)])
        pairs = zip(self.for_children(data), tree.children(data))
        return tree.rebuild(data, [stacker.stack_columns(child, size) for stacker, child in pairs])

    def for_children(self, branch: Any) -> Sequence[Stacker]:
        return [self] * len(branch)

    def stack_quickly(self, column: Column, size: int) -> Column | None:
        if isinstance(column, Bytes):
            column = Dense(as_objects(column))
        if isinstance(column, Postponed):
            return column.batched(size)
        if not isinstance(column, Dense) or column.array.dtype.kind in "SU":  # text goes in object arrays
            return None
        return Dense(column.array.reshape(len(column) // size, size, *column.array.shape[1:]))

    def stack_leaves(self, values: Sequence[Any]) -> Any:
        kinds = set(map(type, values))
        if all(issubclass(kind, _TEXT_OR_GAP) for kind in kinds):
            return object_array(values)
        if all(issubclass(kind, _NUMBER) and not issubclass(kind, _TEXT) for kind in kinds):
            return to_array(values)
        if all(map(ownership.is_tensor, values)):
            _require_alike([tuple(value.shape) for value in values], [value.dtype for value in values])
            return sys.modules["torch"].stack(list(values))
        if kinds == {list}:
            _require_alike([(len(value),) for value in values], [])
            return to_array(values)
        arrays = [as_array(value) for value in values]
        _require_alike([array.shape for array in arrays], [array.dtype for array in arrays])
        if any(isinstance(value, np.ma.MaskedArray) for value in values if kinds != {np.ndarray}):
            return np.ma.stack(values)
        column = column_of(arrays)
        return column.array if isinstance(column, Dense) else np.stack(arrays)


class Lister(Stacker):
    """The list of elements that a `collate_fn` receives."""

    def stack(self, values: Sequence[Any]) -> Any:
        return [ownership.writable(value) for value in values]

    def stack_columns(self, data: tree.Tree, size: int) -> tree.Tree:
        raise ValueError("lists are made from rows")


class RaggedStacker(Stacker):
    """`ragged_batch`: arrays stay as they are, in an object array. Scalars are stacked."""

    name = "ragged_batch"

    def stack_quickly(self, column: Column, size: int) -> Column | None:
        if isinstance(column, Postponed):  # its batches would be dense
            return None
        if isinstance(column, Dense) and column.array.ndim > 1:
            column = Dense(object_array(list(ownership.writable(column.array))))
        return super().stack_quickly(column, size)

    def stack_leaves(self, values: Sequence[Any]) -> Any:
        if _all_scalars(values):
            return super().stack_leaves(values)
        return object_array([ownership.writable(as_array(v) if type(v) is list else v) for v in values])


@dataclass(frozen=True)
class Padder(Stacker):
    """`padded_batch`. `shapes` and `fills` nest as the elements do, or stand for all below them."""

    shapes: Any = None
    fills: Any = None
    longest: int | None = None  # pad axes of unknown size to this, not to the batch's longest

    name = "padded_batch"

    def for_children(self, branch: Any) -> Sequence[Stacker]:
        shapes = _each_child(self.shapes, branch, "padded_shapes")
        fills = _each_child(self.fills, branch, "padding_values")
        return [Padder(shape, fill, self.longest) for shape, fill in zip(shapes, fills)]

    def stack_quickly(self, column: Column, size: int) -> Column | None:
        if self.shapes is None and self.longest is None and type(column) is not Ragged:
            return super().stack_quickly(column, size)
        return None

    def stack_leaves(self, values: Sequence[Any]) -> Any:
        if _all_scalars(values):
            self._target(np.empty((1, 0), np.int64))
            return super().stack_leaves(values)
        arrays = [as_array(value) for value in values]
        if len({array.ndim for array in arrays}) > 1:
            raise ValueError("cannot pad arrays with different numbers of axes into one batch")
        # An empty list says nothing about the dtype.
        filled = [array for array in arrays if array.size] or arrays
        _require_alike([], [array.dtype for array in filled])
        shapes = np.array([array.shape for array in arrays], np.int64)
        out = buffers.empty((len(arrays), *self._target(shapes)), filled[0].dtype)
        out[...] = self._fill(filled[0])
        if out.ndim == 2:
            out[np.arange(out.shape[1]) < shapes] = np.concatenate(filled)
        else:
            for row, array in enumerate(arrays):
                out[row, ...][tuple(slice(size) for size in array.shape)] = array
        return sys.modules["torch"].from_numpy(out) if ownership.is_tensor(values[0]) else out

    def _target(self, shapes: Array) -> list[int]:
        largest = shapes.max(axis=0).tolist()
        wanted = [None] * len(largest) if self.shapes is None else np.atleast_1d(self.shapes).tolist()
        if len(wanted) != len(largest):
            raise ValueError(f"the padded shape {wanted} does not fit arrays with {len(largest)} axes")
        target = []
        for size, most in zip(wanted, largest):
            if size is None or size == -1:
                size = most if self.longest is None else self.longest
            if most > size:
                raise ValueError(f"cannot pad an axis of {most} to {size}: the rows need the shape {largest}")
            target.append(size)
        return target

    def _fill(self, example: Array) -> Any:
        if example.dtype.hasobject:
            empty = "" if example.size and isinstance(example.flat[0], str) else b""
            return empty if self.fills is None else self.fills
        fill = np.asarray(0 if self.fills is None else self.fills)
        with np.errstate(invalid="ignore"):
            cast = fill.astype(example.dtype)
        if example.dtype.kind in "biu" and cast != fill:
            raise ValueError(f"the padding value {self.fills!r} does not fit {example.dtype}")
        return cast


def as_array(value: Any) -> Array:
    if isinstance(value, (list, *_NUMBER, *_TEXT)):
        return to_array(value)
    if hasattr(value, "__array__") or hasattr(value, "__array_namespace__"):
        array = np.asarray(value)
        return array.astype(object) if array.dtype.kind in "SU" else array
    if value is None:
        raise TypeError(
            "cannot batch None among numbers or arrays. If it is a gap in a table, fill it with the reader's "
            "defaults=, such as {name: []} for a column of lists"
        )
    raise TypeError(
        f"cannot batch a value of type {type(value).__name__}: turn it into an array in a map, "
        "or pass collate_fn= to batch"
    )


def to_array(values: Any) -> Array:
    """`np.array`, but it keeps text whole and integers exact."""
    first = values
    while isinstance(first, list | tuple) and first:
        first = first[0]
    array = np.array(values, object if isinstance(first, _TEXT) else None)
    if array.dtype.kind in "SU":
        return np.array(values, object)
    if array.dtype.kind == "f" and isinstance(first, int | np.integer) and array.size:
        exact = np.array(values, object)
        if np.abs(array).max() >= 2**53 and all(isinstance(item, int | np.integer) for item in exact.flat):
            return exact.astype(np.uint64 if array.min() >= 0 else np.int64)
    return array


def _all_scalars(values: Sequence[Any]) -> bool:
    return all(issubclass(kind, _NUMBER + _TEXT_OR_GAP) for kind in set(map(type, values)))


def _require_alike(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[Any]) -> None:
    if len(set(shapes)) > 1:
        row = next(row for row, shape in enumerate(shapes) if shape != shapes[0])
        raise ValueError(
            f"cannot batch shapes {shapes[0]} (row 0) and {shapes[row]} (row {row}): "
            "give them one shape in a map, or use padded_batch or ragged_batch"
        )
    if len(set(dtypes)) > 1:
        row = next(row for row, dtype in enumerate(dtypes) if dtype != dtypes[0])
        raise ValueError(
            f"cannot batch dtypes {dtypes[0]} (row 0) and {dtypes[row]} (row {row}): cast them in a map"
        )


def _each_child(setting: Any, branch: Any, name: str) -> Sequence[Any]:
    if not isinstance(setting, tuple | list | dict):
        return [setting] * len(branch)
    if isinstance(setting, dict) and isinstance(branch, dict) and setting.keys() == branch.keys():
        return [setting[key] for key in branch]
    if not isinstance(setting, dict) and isinstance(branch, tuple) and len(setting) == len(branch):
        return setting
    raise ValueError(f"{name}={setting!r} does not nest as the elements do: {_sketch(branch)}")


def _sketch(value: Any) -> str:
    return repr(tree.map_leaves(lambda _: ..., value)).replace("Ellipsis", "_")

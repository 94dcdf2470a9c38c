"""Columns: one leaf of many elements, stored together so that Python's cost is paid once for all.

A column is never edited after it is made. Memory that someone else also holds (a source, a cache) is
marked read-only, and NumPy passes that mark on to views, so it is copied only if it reaches the user.
"""

from __future__ import annotations

import operator
import sys
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers, tree

Array = NDArray[Any]
Selection = slice | NDArray[np.intp]

NUMERIC_KINDS = "biufc"
_NOT_WORTH_TRIMMING = 1024  # bytes
_LONG_VALUE = 1 << 15


class Column:
    """Abstract, but not an `ABC`, whose `isinstance` is slow."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def rows(self) -> list[Any]:
        """Each element's value."""

    @abstractmethod
    def take(self, selection: Selection) -> Column: ...

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self]) -> Column:
        """Columns of one signature, end to end."""

    @property
    @abstractmethod
    def signature(self) -> Hashable:
        """What all rows have in common: equal for columns that the same code can handle."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


@dataclass(slots=True, eq=False)
class Dense(Column):
    """Arrays of one shape and dtype along a new first axis. A 1-D array holds NumPy scalars."""

    array: Array

    def __len__(self) -> int:
        return len(self.array)

    def rows(self) -> list[Any]:
        return list(self.array)

    def take(self, selection: Selection) -> Dense:
        array = self.array
        if isinstance(selection, slice) or array.ndim == 1 or not array.flags.c_contiguous:
            return Dense(array[selection])
        out = buffers.empty((len(selection), *array.shape[1:]), array.dtype)
        # The default mode, "raise", goes through a second buffer.
        return Dense(array.take(selection, axis=0, out=out, mode="clip"))

    @classmethod
    def join(cls, parts: Sequence[Dense]) -> Dense:
        return Dense(_concatenate([part.array for part in parts]))

    @property
    def signature(self) -> Hashable:
        return self.array.dtype, self.array.shape[1:]

    @property
    def nbytes(self) -> int:
        if self.array.dtype.hasobject:
            return _estimate_size(self.array.flat[:_SAMPLED_ROWS], self.array.size)
        return self.array.nbytes


@dataclass(slots=True, eq=False)
class Ragged(Column):
    """Arrays that differ in their first axis: row i is `values[starts[i]:stops[i]]`.

    `starts` and `stops` are contiguous int64. Rows may leave gaps, so that they can point into a block
    of a file as it was read.
    """

    values: Array
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array) -> Self:
        stops = np.cumsum(lengths, dtype=np.int64)
        return cls(values, stops - lengths, stops)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.stops - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    def rows(self) -> list[Any]:
        values = self.values
        return [values[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist())]

    def take(self, selection: Selection) -> Self:
        starts, stops = self.starts[selection], self.stops[selection]
        # A row that is taken twice would share its memory with its twin.
        values = self.values if isinstance(selection, slice) else read_only(self.values)
        return type(self)(values, np.ascontiguousarray(starts), np.ascontiguousarray(stops))

    def trimmed(self) -> Self:
        """The same rows over not much more memory than they need."""
        if self.values.nbytes <= _NOT_WORTH_TRIMMING:
            return self
        first, last = (int(self.starts.min()), int(self.stops.max())) if len(self) else (0, 0)
        lengths = self.lengths
        if last - first <= 2 * int(lengths.sum()) + 32 * len(self):
            return type(self)(self.values[first:last], self.starts - first, self.stops - first)
        return self.from_lengths(np.concatenate(Ragged.rows(self)), lengths)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        values = parts[0].values
        if any(part.values is not values for part in parts):
            parts = [part.trimmed() for part in parts]
            values = _concatenate([part.values for part in parts])
            shifts = np.cumsum([0] + [len(part.values) for part in parts])
        else:
            shifts = np.zeros(len(parts), np.int64)
        return cls(
            read_only(values),
            np.concatenate([part.starts + shift for part, shift in zip(parts, shifts)]),
            np.concatenate([part.stops + shift for part, shift in zip(parts, shifts)]),
        )

    @property
    def signature(self) -> Hashable:
        return type(self).__name__, self.values.dtype, self.values.shape[1:]

    @property
    def nbytes(self) -> int:
        return int(self.lengths.sum()) * self.values[:1].nbytes + 16 * len(self)

    def __reduce__(self) -> tuple[Any, ...]:
        small = self.trimmed()
        return type(self), (small.values, small.starts, small.stops)


class Bytes(Ragged):
    """`bytes` values, as stretches of one contiguous uint8 array."""

    __slots__ = ()

    @classmethod
    def pack(cls, values: Sequence[bytes]) -> Bytes:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        if len(values) > 1 and lengths.sum() >= _LONG_VALUE * len(values):  # into memory that is reused
            return cls.from_lengths(
                _concatenate([np.frombuffer(value, np.uint8) for value in values]), lengths
            )
        return cls.from_lengths(np.frombuffer(b"".join(values), np.uint8), lengths)

    def rows(self) -> list[Any]:
        if len(self) > 16 and 0 <= self.stops[-1] - self.starts[0] < 512 * len(self):
            # For short rows, slicing one copy of them all is faster.
            small = self.trimmed()
            data = small.values.tobytes()
            return [data[start:stop] for start, stop in zip(small.starts.tolist(), small.stops.tolist())]
        if len(self) > 1:
            buffers.expect_objects(self.nbytes)
        view = self.values.data
        return [view[start:stop].tobytes() for start, stop in zip(self.starts.tolist(), self.stops.tolist())]


@dataclass(slots=True, eq=False)
class Objects(Column):
    """Any values, as they are. A value may itself be a tuple or a dict."""

    values: list[Any]

    def __len__(self) -> int:
        return len(self.values)

    def rows(self) -> list[Any]:
        return self.values

    def take(self, selection: Selection) -> Objects:
        values = self.values
        if isinstance(selection, slice):
            return Objects(values[selection])
        return Objects([values[index] for index in selection.tolist()])

    @classmethod
    def join(cls, parts: Sequence[Column]) -> Objects:
        return Objects([value for part in parts for value in part.rows()])

    @property
    def signature(self) -> Hashable:
        return Objects

    @property
    def nbytes(self) -> int:
        step = max(1, len(self.values) // _SAMPLED_ROWS)
        return _estimate_size(self.values[::step], len(self.values))


def column_of(values: Sequence[Any]) -> Column:
    """The tightest column whose rows are exactly `values`, in type as well as in value."""
    first = values[0]
    kind = type(first)
    if len(values) == 1 or len(set(map(type, values))) == 1:
        if kind is bytes:
            return Bytes.pack(values)
        if isinstance(first, np.generic) and first.dtype.kind in NUMERIC_KINDS:
            return Dense(np.array(values, first.dtype))
        if kind is np.ndarray and first.ndim:
            if len(values) == 1:
                return Dense(first[None])
            if _all_equal(list(map(_SHAPE, values))) and _all_equal(list(map(_DTYPE, values))):
                return Dense(_concatenate(values).reshape(len(values), *first.shape))
    return Objects(list(values))


def join_columns(parts: Sequence[Column]) -> Column:
    signature = parts[0].signature
    if all(part.signature == signature for part in parts[1:]):
        return type(parts[0]).join(parts)
    return Objects.join(parts)


def repeated(value: Any, count: int) -> Column:
    """A column of `count` rows that are all `value`."""
    single = column_of([value])
    if isinstance(single, Dense):
        return Dense(np.broadcast_to(single.array, (count, *single.array.shape[1:])))
    return single.take(np.zeros(count, np.intp))


def object_array(values: Sequence[Any]) -> Array:
    """A 1-D array of the values themselves. `np.array` would look inside lists and arrays."""
    return np.fromiter(values, object, len(values))


def read_only(array: Array) -> Array:
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


_SHAPE, _DTYPE = operator.attrgetter("shape"), operator.attrgetter("dtype")


def _all_equal(values: list[Any]) -> bool:
    return values.count(values[0]) == len(values)


def _concatenate(arrays: Sequence[Array]) -> Array:
    first = arrays[0]
    out = buffers.empty((sum(map(len, arrays)), *first.shape[1:]), first.dtype)
    return np.concatenate(arrays, out=out)


_SAMPLED_ROWS = 8
_OBJECT_BYTES = 48


def _estimate_size(sample: Any, count: int) -> int:
    return sum(map(_size_of, sample)) * count // max(1, len(sample))


def _size_of(value: Any) -> int:
    if type(value) is str or type(value) is bytes:
        return len(value) + _OBJECT_BYTES
    if tree.is_branch(value):
        return sum(map(_size_of, tree.children(value)))
    if type(value) is list:
        return Objects(value).nbytes + 8 * len(value)
    if isinstance(value, np.ndarray):
        return Dense(value).nbytes
    try:
        size = getattr(type(value), "nbytes", None) and value.nbytes
    except RuntimeError:  # a sparse torch tensor
        size = None
    return size if isinstance(size, int) else sys.getsizeof(value)

"""How a block's columns lie in a table's bytes. Each kind of column is written by `Encoder` and read by
`Decoder`, under one name.

A layout is a JSON list: the kind, then its settings. Its leaves are numbered slots, and each block has one
integer for each slot, which is mostly an address. So rows of many blocks can be read in one NumPy call.
"""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers, tree
from feedline.core.columns import Array, Bytes, Column, Dense, Objects, Ragged
from feedline.store.packing import Packer, Unstorable, find_class, find_dtype, name_dtype, unpacker

Layout = list[Any]
Integers = NDArray[np.int64]

ALIGNMENT = 64
_INT64 = np.dtype("<i8")
_PYTHON_NUMBERS = {int: np.int64, float: np.float64, bool: np.bool_}
# From this size on, a row is worth a Python call that copies it into reused memory.
_LARGE_ROW = 1 << 15
_MANY_ROWS = 256


class Encoder:
    """Writes one block. `put(array, alignment)` appends the array's bytes, and gives their address."""

    def __init__(self, put: Callable[[Array, int], int], packer: Packer) -> None:
        self.put, self.packer = put, packer
        self.slots: list[int] = []

    def nested(self, data: tree.Tree) -> Layout:
        if isinstance(data, Column):
            return self.column(data)
        children = [self.nested(child) for child in tree.children(data)]
        if isinstance(data, dict):
            return ["dict", self.packer.pack(list(data)).hex(), type(data) is OrderedDict, children]
        return ["tuple", None if type(data) is tuple else self.packer.name_class(type(data)), children]

    def column(self, column: Column) -> Layout:
        if isinstance(column, Dense) and (dtype := _name(column.array.dtype)):
            return ["dense", self._slot(column.array), dtype, list(column.array.shape[1:])]
        if isinstance(column, Bytes):
            return ["bytes", self._spans(column)]
        if isinstance(column, Ragged) and column.values.size and (dtype := _name(column.values.dtype)):
            return ["ragged", self._spans(column), dtype, list(column.values.shape[1:])]
        return self._objects(column.rows())

    def counters(self, values: NDArray[np.uint64]) -> Layout:
        """Keys or origins, which mostly count up."""
        if len(values) > 1 and (values[1:] - values[:-1] != 1).any():
            return self.column(Dense(values))
        self.slots.append(int(values[:1].view(np.int64)[0]))
        return ["count", len(self.slots) - 1]

    def _objects(self, rows: list[Any]) -> Layout:
        kinds = set(map(type, rows))
        kind = kinds.pop() if len(kinds) == 1 else None
        if kind is str:
            return ["text", self._spans(Bytes.pack([row.encode("utf-8", "surrogatepass") for row in rows]))]
        if kind in _PYTHON_NUMBERS and (kind is not int or -(2**63) <= min(rows) <= max(rows) < 2**63):
            return ["python", self.column(Dense(np.array(rows, _PYTHON_NUMBERS[kind])))]
        if kind is np.ndarray and len({(row.dtype, row.ndim) for row in rows}) == 1:  # noqa: SIM102
            if dtype := _name(rows[0].dtype):
                return ["arrays", self._arrays(rows), dtype, rows[0].ndim]
        return ["packed", self._spans(Bytes.pack([self.packer.pack(row) for row in rows]))]

    def _arrays(self, rows: list[Array]) -> int:
        sizes = np.array([row.nbytes for row in rows])
        if rows[0].ndim == 1 and sizes.mean() < _LARGE_ROW:
            first = self.put(np.concatenate(rows, dtype=rows[0].dtype), ALIGNMENT)
            addresses = first + np.cumsum(sizes) - sizes
        else:
            addresses = np.array([self.put(row, 16) for row in rows])
        shapes = np.array([row.shape for row in rows], _INT64)
        return self._slot(np.column_stack([addresses, shapes]).astype(_INT64))

    def _spans(self, column: Ragged) -> int:
        """Starts and stops count items from the table's start, so the whole table is one `values` array."""
        column = _without_gaps(column)
        item = column.values.itemsize * math.prod(column.values.shape[1:])
        first = self.put(column.values, item) // item
        return self._slot(np.column_stack([column.starts + first, column.stops + first]).astype(_INT64))

    def _slot(self, array: Array) -> int:
        self.slots.append(self.put(array, ALIGNMENT))
        return len(self.slots) - 1


def _without_gaps(column: Ragged) -> Ragged:
    """Between its rows a column may hold others that a filter dropped, and those must not be written."""
    values, lengths = column.values, column.lengths
    if (column.starts[1:] == column.stops[:-1]).all():
        return Ragged.from_lengths(values[column.starts[0] : column.stops[-1]], lengths)
    if not isinstance(column, Bytes) or len(column) < _MANY_ROWS:
        return Ragged.from_lengths(np.concatenate(Ragged.rows(column), dtype=values.dtype), lengths)
    from feedline.kernels.cpu.raw import gather

    out = buffers.empty((int(lengths.sum()),), np.uint8)
    gather(values, column.starts, lengths, 0, out)
    return Ragged.from_lengths(out, lengths)


def _name(dtype: np.dtype[Any]) -> str | None:
    try:
        return name_dtype(dtype)
    except Unstorable:
        return None


class Decoder:
    """Reads some rows from blocks of one layout. What it gives is either new or read-only.

    Row i is `rows[i]` of the block whose slots start at `first_slots[i]`. With `counts`, that is only the
    first of `counts[i]` consecutive rows.
    """

    def __init__(
        self,
        data: NDArray[np.uint8],
        slots: Integers,
        held: list[Any],
        first_slots: Integers,
        rows: Integers,
        counts: Sequence[int] | None = None,
    ) -> None:
        self.data, self.slots, self.held = data, slots, held
        self.first_slots, self.rows, self.counts = first_slots, rows, counts

    def read(self, layout: Layout) -> Any:
        return getattr(self, f"_read_{layout[0]}")(*layout[1:])

    def _read_dict(self, keys: str, ordered: bool, children: list[Layout]) -> tree.Tree:
        pairs = zip(unpacker(self.held)(bytes.fromhex(keys)), map(self.read, children))
        return OrderedDict(pairs) if ordered else dict(pairs)

    def _read_tuple(self, kind: Any, children: list[Layout]) -> tree.Tree:
        columns = tuple(map(self.read, children))
        return columns if kind is None else find_class(kind, self.held)._make(columns)

    def _read_dense(self, slot: int, dtype: str, shape: list[int]) -> Column:
        return Dense(self._fixed(slot, find_dtype(dtype), shape))

    def _read_count(self, slot: int) -> Column:
        values = self.slots[self.first_slots + slot] + self.rows
        if self.counts is not None:
            values = np.concatenate([first + np.arange(count) for first, count in zip(values, self.counts)])
        return Dense(values.view(np.uint64))

    def _read_python(self, numbers: Layout) -> Column:
        return Objects(self.read(numbers).array.tolist())

    def _read_bytes(self, slot: int) -> Bytes:
        return Bytes(self.data, *self._spans(slot))

    def _read_ragged(self, slot: int, dtype: str, shape: list[int]) -> Column:
        kind = find_dtype(dtype)
        count = len(self.data) // (kind.itemsize * math.prod(shape))
        return Ragged(np.ndarray((count, *shape), kind, self.data), *self._spans(slot))

    def _read_text(self, slot: int) -> Column:
        return Objects([str(view, "utf-8", "surrogatepass") for view in self._views(slot)])

    def _read_packed(self, slot: int) -> Column:
        return Objects(list(map(unpacker(self.held), self._views(slot))))

    def _read_arrays(self, slot: int, dtype: str, dimensions: int) -> Column:
        kind, data = find_dtype(dtype), self.data
        entries = self._fixed(slot, _INT64, [1 + dimensions]).tolist()
        return Objects([np.ndarray(entry[1:], kind, data, entry[0]) for entry in entries])

    def _spans(self, slot: int) -> tuple[Integers, Integers]:
        starts, stops = self._fixed(slot, _INT64, [2]).T.copy()
        return starts, stops

    def _views(self, slot: int) -> list[memoryview]:
        view, (starts, stops) = self.data.data, self._spans(slot)
        return [view[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]

    def _fixed(self, slot: int, dtype: np.dtype[Any], shape: list[int]) -> Array:
        data, counts, width = self.data, self.counts, dtype.itemsize * math.prod(shape)
        addresses = self.slots[self.first_slots + slot] + self.rows * width
        total = len(addresses) if counts is None else sum(counts)
        is_one_run = len(addresses) == 1 or (
            counts is not None and (np.diff(addresses) == np.multiply(counts[:-1], width)).all()
        )
        if is_one_run or not width:
            return np.ndarray((total, *shape), dtype, data, int(addresses[0]))
        if counts is None and width < _LARGE_ROW:
            # An item of the row's size at every address, so that one call picks from all blocks.
            kind = f"u{width}" if width in (1, 2, 4, 8) else f"V{width}"
            everywhere: Array = np.ndarray((len(data) - width + 1,), kind, data, strides=(1,))
            picked: Array = everywhere[addresses]
            return picked.view(dtype).reshape(total, *shape)
        out = buffers.empty((total, *shape), dtype)
        target, filled = out.reshape(-1).view(np.uint8), 0
        for address, count in zip(addresses.tolist(), counts or itertools.repeat(1)):
            target[filled : filled + count * width] = data[address : address + count * width]
            filled += count * width
        return out

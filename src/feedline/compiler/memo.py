"""What `autotune` keeps between passes: deterministic results, by the place of their element in the source.

A checksum of the input is kept beside each, so a result is never given for data that has changed since.
"""

from __future__ import annotations

import itertools
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from feedline.core import keys as hashing
from feedline.core import ownership, tree
from feedline.core.chunk import ORIGIN, Chunk, scatter
from feedline.core.columns import Array, Bytes, Column, Dense, Objects, Ragged, column_of

# Larger rows are kept one by one, so that giving them out takes no copy.
_LARGEST_PACKED_ROW = 1 << 14
_ENTRY_BYTES = 120  # of the table of places


class Memo:
    """It fills once and then stays as it is: under a shuffle, dropping one row for another gains nothing."""

    def __init__(self, budget: int) -> None:
        self.budget, self.nbytes = budget, 0
        self._places: dict[int, int] = {}
        self._nesting: tree.Tree = None
        self._stores: list[Array | list[Any]] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._places)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (0,)

    def through(self, chunk: Chunk, compute: Callable[[Chunk], Chunk]) -> Chunk:
        """`compute(chunk)`, calling it only for the rows that are not kept."""
        if chunk.failed:
            return compute(chunk)
        keys = chunk.tags[:, ORIGIN]
        for column in tree.leaves(chunk.data):
            keys = hashing.mix(hashing.mix(0, keys), _checksums(column))
        places = np.fromiter(map(self._places.get, keys.tolist(), itertools.repeat(-1)), np.intp, len(keys))
        if places.min() >= 0:
            return chunk.with_data(self._read(places))
        found, missing = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        computed = compute(chunk.take(missing) if len(found) else chunk)
        if self.nbytes < self.budget:
            good = np.flatnonzero(~computed.failures())
            self._keep(keys[missing[good]].tolist(), computed.take(good) if computed.failed else computed)
        if not len(found):
            return computed
        return scatter([chunk.take(found).with_data(self._read(places[found])), computed], [found, missing])

    def _read(self, places: NDArray[np.intp]) -> tree.Tree:
        columns = [
            Objects([_guarded(store[place]) for place in places.tolist()])
            if isinstance(store, list)
            else Dense(store).take(places)
            for store in self._stores
        ]
        return tree.with_leaves(self._nesting, columns)

    def _keep(self, keys: list[int], chunk: Chunk) -> None:
        if not keys or not chunk.is_plain():
            return
        columns, row_bytes = tree.leaves(chunk.data), chunk.nbytes // len(chunk) + _ENTRY_BYTES
        with self._lock:
            if not self._stores:
                self._nesting = tree.map_leaves(lambda _: None, chunk.data)
                self._stores = [_store_for(column, self.budget // row_bytes) for column in columns]
            if not self._accepts(chunk):
                return
            new = {key: row for row, key in enumerate(keys) if key not in self._places}
            start = len(self._places)
            rooms = [len(store) - start for store in self._stores if not isinstance(store, list)]
            count = min(len(new), (self.budget - self.nbytes) // row_bytes, *rooms)
            self.nbytes = self.budget if count < len(new) else self.nbytes + count * row_bytes
            if count <= 0:
                return
            rows = np.array(list(new.values())[:count])
            for store, column in zip(self._stores, columns):
                if isinstance(store, list):
                    store += [ownership.shared(ownership.detached(row)) for row in column.take(rows).rows()]
                else:
                    store[start : start + count] = column.array[rows]
            self._places.update(zip(new, range(start, start + count)))

    def _accepts(self, chunk: Chunk) -> bool:
        return tree.outline(chunk.data) == tree.outline(self._nesting) and all(
            isinstance(store, list) or Dense(store).signature == column.signature
            for store, column in zip(self._stores, tree.leaves(chunk.data))
        )


def _store_for(column: Column, rows: int) -> Array | list[Any]:
    if (
        not isinstance(column, Dense)
        or column.array.dtype.hasobject
        or column.array[:1].nbytes > _LARGEST_PACKED_ROW
    ):
        return []
    # The system gives pages only as they are written.
    return np.empty((rows, *column.array.shape[1:]), column.array.dtype)


def _guarded(row: Any) -> Any:
    return row if type(row) is np.ndarray and not row.dtype.hasobject else ownership.independent(row)


def _checksums(column: Column) -> Array:
    rows: Sequence[Any]
    if isinstance(column, Objects):
        column = column_of(column.values)
    if isinstance(column, Dense) and not column.array.dtype.hasobject:
        rows = np.ascontiguousarray(column.array).reshape(len(column), -1).view(np.uint8)  # type: ignore[assignment]
    elif isinstance(column, Bytes):
        rows = Ragged.rows(column)
    else:
        rows = [pickle.dumps(ownership.readable(row)) for row in column.rows()]
    return np.fromiter(map(crc32, rows), np.uint64, len(column))

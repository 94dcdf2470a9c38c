"""A chunk: consecutive elements of a stream, as columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import keys as hashing
from feedline.core import ownership, tree
from feedline.core.columns import Column, Dense, Objects, Ragged, Selection, column_of, join_columns
from feedline.core.failure import Failure
from feedline.core.keys import Keys

# One row per element: the key that its random draws depend on, and its origin (see origins.py).
Tags = NDArray[np.uint64]
KEY, ORIGIN = 0, 1

# A JSON value from which an operator can start again near this chunk. See `Resume` in node.py.
Mark = Any

LARGE_ROW = 1 << 15  # bytes


@dataclass(slots=True, eq=False)
class Chunk:
    data: tree.Tree  # nests as the elements do, with a column at each leaf
    tags: Tags
    members: Column | None = None  # where the elements are batches: the tags of each one's rows
    failed: bool = False  # some rows are Failures; `data` is then one Objects column
    mark: Mark = None
    _nbytes: int = 0  # once it is worked out

    @classmethod
    def of_rows(cls, rows: list[Any], tags: Tags, members: Column | None = None, mark: Mark = None) -> Chunk:
        return cls(Objects(rows), tags, members, Failure in map(type, rows), mark)

    @classmethod
    def of_failure(cls, failure: Failure) -> Chunk:
        return cls.of_rows([failure], np.array([[0, failure.origin]], np.uint64))

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def keys(self) -> Keys:
        return self.tags[:, KEY]

    @property
    def nbytes(self) -> int:
        if not self._nbytes:
            self._nbytes = sum([column.nbytes for column in tree.leaves(self.data)]) + self.tags.nbytes
        return self._nbytes

    def rows(self) -> list[Any]:
        return _rows(self.data, len(self.tags))

    def with_data(self, data: tree.Tree) -> Chunk:
        return Chunk(data, self.tags, self.members, False, self.mark)

    def with_rows(self, rows: list[Any]) -> Chunk:
        return Chunk.of_rows(rows, self.tags, self.members, self.mark)

    def with_mark(self, mark: Mark) -> Chunk:
        return Chunk(self.data, self.tags, self.members, self.failed, mark, self._nbytes)

    def take(self, selection: Selection) -> Chunk:
        members = None if self.members is None else self.members.take(selection)
        if self.failed:
            return Chunk.of_rows(self.data.take(selection).values, self.tags[selection], members, self.mark)
        data = tree.map_leaves(lambda column: column.take(selection), self.data)
        return Chunk(data, self.tags[selection], members, False, self.mark)

    def split(self, count: int) -> tuple[Chunk, Chunk]:
        return self.take(slice(count)), self.take(slice(count, None))

    def failures(self) -> NDArray[np.bool_]:
        if not self.failed:
            return np.zeros(len(self), bool)
        return np.array([type(row) is Failure for row in self.data.values])

    def rekeyed(self, seed: int | Keys) -> Chunk:
        """The same elements as another occurrence of them. An array gives one seed per element."""
        members = self.members
        if isinstance(members, Dense):
            members = Dense(_rekey(members.array, seed if isinstance(seed, int) else seed[:, None]))
        elif members is not None:
            seeds = [seed] * len(self) if isinstance(seed, int) else seed.tolist()
            members = Objects([t if t is None else _rekey(t, s) for t, s in zip(members.rows(), seeds)])
        return Chunk(self.data, _rekey(self.tags, seed), members, self.failed, self.mark, self._nbytes)

    def columnar(self) -> Chunk:
        """The same elements in the tightest columns that hold them."""
        if self.failed or not len(self):
            return self
        members = self.members
        if isinstance(members, Objects):
            members = column_of(members.values)
        return Chunk(tree.map_leaves(_tighten, self.data), self.tags, members, False, self.mark)

    def is_plain(self) -> bool:
        for column in tree.leaves(self.data):
            if isinstance(column, Objects):
                if not ownership.all_plain([row for row in column.values if type(row) is not Failure]):
                    return False
            elif not ownership.is_plain(column.array if isinstance(column, Dense) else column.values):
                return False
        return True

    @property
    def has_large_rows(self) -> bool:
        """Whether a call for each row costs little beside a copy of it."""
        return self.nbytes >= LARGE_ROW * len(self)

    def writable(self) -> Chunk:
        """The same elements, sharing memory with nothing else."""
        return Chunk(tree.map_leaves(_writable, self.data), self.tags, self.members, self.failed, self.mark)


def make_tags(keys: NDArray[Any], origins: NDArray[Any] | int) -> Tags:
    tags = np.empty((len(keys), 2), np.uint64)
    tags[:, KEY], tags[:, ORIGIN] = keys, origins
    return tags


def source_tags(start: int, count: int, origin: int | None = None) -> Tags:
    """Tags for `count` elements of a source, from position `start`. The first has `origin`."""
    positions = np.arange(start, start + count, dtype=np.uint64)
    return make_tags(
        positions, positions if origin is None else positions + np.uint64((origin - start) % 2**64)
    )


def child_tags(parents: Tags, counts: NDArray[np.int64]) -> Tags:
    """Tags for the elements that each parent is split into."""
    tags = np.repeat(parents, counts, axis=0)
    numbers = np.arange(1, len(tags) + 1) - np.repeat(np.cumsum(counts) - counts, counts)
    tags[:, KEY] = hashing.mix(hashing.mix(1, tags[:, KEY]), numbers)
    return tags


def concatenate(chunks: Sequence[Chunk]) -> Chunk:
    first = chunks[0]
    if len(chunks) == 1:
        return first
    members = None
    if any(chunk.members is not None for chunk in chunks):
        members = join_columns([Objects([None] * len(c)) if c.members is None else c.members for c in chunks])
    data = join_data([chunk.data for chunk in chunks], [len(chunk.tags) for chunk in chunks])
    tags = np.concatenate([chunk.tags for chunk in chunks])
    return Chunk(data, tags, members, any(chunk.failed for chunk in chunks), first.mark)


def scatter(parts: Sequence[Chunk], places: Sequence[NDArray[np.intp]]) -> Chunk:
    """One chunk in which row j of `parts[i]` stands at `places[i][j]`."""
    whole, order = concatenate(parts), np.concatenate(places)
    return whole if (order[1:] > order[:-1]).all() else whole.take(np.argsort(order))


EMPTY = Chunk(Objects([]), np.empty((0, 2), np.uint64))


def _rows(data: tree.Tree, count: int) -> list[Any]:
    if isinstance(data, Column):
        return data.rows()
    rows = zip(*[_rows(child, count) for child in tree.children(data)]) if data else [()] * count
    return list(rows) if type(data) is tuple else [tree.rebuild(data, row) for row in rows]


def join_data(parts: Sequence[tree.Tree], counts: Sequence[int]) -> tree.Tree:
    if all(isinstance(part, Column) for part in parts):
        return join_columns(parts)
    if tree.is_branch(parts[0]) and (children := tree.transpose(parts)) is not None:
        return tree.rebuild(parts[0], [join_data(child, counts) for child in children])
    return Objects([row for part, count in zip(parts, counts) for row in _rows(part, count)])


def _tighten(column: Column) -> tree.Tree:
    if not isinstance(column, Objects):
        return column
    values = column.values
    if tree.is_branch(values[0]) and (children := tree.transpose(values)) is not None:
        return tree.rebuild(values[0], [_tighten(Objects(list(child))) for child in children])
    return column_of(values)


def _writable(column: Column) -> Column:
    if isinstance(column, Dense):
        # Rows of a 1-D array are scalars, which are copies already.
        scalars = column.array.ndim == 1 and column.array.dtype.kind != "V"
        return column if scalars else Dense(ownership.writable(column.array))
    if isinstance(column, Objects) and ownership.all_immutable(column.values):
        return column
    if isinstance(column, Objects) or (type(column) is Ragged and not column.values.flags.carray):
        return Objects([ownership.writable(row) for row in column.rows()])
    return column


def _rekey(tags: Tags, seed: int | Keys) -> Tags:
    tags = tags.copy()
    tags[..., KEY] = hashing.mix(seed, tags[..., KEY])
    return tags

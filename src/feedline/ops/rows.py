"""Elements that are held in memory: the arrays of `from_tensor_slices`, a window, a full cache."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from feedline.core import ownership, tree
from feedline.core.chunk import LARGE_ROW, Chunk, Tags, make_tags
from feedline.core.columns import Column, Dense, Objects, Ragged, Selection, read_only
from feedline.core.digest import digest_of_sample
from feedline.core.node import Length, Node, Positions, Resume, node_class

_READ_BYTES = 8 << 20


@node_class
class Rows(Node):
    data: tree.Tree  # nested columns
    count: int
    title: str = "from_tensor_slices"
    tags: Tags | None = None  # by default, positions
    members: Column | None = None

    resume = Resume.SEEK

    def label(self) -> str:
        return f"{self.title}({self.count} elements)"

    def identity(self) -> str:
        return f"{self.label()} with contents {digest_of_sample(self._sample() if self.count else [])}"

    def _sample(self) -> list[Any]:
        places = np.linspace(0, self.count - 1, 16).astype(np.int64)
        # One at a time, rows are views. Fetched together, they are copied.
        parts = places[:, None] if self.fetch(places[:1], 0).has_large_rows else places[None]
        return [row for part in parts for row in self.fetch(part, 0).rows()]

    def length(self, scan: bool = False) -> Length:
        return self.count

    @property
    def indexable(self) -> bool:
        return True

    @property
    def has_origins(self) -> bool:
        return self.tags is None

    @cached_property
    def plain(self) -> bool:
        if "plain" not in self.notes:
            self.notes["plain"] = all(map(_is_plain, tree.leaves(self.data)))
        return bool(self.notes["plain"])

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        selection = as_selection(positions)

        def pick(column: Column) -> Column:
            if self.count == 1 and isinstance(column, Dense) and not column.array.dtype.hasobject:
                return Dense(np.broadcast_to(column.array, (len(positions), *column.array.shape[1:])))
            return guarded(column.take(selection), selection)

        data = tree.map_leaves(pick, self.data)
        tags = make_tags(positions, positions) if self.tags is None else self.tags[selection]
        return Chunk(data, tags, None if self.members is None else self.members.take(selection))


def rows_that_fit(like: Chunk) -> int:
    """How many such rows an operator may read at once on its own account."""
    return max(1, _READ_BYTES * len(like) // max(1, like.nbytes))


def by_reference(chunk: Chunk) -> Chunk:
    """The same elements, in a form that joining and reordering do not copy if they are large."""

    def loosen(column: Column) -> Column:
        is_large = isinstance(column, Dense) and column.array[:1].nbytes >= LARGE_ROW
        return Objects(column.rows()) if is_large else column

    return chunk if chunk.failed else chunk.with_data(tree.map_leaves(loosen, chunk.data))


def as_selection(positions: Positions) -> Selection:
    """A slice if the positions are consecutive, so that nothing has to be copied."""
    first, count = int(positions[0]), len(positions)
    if positions[-1] - first == count - 1 and (count < 3 or (positions[1:] > positions[:-1]).all()):
        return slice(first, first + count)
    return positions


def guarded(column: Column, selection: Selection = slice(None)) -> Column:
    """Rows taken from something that is kept, in a form through which no edit reaches it."""
    if isinstance(column, Dense):
        if column.array.dtype.hasobject:
            return Dense(ownership.independent(column.array))
        return Dense(read_only(column.array)) if isinstance(selection, slice) else column
    if isinstance(column, Ragged) and not column.values.dtype.hasobject:
        return type(column)(read_only(column.values), column.starts, column.stops)
    rows = column.rows()
    return Objects(rows if ownership.all_immutable(rows) else [ownership.independent(row) for row in rows])


def _is_plain(column: Column) -> bool:
    if isinstance(column, Objects):
        return ownership.all_plain(column.values)
    return ownership.is_plain(column.array if isinstance(column, Dense) else column.values)  # type: ignore[attr-defined]

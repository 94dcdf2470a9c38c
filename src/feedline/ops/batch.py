"""`batch` and its padded and ragged forms, `unbatch` and `rebatch`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import ownership, tree
from feedline.core.chunk import EMPTY, ORIGIN, Chunk, child_tags, concatenate
from feedline.core.columns import Column, Dense, Objects
from feedline.core.failure import Failure
from feedline.core.node import START, Length, Node, Resume, Run, Transform, Unary, node_class
from feedline.ops.rows import Rows
from feedline.ops.stacking import Stacker


def make_batches(chunk: Chunk, size: int, stacker: Stacker, stage: Node) -> Chunk:
    """Each run of `size` rows as one batch. A batch that holds an error is that error."""
    members = Dense(chunk.tags.reshape(-1, size, 2))
    tags = chunk.tags[::size]
    if not chunk.failed:
        try:
            return Chunk(stacker.stack_columns(chunk.data, size), tags, members, False, chunk.mark)
        except (ValueError, TypeError, OverflowError):
            pass  # some batch is at fault; the loop finds out which
    rows, batches = chunk.rows(), []
    for start in range(0, len(rows), size):
        elements = rows[start : start + size]
        failures = [element for element in elements if type(element) is Failure] if chunk.failed else []
        try:
            batches.append(failures[0] if failures else stacker.stack(elements))
        except (ValueError, TypeError, OverflowError) as error:
            batches.append(Failure(error, str(stage), int(chunk.tags[start, ORIGIN]), in_batch=True))
    return Chunk.of_rows(batches, tags, members, chunk.mark)


@node_class
class Batch(Transform):
    size: int
    drop_remainder: bool
    stacker: Stacker
    # Where batches are fetched by position a dropped remainder is never computed, so its errors are unseen.
    drops_errors: bool = False

    def label(self) -> str:
        return f"{self.stacker.name}({self.size}{', drop_remainder=True' if self.drop_remainder else ''})"

    @property
    def fan_in(self) -> int:
        return self.size

    def bound(self, options: Any) -> Node:
        return self.changed(drops_errors=True) if self.drop_remainder and self.input.seekable else self

    def output_length(self, rows: int) -> int:
        return rows // self.size if self.drop_remainder else -(-rows // self.size)

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        whole = len(chunk) - len(chunk) % self.size
        if whole == len(chunk):
            return make_batches(chunk, self.size, self.stacker, self)
        full, rest = chunk.split(whole)
        parts = [make_batches(full, self.size, self.stacker, self)] if whole else []
        if not self.drop_remainder or (rest.failed and not self.drops_errors):
            parts.append(make_batches(rest, len(rest), self.stacker, self))
        return concatenate(parts) if parts else EMPTY


def batch_length(batch: Any) -> int:
    """The first axis that all leaves share."""
    try:
        lengths = {len(leaf) if not isinstance(leaf, bytes | str) else None for leaf in tree.leaves(batch)}
    except TypeError:
        lengths = {None}
    if len(lengths) != 1 or None in lengths:
        found = "a scalar" if None in lengths else f"first axes of {sorted(lengths)}"  # type: ignore[type-var]
        raise ValueError(f"every part of the element must have the same first axis, but it has {found}")
    return lengths.pop() or 0


@node_class
class Unbatch(Unary):
    name = "unbatch"
    decides_by_value = True
    resume = Resume.MARK

    def length(self, scan: bool = False) -> Length:
        source, batches = self.input, self.input.length(scan)
        if isinstance(source, Batch) and batches != math.inf:
            return batches and (batches * source.size if source.drop_remainder else source.input.length(scan))
        if isinstance(source, Rows) and isinstance(column := tree.leaves(source.data)[0], Dense):
            return math.prod(column.array.shape[:2]) if column.array.ndim > 1 else None
        return batches if batches == math.inf else None

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, run.mark or START)
        rows_each = 1
        while True:
            place = source.place()
            if (chunk := source.pull(1 if self.input.serial else -(-run.want // rows_each))) is None:
                return
            rows = self._split(chunk)
            rows_each = max(1, len(rows) // len(chunk))
            yield rows.with_mark(place)

    def _split(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk.data, Objects) and tree.is_branch(chunk.data.values[0]):
            chunk = chunk.columnar()
        columns = tree.leaves(chunk.data)
        shapes = {c.array.shape[:2] if isinstance(c, Dense) else () for c in columns}
        if len(shapes) == 1 and len(shape := shapes.pop()) == 2 and not isinstance(chunk.members, Objects):
            return Chunk(tree.map_leaves(_merge_axes, chunk.data), _row_tags(chunk, shape[1]))
        if chunk.members is None and (counts := _first_axes(chunk)) is not None:
            return Chunk(tree.map_leaves(_end_to_end, chunk.data), child_tags(chunk.tags, counts))
        parts = [self._split_one(chunk.take(slice(row, row + 1))) for row in range(len(chunk))]
        return concatenate([part for part in parts if len(part)] or [EMPTY])

    def _split_one(self, chunk: Chunk) -> Chunk:
        if chunk.failed:
            return Chunk(chunk.data, chunk.tags, None, True)
        [batch] = chunk.rows()
        try:
            count = batch_length(batch)
        except ValueError as error:
            return Chunk.of_rows([Failure(error, str(self), int(chunk.tags[0, ORIGIN]))], chunk.tags)
        return Chunk(tree.map_leaves(_as_column, batch), _row_tags(chunk, count))


def _first_axes(chunk: Chunk) -> Any:
    """Each element's length, if all its leaves are arrays or lists that agree on it."""
    lengths = set()
    for column in tree.leaves(chunk.data):
        rows = column.rows()
        if not all(type(row) is list or (type(row) is np.ndarray and row.ndim) for row in rows):
            return None
        lengths.add(tuple(map(len, rows)))
    return np.array(lengths.pop()) if len(lengths) == 1 else None


def _end_to_end(column: Column) -> Column:
    rows = column.rows()
    if len(rows) == 1:
        return _as_column(rows[0])
    if list not in map(type, rows) and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        return _as_column(np.concatenate(rows))
    return Objects.join([_as_column(row) for row in rows])


def _row_tags(chunk: Chunk, count: int) -> Any:
    """Rows get back the tags they had before they were batched, if there are still as many."""
    if chunk.members is not None:
        members = chunk.members.array if isinstance(chunk.members, Dense) else chunk.members.rows()
        if members[0] is not None and len(members[0]) == count:
            return np.reshape(members, (-1, 2))
    return child_tags(chunk.tags, np.full(len(chunk), count))


def _merge_axes(column: Dense) -> Column:
    array = column.array
    return _as_column(array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]))


def _as_column(values: Any) -> Column:
    if type(values) is np.ndarray and (values.ndim > 1 or not values.dtype.hasobject):
        return Dense(values)
    if type(values) is list and ownership.all_immutable(values):
        return Objects(values)
    return Objects([ownership.shared(value) for value in values])


@node_class
class CyclingBatch(Unary):
    """Batches whose sizes go round a list, for `rebatch`."""

    sizes: tuple[int, ...]
    drop_remainder: bool

    name = "rebatch"
    resume = Resume.SEEK

    def arguments(self) -> str:
        return f"{list(self.sizes)}, drop_remainder={self.drop_remainder}"

    def stream(self, run: Run) -> Iterator[Chunk]:
        rounds, first = divmod(run.start, len(self.sizes))
        source = run.open(self.input, (rounds * sum(self.sizes) + sum(self.sizes[:first]), run.mark))
        for size in itertools.islice(itertools.cycle(self.sizes), first, None):
            chunk = source.gather(size)
            if chunk is None or (len(chunk) < size and self.drop_remainder and not chunk.failed):
                return
            yield make_batches(chunk, len(chunk), Stacker(), self)

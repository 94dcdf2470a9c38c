"""Operators that collect elements into groups: `window`, `group_by_window`, `bucket_by_sequence_length`."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.arguments import whole_number
from feedline.core.chunk import EMPTY, ORIGIN, Chunk, concatenate
from feedline.core.columns import Column, Objects
from feedline.core.failure import Failure
from feedline.core.node import START, Length, Node, Pipeline, Place, Resume, Run, Unary, node_class
from feedline.ops.batch import make_batches
from feedline.ops.map import unpair
from feedline.ops.rows import Rows, by_reference, rows_that_fit
from feedline.ops.stacking import Padder, Stacker

MakeDataset = Callable[[Node], Pipeline]
_MOST_MARKED_GROUPS = 256  # keeps a saved state small


@node_class
class Window(Unary):
    size: int
    shift: int
    stride: int
    drop_remainder: bool
    make_dataset: MakeDataset

    name = "window"
    resume = Resume.SEEK

    def arguments(self) -> str:
        return f"{self.size}, shift={self.shift}, stride={self.stride}, drop_remainder={self.drop_remainder}"

    @property
    def _span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def length(self, scan: bool = False) -> Length:
        rows = self.input.length(scan)
        if rows is None or rows == math.inf:
            return rows
        return len(range(0, int(rows) - (self._span - 1 if self.drop_remainder else 0), self.shift))

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start * self.shift, run.mark))
        held, ended, to_skip = EMPTY, False, 0
        marks = deque([(0, run.mark)])  # of the chunks read, by position; a window needs one from before it
        while True:
            # A window looks small from outside, so the consumer's wish is no guide to the memory.
            most = 1 if self.input.serial or not len(held) else 1 + rows_that_fit(held) // self.shift
            count = min(run.want, most, 1024)
            needed = to_skip + (count - 1) * self.shift + self._span - len(held)
            if to_skip >= len(held):
                held, to_skip = EMPTY, to_skip - len(held)
            if needed > 0 and not ended:
                more = source.gather(needed)
                ended = more is None or len(more) < needed
                if more is not None:
                    held = concatenate([by_reference(held), by_reference(more)]) if len(held) else more
                    marks.append((source.position - len(more), more.mark))
            held = held.take(slice(to_skip, None))
            while len(marks) > 1 and marks[1][0] <= source.position - len(held):
                marks.popleft()
            last_start = len(held) - (1 if ended and not self.drop_remainder else self._span)
            starts = range(0, last_start + 1, self.shift)[:count]
            if not starts:
                return
            windows = [self._window(held, start) for start in starts]
            yield Chunk.of_rows(windows, held.tags[list(starts)], None, marks[0][1])
            to_skip = len(starts) * self.shift

    def _window(self, held: Chunk, start: int) -> Any:
        rows = held.take(slice(start, start + self._span, self.stride))
        if rows.failed:
            return next(row for row in rows.rows() if type(row) is Failure)
        if any(isinstance(c, Objects) and tree.is_branch(c.values[0]) for c in tree.leaves(rows.data)):
            rows = rows.columnar()

        def dataset(column: Column) -> Pipeline:
            return self.make_dataset(Rows(column, len(rows), "window", rows.tags, site=self.site))

        return tree.map_leaves(dataset, rows.data)


@dataclasses.dataclass(slots=True)
class _Group:
    read_from: Place  # at or before its first row
    first: int  # that row's position
    rows: list[Any]
    tags: list[list[int]]


@node_class
class _Grouping(Unary):
    """Collects annotated elements by key. It gives each group when it is full, then the rest by key."""

    resume = Resume.MARK

    def key_of(self, value: int) -> int:
        return value

    def size_of(self, key: int) -> int:
        raise NotImplementedError

    def finish(self, key: int, group: Chunk, full: bool) -> Chunk:
        raise NotImplementedError

    def stream(self, run: Run) -> Iterator[Chunk]:
        # A mark says where each unfinished group began. Reading again from the oldest refills them all.
        place, refilled_at, begun = run.mark or (START, 0, [])
        refills = dict(begun)
        source = run.open(self.input, place)
        groups: dict[int, _Group] = {}  # oldest first
        sizes: dict[int, int] = {}
        mark, most = None, 1

        def marked(chunk: Chunk) -> Chunk:
            nonlocal mark
            chunk.mark, mark = mark, None
            return chunk

        def emit(key: int, full: bool) -> Chunk:
            group = groups.pop(key)
            return self.finish(key, Chunk(Objects(group.rows), np.array(group.tags, np.uint64)), full)

        while True:
            place = source.place()
            if place[0] >= refilled_at and len(groups) <= _MOST_MARKED_GROUPS:
                oldest = next((group.read_from for group in groups.values()), place)
                mark = oldest, place[0], [(key, group.first) for key, group in groups.items()]
            if (chunk := source.pull(most)) is None:
                break
            most = 1 if self.input.serial else min(4096, rows_that_fit(chunk))
            elements, values = unpair(chunk, on_failure=0)
            rows = zip(elements.rows(), np.asarray(values).tolist(), chunk.tags.tolist())
            for position, (row, value, tag) in enumerate(rows, place[0]):
                if type(row) is not Failure:
                    try:
                        key = self.key_of(value)
                        size = sizes.get(key) or sizes.setdefault(key, self.size_of(key))
                    except Exception as error:
                        row = Failure(error, str(self), tag[ORIGIN])
                if type(row) is Failure:
                    if position >= refilled_at:
                        yield marked(Chunk.of_failure(row))
                    continue
                if position < refilled_at and position < refills.get(key, refilled_at):
                    continue
                if (group := groups.get(key)) is None:
                    group = groups[key] = _Group(place, position, [], [])
                group.rows.append(row)
                group.tags.append(tag)
                if len(group.rows) == size:
                    yield marked(emit(key, True))
        for key in sorted(groups):
            if len(rest := emit(key, False)):
                yield marked(rest)


@node_class
class Groups(_Grouping):
    """Gives (key, dataset of the group), for the `flat_map` of `group_by_window`."""

    window_size: int | Callable[[Any], Any]
    make_dataset: MakeDataset

    name = "group_by_window"

    def arguments(self) -> str:
        return "" if callable(self.window_size) else str(self.window_size)

    @property
    def has_effects(self) -> bool:
        return callable(self.window_size)

    def size_of(self, key: int) -> int:
        size = self.window_size(np.int64(key)) if callable(self.window_size) else self.window_size
        return whole_number("the window size", size, 1)

    def finish(self, key: int, group: Chunk, full: bool) -> Chunk:
        rows = Rows(group.data, len(group), "window", group.tags, site=self.site)
        return Chunk.of_rows([(np.int64(key), self.make_dataset(rows))], group.tags[:1])


@node_class
class Buckets(_Grouping):
    boundaries: tuple[int, ...]
    batch_sizes: tuple[int, ...]
    stacker: Padder
    pad_to_boundary: bool
    no_padding: bool
    drop_remainder: bool

    name = "bucket_by_sequence_length"

    def arguments(self) -> str:
        return f"{list(self.boundaries)}, {list(self.batch_sizes)}, drop_remainder={self.drop_remainder}"

    def key_of(self, value: int) -> int:
        bucket = bisect.bisect_right(self.boundaries, value)
        if self.pad_to_boundary and bucket == len(self.boundaries):
            raise ValueError(
                f"with pad_to_bucket_boundary, a length must be below {self.boundaries[-1]}, not {value}"
            )
        return bucket

    def size_of(self, key: int) -> int:
        return self.batch_sizes[key]

    def finish(self, key: int, group: Chunk, full: bool) -> Chunk:
        if self.drop_remainder and not full:
            return EMPTY
        stacker: Stacker = self.stacker
        if self.no_padding:
            stacker = Stacker()
        elif self.pad_to_boundary:
            stacker = dataclasses.replace(self.stacker, longest=self.boundaries[key] - 1)
        return make_batches(group, len(group), stacker, self)

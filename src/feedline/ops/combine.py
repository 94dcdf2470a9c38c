"""Operators that join datasets side by side or end to end: `zip`, `enumerate`, `concatenate`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from feedline.core import keys as hashing
from feedline.core import tree
from feedline.core.chunk import Chunk, scatter
from feedline.core.columns import Dense
from feedline.core.failure import Failure
from feedline.core.node import START, Length, Multiple, Positions, Resume, Run, Unary, node_class


def side_by_side(nesting: tree.Tree, parts: Sequence[Chunk], lead: int = 0) -> Chunk:
    """Chunks of one length as the leaves of `nesting`, with the tags of `parts[lead]`."""
    if not any(part.failed for part in parts):
        return parts[lead].with_data(tree.with_leaves(nesting, [part.data for part in parts]))
    rows = []
    for values in zip(*[part.rows() for part in parts]):
        failure = next((value for value in values if type(value) is Failure), None)
        rows.append(failure or tree.with_leaves(nesting, values))
    return parts[lead].with_rows(rows)


@node_class
class Zip(Multiple):
    nesting: tree.Tree

    name = "zip"
    resume = Resume.SEEK
    aligns_inputs = True

    def arguments(self) -> str:
        return f"{len(self.sources)} datasets"

    def length(self, scan: bool = False) -> Length:
        lengths = [source.length(scan) for source in self.sources]
        known = [length for length in lengths if length is not None]
        return min(known) if len(known) == len(lengths) else None

    @property
    def indexable(self) -> bool:
        return all(source.indexable for source in self.sources)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        return side_by_side(self.nesting, [source.counted_fetch(positions, turn) for source in self.sources])

    def stream(self, run: Run) -> Iterator[Chunk]:
        marks = run.mark or [None] * len(self.sources)
        cursors = [run.open(source, (run.start, mark)) for source, mark in zip(self.sources, marks)]
        while True:
            count, parts = 1 if self.serial else run.want, []
            for cursor in cursors:
                if (part := cursor.pull(count)) is None:
                    return
                count = len(part)
                parts.append(part)
            for index, part in enumerate(parts):
                if len(part) > count:
                    parts[index], rest = part.split(count)
                    cursors[index].put_back(rest)
            yield side_by_side(self.nesting, parts).with_mark([part.mark for part in parts])


@node_class
class Enumerate(Unary):
    start: int

    name = "enumerate"
    resume = Resume.SEEK

    def arguments(self) -> str:
        return str(self.start)

    def length(self, scan: bool = False) -> Length:
        return self.input.length(scan)

    @property
    def indexable(self) -> bool:
        return self.input.indexable

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        return self._numbered(self.input.counted_fetch(positions, turn), positions)

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start, run.mark))
        while (chunk := source.pull(run.want)) is not None:
            yield self._numbered(chunk, np.arange(source.position - len(chunk), source.position))

    def _numbered(self, chunk: Chunk, positions: Positions) -> Chunk:
        return side_by_side((0, 0), [chunk.with_data(Dense(positions + self.start)), chunk], lead=1)


def from_branch(chunk: Chunk, branch: int) -> Chunk:
    """Two datasets number their elements alike, so the keys of all but the first are changed."""
    return chunk.rekeyed(hashing.derive("branch", branch)) if branch else chunk


@node_class
class Concatenate(Multiple):
    name = "concatenate"
    resume = Resume.MARK

    def arguments(self) -> str:
        return f"{len(self.sources)} datasets"

    def length(self, scan: bool = False) -> Length:
        lengths = [source.length(scan) for source in self.sources]
        if math.inf in lengths:
            return math.inf
        known = [length for length in lengths if length is not None]
        return sum(known) if len(known) == len(lengths) else None

    @property
    def indexable(self) -> bool:
        return all(source.indexable for source in self.sources)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        lengths = [source.length(scan=True) for source in self.sources[:-1]]
        starts = np.cumsum([0, *itertools.takewhile(lambda length: length != math.inf, lengths)])
        branches = np.searchsorted(starts, positions, side="right") - 1
        parts, places = [], []
        for branch in np.flatnonzero(np.bincount(branches)).tolist():
            places.append(np.flatnonzero(branches == branch))
            chunk = self.sources[branch].counted_fetch(positions[places[-1]] - starts[branch], turn)
            parts.append(from_branch(chunk, branch))
        return scatter(parts, places)

    def stream(self, run: Run) -> Iterator[Chunk]:
        first, place = run.mark or (0, START)
        for branch in range(first, len(self.sources)):
            source = run.open(self.sources[branch], place)
            while (chunk := source.pull(run.want)) is not None:
                yield from_branch(chunk, branch).with_mark(
                    (branch, (source.position - len(chunk), chunk.mark))
                )
            source.close()
            place = START

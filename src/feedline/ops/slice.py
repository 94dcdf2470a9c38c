"""`take`, `skip` and `shard`: every so-many-th element between two positions."""

from __future__ import annotations

import math
from collections.abc import Iterator

from feedline.core.chunk import Chunk
from feedline.core.dice import Dice
from feedline.core.node import MOST_ROWS, Length, Positions, Resume, Run, Unary, fetch_in_order, node_class


@node_class
class Slice(Unary):
    start: int = 0
    stop: int | None = None
    step: int = 1

    resume = Resume.SEEK
    picks_rows = keeps_values = True

    def label(self) -> str:
        return f"skip({self.start})" if self.stop is None else f"take({self.stop})"

    @property
    def limit(self) -> int | None:
        return self.stop

    def length(self, scan: bool = False) -> Length:
        end = self.input.length(scan)
        if end is None:
            return 0 if self.stop == 0 else None
        end = end if self.stop is None else min(end, self.stop)
        return end if end == math.inf else len(range(self.start, int(end), self.step))

    @property
    def indexable(self) -> bool:
        return self.input.indexable

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        return self.input.counted_fetch(self.start + positions * self.step, turn)

    def stream(self, run: Run) -> Iterator[Chunk]:
        if self.seekable:
            yield from fetch_in_order(self, run)
            return
        wanted = self.start + run.start * self.step
        stop = math.inf if self.stop is None else self.stop
        if wanted >= stop:
            return
        # Unproved functions see the skipped elements too, as in a loop, unless the stream is being resumed.
        source = run.open(self.input, (wanted if run.start else 0, run.mark))
        while wanted < stop:
            first = source.position
            needed = min(wanted + (run.want - 1) * self.step + 1, stop) - first
            if (chunk := source.pull(int(min(needed, MOST_ROWS)))) is None:
                return
            if wanted > first or self.step > 1:
                chunk = chunk.take(slice(wanted - first, None, self.step))
            wanted += len(chunk) * self.step
            yield chunk


@node_class
class Shard(Slice):
    count: Dice | None = None

    def label(self) -> str:
        return f"shard({self.step}, {self.start})"

    @property
    def own_count(self) -> Dice | None:
        return self.count

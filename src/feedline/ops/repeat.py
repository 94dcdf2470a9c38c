"""`repeat`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from feedline.core import keys as hashing
from feedline.core.chunk import Chunk, scatter
from feedline.core.node import START, Length, Positions, Resume, Run, Unary, fetch_in_order, node_class
from feedline.ops.rows import rows_that_fit

_ENDLESS_TURNS = 1 << 48
_SHORT_TURN = 256
_TURN_SEED = hashing.derive("repeat")


@node_class
class Repeat(Unary):
    count: int | None

    name = "repeat"
    keeps_values = True
    resume = Resume.MARK

    def arguments(self) -> str:
        return "" if self.count is None else str(self.count)

    @property
    def turns(self) -> int:
        return _ENDLESS_TURNS if self.count is None else self.count

    def length(self, scan: bool = False) -> Length:
        once = 0 if self.count == 0 else self.input.length(scan)
        if once == 0:
            return 0
        if self.count is None:
            return math.inf
        return None if once is None else once * self.count

    @property
    def indexable(self) -> bool:
        return self.input.indexable

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        once = self.input.length(scan=True)
        turns, within = np.divmod(positions, once) if isinstance(once, int) else (positions * 0, positions)
        first_turn = turn * self.turns
        if self.input.varies and (turns != turns[0]).any():
            order = np.argsort(turns, kind="stable")
            places = np.split(order, np.flatnonzero(np.diff(turns[order])) + 1)
            parts = [
                self.input.counted_fetch(within[place], first_turn + int(turns[place[0]])) for place in places
            ]
            chunk = scatter(parts, places)
        else:
            chunk = self.input.counted_fetch(within, first_turn + int(turns[0]))
        # An element that comes again gets a new key, so that what is below draws anew for it.
        return chunk.rekeyed(hashing.mix(_TURN_SEED, turns))

    def stream(self, run: Run) -> Iterator[Chunk]:
        first, place = run.mark or (0, START)
        for turn in itertools.count(first) if self.count is None else range(first, self.count):
            # A chunk can then span many short turns. A cache becomes seekable only once it is full.
            once = self.input.settled() or self.input
            if once.seekable and (once.length() or math.inf) <= _SHORT_TURN:
                yield from self.with_inputs([once])._across_turns(run)
                return
            source = run.open(self.input, place, run.turn * self.turns + turn)
            seed = int(hashing.mix(_TURN_SEED, np.array([turn]))[0])
            while (chunk := source.pull(run.want)) is not None:
                yield chunk.rekeyed(seed).with_mark((turn, (source.position - len(chunk), chunk.mark)))
            source.close()
            # After an empty turn, a random filter may still pass elements in the next.
            if source.position == 0 and (self.count is None or self.input.length() == 0):
                return
            place = START

    def _across_turns(self, run: Run) -> Iterator[Chunk]:
        run.start, run.surplus = run.position, 0
        run.want = 1
        for chunk in fetch_in_order(self, run):
            yield chunk
            run.want = min(run.want, rows_that_fit(chunk))  # they are copies, however few the input has

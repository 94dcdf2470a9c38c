"""`interleave` and `flat_map`: a function turns each element into a dataset."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.core import keys as hashing
from feedline.core import witness
from feedline.core.chunk import EMPTY, KEY, Chunk, concatenate
from feedline.core.draws import Seed
from feedline.core.failure import Failure
from feedline.core.function import ElementScope, call_on
from feedline.core.node import START, Calling, Cursor, Node, Pipeline, Place, Resume, Run, node_class
from feedline.core.options import AUTOTUNE, Options
from feedline.ops.batch import Batch
from feedline.ops.combine import Concatenate, Enumerate, Zip
from feedline.ops.map import Map
from feedline.ops.repeat import Repeat
from feedline.ops.rows import by_reference, rows_that_fit
from feedline.ops.slice import Slice

DEFAULT_CYCLE_LENGTH = 16
_OPENED_EARLY = 4
_SHORT_DATASET, _SHORT_MAPPED_DATASET = 256, 32  # rows
_FEW_TURNS = 8
_REARRANGING = (Batch, Concatenate, Enumerate, Repeat, Slice, Zip)


@node_class
class Interleave(Calling):
    cycle_length: int = 1
    block_length: int = 1
    parallel: int | None = None
    deterministic: bool | None = None

    resume = Resume.MARK
    makes_datasets = True
    decides_by_value = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return "flat_map" if self.cycle_length == 1 else "interleave"

    def arguments(self) -> str:
        return (
            ""
            if self.cycle_length == 1
            else f"cycle_length={self.cycle_length}, block_length={self.block_length}"
        )

    def bound(self, options: Options) -> Self:
        if options.debug:
            return self.changed(parallel=None)
        return self if self.deterministic is not None else self.changed(deterministic=options.deterministic)

    @property
    def reads_ahead(self) -> bool:
        return self.parallel is not None

    @property
    def unordered(self) -> bool:
        return self.parallel is not None and self.deterministic is False

    def stream(self, run: Run) -> Iterator[Chunk]:
        return _Cycle(self, run).chunks()

    def datasets(self, elements: Chunk, turn: int) -> list[Node | Failure]:
        before, _ = self.value_rules(elements)

        def make(element: Any) -> Node:
            dataset = call_on(self.function, before(element))
            if isinstance(dataset, Node):
                return dataset
            if not isinstance(dataset, Pipeline):
                raise TypeError(f"the function must return a Dataset, not {type(dataset).__name__}")
            return dataset._node

        return ElementScope(self.seed_in(turn), elements, self).each(make)

    def read_if_short(self, dataset: Node | Failure, run: Run) -> Chunk | None:
        """All of a dataset of a few rows in memory, where planning it would be most of the cost."""
        if run.options.debug or not isinstance(dataset, Node) or not self._needs_no_plan(dataset):
            return None
        most = _SHORT_MAPPED_DATASET if dataset.serial else _SHORT_DATASET
        if not isinstance(length := dataset.length(), int) or length > most:
            return None
        witness.saw_files(path for node in dataset.walk() for path in node.files)
        dataset.prepare(run)
        return dataset.fetch(np.arange(length), 0) if length else EMPTY

    def _needs_no_plan(self, node: Node) -> bool:
        if not node.inputs:
            return node.dice is None and node.seekable
        if type(node) is Map:
            # The proof of this function covers those inside it. One that cannot draw needs no seed.
            fits = self.pure and not (self.proof.may_vary or self.proof.reads_files or node.reads_ahead)
        else:
            fits = isinstance(node, _REARRANGING) and node.turns <= _FEW_TURNS  # each turn is a copy
        return fits and all(map(self._needs_no_plan, node.inputs))


def _family(key: int) -> int:
    """The seed of the keys of all that one element turns into."""
    return hashing.derive("child", key)


@node_class
class _Inner(Node):
    """The dataset for one element. It is a node so that the function, too, can be called ahead."""

    outer: Interleave
    element: Chunk
    made: Node | Failure | None  # what the function gave, if it has been called

    resume = Resume.SEEK

    def label(self) -> str:
        return f"each dataset of {self.outer.label()}"

    @property
    def has_effects(self) -> bool:
        return self.outer.has_effects

    def stream(self, run: Run) -> Iterator[Chunk]:
        outer, key = self.outer, int(self.element.tags[0, KEY])
        dataset = self.made or outer.datasets(self.element, run.turn)[0]
        if isinstance(dataset, Failure):
            if run.start == 0:
                yield self.element.with_rows([dataset]).with_mark(None)
            return
        if (whole := outer.read_if_short(dataset, run)) is not None:
            yield (whole.take(slice(run.start, None)) if run.start else whole).rekeyed(_family(key))
            return
        # Each inner dataset is a pass of its own, also for an operator with its own seed.
        seed = outer.seed_in(run.turn)
        source = run.open_inner(
            dataset, Seed(seed.value, hashing.derive(seed.epoch, key)), (run.start, run.mark)
        )
        ahead = 1
        while (chunk := source.pull(max(run.want, ahead))) is not None:
            if outer.pure:  # the cycle often asks for a single block, which would cost as much as many
                ahead = min(8 * len(chunk), rows_that_fit(chunk) // outer.cycle_length, 4096)
            yield chunk.rekeyed(_family(key))


@dataclass(slots=True)
class _Slot:
    origin: Place  # of its element in the input
    cursor: Cursor


class _Cycle:
    """tf.data's order: `block_length` elements from each slot in turn, refilling a slot when next due."""

    def __init__(self, node: Interleave, run: Run) -> None:
        self.node, self.run = node, run
        self.slots: list[_Slot | None] = [None] * node.cycle_length
        self.upcoming: deque[_Slot] = deque()  # opened early; slots take them in order, so order is unchanged
        self.permit = None if node.parallel in (None, AUTOTUNE) else threading.Semaphore(node.parallel or 1)
        index, taken, place, next_element, saved = run.mark or (0, 0, START, 0, [])
        self.index: int = index
        self.taken: int = taken
        self.source = run.open(node.input, place)
        self.input_ended = False
        self.stride = 0  # rows to give in one step
        self.made: deque[Node | Failure] = deque()  # for the next elements of the input
        self.rows_each = 0  # in the last datasets, if they were short
        wanted = {entry[0]: (index, entry[1]) for index, entry in enumerate(saved) if entry}
        while self.source.position < next_element and not self.input_ended:
            if self.source.position in wanted:
                index, inner_place = wanted[self.source.position]
                self.slots[index] = self._open_next(inner_place)
            else:
                self.input_ended = self.source.pull(1) is None

    def chunks(self) -> Iterator[Chunk]:
        slots, block = self.slots, self.node.block_length
        mark, unordered = None, self.node.unordered
        flattens = len(slots) == 1 and self.node.parallel is None and not self.node.serial
        while not self.input_ended or self.upcoming or any(slots):
            if self.index == 0:
                mark = self._mark()
                if flattens and not slots[0] and (rows := self._short_datasets()) is not None:
                    yield rows.with_mark(mark)
                    continue
                if not (self.taken or self.node.serial or unordered) and (rounds := self._whole_rounds()):
                    yield rounds.with_mark(mark)
                    continue
            if unordered:
                self._turn_to_ready()
            slot = slots[self.index] = slots[self.index] or self._next_slot()
            alone = len(slots) == 1
            chunk = slot and slot.cursor.pull(
                self.run.want if alone else min(self.run.want, block - self.taken)
            )
            if chunk:
                self.taken += len(chunk)
                if alone or self.taken == block:
                    self._advance()
                yield chunk.with_mark(mark)
                mark = None
            else:
                if slot:
                    slot.cursor.close()
                slots[self.index] = None
                self._advance()

    def _advance(self) -> None:
        self.index, self.taken = (self.index + 1) % len(self.slots), 0

    def _short_datasets(self) -> Chunk | None:
        """For `flat_map`: the rows of as many short datasets as are wanted, in one step."""
        run, made = self.run, self.made
        count = len(made) or (run.want // self.rows_each if self.rows_each else 0)
        if (elements := self.source.pull(min(max(1, count), 1024))) is None:
            return None
        if not made:
            made += self.node.datasets(elements, run.turn)
        parts: list[Chunk] = []
        rows = 0
        while len(parts) < len(elements) and rows < run.want:
            if (whole := self.node.read_if_short(made[0], run)) is None:
                break
            made.popleft()
            parts.append(whole)
            rows += len(whole)
        if len(parts) < len(elements):
            self.source.put_back(elements.take(slice(len(parts), None)))
        self.rows_each = 1 + rows // len(parts) if parts else 0
        if not rows:
            return EMPTY if parts else None
        families = np.array([_family(key) for key in elements.keys[: len(parts)].tolist()], np.uint64)
        whole = concatenate([by_reference(part) for part in parts if len(part)])
        return whole.rekeyed(families.repeat([len(part) for part in parts]))

    def _whole_rounds(self) -> Chunk | None:
        """As many full rounds as every open dataset has rows for, in one step."""
        if self.node.pure and self.run.want >= 2 * self.node.block_length * len(self.slots):
            # The coming round would fill the empty slots in this same order.
            self.slots[:] = [slot or self._next_slot() for slot in self.slots]
        block, cursors = self.node.block_length, [slot.cursor for slot in self.slots if slot]
        refills = len(cursors) < len(self.slots) and (self.upcoming or not self.input_ended)
        # A consumer that is filling up a batch asks for few rows, but it will be back for more.
        self.stride = max(self.run.want, self.stride if self.node.pure else 0)
        if len(cursors) < 2 or refills or (rounds := self.stride // (block * len(cursors))) < 2:
            return None
        if not self.node.pure and not all(cursor.wait_ready(0) for cursor in cursors):
            return None
        parts = []
        for cursor in cursors:
            parts.append((cursor.gather if self.node.pure else cursor.pull)(rounds * block))
            if not (rounds := len(parts[-1] or ()) // block):
                break
        used = []
        for cursor, part in zip(cursors, parts):
            if part is not None:
                if len(part) > rounds * block:
                    part, rest = part.split(rounds * block)
                    cursor.put_back(rest)
                used.append(by_reference(part))
        if not rounds:
            return None
        order = np.arange(len(used) * rounds * block).reshape(len(used), rounds, block)
        return concatenate(used).take(order.transpose(1, 0, 2).reshape(-1))

    def _turn_to_ready(self) -> None:
        self.slots[:] = [slot or self._next_slot() for slot in self.slots]
        seconds = 0.0
        while any(self.slots):
            for _ in self.slots:
                if (slot := self.slots[self.index]) and slot.cursor.wait_ready(seconds):
                    return
                self._advance()
            seconds = 0.002 / len(self.slots)

    def _next_slot(self) -> _Slot | None:
        node = self.node
        early = 0 if node.parallel is None else self.slots.count(None) + _OPENED_EARLY
        while len(self.upcoming) < max(1, early) and not self.input_ended:
            # A slow input must not hold back the datasets that are open already.
            if self.upcoming and not node.input.pure and not self.source.wait_ready(0.001):
                break
            if slot := self._open_next(START):
                self.upcoming.append(slot)
        return self.upcoming.popleft() if self.upcoming else None

    def _open_next(self, place: Place) -> _Slot | None:
        origin = self.source.place()
        if (element := self.source.pull(1)) is None:
            self.input_ended = True
            return None
        node = self.node
        inner = _Inner(
            node, element, self.made.popleft() if self.made else None, site=node.site, notes=node.notes
        )
        if node.parallel is None:
            return _Slot(origin, self.run.open(inner, place))
        return _Slot(origin, self.run.open_ahead(inner, place, self.permit))

    def _mark(self) -> Any:
        following = self.upcoming[0].origin if self.upcoming else self.source.place()
        oldest = min([following, *[slot.origin for slot in self.slots if slot]], key=lambda place: place[0])
        saved = [slot and (slot.origin[0], slot.cursor.place()) for slot in self.slots]
        return self.index, self.taken, oldest, following[0], saved

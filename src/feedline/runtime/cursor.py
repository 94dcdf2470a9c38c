"""The cursor: an open node. It hands out the node's chunks in the sizes asked for, and knows its place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from threading import Semaphore
from typing import Any

from feedline.compiler.plan import plan, plan_inner
from feedline.compiler.stages import Stage, read_ahead
from feedline.core import witness
from feedline.core.chunk import Chunk, Mark, concatenate
from feedline.core.columns import Column, Objects
from feedline.core.counters import Meter
from feedline.core.draws import Seed
from feedline.core.node import MOST_ROWS, START, Node, Place, Resume, fetch_in_order
from feedline.core.options import Options
from feedline.runtime.session import Cancelled, Session
from feedline.runtime.window import Window


def plan_for(bound: Node, session: Session) -> Node:
    def reference(node: Node) -> Chunk | None:
        # The first row of a shuffled cache takes the whole pass that fills it.
        fills = any(each.freezes for each in node.walk())
        return first_row(node, session.options if fills else Options(debug=True))

    return plan(bound, session.options, reference, session.memo_budget(bound))


def first_row(node: Node, options: Options) -> Chunk | None:
    """Opens the node as it is, for one element."""
    session = Session(options, Meter())
    with contextlib.closing(NodeCursor(session, node)) as cursor:
        chunk = cursor.pull(1)
    session.join()
    return chunk


class NodeCursor:
    """Both the `Cursor` that a consumer pulls from and the `Run` that the node's own stream sees."""

    def __init__(
        self,
        session: Session,
        node: Node,
        place: Place = START,
        turn: int = 0,
        permit: Semaphore | None = None,
    ) -> None:
        self.session, self.node, self.turn, self.options = session, node, turn, session.options
        self.position: int = place[0]
        self.want = 1
        self._last_mark: Mark = place[1]
        self._permit = permit
        self._parent: NodeCursor | None = None
        self._children: set[NodeCursor] = set()
        self._window: Window | None = None
        self._cancelled = self._ended = False
        self._held: list[Chunk] = []  # rows that were produced or put back; the next ones are last
        self._offset = 0  # into the last of them
        self._counters = session.meter.of(node)

        jumps = self.position > 0 and node.seekable
        self._resume = Resume.SEEK if jumps else node.resume
        self._replayed_mark: Mark = place[1] if self._resume is Resume.REPLAY else None
        self.start, self.mark = self.position, self._last_mark
        if self._resume is not Resume.SEEK:
            usable = self._resume is Resume.MARK and self.mark is not None and self.mark[0] <= self.position
            self.start, self.mark = self.mark if usable else START
        self.surplus = self.position - self.start
        self._chunks: Iterator[Chunk] = fetch_in_order(node, self) if jumps else node.stream(self)

    # As a cursor.

    def pull(self, limit: int = MOST_ROWS, want: int | None = None) -> Chunk | None:
        if self._cancelled:
            raise Cancelled
        if self.options.debug:
            limit = 1
        if not self._held:
            if (chunk := self._produce(min(limit, want or limit))) is None:
                return None
            self._held.append(chunk)
        chunk, offset = self._held[-1], self._offset
        size = len(chunk.tags)
        if size - offset <= limit:
            self._held.pop()
            self._offset = 0
            chunk = chunk.take(slice(offset, None)) if offset else chunk
        else:
            if limit == 1 and size - offset > 16 and not isinstance(chunk.data, Column):
                # Slicing every column again for each row would cost more.
                self._held[-1] = chunk = Chunk(
                    Objects(chunk.rows()), chunk.tags, chunk.members, False, chunk.mark
                )
            self._offset += limit
            chunk = chunk.take(slice(offset, offset + limit))
        self.position += len(chunk.tags)
        self._last_mark = chunk.mark
        return chunk

    def gather(self, count: int, prepare: Callable[[Chunk], Chunk] | None = None) -> Chunk | None:
        parts = []
        while count and (chunk := self.pull(count)) is not None:
            parts.append(prepare(chunk) if prepare else chunk)
            count -= len(chunk.tags)
        return concatenate(parts) if parts else None

    def put_back(self, chunk: Chunk) -> None:
        if self._offset:
            self._held[-1], self._offset = self._held[-1].take(slice(self._offset, None)), 0
        self._held.append(chunk)
        self.position -= len(chunk)
        self._last_mark = chunk.mark

    def place(self) -> Place:
        return self.position, self._last_mark

    def prime(self) -> None:
        if self._window is not None:
            self._window.prime()

    def wait_ready(self, seconds: float) -> bool:
        if self._held or self._ended:
            return True
        return self.node.pure if self._window is None else self._window.wait_ready(seconds)

    def cancel(self) -> None:
        """Makes whichever threads are inside this cursor or its inputs leave."""
        self._cancelled = True
        if self._window is not None:
            self._window.cancel()
        for child in list(self._children):
            child.cancel()

    def close(self) -> None:
        self.cancel()
        self._held = []
        self._release()
        if self._parent is not None:
            self._parent._children.discard(self)
            self._parent = None

    def _release(self) -> None:
        chunks, self._chunks = self._chunks, iter(())
        try:
            getattr(chunks, "close", lambda: None)()
        except ValueError:  # it is running on another thread, which is about to be cancelled
            return
        if self._window is None:  # a window closes its input, on the thread that reads it
            for child in list(self._children):
                child.close()

    def _produce(self, limit: int) -> Chunk | None:
        meter = self.session.meter
        while not self._ended:
            self.want = min(self.surplus or limit, MOST_ROWS)
            watch = meter.start()
            chunk = next(self._chunks, None)
            counters = meter.stop(watch, self.node, self._counters)
            if meter.on_open is not None and self._is_new:
                self._is_new = False
                meter.on_open(self.node, self._parent.node if self._parent else None, watch[0])
            if self._cancelled:
                raise Cancelled
            if chunk is None:
                self._ended = True
                self._release()
                break
            counters.count(chunk)
            size = len(chunk.tags)
            if self._resume is Resume.MARK:
                if chunk.mark is not None:
                    self._newest_mark = self.position - self.surplus, chunk.mark
                chunk = chunk.with_mark(self._newest_mark or self._last_mark)
            if self.surplus < size:
                dropped, self.surplus = self.surplus, 0
                return chunk.take(slice(dropped, None)) if dropped else chunk
            self.surplus -= size
        return None

    _newest_mark: Mark = None
    _is_new = True

    # As a run.

    @property
    def memory_budget(self) -> int:
        return self.session.memory_budget

    @property
    def spread(self) -> Session:
        return self.session

    def open(
        self, node: Node, place: Place = START, turn: int | None = None, permit: Semaphore | None = None
    ) -> NodeCursor:
        child = NodeCursor(self.session, node, place, self.turn if turn is None else turn, permit)
        child._parent = self
        self._children.add(child)
        if self._cancelled:
            child.close()
            raise Cancelled
        return child

    def open_inner(self, node: Node, seed: Seed, place: Place = START) -> NodeCursor:
        if witness.current_witness.get() is not None:
            witness.saw_files(path for each in node.walk() for path in each.files)
        return self.open(plan_inner(node, self.options, seed), place, 0)

    def open_ahead(self, node: Node, place: Place = START, permit: Semaphore | None = None) -> NodeCursor:
        child = self.open(read_ahead(node, requested=True), place, None, permit)
        child.prime()
        return child

    def replayed_marks(self) -> list[Mark]:
        marks: list[Mark] = []
        cursor = self._parent
        while cursor is not None:
            if cursor._replayed_mark is not None:
                marks.append(cursor._replayed_mark)
            cursor = cursor._parent
        return marks

    def count_skipped(self, count: int) -> None:
        self._counters.skipped += count

    def execute(self, stage: Any) -> Iterator[Chunk]:
        assert isinstance(stage, Stage)
        source = self.open(stage.input, (self.start * stage.work.fan_in, self.mark))
        self._window = Window(stage, source, self, self.session, self._permit)
        return self._window

"""The iterator: one pass over a dataset, as the user sees it."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self, SupportsIndex

from feedline.compiler.bind import Binding, bind
from feedline.compiler.stages import Stage
from feedline.core import buffers, ownership
from feedline.core.chunk import Chunk
from feedline.core.counters import Meter, current_meter
from feedline.core.failure import Failure
from feedline.core.node import MOST_ROWS, START, Node, Place, rewrite
from feedline.core.options import Options
from feedline.core.spread import current_spread
from feedline.ops.interleave import Interleave
from feedline.ops.map import Map
from feedline.runtime import checkpoint
from feedline.runtime.cursor import NodeCursor, plan_for
from feedline.runtime.session import Cancelled, Session

_log = logging.getLogger("feedline")
# A pass that is dropped within so many elements was only a look at the data.
_PEEK = 2
_ADVICE_SECONDS = 2.0

# Each is called with every new iterator, before its first element. The profiler listens here.
observers: list[Callable[[DatasetIterator], None]] = []


class DatasetIterator:
    """Gives a dataset's elements. After an error in one element it goes on with the next."""

    def __init__(self, root: Node, options: Options, counts_as_pass: bool = True) -> None:
        self.root, self.options, self.meter = root, options, Meter()
        self._refilling = 0.0
        self.plan: Node | None = None
        self.counts_as_pass = counts_as_pass
        self._rows: list[Any] = []  # the next one is last
        self._lock = threading.RLock()
        self._cursor: NodeCursor | None = None
        self._stop: Callable[[], Any] = lambda: None
        self._begin(bind(root, options), START)
        for observer in observers:
            observer(self)

    def _begin(self, binding: Binding, place: Place) -> None:
        self.binding, self._place, self._finished = binding, place, False
        self._may_be_peek = self.counts_as_pass and binding.is_governed
        self._filling = [] if self.options.debug or binding.node.pure else _caches_read_again(binding.node)
        if self.counts_as_pass:
            binding.count_pass(governed=False)
        if place[0] > _PEEK:
            self._count_governed_pass()

    @property
    def _waited(self) -> float:
        """Seconds inside `next`."""
        return self._refilling + self.meter.copying

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            row = self._rows.pop()
        except IndexError:
            row = self._end
        if row is self._end:
            row = self._next_after_refill()
        if type(row) is Failure:
            raise row.explained()
        return row

    def next(self) -> Any:
        """As in tf.data. It is no alias, since the profiler overrides `__next__`."""
        return self.__next__()

    get_next = next
    _end = object()

    def state_dict(self) -> dict[str, Any]:
        """Where the iterator is, as a small dict that JSON can hold."""
        position, mark = self._place
        return checkpoint.state_of(self.binding, self._description, (position - len(self._rows), mark))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from where `state_dict` was called, also in another process and with other parallelism."""
        seeds, place = checkpoint.read_state(state, self._description)
        self.close()
        self._begin(bind(self.root, self.options, seeds), place)

    def stats(self) -> dict[str, Any]:
        """Plain numbers about this pass so far: in all, and for each operator that has run."""
        stages = [
            counters.numbers()
            for counters in sorted(self.meter.counters.values(), key=lambda counters: counters.number)
            if counters.elements and not counters.is_plumbing
        ]
        skipped = sum(counters.skipped for counters in list(self.meter.counters.values()))
        elements = self._place[0] - len(self._rows)
        return {"elements": elements, "waited": self._waited, "skipped": skipped, "stages": stages}

    def close(self) -> None:
        """Stops the workers and closes the files. It also happens when the iterator ends or is dropped."""
        self._finished = True
        self._place = self._place[0] - len(self._rows), self._place[1]
        self._rows = []
        self._close_cursor()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _description(self) -> list[str]:
        return checkpoint.describe(self.root, self.options)

    def _next_after_refill(self) -> Any:
        with self._lock:
            while True:
                if not self._rows:  # or else another thread was here first
                    self._refill()
                try:
                    return self._rows.pop()
                except IndexError:  # other threads take rows without the lock
                    continue

    def _refill(self) -> None:
        start, token = time.perf_counter(), current_meter.set(self.meter)
        try:
            rows = [] if self._finished else self._pull()
        except Cancelled:
            rows = []
        except BaseException:
            # The cursors may be anywhere. If the user goes on, they are opened again at the last element.
            self._close_cursor()
            raise
        finally:
            current_meter.reset(token)
            self._refilling += time.perf_counter() - start
        if not rows:
            self.close()
            raise StopIteration
        self._rows = rows

    def _pull(self) -> list[Any]:
        if self._filling and all(node.settled() for node in self._filling):
            self._settle()
        cursor = self._cursor or self._open()
        if self._process != os.getpid():
            raise RuntimeError("an iterator cannot go on after a fork: call iter() in the new process")
        on_demand = (
            cursor.node.serial or self._may_be_peek or not (cursor.node.pure or cursor.node.reads_ahead)
        )
        if (chunk := cursor.pull(1 if on_demand else MOST_ROWS)) is None:
            if not any(node.limit is not None and node.limit <= _PEEK for node in self.binding.node.walk()):
                self._count_governed_pass()
            return []
        rows = _own_rows(chunk, cursor)
        self._place = cursor.place()
        if self._may_be_peek and cursor.position > _PEEK:
            self._count_governed_pass()
        if self._waited > self._advice_due and self.counts_as_pass:
            self._advise()
        return rows

    def _settle(self) -> None:
        """Plans the rest of the pass again without the unproved code that full caches have left behind."""
        self._filling = []
        node = rewrite(self.binding.node, lambda each: each.settled())
        # Reopening may replay a stretch, which only a pure pipeline can do unnoticed.
        if node.pure and node.plain and not any(each.unordered for each in node.walk()):
            self.binding.node = node
            self._close_cursor()

    def _count_governed_pass(self) -> None:
        if self._may_be_peek:
            self._may_be_peek = False
            self.binding.count_pass(governed=True)

    def _open(self) -> NodeCursor:
        session = Session(self.options, self.meter)
        self.plan = plan_for(self.binding.node, session)
        self._cursor = cursor = NodeCursor(session, self.plan, self._place)
        self._process, self._opened_at, self._advice_due = os.getpid(), time.perf_counter(), _ADVICE_SECONDS
        allowance = buffers.start_reuse(session.memory_budget // 8)
        # It also runs at exit: a thread inside a native library can abort the interpreter's shutdown.
        self._stop = weakref.finalize(self, _stop, cursor, session, self._process, allowance)
        return cursor

    def _close_cursor(self) -> None:
        self._cursor = None
        self._stop()

    def _advise(self) -> None:
        """Says once that an unproved function, running serially, is what the consumer waits for."""
        self._advice_due = 2 * self._waited
        elapsed = time.perf_counter() - self._opened_at
        for node in self.binding.node.walk():
            if not isinstance(node, Map | Interleave) or not node.has_effects:
                continue
            if node.reads_ahead or self.options.debug or "advised" in node.notes:
                continue
            if min(self.meter.of(node).wall, self._waited) > 0.3 * elapsed:
                node.notes["advised"] = True
                _log.warning(
                    "The input waits for %s, which runs on one element at a time because %s. If its calls do "
                    "not depend on each other, pass num_parallel_calls=fl.AUTOTUNE, or end with .autotune().",
                    node,
                    node.proof.unproved,
                )


class _LargeRows(list[Any]):
    """Each row is made the user's own as it is taken, so that a copy is in the CPU's cache when used."""

    def __init__(self, rows: list[Any], session: Session) -> None:
        super().__init__(rows)
        self._session, self._lock = session, threading.Lock()

    def pop(self, index: SupportsIndex = -1) -> Any:
        start, token = time.perf_counter(), current_spread.set(self._session)
        try:
            # The row stays until its copy is made, so that an interrupt meanwhile loses nothing.
            with self._lock:
                row = ownership.writable(self[index])
                del self[index]
            return row
        finally:
            current_spread.reset(token)
            self._session.meter.copying += time.perf_counter() - start


def _own_rows(chunk: Chunk, cursor: NodeCursor) -> list[Any]:
    """The elements for the user to keep and edit, last first."""
    if isinstance(cursor.node, Stage) and cursor.node.hands_over and not cursor.node.only_arranges:
        return chunk.rows()[::-1]
    if cursor.node.serial or cursor.options.debug or not chunk.has_large_rows:
        return chunk.writable().rows()[::-1]
    return _LargeRows(chunk.rows()[::-1], cursor.session)


def _caches_read_again(node: Node, again: bool = False) -> list[Node]:
    """The caches that one pass will fill and then read."""
    if node.freezes:
        return [node] if again else []
    again = again or node.turns > 1 or node.fetches_input
    return [cache for source in node.inputs for cache in _caches_read_again(source, again)]


def _stop(cursor: NodeCursor, session: Session, process: int, allowance: int) -> None:
    # A forked child has none of the threads, and their locks may be held for ever.
    if process == os.getpid():
        cursor.close()
        session.join()
        buffers.stop_reuse(allowance)

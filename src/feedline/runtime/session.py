"""What all cursors of one iterator share: options, budgets, counters and threads."""

from __future__ import annotations

import contextvars
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

from feedline.core import counters
from feedline.core.counters import Meter
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.core.spread import spreading_on
from feedline.ops.prefetch import Prefetch
from feedline.runtime import budgets

_CLOSING_SECONDS = 0.25
_MOST_SPARE_CORES = 4  # more would add little to the speed of a copy


class Cancelled(BaseException):
    """Unwinds a worker whose pipeline was closed. It must not look like the end of the data."""


def is_pipeline_thread() -> bool:
    return threading.current_thread().name.startswith("feedline")


class SpareCores:
    """Shares a job with the cores that no stage is computing on at that moment."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def cores(self) -> int:
        busy = sum(list(self._session.window_tasks.values()))
        return max(1, min(_MOST_SPARE_CORES, self._session.cores - busy))

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        groups = list(itertools.batched(items, -(-len(items) // self.cores)))
        results = self._session.map(lambda group: [function(item) for item in group], groups)
        return list(itertools.chain.from_iterable(results))


class Session:
    def __init__(self, options: Options, meter: Meter) -> None:
        self.options, self.meter = options, meter
        self.is_closed = False  # for threads that wait on something outside the pipeline
        # Bytes in each stage's window, and its tasks that run on this machine. Each writes only its own.
        self.window_bytes: dict[int, int] = {}
        self.window_tasks: dict[int, int] = {}
        self._remembers = False
        self._threads: set[threading.Thread] = set()

    @cached_property
    def cores(self) -> int:
        return self.options.cpu_budget or budgets.default_cores()

    @cached_property
    def memory_budget(self) -> int:
        return self.options.memory_budget or budgets.default_memory()

    @cached_property
    def core_permits(self) -> threading.Semaphore:
        """Held while a proved stage computes, so that all of them together keep to the budget."""
        return threading.Semaphore(self.cores)

    def memo_budget(self, root: Node) -> int:
        """Sets aside the part of the budget that `autotune` may fill with results."""
        self._remembers = any(isinstance(node, Prefetch) and node.remember for node in root.walk())
        return self.memory_budget // 2 if self._remembers else 0

    def has_memory_for(self, size: int) -> bool:
        # The rest is for work in progress, buffers waiting to be reused, and what the consumer holds.
        share = self.memory_budget // (4 if self._remembers else 2)
        return sum(list(self.window_bytes.values())) + size <= share

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function` of each item, on this thread and as many others as the budget allows."""
        with spreading_on(None):  # the cores are taken
            others = [self._offer(function, item) for item in items[1:]]
            first = function(items[0])
            # From the far end, this thread takes back what no other has begun.
            results = [
                function(item) if other.cancel() else counters.take_over(*other.result())
                for item, other in zip(items[:0:-1], others[::-1])
            ]
        return [first, *results[::-1]]

    def _offer(self, function: Callable[[Any], Any], item: Any) -> Future[Any]:
        try:
            return self._helpers.submit(contextvars.copy_context().run, counters.on_behalf, function, item)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            return Future()  # the main thread has ended, and another is still training: `map` takes it back

    @cached_property
    def _helpers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(max(1, self.cores - 1), "feedline-helper")

    def start_thread(self, target: Callable[[], None]) -> None:
        def run() -> None:
            try:
                target()
            finally:
                self._threads.discard(thread)

        thread = threading.Thread(
            target=contextvars.copy_context().run, args=(run,), name="feedline", daemon=True
        )
        self._threads.add(thread)
        thread.start()

    def join(self) -> None:
        """Gives cancelled threads a moment to end. One that is inside a slow function ends after it."""
        self.is_closed = True
        if "_helpers" in vars(self):
            self._helpers.shutdown(wait=False)
        if is_pipeline_thread():
            return
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in list(self._threads):
            if thread.ident is not None:
                thread.join(max(0.0, deadline - time.monotonic()))

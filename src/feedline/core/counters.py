"""What each operator has done in one pass. Always on; the tuner and the profiler read it."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.core import ownership, tree
from feedline.core.chunk import Chunk
from feedline.core.site import Site

if TYPE_CHECKING:
    from feedline.core.node import Node

Arrays = tuple[tuple[str, tuple[int, ...]], ...]  # the dtype and shape of each array in an element


def arrays_in(leaves: Iterable[Any]) -> Arrays:
    return tuple(
        (str(leaf.dtype).removeprefix("torch."), tuple(leaf.shape))
        for leaf in leaves
        if ownership.is_numeric(leaf) or ownership.is_tensor(leaf)
    )


@dataclass(slots=True, eq=False)
class Counters:
    label: str
    site: Site
    number: int  # of the node in its pipeline
    is_plumbing: bool = False
    elements: int = 0
    bytes: int = 0
    # Seconds in the operator itself, without its inputs, summed over workers.
    wall: float = 0.0
    cpu: float = 0.0
    skipped: int = 0
    # The rest is kept by stages only.
    waited: float = 0.0  # seconds for which the stage's consumer waited
    workers: int = 0
    executor: str = ""
    chunk_rows: int = 0
    fill: float = 0.0  # the share of the window that was ready when the consumer came, smoothed
    holds_gil: bool = False
    away: float = 0.0  # seconds from sending chunks to other processes until their results were back
    away_cpu: float = 0.0  # CPU seconds that the sending and receiving took here
    arrays: Arrays | None = ()  # noted only while tracing; None until then
    _chunks: int = 0
    _row_bytes: int = 0

    def numbers(self) -> dict[str, Any]:
        """What a logger can take."""
        names = [each.name for each in fields(self) if each.name[0] != "_"]
        plain = {name: getattr(self, name) for name in names if name not in ("is_plumbing", "arrays")}
        return plain | {"site": str(self.site)}

    def count(self, chunk: Chunk) -> None:
        rows = len(chunk)
        # Measuring every single element would cost more than producing some does.
        if rows > 1 or (rows and self._chunks % 16 == 0):
            self._row_bytes = chunk.nbytes // rows
            if self.arrays is None:
                self.arrays = arrays_in(tree.leaves(chunk.take(slice(1)).rows()[0]))
        self._chunks += 1
        self.elements += rows
        self.bytes += rows * self._row_bytes


Stopwatch = tuple[float, float, float, float]


class _Charged(threading.local):
    """All the time that this thread has charged to operators."""

    wall = cpu = 0.0


_inner = _Charged()


def on_behalf[Item, Result](function: Callable[[Item], Result], item: Item) -> tuple[Result, float]:
    """For a thread that helps another: the result, and the CPU seconds that no operator was charged."""
    before = time.thread_time() - _inner.cpu
    return function(item), time.thread_time() - _inner.cpu - before


def take_over[Result](result: Result, cpu: float) -> Result:
    """Charges what `on_behalf` left to the operator that is running on this thread."""
    _inner.cpu -= cpu
    return result


class Span(NamedTuple):
    """One stretch of work, for a timeline. Times are `time.perf_counter`'s."""

    key: Hashable
    start: float
    seconds: float
    process: int
    thread: int


@dataclass(eq=False)
class Meter:
    counters: dict[Hashable, Counters] = field(default_factory=dict)
    copying: float = 0.0  # seconds that the consumer's own thread took to make elements the user's
    spans: deque[Span] | None = None  # set it to trace
    # Set it to hear of each cursor's first chunk: the node, the one that opened it, and when it began.
    on_open: Callable[[Node, Node | None, float], None] | None = None
    # When `perf_counter` was zero, which differs from machine to machine.
    clock_origin: float = field(default_factory=lambda: time.time() - time.perf_counter())

    def of(self, node: Node) -> Counters:
        # The datasets that one function makes share their counters.
        key = key_of(node)
        if (counters := self.counters.get(key)) is None:
            new = Counters(node.label(), node.site, node.number, node.is_plumbing)
            counters = self.counters.setdefault(key, new)
            if self.spans is not None:
                counters.arrays = None
        return counters

    def start(self) -> Stopwatch:
        inner = _inner
        return time.perf_counter(), time.thread_time(), inner.wall, inner.cpu

    def stop(self, watch: Stopwatch, node: Node, counters: Counters | None = None) -> Counters:
        """Charges the node with the time since `start`, less what others were charged on this thread."""
        start, cpu_start, inner_wall, inner_cpu = watch
        wall, cpu, inner = time.perf_counter() - start, time.thread_time() - cpu_start, _inner
        counters = counters or self.of(node)
        counters.wall += wall - (inner.wall - inner_wall)
        counters.cpu += cpu - (inner.cpu - inner_cpu)
        inner.wall, inner.cpu = inner_wall + wall, inner_cpu + cpu
        if self.spans is not None:
            self.trace(node, start, wall)
        return counters

    def excuse(self, seconds: float) -> None:
        """Time that this thread spent waiting for a stage, which is no operator's own."""
        _inner.wall += seconds

    def trace(self, node: Node, start: float, seconds: float) -> None:
        if self.spans is not None:
            self.spans.append(Span(key_of(node), start, seconds, os.getpid(), threading.get_ident()))

    def absorb(self, other: Meter) -> None:
        """Adds what a worker in another process counted."""
        for key, theirs in other.counters.items():
            if (own := self.counters.setdefault(key, theirs)) is not theirs:
                own.elements += theirs.elements
                own.bytes += theirs.bytes
                own.wall += theirs.wall
                own.cpu += theirs.cpu
                own.arrays = own.arrays or theirs.arrays
        if self.spans is not None:
            shift = other.clock_origin - self.clock_origin
            self.spans.extend([span._replace(start=span.start + shift) for span in other.spans or ()])


def key_of(node: Node) -> Hashable:
    return node.number, type(node).__name__, node.site


current_meter: ContextVar[Meter] = ContextVar("feedline_meter")


def meter_in_use() -> Meter:
    return current_meter.get(None) or Meter()

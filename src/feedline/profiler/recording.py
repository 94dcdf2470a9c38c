"""A recording: the steps of a loop, and what its pipeline did meanwhile, over any number of passes."""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.core.counters import Counters, Meter, Span, key_of
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.profiler.system import Monitor, Usage
from feedline.runtime.iterator import DatasetIterator

MOST_SPANS, MOST_STEPS = 50_000, 2_000
_TOTALS = ("elements", "bytes", "wall", "cpu", "waited", "away", "away_cpu")

Tally = dict[Hashable, Counters]


class Step(NamedTuple):
    """One turn of the loop: it asks for an element, gets it, and is done with it."""

    asked: float
    got: float
    done: float
    thread: int = 0


class Opened(NamedTuple):
    """A node that another opened as it ran: one of its files, or a dataset that its function returned."""

    node: Node
    is_helper: bool  # it is a part of the operator that opened it, not one that the user wrote


@dataclass(frozen=True)
class Evidence:
    """All that a report is made from. Only `steps` and `spans` are cut short in a long run."""

    step_count: int
    waited: float
    stepped: float
    seconds: float = 0.0  # that the counters cover
    first_wait: float = 0.0
    steps: Sequence[Step] = ()
    usage: Usage = field(default_factory=Usage)
    # The rest is known only of a Feedline pipeline.
    pipeline: Node | None = None  # as the user wrote it
    plan: Node | None = None
    options: Options = field(default_factory=Options)
    counters: Mapping[Hashable, Counters] = field(default_factory=dict)
    opened: Mapping[Hashable, Mapping[Hashable, Opened]] = field(default_factory=dict)  # by who opened them
    openings: Mapping[Hashable, tuple[int, float]] = field(default_factory=dict)  # how many, and seconds
    spans: Sequence[Span] = ()
    first_spans: frozenset[tuple[Hashable, float]] = frozenset()  # the key and start of each opening
    plan_changed: bool = False
    waited_at_starts: float = 0.0  # the part of `waited` that went to the first element of each pass
    process: int = field(default_factory=os.getpid)


class Recording:
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.first_wait: float | None = None
        self._pipeline: Node | None = None
        self._plan: Node | None = None
        self._options, self._meter = Options(), Meter()
        self._earlier_passes: Tally = {}
        self._pass_opened = 0.0
        self._opened: dict[Hashable, dict[Hashable, Opened]] = {}
        self._spans: deque[Span] = deque(maxlen=MOST_SPANS)
        self._first_spans: deque[tuple[Hashable, float]] = deque(maxlen=MOST_STEPS)
        self.restart()

    def restart(self) -> None:
        """Forgets what was measured so far."""
        self.step_count, self.waited, self.stepped = 0, 0.0, 0.0
        self.plan_changed, self._waited_at_starts = False, 0.0
        self._steps: deque[Step] = deque(maxlen=MOST_STEPS)
        self._openings: dict[Hashable, tuple[int, float]] = {}
        self._baseline, self._started = self.totals(), time.perf_counter()
        self._ended = self._started

    def follow(self, iterator: DatasetIterator) -> None:
        """Traces this pass. The iterator is not kept alive, since dropping it is what stops its workers."""
        meter = iterator.meter
        if meter is self._meter:
            return
        self._earlier_passes = self.totals()
        self.let_go()
        self._meter, self._options = meter, iterator.options
        meter.spans, meter.on_open = self._spans, functools.partial(self._saw_open, weakref.ref(iterator))
        for counters in list(meter.counters.values()):
            counters.arrays = counters.arrays or None
        if iterator.plan is not None:
            self._adopt_plan(iterator)

    def _adopt_plan(self, iterator: DatasetIterator) -> None:
        before, self._pipeline, self._plan = self._pipeline, iterator.binding.node, iterator.plan
        if before is not None and _outline(before) != _outline(self._pipeline):
            self.restart()  # a cache has been filled, so earlier figures are of another plan
            self.plan_changed = True

    def let_go(self) -> None:
        self._meter.spans = self._meter.on_open = None

    def add_step(self, asked: float, got: float, done: float) -> None:
        self.step_count += 1
        self.waited += got - asked
        self.stepped += done - got
        self._waited_at_starts += (got - asked) * (asked <= self._pass_opened <= got)
        self._ended = done
        self._steps.append(Step(asked, got, done, threading.get_ident()))

    def totals(self) -> Tally:
        return _combined(self._meter.counters.copy(), self._earlier_passes, 1)

    def usage(self) -> Usage:
        return self.monitor.usage(self._started, self._ended)

    def evidence(self) -> Evidence:
        return Evidence(
            self.step_count,
            self.waited,
            self.stepped,
            self._ended - self._started,
            self.first_wait or 0.0,
            list(self._steps.copy()),
            self.usage(),
            self._pipeline,
            self._plan,
            self._options,
            _combined(self.totals(), self._baseline, -1),
            {key: nodes.copy() for key, nodes in self._opened.copy().items()},
            self._openings.copy(),
            [span for span in self._spans.copy() if span.start + span.seconds >= self._started],
            frozenset(self._first_spans.copy()),
            self.plan_changed,
            self._waited_at_starts,
        )

    def _saw_open(
        self, reference: weakref.ref[DatasetIterator], node: Node, opener: Node | None, start: float
    ) -> None:
        key = key_of(node)
        if opener is None:
            if (iterator := reference()) is not None and node is iterator.plan:
                self._pass_opened = start
                self._adopt_plan(iterator)
        elif all(node is not source for source in opener.inputs):
            opened = self._opened.setdefault(key_of(opener), {})
            opened.setdefault(key, Opened(node, node.notes is opener.notes))
        if not node.inputs:
            count, seconds = self._openings.get(key, (0, 0.0))
            self._openings[key] = count + 1, seconds + time.perf_counter() - start
            self._first_spans.append((key, start))


def _outline(pipeline: Node) -> list[Hashable]:
    return [(type(node), node.site) for node in pipeline.walk()]


def _combined(newer: Tally, older: Tally, sign: int) -> Tally:
    """Copies of the newer counters, with the older totals added or taken away."""
    result = {key: dataclasses.replace(counters) for key, counters in (older | newer).items()}
    for key in newer.keys() & older.keys():
        counters, old = result[key], older[key]
        for name in _TOTALS:
            setattr(counters, name, getattr(counters, name) + sign * getattr(old, name))
        # A pass that has only just begun has not said yet how it runs.
        for name in ("arrays", "executor", "workers"):
            setattr(counters, name, getattr(counters, name) or getattr(old, name))
    return result

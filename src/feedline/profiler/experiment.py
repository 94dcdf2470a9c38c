"""`diagnose`: runs the pipeline alone, then with the step, then the step alone."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import numbers
import time
from collections.abc import Callable
from typing import Any

from feedline.adapters.loader import Loader, uncounted_pass
from feedline.core import compiling, ownership
from feedline.core.arguments import optional_number
from feedline.core.function import name_of
from feedline.core.node import Pipeline
from feedline.core.site import Site
from feedline.profiler import units
from feedline.profiler.analysis import Trial, analyse
from feedline.profiler.recording import Recording
from feedline.profiler.report import Report
from feedline.profiler.synchronise import synchronise
from feedline.profiler.system import Monitor

DEFAULT_STEPS, FEWEST_STEPS = 60, 3
_FEWEST_ELEMENTS = 4  # in any stretch that is timed
_FEWEST_SLEEPS = 12
_STEADY = 1.15  # the most that two rates in a row may differ by
_SETTLING_TRIES = 12

Step = Callable[[Any], object]


def run(dataset: Any, step: Step | float | None, steps: int | None, seconds: float) -> Report:
    if not isinstance(dataset, Pipeline | Loader):
        raise TypeError(
            f"diagnose needs a Feedline dataset, not {type(dataset).__name__}. For any other loader, loop "
            "over fl.watch(loader)."
        )
    steps = optional_number("steps", steps, FEWEST_STEPS)
    _check_seconds("seconds", seconds, "a time above zero")
    if step is not None and not callable(step) and step != 0:
        _check_seconds("step", step, "a function of one element, or a time in seconds")

    monitor = Monitor()
    recording = Recording(monitor)
    with monitor.running(), contextlib.closing(_Passes(dataset, recording)) as passes:
        start = time.perf_counter()
        element = passes.take()
        recording.first_wait = time.perf_counter() - start
        if callable(step):
            trial = _with_function(passes, element, step, steps or DEFAULT_STEPS, seconds)
        elif step:
            trial = _with_sleep(passes, float(step), steps, seconds)
        else:
            _settle(passes, seconds)
            recording.restart()
            passes.loop(lambda element: None, steps or _FEWEST_ELEMENTS, 0 if steps else seconds)
            rate = recording.step_count / (recording.waited + recording.stepped)
            trial = Trial(has_step=False, ideal=0.0, ideal_cpu=0.0, top_rate=rate)
    return analyse(recording.evidence(), trial)


def _check_seconds(name: str, value: Any, expected: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be {expected}, not {value}")


class _Passes:
    """As many elements as are wanted, from passes that the dataset does not count."""

    def __init__(self, dataset: Any, recording: Recording) -> None:
        self.recording, self._dataset = recording, dataset
        self._open()

    def _open(self) -> None:
        loader = self._dataset if isinstance(self._dataset, Loader) else None
        self._iterator = uncounted_pass(self._dataset if loader is None else loader._dataset)
        self._elements = self._iterator if loader is None else loader._feed(self._iterator)
        self.recording.follow(self._iterator)

    def take(self) -> Any:
        for _ in range(2):
            with contextlib.suppress(StopIteration):
                return next(self._elements)
            self._open()
        raise ValueError("the dataset is empty, or gives its elements only once, so it cannot be measured")

    def loop(self, step: Step, count: int, seconds: float = 0.0) -> None:
        """Takes `count` steps, and more until `seconds` have passed."""
        asked = time.perf_counter()
        deadline = asked + seconds
        while count > 0 or asked < deadline:
            element = self.take()
            got = time.perf_counter()
            step(element)
            done = time.perf_counter()
            self.recording.add_step(asked, got, done)
            asked, count = done, count - 1

    def rate(self, seconds: float) -> float:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or count < _FEWEST_ELEMENTS:
            self.take()
            count += 1
        return count / elapsed

    def close(self) -> None:
        self.recording.let_go()
        self._iterator.close()


def _settle(passes: _Passes, seconds: float) -> None:
    """Until kernels are compiled, read-ahead has drained, and the tuner has found its workers."""
    deadline, rate, arrangement = time.perf_counter() + 2 * seconds, 0.0, None
    for _ in range(_SETTLING_TRIES):
        before = rate, arrangement
        rate = passes.rate(seconds / 6)
        stages = passes.recording.totals().values()
        arrangement = compiling.events(), [(stage.executor, stage.holds_gil) for stage in stages]
        # A stage that is found to hold the GIL is about to move to processes, which take a while to start.
        may_move = any(stage.holds_gil and stage.executor == "threads" for stage in stages)
        is_steady = 1 / _STEADY < before[0] / rate < _STEADY and before[1] == arrangement and not may_move
        if is_steady or time.perf_counter() > deadline:
            return


def _top_rate(passes: _Passes, seconds: float) -> float:
    """It also leaves the read-ahead empty, which would otherwise hide the waiting of the next steps."""
    _settle(passes, seconds)
    passes.recording.restart()
    return passes.rate(seconds / 2)


def _with_sleep(passes: _Passes, step: float, steps: int | None, seconds: float) -> Trial:
    rate = _top_rate(passes, seconds)
    passes.take()
    time.sleep(step)  # the workers get the head start that they have in any later step
    passes.loop(lambda element: time.sleep(step), steps or _FEWEST_SLEEPS, 0 if steps else seconds)
    return Trial(f"the step of {units.duration(step)}", ideal=step, ideal_cpu=0.0, top_rate=rate)


def _with_function(passes: _Passes, first: Any, function: Step, steps: int, seconds: float) -> Trial:
    """Calls it `steps` times in all, whatever is measured, so that ranks stay together."""

    def step(element: Any) -> None:
        result = function(element)  # kept, so that JAX is seen to be computing it
        synchronise()
        del result

    warming, alone = max(1, steps // 12), max(1, steps // 6)
    joining = 1 if steps - warming - alone > 1 else 0
    cached = ownership.independent(ownership.detached(first))
    for number in range(warming):
        step(passes.take() if number else first)
    rate = _top_rate(passes, seconds)
    for _ in range(joining):  # ranks end the part above at different times, and meet again here
        step(passes.take())
    passes.loop(step, steps - warming - joining - alone)
    passes.recording.monitor.sample()
    passes.close()

    wall = cpu = 0.0
    for _ in range(alone):
        element = ownership.writable(ownership.independent(cached))  # a step may edit it
        synchronise()
        start, cpu_start = time.perf_counter(), time.process_time()
        step(element)
        wall, cpu = wall + time.perf_counter() - start, cpu + time.process_time() - cpu_start
    label = units.printable(f"the step {name_of(function)}")
    return Trial(label, _site_of(function), ideal=wall / alone, ideal_cpu=cpu / alone, top_rate=rate)


def _site_of(function: Any) -> Site | None:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Site(code.co_filename, code.co_firstlineno)

"""Times a loop that is not Feedline's own: between its asking for an element and its asking for the next."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from feedline.core.counters import current_meter
from feedline.profiler.analysis import Trial, analyse
from feedline.profiler.recording import Recording
from feedline.profiler.report import Report
from feedline.profiler.system import Monitor
from feedline.runtime.iterator import DatasetIterator, observers


class Watch[Element]:
    """Stands in for a loader, for any number of epochs. Its length and other attributes are the loader's.

    The first step is left out of every figure, since workers start and models compile in it.
    """

    def __init__(self, loader: Iterable[Element]) -> None:
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            raise TypeError(f"watch needs something to loop over, not {type(loader).__name__}")
        self._loader, self._recording = loader, Recording(Monitor())

    def __iter__(self) -> Generator[Element, None, None]:
        recording = self._recording
        with recording.monitor.running(), contextlib.ExitStack() as ending:
            ending.callback(recording.let_go)
            asked = time.perf_counter()
            # A loader that wraps a Feedline dataset opens it by its first element, at the latest.
            with self._following():
                elements = iter(self._loader)
                if isinstance(elements, DatasetIterator):
                    recording.follow(elements)
                element = next(elements, _END)
            while element is not _END:
                got = time.perf_counter()
                yield element
                del element
                done = time.perf_counter()
                if recording.first_wait is None:
                    recording.first_wait = got - asked
                    recording.restart()
                else:
                    recording.add_step(asked, got, done)
                asked, element = done, next(elements, _END)

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        thread, seen = threading.get_ident(), list[None]()

        def follow(iterator: DatasetIterator) -> None:
            if threading.get_ident() == thread and is_the_loops_own(iterator) and not seen:
                seen.append(self._recording.follow(iterator))  # type: ignore[func-returns-value]

        observers.append(follow)
        try:
            yield
        finally:
            observers.remove(follow)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    @property
    def input_wait(self) -> float:
        """The share of the loop's time so far that it spent waiting for elements."""
        recording = self._recording
        return recording.waited / (recording.waited + recording.stepped) if recording.step_count else 0.0

    def stats(self) -> dict[str, float]:
        """Plain numbers about the run so far, for a logger. Times are in seconds."""
        recording = self._recording
        usage, steps = recording.usage(), recording.step_count
        numbers = {
            "steps": steps,
            "input_wait": self.input_wait,
            "waited": recording.waited,
            "step_time": (recording.waited + recording.stepped) / max(1, steps),
            "first_wait": recording.first_wait or 0.0,
            "cpu_cores": usage.own_cores,
            "peak_memory": usage.peak_memory,
        }
        return numbers if usage.gpu_busy is None else numbers | {"gpu_busy": usage.gpu_busy}

    def report(self) -> Report:
        """The run so far. For a Feedline dataset it has the stages and the advice too."""
        if not self._recording.step_count:
            raise ValueError("there is nothing to report yet: loop over the watch for at least two elements")
        return analyse(self._recording.evidence(), Trial(loader=f"the {type(self._loader).__name__}"))


_END: Any = object()


def is_the_loops_own(iterator: DatasetIterator) -> bool:
    """It is neither a look at the data, nor opened by a function inside another pipeline."""
    return iterator.counts_as_pass and current_meter.get(None) is None

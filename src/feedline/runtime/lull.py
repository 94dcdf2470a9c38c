"""Finds the part of a training step in which its thread rests, so that workers take the GIL then.

A step that is bound by launching kernels loses all the time for which a worker holds the GIL. It launches
most right after it has taken a batch, which is just when a window has room again. Later it waits for the
backward pass, or for the device.
"""

from __future__ import annotations

import sys
import threading
import time

_SHORTEST_STEP = 0.004  # seconds. A shorter one has no lull that a chunk's Python would fit in.
_REST_SECONDS, _REST_SHARE = 0.0003, 0.05  # less time off the CPU than these together is chance
_THREAD_CPU_CLOCK = 6
_LATEST = 0.75  # of a step
_MOST_SKIPPED = 64  # steps between looks at a loop that never rests, or always does


class Lull:
    def __init__(self) -> None:
        self._clock: int | None = None  # of the consumer's CPU time, while a lull is awaited
        self._start = self._start_cpu = self._deadline = 0.0
        self._busy = 0.0  # seconds before the last lull
        self._skipped = self._to_skip = 0

    def step_begins(self, seconds: float) -> None:
        """On the consumer's thread, which is likely to be away for so long."""
        self._clock = None
        if self._to_skip:
            self._to_skip -= 1
        elif seconds >= _SHORTEST_STEP and sys.platform == "linux":
            # As `pthread_getcpuclockid` makes it. That one can crash on the thread ids that gevent gives.
            self._clock = ~threading.get_native_id() << 3 | _THREAD_CPU_CLOCK
            self._start, self._start_cpu = time.perf_counter(), time.thread_time()
            self._deadline = _LATEST * seconds

    def pause(self) -> float:
        """Seconds to wait before asking again, or 0 if work should start. Each look takes the GIL too."""
        if self._clock is None:
            return 0.0
        since = time.perf_counter() - self._start
        try:
            busy = time.clock_gettime(self._clock) - self._start_cpu
        except OSError:  # the thread has ended
            return 0.0
        rests = since - busy > _REST_SECONDS + _REST_SHARE * since
        if not rests and since < self._deadline:
            expected = self._busy * (1 + 2 * _REST_SHARE) + 2 * _REST_SECONDS
            return min(max(expected - since, since / 4, _REST_SECONDS), self._deadline - since)
        if rests:
            self._busy = busy
        has_helped = rests and busy > _REST_SECONDS
        self._to_skip = self._skipped = 0 if has_helped else min(2 * self._skipped + 1, _MOST_SKIPPED)
        self._clock = None
        return 0.0

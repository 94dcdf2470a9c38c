"""How many workers a stage needs, and how many a trainer may have. Nothing here has a clock or threads."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection

_HEADROOM = 1.3
_MOST_GROWTH = 4
_SHORTEST_PERIOD = 0.5
_REMEMBERED_PERIODS = 10  # so that a pause in training gives no worker away


class Demand:
    """The workers that keep one stage's consumer fed."""

    def __init__(self) -> None:
        self._needs = deque([1], _REMEMBERED_PERIODS)
        self.row_seconds = math.inf  # of a worker's time, smoothed
        self.restart()

    @property
    def workers(self) -> int:
        return max(self._needs)

    def restart(self) -> None:
        """What was measured so far says nothing about the steady state."""
        self._start: tuple[float, float] | None = None
        self._busy, self._tasks = 0.0, 0

    def saw_rows(self, rows: float, seconds: float) -> None:
        # A call's fixed cost overstates that of a few rows, so a much lower figure is taken at once.
        new, old = max(seconds / rows, 1e-9), self.row_seconds
        self.row_seconds = new if new < old / 2 else old + (new - old) * 0.3

    def saw_task(self, seconds: float, now: float, waited: float, present: int) -> None:
        """`waited` is the consumer's total so far, and `present` the workers that there are."""
        if self._start is None:
            self._start = now, waited
            return
        self._busy, self._tasks = self._busy + seconds, self._tasks + 1
        elapsed, used = now - self._start[0], min(present, self.workers)
        if elapsed < _SHORTEST_PERIOD or self._tasks < 2 * used:
            return
        busy, fed = self._busy / elapsed, 1 - (waited - self._start[1]) / elapsed
        # If the consumer waits while workers are idle, the limit is elsewhere, and more would not help.
        need = busy / max(fed, 1e-3) if busy > 0.6 * used else busy
        self._needs.append(max(1, min(math.ceil(need * _HEADROOM), _MOST_GROWTH * used)))
        self.restart()
        self._start = now, waited


def fair_share(cpus: int, held_by_others: Collection[int]) -> int:
    """An equal part, or all that the other trainers leave. One that has more gives workers up."""
    return max(math.ceil(cpus / (1 + len(held_by_others))), cpus - sum(held_by_others))

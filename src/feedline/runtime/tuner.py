"""The tuner: how many workers a stage has, how large its chunks are, and how far it reads ahead.

It has no threads and no clock of its own. It is told what happened and when, and never affects the output.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from feedline.core.node import MOST_ROWS

MOST_WORKERS = 512
THREAD_TASK_SECONDS = 0.004
_FIRST_WORKERS = 4  # until it is known how large the results are
_TASK_BYTES = 8 << 20
# A chunk holds no more than the consumer uses in this time, so little is computed long before it is needed.
_PACE_SECONDS = 0.05
_SHORTEST_PERIOD = 0.05
_STARVED = 0.02  # the share of its time for which the consumer may wait
_DEEPEST = 64  # tasks for each worker


@dataclass(slots=True)
class _Period:
    """Totals since the settings were last reviewed."""

    start: float
    tasks: int = 0
    rows: int = 0
    wall: float = 0.0
    cpu: float = 0.0
    busy: float = 0.0  # worker seconds, also of tasks that began earlier
    waited: float = 0.0
    stalled: bool = False  # the consumer waited while the window was full


class Tuner:
    def __init__(self, cores: int, workers: int | None, may_wait: bool, fan_in: int = 1) -> None:
        """`workers` is the user's number, if any. Work that `may_wait` can use more workers than cores."""
        self.cores, self.fixed, self.may_wait = cores, workers, may_wait
        self.most_workers = workers or (MOST_WORKERS if may_wait else cores)
        self.most_rows = max(1, MOST_ROWS // fan_in)
        self.task_seconds = THREAD_TASK_SECONDS
        self.workers = workers or min(self.most_workers, _FIRST_WORKERS)
        self.rows = 1
        self.tasks_each = 2
        # Smoothed costs of one output row.
        self.row_seconds = self.row_bytes = self.consumer_seconds = 0.0
        # From the last review.
        self.rate = self.cores_used = 0.0
        self.is_starved = False  # the consumer waited, with the workers busy
        self.is_settling = True
        self._period: _Period | None = None
        self._trial: tuple[int, float] | None = None  # the workers and rate before the last increase
        self._ceiling, self._ceiling_until, self._patience = self.most_workers, 0.0, 1.0

    @property
    def depth(self) -> int:
        """Tasks that may be running or waiting for the consumer."""
        return self.workers * self.tasks_each

    @property
    def fails_to_scale(self) -> bool:
        """The work computes, and more workers no longer help, though cores are left."""
        possible = min(self.cores, self.fixed or self.cores)
        return self.is_starved and not self.is_settling and 0.45 < self.cores_used < 0.7 * possible

    def restart(self, most_workers: int | None = None, task_seconds: float | None = None) -> None:
        """A new pass begins, or the work moves to another kind of pool. What was learned stays."""
        self._period = self._trial = None
        self.is_settling = True
        self.task_seconds = task_seconds or self.task_seconds
        if most_workers is not None:
            self.most_workers = self._ceiling = self.fixed or most_workers
            self.workers = self.fixed or min(most_workers, self.cores)

    def saw_task(self, rows: int, size: int, start: float, end: float, cpu: float) -> None:
        rows, wall = max(1, rows), end - start
        self.row_seconds = _smoothed(self.row_seconds, wall / rows, rows >= self.rows)
        self.row_bytes = max(size / rows, 0.8 * self.row_bytes)
        self._choose_rows(rows)
        period = self._period = self._period or _Period(start)
        period.busy += end - max(start, period.start)
        if start >= period.start:
            period.tasks += 1
            period.rows += rows
            period.wall += wall
            period.cpu += cpu
        if period.tasks >= self.workers + 1 and end - period.start >= _SHORTEST_PERIOD:
            self._review(period, end)
            self._period = _Period(end)

    def saw_consumer(self, rows: int, away: float) -> None:
        """The consumer came back after spending `away` seconds on so many rows."""
        self.consumer_seconds = _smoothed(self.consumer_seconds, away / max(1, rows), True)

    def saw_wait(self, seconds: float, window_was_full: bool) -> None:
        if self._period is not None:
            self._period.waited += seconds
            self._period.stalled |= window_was_full

    def _choose_rows(self, done: int) -> None:
        wanted = min(
            self.task_seconds / max(self.row_seconds, 1e-9),
            _PACE_SECONDS / max(self.consumer_seconds, 1e-9),
            _TASK_BYTES / max(self.row_bytes, 1),
        )
        self.rows = int(max(1, min(wanted, self.most_rows, max(self.rows, 8 * done))))

    def _review(self, period: _Period, now: float) -> None:
        seconds = now - period.start
        busy_workers = period.busy / seconds
        starved = period.waited > _STARVED * seconds
        saturated = busy_workers > 0.6 * self.workers
        cpu_share = min(1.0, period.cpu / max(period.wall, 1e-9))
        self.cores_used, self.is_starved = busy_workers * cpu_share, starved and saturated
        self.rate = busy_workers * period.rows / max(period.wall, 1e-9)
        self.is_settling = False
        if starved and period.stalled:
            # One slow task held up those behind it, or the consumer comes in bursts.
            self.tasks_each = min(_DEEPEST, 2 * self.tasks_each)
        if self.fixed:
            return
        rate = self.workers * period.rows / max(period.wall, 1e-9)
        trial, self._trial = self._trial, None
        if now > self._ceiling_until:
            self._ceiling = self.most_workers
        if trial is not None and rate < trial[1] * (1 + 0.15 * math.log2(self.workers / trial[0])):
            # They only got in each other's way. Costs change, so try again later, ever less often.
            self.workers = self._ceiling = trial[0]
            self._ceiling_until, self._patience = now + self._patience, min(2 * self._patience, 8.0)
        elif starved and saturated:
            self._grow(rate, cpu_share, 1 - min(1.0, period.waited / seconds))
        elif not starved and busy_workers * 1.3 < self.workers - 1:
            self.workers = max(1, self.workers // 2, math.ceil(busy_workers * 1.3))

    def _grow(self, rate: float, cpu_share: float, fed_share: float) -> None:
        for_consumer = self.workers * 1.25 / max(fed_share, 0.01)
        for_cores = self.cores / max(cpu_share, 1e-3)
        if cpu_share * self.workers > 0.85 * self.cores:
            for_cores = self.cores
        wanted = min(math.ceil(for_consumer), round(for_cores), 4 * self.workers, self._ceiling)
        if wanted > self.workers:
            # Up to the budget, computing work needs no trial: a busy machine would only spoil it.
            self._trial = (self.workers, rate) if wanted > self.cores else None
            self.workers, self.is_settling = wanted, True


def _smoothed(old: float, new: float, trusted: bool) -> float:
    """A small chunk overstates the cost of a row, so it can only lower the estimate."""
    if not old or new < old / 2:
        return new
    return old + (new - old) * 0.3 if trusted or new < old else old

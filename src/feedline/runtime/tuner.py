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
# Python runs with cold caches between kernels, so a chunk's fixed cost is a millisecond or more. Work that
# only computes gets chunks up to so many times as long, once they are a small share of all that was done.
_LONG_RUN_FACTOR = 8
_LONG_RUN_BYTES_FACTOR = 4
_SHARE_OF_RUN = 1 / 16
# Handing a chunk over holds the GIL for about a third of this, so hundreds of workers need longer tasks.
_HANDOVER_SECONDS = 0.00025
# A chunk holds no more than the consumer uses in this time, so little is computed long before it is needed.
_PACE_SECONDS = 0.05
_WAITING_ROWS_A_SECOND = 256_000  # of `task_seconds`
_SHORTEST_PERIOD = 0.05
_STARVED = 0.02  # the share of its time for which the consumer may wait
_LARGEST_STEP = 4.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_DEEPEST = 64  # tasks for each worker


@dataclass(slots=True)
class _Period:
    """Totals since the settings were last reviewed."""

    start: float
    tasks: int = 0
    rows: int = 0
    wall: float = 0.0
    cpu: float = 0.0
    busy: float = 0.0  # worker seconds
    waited: float = 0.0
    stalled: float = 0.0  # of that, while the window was full


class Tuner:
    def __init__(self, cores: int, workers: int | None, may_wait: bool, fan_in: int = 1) -> None:
        """`workers` is the user's number, if any. Work that `may_wait` can use more workers than cores."""
        self.cores, self.fixed, self.may_wait, self._fan_in = cores, workers, may_wait, fan_in
        self.most_workers = workers or (MOST_WORKERS if may_wait else cores)
        self.most_rows = max(1, MOST_ROWS // fan_in)
        self.task_seconds = THREAD_TASK_SECONDS
        self.task_bytes = _TASK_BYTES
        self.pace_seconds = _PACE_SECONDS
        self.in_threads = True  # elsewhere tasks are long from the start
        self.long_run_factor = 1 if may_wait else _LONG_RUN_FACTOR
        self.free_seconds = 0.0  # of work that a chunk may hold however slow the consumer is
        self.workers = workers or min(self.most_workers, _FIRST_WORKERS)
        self.rows = 1
        self.tasks_each = 2
        # Smoothed costs of one output row.
        self.row_seconds = self.row_bytes = self.consumer_seconds = 0.0
        # From the last review.
        self.rate = self.cores_used = self._busy_workers = 0.0
        self._peak_workers = 0.0  # busy in recent reviews. One pause of the consumer must not cost workers.
        self.is_starved = False  # the consumer waited, with the workers busy
        self.is_settling = True
        self._worked = 0.0  # seconds, in this pass
        self._had_room = False  # the consumer was fed, with time to spare
        self._growth = 1.0  # of chunks over a long run. The window needs that many fewer of them.
        self._period: _Period | None = None
        self._trial: tuple[int, float] | None = None  # the workers and their rate before the last change
        self._step, self._looks_down = _LARGEST_STEP, False
        self._next_search, self._pause = 0.0, _FIRST_PAUSE

    @property
    def depth(self) -> int:
        """Tasks that may be running or waiting for the consumer."""
        return self.workers * max(2, round(self.tasks_each / self._growth))

    def fails_to_scale(self, share: float) -> bool:
        """The work computes, and more workers no longer help, though it has less than this share of cores."""
        possible = min(self.cores, self.fixed or self.cores)
        return self.is_starved and not self.is_settling and 0.45 < self.cores_used < share * possible

    def rate_without_gil(self, workers: int, extra_cpu: float) -> float:
        """An upper bound on the rate of so many workers in processes, if a row then takes more CPU time."""
        cpu = self.cores_used / max(self.rate, 1e-9)
        # At worst, a row has waited for the GIL while every other busy worker had it.
        waiting = max(0.0, self._busy_workers * (1 / max(self.rate, 1e-9) - cpu))
        return min(workers / (waiting + cpu + extra_cpu), self.cores / (cpu + extra_cpu))

    def restart(self, most_workers: int | None = None, task_seconds: float | None = None) -> None:
        """A new pass begins, or the work moves to another kind of pool. What was learned stays."""
        self._period = self._trial = None
        self.is_settling, self._worked = True, 0.0
        self.task_seconds = task_seconds or self.task_seconds
        if most_workers is not None:
            self.most_workers = self.fixed or most_workers
            self.workers = self.fixed or min(most_workers, self.cores)

    def saw_task(self, rows: int, size: int, start: float, end: float, cpu: float) -> None:
        rows, wall = max(1, rows), end - start
        self.row_seconds = _smoothed(self.row_seconds, wall / rows, rows >= self.rows)
        self.row_bytes = max(size / rows, 0.8 * self.row_bytes)
        self._worked += wall
        before = self.rows
        self._choose_rows(rows)
        if self.rows > 2 * before:  # handing over small chunks looks like waiting, and calls for more workers
            self._period = _Period(end)
        period = self._period
        if period is None or start < period.start:  # it tells nothing about the present settings
            return
        period.tasks += 1
        period.rows += rows
        period.wall += wall
        period.cpu += cpu
        if period.tasks > self.workers and end - period.start >= _SHORTEST_PERIOD:
            self._review(period, end)
            # The first tasks of a trial meet no queue yet, and would flatter it.
            self._period = _Period(end + (period.wall / period.tasks if self._trial else 0))

    def saw_time(self, start: float, end: float, running: int, consumer_waits: bool, is_full: bool) -> None:
        """The state of the window during a stretch in which it did not change."""
        period = self._period = self._period or _Period(start)
        seconds = max(0.0, end - max(start, period.start))
        period.busy += running * seconds
        period.waited += consumer_waits * seconds
        period.stalled += (consumer_waits and is_full) * seconds

    def saw_consumer(self, rows: int, away: float) -> None:
        """The consumer came back after spending `away` seconds on so many rows."""
        self.consumer_seconds = _smoothed(self.consumer_seconds, away / max(1, rows), True)
        self.rows = int(max(1, min(self.rows, self._paced_rows())))

    def _paced_rows(self) -> float:
        free_rows = self.free_seconds / max(self.row_seconds, 1e-9)
        return max(self.pace_seconds / max(self.consumer_seconds, 1e-9), free_rows)

    def _choose_rows(self, done: int) -> None:
        row_seconds = max(self.row_seconds, 1e-9)
        timely, fitting = self.task_seconds / row_seconds, self.task_bytes / max(self.row_bytes, 1)
        earned = _SHARE_OF_RUN * self._worked / self.workers / self.task_seconds
        factor = min(earned, self.long_run_factor if self.in_threads else 1)
        crowded = min(3 * earned, self.workers * _HANDOVER_SECONDS / self.task_seconds)
        roomier = max(1, min(factor, _LONG_RUN_BYTES_FACTOR))
        wanted = min(max(1, factor, crowded) * timely, roomier * fitting, self._paced_rows())
        if self.may_wait:
            # A chunk is one worker's, so it must stay short even if its rows suddenly begin to wait.
            wanted = min(wanted, _WAITING_ROWS_A_SECOND * min(self.task_seconds, 0.03) / self._fan_in)
        self.rows = int(max(1, min(wanted, self.most_rows, max(self.rows, 8 * done))))
        self._growth = max(1.0, min(roomier, self.rows / min(timely, fitting)))

    def _review(self, period: _Period, now: float) -> None:
        seconds = now - period.start
        self._busy_workers = busy_workers = period.busy / seconds
        self._peak_workers = max(busy_workers, 0.8 * self._peak_workers)
        is_fed = period.waited < _STARVED * seconds
        cpu_share = min(1.0, period.cpu / max(period.wall, 1e-9))
        self.cores_used = busy_workers * cpu_share
        self.is_starved = not is_fed and busy_workers > 0.7 * self.workers
        self.rate = busy_workers * period.rows / max(period.wall, 1e-9)
        self.is_settling = False
        ran_dry, self._had_room = self._had_room and not is_fed, is_fed and busy_workers < 0.95 * self.workers
        if period.stalled > _STARVED * seconds or (ran_dry and self.tasks_each < _DEEPEST // 4):
            # One slow task held up those behind it, or the consumer or the machine changed pace.
            self.tasks_each = min(_DEEPEST, 2 * self.tasks_each)
        if self.fixed:
            return
        # What they would give if all were busy, so that a full window does not count against them.
        capacity = self.workers * period.rows / max(period.wall, 1e-9)
        if self._trial is not None and not self._passed_trial(capacity, now):
            return
        if self.is_starved:
            self._search(capacity, cpu_share, 1 - min(1.0, period.waited / seconds), now)
        elif is_fed and self._peak_workers * 1.3 < self.workers - 1:
            # A second worker costs nothing while it is idle, and takes up a spell in which rows cost more.
            self.workers = max(2, self.workers // 2, math.ceil(self._peak_workers * 1.3))

    def _passed_trial(self, capacity: float, now: float) -> bool:
        assert self._trial is not None
        (workers, before), self._trial = self._trial, None
        change = math.log2(self.workers / workers)
        if capacity >= before * (1 + (0.12 if change > 0 else 0.05) * change):
            self._pause = _FIRST_PAUSE
            return True
        self.workers = workers
        if change > 0.7:
            self._step = 2 ** (change / 2)
        else:
            # Costs change, so it looks again later, ever less often, and in the other direction first.
            self._next_search, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
            self._step, self._looks_down = _LARGEST_STEP, change > 0
        return False

    def _search(self, capacity: float, cpu_share: float, fed_share: float, now: float) -> None:
        for_consumer = math.ceil(self.workers * 1.25 / max(fed_share, 0.01))
        has_spare_cores = cpu_share * self.workers < 0.9 * self.cores
        for_cores = round(1.1 * self.cores / max(cpu_share, 1e-3)) if has_spare_cores else self.cores
        more = min(for_consumer, for_cores, math.ceil(self._step * self.workers), self.most_workers)
        # For work that computes, no trial is needed up to the budget, and a busy machine would spoil one.
        assured = self.cores if cpu_share > 0.3 or not self.may_wait else min(self.cores, _FIRST_WORKERS)
        if self.workers < min(more, assured):
            self.workers, self.is_settling = min(more, assured), True
        elif now >= self._next_search:
            fewer = max(assured, self.workers * 3 // 4)
            wanted = (
                more if more > self.workers and not (self._looks_down and fewer < self.workers) else fewer
            )
            if more > self.workers or self.workers > assured:
                self._trial, self.is_settling = (self.workers, capacity), wanted > self.workers
                self.workers = wanted


def _smoothed(old: float, new: float, trusted: bool) -> float:
    """A small chunk overstates the cost of a row, so it can only lower the estimate."""
    if not old or new < old / 2:
        return new
    return old + (new - old) * 0.3 if trusted or new < old else old

"""The window: runs a stage's work ahead of its consumer, and gives results and errors back in order.

Workers take turns at the input. Each pulls one chunk, which fixes its place in the order, and has the pool
work on it. Work that is pure starts on the consumer's own thread, and gets workers once it takes time.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from feedline.compiler.stages import Stage
from feedline.core import compiling, tree
from feedline.core.chunk import Chunk, concatenate
from feedline.core.columns import Column, Dense, Objects
from feedline.core.counters import current_meter
from feedline.core.node import Cursor, Run, pull_groups
from feedline.core.options import AUTOTUNE
from feedline.core.spread import current_spread, spreading_on
from feedline.runtime.lull import Lull
from feedline.runtime.pools import Pool, pool_for
from feedline.runtime.scheduling import give_way_to_waking_threads
from feedline.runtime.session import Cancelled, Session, SpareCores, is_pipeline_thread
from feedline.runtime.tuner import Tuner

# Less work than this is done sooner than threads are started.
_INLINE_SECONDS = 0.01
_SMALL_CHUNK_BYTES = 1 << 14
# The rows of one task are downloaded together, so a task has to outlast a round trip to get more than one.
_REMOTE_TASK_SECONDS = 0.2
# A consumer is idle if it takes less than dropping a row does, plus about a quarter of what a copy would.
_IDLE_ROW_SECONDS, _IDLE_BYTE_SECONDS = 50e-6, 0.03e-9
# A bundle holds what the consumer uses in this time, so an ordinary training step gets single batches.
_BUNDLE_SECONDS, _BUNDLE_BYTES = 0.016, 64 << 20
_ROOMY_BYTES = 256 << 20  # of memory budget for each core


class Source(Cursor, Protocol):
    def cancel(self) -> None: ...


@dataclass(slots=True, eq=False)
class _Task:
    size: int  # bytes: an estimate, until it is done
    given_bytes: int = 0
    done: bool = False
    result: Chunk | None = None
    error: BaseException | None = None
    deferred: bool = False  # `result` is still the input


@dataclass(slots=True)
class _Learned:
    """What a stage keeps for its next pass."""

    tuner: Tuner
    is_heavy: bool | None = None
    arranges_memory: bool = False  # with a budget that has room for larger chunks


class Window:
    def __init__(
        self, stage: Stage, source: Source, run: Run, session: Session, permit: threading.Semaphore | None
    ) -> None:
        self._stage, self._source, self._session, self._turn = stage, source, session, run.turn
        self._run = weakref.proxy(run)  # it owns the window
        self._permit = permit or contextlib.nullcontext()
        self._counters = session.meter.of(stage)
        self._learned = _learned(stage, session)
        self._tuner = self._learned.tuner
        self._pool: Pool = pool_for(stage, session, self._tuner)
        self._one_at_a_time = stage.input.serial and not stage.bundles
        self._tasks: deque[_Task] = deque()
        self._bytes = 0
        self._threads = self._idle_threads = 0
        self._threaded = self._ended = self._cancelled = self._full = self._consumer_waits = False
        self._ticked = 0.0
        self._changes = stage.work.changes
        self._work_seconds = 0.0
        self._delivered = (0, 0.0)  # the rows last given to the consumer, and when
        self._lull = Lull()
        self._input_turn = threading.Lock()
        lock = threading.RLock()  # a finaliser may close the window from inside it
        self._has_result, self._has_room = threading.Condition(lock), threading.Condition(lock)

    # The consumer's side.

    def __iter__(self) -> Window:
        return self

    def __next__(self) -> Chunk:
        rows, left_at = self._delivered
        if rows:
            self._tuner.saw_consumer(rows, self._consumer_clock() - left_at)
        self.prime()
        chunk = self._collect() if self._threaded else self._work_inline()
        if chunk is None:
            raise StopIteration
        self._delivered = len(chunk), self._consumer_clock()
        return chunk

    def prime(self) -> None:
        if self._threaded or self._ended:
            return
        stage, is_heavy = self._stage, self._learned.is_heavy
        must = stage.requested and (not stage.pure or stage.executor == "process" or stage.pool is not None)
        if (
            must
            or (stage.requested if is_heavy is None else is_heavy)
            or (self._work_seconds > _INLINE_SECONDS and self._source.position != stage.input.length())
        ):
            self._threaded, self._ticked = True, time.perf_counter()
            self._tuner.restart()
            with self._has_room:
                self._add_thread()

    def wait_ready(self, seconds: float) -> bool:
        self.prime()
        with self._has_result:
            return not self._threaded or self._has_result.wait_for(self._can_deliver, seconds)

    def cancel(self) -> None:
        with self._has_room:
            self._cancelled = True
            self._tasks.clear()
            self._session.window_bytes.pop(id(self), None)
            self._session.window_tasks.pop(id(self), None)
            self._has_room.notify_all()
            self._has_result.notify_all()

    def close(self) -> None:
        if self._ended:
            self._learned.is_heavy = self._work_seconds > _INLINE_SECONDS
        self.cancel()
        self._source.cancel()
        if not self._threads:
            self._close_input()

    def _consumer_clock(self) -> float:
        """It stands still while the consumer makes copies that this stage left to it."""
        return time.perf_counter() - self._stage.hands_over * self._session.meter.copying

    def _work_inline(self) -> Chunk | None:
        events, start = compiling.events(), time.perf_counter()
        if (chunk := self._pull()) is None:
            self._ended = True
            return None
        cpu = time.thread_time()
        result = self._pool.run(chunk, self._turn)[0] if self._stage.work.steps else chunk
        with spreading_on(self._session):
            result = self._finish(result)
        end = time.perf_counter()
        self._work_seconds += end - start
        if events == compiling.events():
            self._tuner.saw_task(
                len(result), self._weight(result, result.nbytes), start, end, time.thread_time() - cpu
            )
        self._counters.executor = "the calling thread"
        return result

    def _collect(self) -> Chunk | None:
        with self._has_result:
            counters = self._counters
            ready = (
                sum(task.done for task in self._tasks) if len(self._tasks) < 64 else self._tasks[0].done * 64
            )
            counters.fill += (min(1.0, ready / self._depth()) - counters.fill) * 0.1
            if not self._can_deliver():
                self._wait()
            if self._cancelled:
                raise Cancelled
            if not self._tasks:
                return None
            tasks = self._take_ready()
            self._account(-sum(task.size for task in tasks))
            if not is_pipeline_thread():
                self._lull.step_begins(self._tuner.consumer_seconds)
            self._has_room.notify()
        first = tasks[0]
        if first.error is not None:
            raise first.error
        assert first.result is not None
        if first.deferred:
            return self._finish(self._stage.work.apply(first.result, self._turn))
        if len(tasks) == 1:
            return first.result
        return self._finish(concatenate([task.result for task in tasks if task.result is not None]))

    def _wait(self) -> None:
        start = time.perf_counter()
        self._tick()
        self._consumer_waits = True
        self._has_result.wait_for(self._can_deliver)
        self._tick()
        self._consumer_waits = False
        seconds = time.perf_counter() - start
        self._counters.waited += seconds
        self._session.meter.excuse(seconds)

    def _can_deliver(self) -> bool:
        tasks = self._tasks
        if not tasks:
            return self._ended or self._cancelled
        return tasks[0].done or (self._stage.any_order and any(task.done for task in tasks))

    def _take_ready(self) -> list[_Task]:
        """The next result, and small ones after it if the consumer wants as many rows."""
        tasks = self._tasks
        first = next(task for task in tasks if task.done)
        tasks.remove(first)
        taken, rows = [first], len(first.result or ())
        exact = self._stage.depth != AUTOTUNE or self._stage.any_order
        while tasks and not exact and _is_small(taken[-1]) and _is_small(tasks[0]) and rows < self._run.want:
            taken.append(tasks.popleft())
            rows += len(taken[-1].result or ())
        return taken

    # The workers' side.

    def _add_thread(self) -> None:
        self._threads += 1
        self._idle_threads += 1
        self._session.start_thread(self._work)

    def _work(self) -> None:
        current_meter.set(self._session.meter)
        current_spread.set(None)  # the cores are the workers'
        if self._stage.work.steps and not self._tuner.may_wait:
            give_way_to_waking_threads()
        try:
            while self._work_once():
                pass
        finally:
            with self._has_room:
                last = self._cancelled and not self._threads
            if last:
                self._close_input()

    def _work_once(self) -> bool:
        task = _Task(0)
        with self._input_turn:
            if not self._wait_for_room():
                return False
            events, start, cpu = compiling.events(), time.perf_counter(), time.thread_time()
            chunk = None
            try:
                with self._permit, spreading_on(self._spare_cores()):
                    chunk = self._pull()
                task.given_bytes = 0 if chunk is None else chunk.nbytes
            except BaseException as error:
                task.error = None if self._cancelled else error
            self._enter(task, chunk)
        if chunk is not None:
            if self._stage.work.steps:
                start, cpu = time.perf_counter(), time.thread_time()
            elsewhere = self._compute(task, chunk)
            if elsewhere is not None:
                self._counters.away += time.perf_counter() - start
                self._counters.away_cpu += time.thread_time() - cpu
            cpu = time.thread_time() - cpu if elsewhere is None else elsewhere
            self._complete(task, chunk, start, cpu, events == compiling.events())
        return True

    def _spare_cores(self) -> SpareCores | None:
        """Only one worker pulls at a time, so with many cores that is what the consumer waits for."""
        with self._has_room:
            return None if self._is_stocked() else SpareCores(self._session)

    def _wait_for_room(self) -> bool:
        """False if this thread is not needed any more."""
        with self._has_room:
            while not (self._cancelled or self._ended or self._threads > self._pool.workers):
                if self._full == self._fits_another():
                    self._tick()
                    self._full = not self._full
                if self._full:
                    self._has_room.wait()
                elif (pause := self._lull.pause()) and self._is_stocked():
                    self._has_room.wait(pause)
                else:
                    return True
            self._threads -= 1
            self._idle_threads -= 1
            return False

    def _fits_another(self) -> bool:
        if not self._tasks:
            return True
        return len(self._tasks) < self._depth() and self._session.has_memory_for(self._expected_bytes())

    def _is_stocked(self) -> bool:
        """Half of the window is ready, so the next task need not start at once."""
        ready = itertools.takewhile(lambda task: task.done, self._tasks)
        return 2 * len(list(ready)) >= self._depth()

    def _depth(self) -> int:
        asked, tuner = self._stage.depth, self._tuner
        if asked == AUTOTUNE:
            # Single elements are handed over in runs, or each would cost two switches of thread.
            return max(tuner.depth, tuner.rows) if self._one_at_a_time else tuner.depth
        return max(tuner.depth, -(-asked // tuner.rows)) if self._stage.pure else asked

    def _rows(self) -> int:
        exact = self._stage.depth != AUTOTUNE and not self._stage.pure and not self._stage.bundles
        return 1 if self._one_at_a_time or exact else self._tuner.rows

    def _expected_bytes(self) -> int:
        return int(self._rows() * self._tuner.row_bytes)

    def _pull(self) -> Chunk | None:
        if self._changes != (changes := self._stage.work.changes):
            # The training loop edits what a function reads, so as little as possible is computed early.
            self._changes, self._tuner.rows, self._tuner.tasks_each = changes, 1, 2
        return pull_groups(self._source, self._stage.work.fan_in, self._rows())

    def _enter(self, task: _Task, chunk: Chunk | None) -> None:
        with self._has_result:
            if chunk is None:
                self._ended = task.done = True
                self._has_result.notify()
                if task.error is None:
                    return
            if self._cancelled:
                return
            self._tasks.append(task)
            if chunk is not None:
                task.size = max(self._expected_bytes(), task.given_bytes * (1 + bool(self._stage.work.steps)))
                self._account(task.size)
                self._tick()
                self._count_idle(-1)
                if not self._idle_threads and self._threads < self._pool.workers:
                    self._add_thread()

    def _compute(self, task: _Task, chunk: Chunk) -> float | None:
        """Gives the CPU seconds that it took, if it was done outside this process."""
        work, cpu = self._stage.work, None
        try:
            # The proof holds for plain data. The methods of other objects could do anything.
            if (
                work.functions
                and not self._stage.requested
                and not self._stage.input.plain
                and not chunk.is_plain()
            ):
                task.result, task.deferred = chunk, True
            elif not self._cancelled:
                result, cpu = self._pool.run(chunk, self._turn) if work.steps else (chunk, None)
                task.result = self._finish(result)
        except BaseException as error:
            task.error = None if self._cancelled else error
        return cpu

    def _finish(self, result: Chunk) -> Chunk:
        if not self._stage.hands_over:
            return result
        # Copying ahead gains nothing unless the consumer has other work meanwhile, and loses the CPU's cache.
        if self._stage.only_arranges and result.has_large_rows:
            busy = (self._tuner.consumer_seconds - _IDLE_ROW_SECONDS) * len(result)
            if busy < result.nbytes * _IDLE_BYTE_SECONDS:
                return result
        return result.writable()

    def _weight(self, result: Chunk, size: int) -> int:
        """Arranging data in memory takes little but a chunk's fixed cost, and least where it gives views."""
        if not self._learned.arranges_memory or not result.has_large_rows:
            return size
        return size // (4 if all(map(_is_shared, tree.leaves(result.data))) else 2)

    def _complete(self, task: _Task, given: Chunk, start: float, cpu: float, is_clean: bool) -> None:
        result, end = task.result, time.perf_counter()
        size = 0 if result is None else task.given_bytes if result is given else result.nbytes
        with self._has_result:
            self._tick()
            self._count_idle(1)
            self._work_seconds += end - start
            if self._cancelled:
                return
            self._account(size - task.size)
            task.size, task.done = size, True
            if self._stage.any_order or self._tasks[0] is task:
                self._has_result.notify()
            if result is not None and is_clean and not task.deferred:
                tuner, counters = self._tuner, self._counters
                held = size + task.given_bytes * (not self._stage.only_arranges and result is not given)
                tuner.saw_task(len(result), self._weight(result, held), start, end, cpu)
                self._has_room.notify()
                counters.workers, counters.chunk_rows = self._pool.workers, tuner.rows
                counters.executor, counters.holds_gil = self._pool.name, self._pool.holds_gil

    def _tick(self) -> None:
        """Tells the tuner about the time since the window's state last changed."""
        start, self._ticked = self._ticked, time.perf_counter()
        running = self._threads - self._idle_threads
        self._tuner.saw_time(start, self._ticked, running, self._consumer_waits, self._full)

    def _count_idle(self, change: int) -> None:
        self._idle_threads += change
        if self._stage.work.steps and self._stage.pool is None and not self._cancelled:
            self._session.window_tasks[id(self)] = self._threads - self._idle_threads

    def _account(self, change: int) -> None:
        self._bytes += change
        self._session.window_bytes[id(self)] = self._bytes

    def _close_input(self) -> None:
        self._source.close()
        self._pool.close()


def _is_small(task: _Task) -> bool:
    return task.done and task.result is not None and not task.deferred and task.size <= _SMALL_CHUNK_BYTES


def _is_shared(column: Column) -> bool:
    values = (
        [column.array] if isinstance(column, Dense) else column.values if isinstance(column, Objects) else []
    )
    return bool(values) and isinstance(values[0], np.ndarray) and not values[0].flags.writeable


def _learned(stage: Stage, session: Session) -> _Learned:
    work = stage.work
    key = (
        "tuning",
        stage.workers,
        stage.executor,
        len(work.members),
        work.fan_in,
        session.cores,
        stage.pure,
        stage.hands_over,
        stage.bundles,
    )
    if (learned := stage.notes.get(key)) is None:
        may_wait = work.has_effects or any(node.proof.reads_files for node in work.functions)
        is_remote = any(node.waits_on_io for node in work.members)
        workers = None if stage.workers == AUTOTUNE else stage.workers
        if stage.hands_over and stage.pure and not work.steps:
            workers = min(2, session.cores)  # one reads while the other copies shared arrays for the user
        tuner = Tuner(session.cores, workers, may_wait or is_remote, work.fan_in)
        tuner.restart(task_seconds=_REMOTE_TASK_SECONDS if is_remote else None)
        # A slow consumer would otherwise get single rows from a mere reader, and hand single rows on.
        tuner.free_seconds = 0.0005 * (stage.pure and not work.steps)
        if stage.bundles:
            # The consumer counts as slow until it is seen not to be.
            tuner.task_seconds = tuner.pace_seconds = tuner.consumer_seconds = _BUNDLE_SECONDS
            tuner.task_bytes = min(_BUNDLE_BYTES, session.memory_budget // 8)
        is_roomy = session.memory_budget >= _ROOMY_BYTES * session.cores
        if not work.steps or stage.pool or not is_roomy:
            tuner.long_run_factor = 1
        learned = stage.notes[key] = _Learned(tuner)
        learned.arranges_memory = (
            is_roomy and stage.only_arranges and not any(node.files for node in stage.input.walk())
        )
    return learned

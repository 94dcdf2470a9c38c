"""This machine's pool: threads, or processes for functions that are measured to hold the GIL."""

from __future__ import annotations

import contextlib
import functools
import logging
import resource
import sys
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from feedline.compiler.fused import Fused
from feedline.compiler.stages import Stage, Work
from feedline.core.chunk import Chunk
from feedline.runtime.session import Session
from feedline.runtime.tuner import MOST_WORKERS, THREAD_TASK_SECONDS, Tuner

if TYPE_CHECKING:
    from feedline.runtime.portable import Packed
    from feedline.runtime.processes import SharedFunctions, Shipment

_log = logging.getLogger("feedline")
_PROCESS_TASK_SECONDS = 0.1
_BYTE_SECONDS = 0.3e-9  # to copy a result into shared memory and out again
_TRIAL_SECONDS = 1.5  # in processes, before they are compared with threads
_LOOK_SECONDS = 2.0  # between looks at the GIL


@dataclass(eq=False)
class _Placement:
    """What was found out about a stage. It holds for later passes."""

    in_processes: bool = False
    holds_gil: bool = False
    staying: str | None = None  # why it stays on threads
    # Not the whole shipment: it refers to the stage, and a cycle would hold this memory until a collection.
    functions: SharedFunctions | None = None


class LocalPool:
    def __init__(self, stage: Stage, session: Session, tuner: Tuner) -> None:
        self._stage, self._work, self._session, self._tuner = stage, stage.work, session, tuner
        self._placement: _Placement = stage.notes.setdefault(("placement", id(tuner)), _Placement())
        self._lock, self._alone = threading.Lock(), threading.Lock()
        self._shipment: Packed[Shipment] | None = None
        self._next_look = 0.0
        self._trial: tuple[float, float] | None = None  # the rate on threads, and when to compare
        # The share of the cores with which threads are left alone. Moving a proved function risks nothing.
        self._enough = 0.7 if self._work.has_effects else 0.9
        many = stage.workers != 1 and session.cores > 1
        self._may_move = stage.executor == "auto" and many and bool(self._work.functions)
        needs_own_copies = stage.workers != 1 and not self._work.thread_safe
        if (stage.executor == "process" or needs_own_copies) and not self._placement.staying:
            self._use_processes(True)
        elif self._placement.in_processes and (reason := _why_not_in_processes(self._work)):
            self._stay(reason)  # it has changed since the last pass

    @property
    def name(self) -> str:
        return "processes" if self._placement.in_processes else "threads"

    @property
    def holds_gil(self) -> bool:
        return self._placement.holds_gil

    @property
    def workers(self) -> int:
        return self._tuner.workers if self._work.thread_safe or self._placement.in_processes else 1

    def run(self, chunk: Chunk, turn: int) -> tuple[Chunk, float | None]:
        memo = self._work.memo
        if memo is None or not self._work.functions[0].proof.holds():
            return self._compute(chunk, turn)
        cpu = None

        def compute(rows: Chunk) -> Chunk:
            nonlocal cpu
            result, cpu = self._compute(rows, turn)
            return result

        return memo.through(chunk, compute), cpu

    def _compute(self, chunk: Chunk, turn: int) -> tuple[Chunk, float | None]:
        # `explain` runs a plan in debug mode, and needs its functions traced in this process.
        is_away = self._placement.in_processes and not self._session.options.debug
        if is_away and (done := self._run_in_process(chunk, turn)) is not None:
            return done
        work, tuner = self._work, self._tuner
        if self._may_move and not self._placement.staying and tuner.cores_used > 0.2:
            self._consider_moving()
        if work.has_effects:
            _keep_openmp_to_this_thread()
        within_budget = not tuner.may_wait and not tuner.fixed
        permit: Any = self._session.core_permits if within_budget else contextlib.nullcontext()
        with permit if work.thread_safe else self._alone:
            return work.apply(chunk, turn), None

    def close(self) -> None:
        self._shipment = None

    def _run_in_process(self, chunk: Chunk, turn: int) -> tuple[Chunk, float] | None:
        from feedline.runtime.pickling import NotPortable

        if self._trial and time.perf_counter() > self._trial[1]:
            self._judge_trial(self._trial[0])
        try:
            return self._current_shipment().run(chunk, turn)
        except NotPortable as error:
            if self._stage.executor == "process":
                functions = ", ".join(map(str, self._work.functions))
                raise TypeError(
                    f"{functions} cannot run in processes, since something cannot be pickled: {error}"
                ) from None
            self._stay(f"it cannot be pickled ({error})")
            return None

    def _current_shipment(self) -> Shipment:
        from feedline.runtime.portable import Packed
        from feedline.runtime.processes import Shipment

        def pack() -> Shipment:
            shipment = Shipment(self._work, self._placement.functions)
            self._placement.functions = shipment.functions
            return shipment

        with self._lock:
            packed = self._shipment = self._shipment or Packed()
        return packed.current(self._work, pack)

    def _consider_moving(self) -> None:
        with self._lock:
            now = time.perf_counter()
            if now < self._next_look:
                return
            self._next_look = float("inf")
        self._session.start_thread(self._move_if_it_helps)

    def _move_if_it_helps(self) -> None:
        """On a thread of its own, while the stage goes on."""
        from feedline.runtime.pickling import NotPortable
        from feedline.runtime.processes import WorkerDied

        is_suspect = _runs_per_element(self._work) and self._processes_could_gain()
        if not (
            is_suspect
            and (_gil_is_held() or self._tuner.fails_to_scale(self._enough))
            and self._processes_could_gain()
        ):
            self._next_look = time.perf_counter() + (0.1 if self._tuner.is_settling else _LOOK_SECONDS)
            return
        self._placement.holds_gil = True
        if reason := _why_not_in_processes(self._work):
            self._stay(reason)
            return
        rate = self._tuner.rate
        try:
            self._current_shipment().warm_up(
                self._tuner.fixed or min(self._session.cores, self._most_processes)
            )
        except (NotPortable, WorkerDied, OSError) as error:
            self._stay(f"it cannot be pickled ({error})" if isinstance(error, NotPortable) else str(error))
            return
        if reason := _why_not_in_processes(self._work):
            self._stay(reason)
            return
        self._trial = max(rate, self._tuner.rate), time.perf_counter() + _TRIAL_SECONDS
        self._use_processes(True)

    def _processes_could_gain(self) -> bool:
        """Not for work that mostly waits or has large results, nor where threads fill the cores already."""
        tuner = self._tuner
        if tuner.is_settling or tuner.cores_used >= self._enough * self._session.cores:
            return False
        bound = tuner.rate_without_gil(tuner.fixed or self._most_processes, tuner.row_bytes * _BYTE_SECONDS)
        return bound > 1.1 * tuner.rate

    @property
    def _most_processes(self) -> int:
        return min(self._session.cores * (4 if self._tuner.may_wait else 1), _descriptor_limit())

    def _judge_trial(self, rate_on_threads: float) -> None:
        tuner = self._tuner
        if not tuner.is_settling:
            self._trial = None
            if tuner.is_starved and tuner.rate < 0.9 * rate_on_threads:
                self._stay("processes were measured to be slower")

    def _use_processes(self, wanted: bool) -> None:
        tuner, cores = self._tuner, self._session.cores
        if wanted != self._placement.in_processes:
            self._placement.in_processes, tuner.in_threads = wanted, not wanted
            if wanted:
                tuner.restart(self._most_processes, _PROCESS_TASK_SECONDS)
            else:
                tuner.restart(MOST_WORKERS if tuner.may_wait else cores, THREAD_TASK_SECONDS)
        self._stage.notes["placement"] = (
            "in processes" if wanted else f"in threads, since {self._placement.staying}"
        )

    def _stay(self, reason: str) -> None:
        if self._placement.staying is None and not self._work.thread_safe:
            _log.warning("%s runs on one thread, since %s", self._work.functions[0], reason)
        self._placement.staying = reason
        self._use_processes(False)


def expected_placement(stage: Stage) -> str:
    """Where a stage that has not run yet will run."""
    from feedline.runtime.pickling import NotPortable
    from feedline.runtime.portable import pack_work

    work = stage.work
    if stage.executor == "process":
        return "in processes"
    if stage.executor == "thread" or stage.workers == 1 or not _runs_per_element(work):
        return "in threads"
    if work.thread_safe and (reason := _why_not_in_processes(work)):
        return f"in threads, since {reason}"
    try:
        pack_work(work, same_host=True)
    except NotPortable as error:
        return f"in threads, since it cannot be pickled ({error})"
    return "in threads, or in processes if it holds the GIL" if work.thread_safe else "in processes"


def _why_not_in_processes(work: Work) -> str | None:
    for node in work.functions:
        if node.proof.stays_home:
            return node.proof.stays_home
        if not node.proof.pure and not node.proof.holds():
            return "values that it captured change while it runs"
    return None


def _runs_per_element(work: Work) -> bool:
    return (
        work.has_effects
        or work.memo is not None
        or any(node.runs_per_element for node in work.operators if isinstance(node, Fused))
    )


def _gil_is_held() -> bool:
    """A thread that wakes while another runs Python code has to wait out the switch interval."""
    late = 0
    for _ in range(8):
        start = time.perf_counter()
        time.sleep(0.0005)
        late += time.perf_counter() - start > 0.8 * sys.getswitchinterval()
    return late >= 4


def _descriptor_limit() -> int:
    """In processes. Each takes two descriptors, and half of the limit is left for others."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MOST_WORKERS if limit == resource.RLIM_INFINITY else max(1, limit // 4)


_this_thread = threading.local()


def _keep_openmp_to_this_thread() -> None:
    """OpenMP gives every calling thread a team of its own. BLAS and OpenCV share one among all callers."""
    if not hasattr(_this_thread, "limited"):
        _this_thread.limited = True
        if (torch := sys.modules.get("torch")) is not None:
            torch.get_num_threads()  # its first use on a thread sets the limit, so that has to come first
        _openmp_libraries(len(sys.modules)).limit(limits=1)


@functools.lru_cache(maxsize=1)
def _openmp_libraries(modules_imported: int) -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="openmp")

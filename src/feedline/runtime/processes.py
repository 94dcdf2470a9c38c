"""Worker processes. They are started afresh, never forked, and are kept for later passes and other stages."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.compiler.stages import Work
from feedline.core import compiling
from feedline.core.chunk import ORIGIN, Chunk, concatenate
from feedline.core.failure import Failure
from feedline.runtime import portable
from feedline.runtime.channel import NOTHING, Channel, anonymous_memory, write_all
from feedline.runtime.pickling import NotPortable, Pickled, load
from feedline.runtime.surroundings import ONE_THREAD, Surroundings

_START = (
    "import sys; sys.path[:] = sys.argv[4:]; del sys.argv[4:];"
    "from feedline.runtime.worker import main; main(*map(int, sys.argv[1:]))"
)
_KEPT_FUNCTIONS = 3  # sets of them, in each worker
_MOST_FATAL_ELEMENTS = 2  # in one chunk


class WorkerDied(RuntimeError):
    pass


class Shipment:
    """A stage's work, ready for any number of workers."""

    def __init__(self, work: Work, earlier: SharedFunctions | None) -> None:
        package = portable.pack_work(work, same_host=True)
        self.work, self.digest, self.operators = work, package.digest, package.operators
        self.number, self.surroundings = next(_numbers), Surroundings.here()
        unchanged = earlier is not None and earlier.digest == self.digest
        self.functions = earlier if earlier and unchanged else SharedFunctions(package.functions, self.digest)

    def run(self, chunk: Chunk, turn: int) -> tuple[Chunk, float]:
        """A worker that dies is replaced. An element that keeps killing workers becomes an error."""
        with contextlib.suppress(WorkerDied):
            return self._run_once(chunk, turn)
        results, cpu, fatal, size = [], 0.0, 0, self.work.fan_in
        for start in range(0, len(chunk), size):
            row = chunk.take(slice(start, start + size))
            try:
                result, seconds = self._run_twice(row, turn)
                cpu += seconds
            except WorkerDied as death:
                error = RuntimeError(f"this element keeps killing the worker process that gets it: {death}")
                stage = ", ".join(map(str, self.work.functions))
                failure = Failure(error, stage, int(row.tags[0, ORIGIN]), in_batch=size > 1)
                if (fatal := fatal + 1) > _MOST_FATAL_ELEMENTS:
                    raise failure.explained() from None
                result = Chunk.of_rows([failure], row.tags[:1], None, row.mark)
            results.append(result)
        return concatenate(results), cpu

    def warm_up(self, count: int) -> None:
        """Returns when so many workers have the work."""
        with contextlib.ExitStack() as borrowed:
            for worker in [borrowed.enter_context(_borrow(self)) for _ in range(count)]:
                worker.load(self)

    def _run_twice(self, chunk: Chunk, turn: int) -> tuple[Chunk, float]:
        with contextlib.suppress(WorkerDied):
            return self._run_once(chunk, turn)
        return self._run_once(chunk, turn)

    def _run_once(self, chunk: Chunk, turn: int) -> tuple[Chunk, float]:
        request = portable.request_for(chunk, turn, same_host=True)
        with _borrow(self) as worker:
            worker.load(self)
            reply = worker.ask(("run", self.digest), request)
        return portable.receive(reply)


class SharedFunctions:
    """Pickled functions and their data, in memory that every worker maps."""

    def __init__(self, pickled: Pickled, digest: str) -> None:
        self.memory, self.digest = anonymous_memory(), digest
        weakref.finalize(self, os.close, self.memory)
        self.sizes = write_all(self.memory, [pickled.payload, *pickled.buffers])


class _Worker:
    def __init__(self) -> None:
        own_end, other_end = socket.socketpair()
        own_end.settimeout(None)
        self.channel = Channel(own_end, anonymous_memory())
        self.loaded: dict[str, int] = {}  # for each digest of functions, the shipment whose operators it has
        descriptors = other_end.fileno(), self.channel.memory, _lifeline()
        with other_end:
            # In a session of its own, Ctrl-C reaches the trainer alone, and the lifeline ends the worker.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, descriptors), *sys.path],
                stdin=subprocess.DEVNULL,
                env=os.environ | ONE_THREAD,
                pass_fds=descriptors,
                start_new_session=True,
            )

    def load(self, shipment: Shipment) -> None:
        digest = shipment.digest
        if digest not in self.loaded:
            forgotten = list(self.loaded)[: 1 - _KEPT_FUNCTIONS]
            self.loaded = {kept: number for kept, number in self.loaded.items() if kept not in forgotten}
            command = "load_functions", digest, forgotten, shipment.functions.sizes, shipment.surroundings
            with compiling.in_progress():
                try:
                    self.ask(command, descriptors=[shipment.functions.memory])
                except WorkerDied as death:
                    # It may have been killed like any other. If it happens again, the cause is elsewhere.
                    raise WorkerDied(f"{death} while it was loading the function") from None
        if self.loaded.get(digest) != shipment.number:
            self.ask(("load_operators", digest, shipment.surroundings), shipment.operators)
            self.loaded[digest] = shipment.number

    def ask(self, command: Any, pickled: Pickled = NOTHING, descriptors: Sequence[int] = ()) -> Pickled:
        try:
            self.channel.send(command, pickled, descriptors)
            outcome, answer, _ = self.channel.receive()
        except (EOFError, ConnectionError):
            raise WorkerDied(self.stop()) from None
        if outcome == "raised":
            raise load(answer)
        return answer

    def stop(self) -> str:
        """How it ended."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.1)
        self.process.kill()
        code = self.process.wait()
        return f"it exited with status {code}" if code >= 0 else f"it got {signal.Signals(-code).name}"


_numbers = itertools.count()
_lock = threading.Lock()
_idle: list[_Worker] = []
_lifeline_ends: list[int] = []


@contextlib.contextmanager
def _borrow(shipment: Shipment) -> Iterator[_Worker]:
    with _lock:
        for ended in [worker for worker in _idle if worker.process.poll() is not None]:
            _idle.remove(ended)
            ended.channel.close()
        # The one used last is preferred, so that those that are not needed fall idle and end.
        ready = [worker for worker in _idle if shipment.digest in worker.loaded] or _idle
        worker = ready[-1] if ready else _Worker()
        if ready:
            _idle.remove(worker)
    try:
        yield worker
    except BaseException as error:
        if not isinstance(error, NotPortable):
            worker.stop()
        raise
    finally:
        with _lock:
            _idle.append(worker)


def _lifeline() -> int:
    if not _lifeline_ends:
        _lifeline_ends.extend(os.pipe())
    return _lifeline_ends[0]


def _forget_in_child() -> None:
    """A forked copy of the trainer must neither use its workers nor keep them alive."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()
    while _lifeline_ends:
        os.close(_lifeline_ends.pop())


os.register_at_fork(after_in_child=_forget_in_child)

"""A stage's work, and requests for it, in the form that goes to another process or machine."""

from __future__ import annotations

import contextvars
import functools
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.compiler.proof import prove
from feedline.compiler.stages import Fetch, Work
from feedline.core import origins, witness
from feedline.core.chunk import Chunk
from feedline.core.counters import Meter, current_meter, meter_in_use
from feedline.core.function import Proof
from feedline.core.node import Calling
from feedline.core.opened import watch_opened_files
from feedline.core.random_state import reseed_generators_in, reseed_global_generators
from feedline.ops.rows import Rows
from feedline.runtime.pickling import Pickled, dump, load


@dataclass(frozen=True, eq=False)
class Package:
    """The functions with all they captured, apart from the operators, whose seeds change in each pass."""

    functions: Pickled
    digest: str  # of `functions`: a worker that has them already does not need them again
    operators: Pickled


class Request(NamedTuple):
    chunk: Chunk
    turn: int
    traces: bool
    witnessed: bool


class Reply(NamedTuple):
    chunk: Chunk
    cpu: float
    meter: Meter
    files: set[str]
    random_calls: set[str]


class Packed[Value]:
    """Work as a pool sends it. It is packed again when something that a function captured changes."""

    def __init__(self) -> None:
        self._value: Value | None = None
        self._proofs: list[Proof] = []
        self._lock = threading.Lock()

    def current(self, work: Work, pack: Callable[[], Value]) -> Value:
        with self._lock:
            if self._value is None or not all(proof.holds() for proof in self._proofs):
                proofs = [prove(node.function) for node in work.functions]
                self._value, self._proofs = pack(), proofs
            return self._value


def pack_work(work: Work, same_host: bool = False) -> Package:
    """Raises NotPortable. Unless `same_host`, the package holds only bytes and can itself be pickled."""
    held = [node.function for node in work.members if isinstance(node, Calling)]
    held += [node.data for node in work.members if isinstance(node, Rows)]
    functions = dump(held, same_host=same_host)
    parts = [functions.payload, *functions.buffers]
    digest = f"{sum(map(len, parts)):x}-{_checksum(zlib.crc32, parts):x}-{_checksum(zlib.adler32, parts):x}"
    files = origins.known() if any(isinstance(step, Fetch) for step in work.steps) else None
    operators = dump((work, files), apart=held)
    return Package(functions if same_host else as_bytes(functions), digest, as_bytes(operators))


def as_bytes(pickled: Pickled) -> Pickled:
    return Pickled(pickled.payload, [bytearray(buffer) for buffer in pickled.buffers])


def _checksum(function: Any, parts: list[Any]) -> int:
    return functools.reduce(lambda value, part: function(part, value), parts, 1)


def unpack_functions(functions: Pickled) -> list[Any]:
    """Copies of a random generator would repeat each other, so each gets fresh entropy."""
    held: list[Any] = load(functions)
    reseed_global_generators()
    reseed_generators_in([item for item in held if callable(item)])
    return held


def unpack_operators(operators: Pickled, functions: list[Any]) -> Work:
    work, files = load(operators, functions)
    if files is not None:
        origins.adopt(files)
    return work  # type: ignore[no-any-return]


def request_for(chunk: Chunk, turn: int, same_host: bool = False) -> Pickled:
    traces, witnessed = meter_in_use().spans is not None, witness.current_witness.get() is not None
    request = dump(Request(chunk, turn, traces, witnessed))
    return request if same_host else as_bytes(request)


def serve(work: Work, request: Pickled, same_host: bool = False) -> Pickled:
    """In the worker."""
    reply = dump(contextvars.Context().run(_answer, work, load(request)), from_worker=True)
    return reply if same_host else as_bytes(reply)


def _answer(work: Work, request: Request) -> Reply:
    meter, seen = Meter(spans=deque() if request.traces else None), witness.Witness()
    current_meter.set(meter)
    if request.witnessed:
        watch_opened_files()
    witness.current_witness.set(seen if request.witnessed else None)
    start = time.process_time()
    # Columns are pickled far faster than rows.
    chunk = work.apply(request.chunk, request.turn).columnar()
    return Reply(chunk, time.process_time() - start, meter, seen.files, seen.random_calls)


def receive(pickled: Pickled) -> tuple[Chunk, float]:
    """The result, and the CPU seconds that it took."""
    reply: Reply = load(pickled)
    meter_in_use().absorb(reply.meter)
    witness.saw_files(reply.files)
    for name in reply.random_calls:
        witness.saw_random_call(name)
    return reply.chunk, reply.cpu

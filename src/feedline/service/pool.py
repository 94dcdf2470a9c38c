"""The pool that runs a stage's work on the cluster."""

from __future__ import annotations

import contextlib
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from feedline.compiler.stages import Stage, Work
from feedline.core.chunk import Chunk
from feedline.core.failure import Failure
from feedline.core.node import MOST_ROWS
from feedline.runtime import portable
from feedline.runtime.pickling import ClassMembers, NotPortable, Pickled
from feedline.runtime.session import Session
from feedline.runtime.tuner import Tuner
from feedline.service import records
from feedline.service.fleet import CALLS_EACH, Errand, Fleet, fleet_at
from feedline.service.roster import Hired
from feedline.service.settings import Cluster
from feedline.service.sharing import Demand
from feedline.service.worker import Recent, borrowed_from_ray, for_ray, from_ray

# Of a worker's time for one chunk. Even an empty call costs the trainer about a millisecond.
_TASK_SECONDS = 0.15
_TASK_BYTES = 24 << 20
_PIECE_SECONDS = 5.0  # after which a worker reads a piece again by itself


@dataclass(eq=False)
class _Shipment:
    """A stage's work as it is now, and the workers that have it."""

    digest: str
    functions: Any  # in Ray's store, from which each machine takes one copy
    operators: Any
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    holders: set[Hired] = field(default_factory=set)


class PoolMaker:
    """A stage's `pool`. It lasts for a pass, while `repeat` opens the stage again in each turn."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.errand: Errand | None = None
        self._shipment: portable.Packed[_Shipment] = portable.Packed()

    def __call__(self, stage: Stage, session: Session, tuner: Tuner) -> RayPool | _Preview:
        return _Preview(stage.work) if session.options.debug else RayPool(self, stage, session, tuner)

    def shipment(self, stage: Stage, fleet: Fleet) -> _Shipment:
        def pack() -> _Shipment:
            package = portable.pack_work(stage.work)
            # Equal functions, as those of the last pass mostly are, stay where they are.
            if stage.notes.get("stored", ())[:2] != (fleet, package.digest):
                stage.notes["stored"] = fleet, package.digest, fleet.ray.put(for_ray(package.functions))
            operators = fleet.ray.put(for_ray(package.operators))
            return _Shipment(package.digest, stage.notes["stored"][2], operators)

        return self._shipment.current(stage.work, pack)


class RayPool:
    name = "cluster"
    holds_gil = False

    def __init__(self, maker: PoolMaker, stage: Stage, session: Session, tuner: Tuner) -> None:
        self._maker, self._stage, self._session, self._tuner = maker, stage, session, tuner
        self._fleet = fleet_at(maker.cluster.address)
        if maker.errand is None:
            key = stage.notes.setdefault("errand", secrets.token_hex(8))
            maker.errand = Errand(self._title(), key, maker.cluster, lambda: session.is_closed)
        self._errand = maker.errand
        self._counters = session.meter.of(stage)
        self._demand: Demand = stage.notes.setdefault("demand", Demand())
        self._demand.restart()
        self._lock = threading.Lock()
        self._reads_files = any(isinstance(step, records.ReadRecords) for step in stage.work.steps)
        # The tuner's times include the journey, which does not grow with the chunk. `_resize` sets the limit.
        tuner.task_seconds = tuner.free_seconds = math.inf
        tuner.task_bytes = _TASK_BYTES
        self._resize()

    @property
    def workers(self) -> int:
        return self._tuner.workers

    def run(self, chunk: Chunk, turn: int) -> tuple[Chunk, float | None]:
        holders = records.holders_in(chunk) if self._reads_files else set()
        if self._reads_files and not holders and len(self._stage.work.steps) == 1:
            return chunk, None
        pieces = {each.key: each.stored for each in holders if type(each) is records.Piece}
        try:
            result, cpu, host = self._run(chunk, turn, pieces)
        except NotPortable as error:
            raise TypeError(
                f"{self._title()} cannot run on the cluster, since a function, an element or a result "
                f"cannot be pickled: {error}. Open locks, files and connections inside the function, or keep "
                'it on the trainer with executor="thread".'
            ) from error
        if result.failed:
            _refuse_unseen_files(result, host)
        return result.with_mark(chunk.mark), cpu

    def close(self) -> None:
        self._fleet.release(self)

    def _run(self, chunk: Chunk, turn: int, pieces: dict[Any, Any]) -> tuple[Chunk, float, str]:
        shipment = self._maker.shipment(self._stage, self._fleet)
        request = for_ray(portable.request_for(chunk.with_mark(None), turn, same_host=True))

        def call(worker: Hired) -> Sequence[Any]:
            stored = None if worker in shipment.holders else (shipment.functions, shipment.operators)
            shipment.holders.add(worker)
            return _compute, shipment.key, shipment.digest, stored, request, pieces

        while (done := self._fleet.run(self._errand, call)).value is None:
            shipment.holders.discard(done.worker)
        with self._lock:
            if done.seconds is None:
                self._demand.restart()
            else:
                self._demand.saw_task(
                    done.seconds, time.monotonic(), self._counters.waited, self._fleet.present
                )
                self._demand.saw_rows(len(chunk) / self._stage.work.fan_in, done.seconds)
            self._resize()
        reply, host = done.value
        return *portable.receive(borrowed_from_ray(reply)), host

    def _resize(self) -> None:
        """The tuner goes on choosing the size of chunks and the depth of the window."""
        tuner, wanted = self._tuner, self._demand.workers
        self._fleet.claim(self, wanted, max(1, self._session.cores - 1) * self._maker.cluster.use_local)
        tuner.fixed = tuner.workers = CALLS_EACH * max(1, min(wanted, self._fleet.present))
        # Under a small budget, smaller chunks keep every worker busy.
        fitting = self._session.memory_budget / (
            2 * tuner.workers * tuner.tasks_each * max(1, tuner.row_bytes)
        )
        timely = _TASK_SECONDS / self._demand.row_seconds
        tuner.most_rows = max(1, int(min(fitting, timely, MOST_ROWS // self._stage.work.fan_in)))

    def _title(self) -> str:
        return ", ".join(map(str, self._stage.work.functions)) or self._stage.label()


class _Preview:
    """`explain` traces functions on one element, which takes no cluster."""

    name, holds_gil, workers = "threads", False, 1

    def __init__(self, work: Work) -> None:
        self._work = work

    def run(self, chunk: Chunk, turn: int) -> tuple[Chunk, float | None]:
        return self._work.apply(chunk, turn), None

    def close(self) -> None:
        pass


def _refuse_unseen_files(chunk: Chunk, host: str) -> None:
    """A file that only the workers lack is no bad element. Skipping those would lose the data unnoticed."""
    for row in chunk.rows():
        error = row.error if type(row) is Failure else None
        if isinstance(error, FileNotFoundError | PermissionError):
            path = error.filename
            if isinstance(path, str | bytes | os.PathLike) and os.access(path, os.R_OK):
                raise records.unseen_file(os.fsdecode(path), host, error.strerror)


# In the worker.

_classes = ClassMembers()
_functions: Recent[tuple[str, list[Any]]] = Recent(16, lambda entry: _classes.forget(entry[0]))
_works: Recent[Work] = Recent(16)


def _compute(
    key: str, digest: str, stored: Any, request: Pickled, pieces: dict[Any, Any]
) -> tuple[Pickled, str] | None:
    """None if it needs `stored` again."""
    import ray

    if stored is None and (key not in _works or digest not in _functions):
        return None
    _classes.turn_to(digest)
    _, held = _functions.get(
        digest, lambda: (digest, portable.unpack_functions(from_ray(ray.get(stored[0]))))
    )
    work = _works.get(key, lambda: portable.unpack_operators(from_ray(ray.get(stored[1])), held))
    ready = (
        ray.wait(list(pieces.values()), num_returns=len(pieces), timeout=_PIECE_SECONDS)[0] if pieces else []
    )
    for piece, reference in pieces.items():
        with contextlib.suppress(ray.exceptions.RayError):
            if reference in ready:
                records.delivered[piece] = ray.get(reference, timeout=_PIECE_SECONDS)
    try:
        return for_ray(portable.serve(work, from_ray(request), same_host=True)), socket.gethostname()
    finally:
        records.delivered.clear()

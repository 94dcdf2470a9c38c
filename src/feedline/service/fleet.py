"""Runs errands on the cluster's workers, again and elsewhere if one is lost or slow.

All pipelines of a process share one fleet, so workers stay warm from one pass to the next.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.runtime.pickling import load
from feedline.runtime.session import Cancelled
from feedline.service import settings
from feedline.service.connection import Connection
from feedline.service.errors import ServiceError
from feedline.service.roster import Hired, Roster
from feedline.service.settings import Cluster
from feedline.service.worker import from_ray

_log = logging.getLogger("feedline")
CALLS_EACH = 2  # one to work on, and one on its way
_TICK_SECONDS = 0.1
_CENSUS_SECONDS = 1.0
_LEAST_PATIENCE, _FIRST_PATIENCE = 1.0, 10.0
_MOST_CRASHES = 3
_CLOSING_SECONDS = 5.0
_QUIET_SECONDS = 2.0  # without workers, before it is logged
# Ray ends a node, and the trainer on it, after 60 s without the first machine. The error has to come first.
_SILENT_HEAD_SECONDS = 20.0


@dataclass(eq=False)
class Errand:
    """What the calls of one stage, or for one file, have in common."""

    title: str
    key: str  # a worker's first call with a key is slow: it loads code
    cluster: Cluster
    is_cancelled: Callable[[], bool]
    usual_seconds: float | None = None


class Done(NamedTuple):
    value: Any
    worker: Hired
    seconds: float | None  # of the worker's time, unless it was its first call


class _Claim(NamedTuple):
    workers: int
    spare_cores: int
    counts_from: float


class _Attempt(NamedTuple):
    worker: Hired
    ticket: object  # its entry in the worker's calls
    future: Future[Any]
    start: float
    is_warm: bool


class Fleet:
    def __init__(self, address: str) -> None:
        self.connection = Connection(address)
        self.ray, self.process = self.connection.ray, os.getpid()
        self._addresses = {self.connection.address}
        self._roster = Roster(self.connection)
        self._changed = self._roster.changed
        self._claims: dict[object, _Claim] = {}
        self._had_workers = time.monotonic()
        self._asked_head: float | None = None  # since when the first machine has owed an answer
        self._said_waiting = False
        self._closed, self._disconnected = threading.Event(), threading.Event()
        self._keeper = threading.Thread(target=self._keep_roster, name="feedline-fleet", daemon=True)
        self._keeper.start()
        # After Ray's own handler, so that it runs before it.
        atexit.register(self.close)

    @property
    def is_open(self) -> bool:
        return not self._closed.is_set() and self.ray.is_initialized()

    @property
    def present(self) -> int:
        return sum(each.is_ready and not each.is_leaving for each in self._roster.workers)

    def check_address(self, address: str) -> None:
        if address not in self._addresses:
            self.connection.check_is(address)
            self._addresses.add(address)

    def claim(self, owner: object, workers: int, spare_cores: int, delay: float = 0.0) -> None:
        self._claims[owner] = _Claim(workers, spare_cores, time.monotonic() + delay)

    def release(self, owner: object) -> None:
        self._claims.pop(owner, None)

    def close(self) -> None:
        if self.process == os.getpid():
            with self._changed:
                is_first = not self._closed.is_set()
                self._closed.set()
            if not is_first:
                self._disconnected.wait(_CLOSING_SECONDS)
                return
            self._keeper.join(_CENSUS_SECONDS)
            self.connection.close()
            self._disconnected.set()

    def run(
        self, errand: Errand, call: Callable[[Hired], Sequence[Any]], prefer: Hired | None = None
    ) -> Done:
        """The first answer to a call. `call` gives the function and its arguments, for the chosen worker."""
        attempts: list[_Attempt] = []
        answered = threading.Event()
        began = again_at = time.monotonic()
        crashes, last_crash = 0, 0.0
        while True:
            self._check(errand, began)
            answered.clear()
            for attempt in [attempt for attempt in attempts if attempt.future.done()]:
                if (error := attempt.future.exception()) is None:
                    return self._result(errand, attempt)
                attempts.remove(attempt)
                # The workers of one lost machine count once.
                if attempt.worker.heard > last_crash:
                    crashes, last_crash = crashes + 1, time.monotonic()
                if crashes > _MOST_CRASHES:
                    raise ServiceError(
                        f"{crashes} workers in turn died on the same elements in {errand.title}. It may "
                        f"crash the process or run out of memory. The last one: {error}"
                    )
            attempts = [each for each in attempts if each.future.done() or each.ticket in each.worker.calls]
            is_due = not attempts or time.monotonic() > again_at
            if is_due and (sent := self._send(errand, call, attempts, prefer)):
                again_at = sent.start + _patience(errand, sent.is_warm) * 4 ** len(attempts)
                attempts.append(sent)
                sent.future.add_done_callback(lambda _: answered.set())
            if attempts:
                answered.wait(_TICK_SECONDS)

    @contextlib.contextmanager
    def one_more_worker(self, cluster: Cluster) -> Iterator[None]:
        """For an errand that no stage has counted, if it turns out to be long."""
        self.claim(owner := object(), 1, int(cluster.use_local), _LEAST_PATIENCE)
        try:
            yield
        finally:
            self.release(owner)

    def _send(
        self,
        errand: Errand,
        call: Callable[[Hired], Sequence[Any]],
        attempts: list[_Attempt],
        prefer: Hired | None,
    ) -> _Attempt | None:
        with self._changed:
            if (worker := self._choose(errand, attempts, prefer)) is None:
                if not attempts:
                    self._changed.wait(_TICK_SECONDS)
                return None
            start, is_warm, ticket = time.monotonic(), errand.key in worker.knows, object()
            worker.calls[ticket] = start + (_patience(errand, True) if is_warm else _FIRST_PATIENCE)
        future = worker.actor.call.remote(os.getcwd(), *call(worker)).future()
        # A callback that held its future would keep the result in Ray's store until a garbage collection.
        future.add_done_callback(functools.partial(self._answered, errand, worker, ticket))
        return _Attempt(worker, ticket, future, start, is_warm)

    def _choose(self, errand: Errand, attempts: list[_Attempt], prefer: Hired | None) -> Hired | None:
        now, tried = time.monotonic(), [attempt.worker for attempt in attempts]
        usable = [
            each
            for each in self._roster.workers
            if each.is_ready and not each.is_leaving and each not in tried
            if (errand.cluster.use_local or not each.is_spare) and not each.is_stuck(now)
        ]
        if prefer in usable:
            return prefer
        if tried:
            # The consumer waits for a second attempt, so it takes no turn for a free worker.
            nodes = {each.node for each in tried}
            usable.sort(key=lambda each: (each.node in nodes, errand.key not in each.knows, len(each.calls)))
            return usable[0] if usable else None
        free = [each for each in usable if len(each.calls) < (CALLS_EACH if errand.key in each.knows else 1)]
        return min(free, key=lambda each: len(each.calls), default=None)

    def _answered(self, errand: Errand, worker: Hired, ticket: object, future: Future[Any]) -> None:
        with self._changed:
            worker.calls.pop(ticket, None)
            if future.exception() is None:
                worker.heard = time.monotonic()
                worker.knows.add(errand.key)
            else:
                self._roster.lose(worker)
            self._changed.notify()

    def _result(self, errand: Errand, attempt: _Attempt) -> Done:
        value, error, seconds = attempt.future.result()
        if error is not None:
            raise load(from_ray(error))
        if attempt.is_warm:
            took, usual = time.monotonic() - attempt.start, errand.usual_seconds
            errand.usual_seconds = took if usual is None else usual + (took - usual) * 0.2
        return Done(value, attempt.worker, seconds if attempt.is_warm else None)

    def _check(self, errand: Errand, began: float) -> None:
        address, now = self.connection.address, time.monotonic()
        if errand.is_cancelled():
            raise Cancelled
        self._close_if_head_is_gone()
        if not self.is_open:
            raise ServiceError(
                f"the connection to the cluster at {address} is lost: its first machine is gone, or Ray was "
                "shut down"
            )
        if any(each.is_ready and not each.is_leaving for each in self._roster.workers):
            self._had_workers = now
            if self._said_waiting:
                self._said_waiting = False
                _log.warning("The cluster at %s has workers again", address)
            return
        self._roster.check_fit()
        waited, timeout = now - max(began, self._had_workers), errand.cluster.timeout
        advice = f"Start one with `feedline worker --join {address}`."
        if waited > timeout:
            raise ServiceError(f"the cluster at {address} has had no workers for {timeout:g} s. {advice}")
        are_starting = any(not each.is_leaving and not each.is_stuck(now) for each in self._roster.workers)
        if waited > _QUIET_SECONDS and not are_starting and not self._said_waiting:
            self._said_waiting = True
            _log.warning("Waiting up to %g s for workers in the cluster at %s. %s", timeout, address, advice)

    def _close_if_head_is_gone(self) -> None:
        if (asked := self._asked_head) is not None and time.monotonic() - asked > _SILENT_HEAD_SECONDS:
            # If that machine is frozen, Ray's shutdown waits for it, and neither the error nor the exit may.
            atexit.unregister(self.ray.shutdown)
            closing = threading.Thread(target=self.close, name="feedline-closing", daemon=True)
            closing.start()
            closing.join(_CLOSING_SECONDS)

    def _keep_roster(self) -> None:
        census_due = 0.0
        while self.is_open:
            claims, now = list(self._claims.values()), time.monotonic()
            try:
                if now > census_due:
                    self._asked_head = self._asked_head or now
                    settings.reach(self.connection.address)  # Ray's calls would wait for it
                    self._roster.take_census()
                    self._asked_head, census_due = None, time.monotonic() + _CENSUS_SECONDS
                wanted = sum(claim.workers for claim in claims if claim.counts_from <= now)
                spare_cores = max([claim.spare_cores for claim in claims], default=0)
                self._roster.adjust(max(wanted, bool(claims)), spare_cores)
            except (ServiceError, self.ray.exceptions.RayError, OSError) as error:
                _log.debug("The cluster's first machine does not answer: %s", error)
                self._close_if_head_is_gone()
            self._closed.wait(_TICK_SECONDS)


def _patience(errand: Errand, is_warm: bool) -> float:
    """How long to wait before another worker gets the same call."""
    if errand.usual_seconds is None:
        return _FIRST_PATIENCE
    # A new worker has code to load. Its first chunk is a rehearsal, which must not hold up the stream.
    return max(_LEAST_PATIENCE, 4 * errand.usual_seconds) if is_warm else errand.usual_seconds


_fleet: Fleet | None = None
_connecting = threading.Lock()


def fleet_at(address: str) -> Fleet:
    global _fleet
    with _connecting:
        if _fleet is not None and _fleet.process != os.getpid():
            raise ServiceError(
                "a forked process cannot use its parent's cluster: iterate in the parent, or spawn"
            )
        if _fleet is None or not _fleet.is_open:
            if _fleet is not None:
                _fleet.close()
            _fleet = Fleet(address)
        _fleet.check_address(address)
        return _fleet

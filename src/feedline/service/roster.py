"""A trainer's workers: hired as nodes join and the need grows, and let go when it falls.

Workers are Ray actors that the trainer owns, so they end with it. They reserve none of Ray's CPUs, or the
first trainer could keep all others out. Trainers see each other's workers by name, and keep to a fair share.
"""

from __future__ import annotations

import itertools
import logging
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.service import worker
from feedline.service.connection import Connection
from feedline.service.errors import ServiceError
from feedline.service.sharing import fair_share

_log = logging.getLogger("feedline")
_NAMESPACE = "feedline"
_SURPLUS_SECONDS = 5.0  # before workers beyond the need go
_IDLE_SECONDS = 120.0  # before all go, when no pipeline is open
_SLOW_START_SECONDS = 30.0
_RETRY_SECONDS = 10.0  # on a node that could not run workers


@dataclass(eq=False)
class Hired:
    actor: Any
    node: str
    is_spare: bool  # it runs on the trainer's cores, for `use_local`
    since: float
    is_ready: bool = False
    is_leaving: bool = False
    heard: float = 0.0  # when it last answered
    calls: dict[object, float] = field(default_factory=dict)  # and when each is overdue
    knows: set[str] = field(default_factory=set)  # the kinds of errand that it has done

    def is_stuck(self, now: float) -> bool:
        if not self.is_ready:
            return now > self.since + _SLOW_START_SECONDS
        return any(now > due for due in self.calls.values())


class Census(NamedTuple):
    cpus: dict[str, int]  # by node
    others: list[tuple[str, str]]  # the trainer and the node of each worker that is not ours


class Roster:
    """`changed` guards all of its state, and is notified when a worker may have become free."""

    def __init__(self, connection: Connection) -> None:
        self.workers: list[Hired] = []
        self.changed = threading.Condition()
        self.census = Census({}, [])
        self._connection, self._ray = connection, connection.ray
        self._actor_class = self._ray.remote(num_cpus=0, enable_task_events=False)(worker.Worker)
        self._trainer, self._numbers = secrets.token_hex(6), itertools.count()
        self._needed_at = time.monotonic()  # when all were last needed
        self._unfit: dict[
            str, tuple[float, str | None]
        ] = {}  # by node: when to try it again, and what is wrong

    def take_census(self) -> None:
        cpus = {
            node["NodeID"]: int(node["Resources"].get("CPU", 0))
            for node in self._ray.nodes()
            if node["Alive"]
        }
        actors = self._ray.util.list_named_actors(all_namespaces=True)
        names = [actor["name"].split("/") for actor in actors if actor["namespace"] == _NAMESPACE]
        self.census = Census(
            cpus, [(name[0], name[1]) for name in names if len(name) == 3 and name[0] != self._trainer]
        )

    def adjust(self, wanted: int, spare_cores: int) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        with self.changed:
            leaving, places = self._plan(wanted, spare_cores, time.monotonic())
        for each in leaving:
            self._ray.kill(each.actor)
        for node, is_spare in places:
            actor = self._actor_class.options(
                name=f"{self._trainer}/{node}/{next(self._numbers)}",
                namespace=_NAMESPACE,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            ).remote()
            hired = Hired(actor, node, is_spare, time.monotonic())
            with self.changed:
                self.workers.append(hired)
            started = actor.versions.remote().future()
            started.add_done_callback(lambda future, hired=hired: self._started(hired, future))

    def lose(self, lost: Hired) -> None:
        with self.changed:
            lost.is_leaving = True
            lost.calls.clear()
            self.changed.notify_all()

    def _plan(self, wanted: int, spare_cores: int, now: float) -> tuple[list[Hired], list[tuple[str, bool]]]:
        """The workers to end, and where to start new ones."""
        census, here = self.census, self._connection.node_id
        cpus = {node: count for node, count in census.cpus.items() if self._unfit.get(node, (0,))[0] < now}
        share = fair_share(sum(cpus.values()), Counter(trainer for trainer, _ in census.others).values())
        spare_cores = max(0, spare_cores - cpus.get(here, 0))
        staying = [each for each in self.workers if not each.is_leaving]
        shared, spare = ([each for each in staying if each.is_spare == kind] for kind in (False, True))
        if wanted >= len(staying):
            self._needed_at = now
        is_surplus = now > self._needed_at + (_SURPLUS_SECONDS if wanted else _IDLE_SECONDS)
        working = [each for each in shared + spare if not each.is_stuck(now)]
        working.sort(key=lambda each: not each.is_ready)  # those still starting go first
        for each in shared[share:] + working[wanted:] * is_surplus + spare[spare_cores:] * bool(wanted):
            each.is_leaving = True
        leaving = [
            each
            for each in self.workers
            if each.node not in census.cpus or (each.is_leaving and not each.calls)
        ]
        self.workers = [each for each in self.workers if each not in leaving]

        # A stuck worker gets a stand-in, on another node: its own may be frozen.
        stuck = {each.node for each in staying if each.is_stuck(now)}
        ours = Counter(each.node for each in shared)
        load = ours + Counter(node for _, node in census.others)
        places: list[tuple[str, bool]] = []
        missing = wanted - len(working)
        for _ in range(min(missing, share - len(shared))):
            if not (roomy := [node for node in cpus if ours[node] < cpus[node] and node not in stuck]):
                break
            node = min(roomy, key=lambda node: (load[node] / cpus[node], node == here))
            ours[node], load[node] = ours[node] + 1, load[node] + 1
            places.append((node, False))
        places += [(here, True)] * min(missing - len(places), spare_cores - len(spare))
        return leaving, places

    def _started(self, hired: Hired, future: Future[Any]) -> None:
        with self.changed:
            if (error := future.exception()) is not None:
                if getattr(error, "actor_init_failed", False):
                    self._shun(hired.node, f"workers cannot start. Is Feedline installed there? {error}")
                else:  # it has probably gone since the last census
                    self._unfit[hired.node] = time.monotonic() + _RETRY_SECONDS, None
                self.lose(hired)
                return
            (host, theirs), ours = future.result(), worker.versions()
            if name := next((name for name in ours if ours[name] != theirs.get(name)), None):
                self._shun(
                    hired.node,
                    f"{host} has {name} {theirs.get(name)}, but the trainer has {name} {ours[name]}",
                )
                self.lose(hired)
                return
            self._unfit.pop(hired.node, None)
            hired.is_ready, hired.heard = True, time.monotonic()
            self.changed.notify_all()

    def _shun(self, node: str, reason: str) -> None:
        if self._unfit.get(node, (0, None))[1] != reason:
            _log.warning("A machine of the cluster at %s is not used: %s", self._connection.address, reason)
        self._unfit[node] = time.monotonic() + _RETRY_SECONDS, reason

    def check_fit(self) -> None:
        """Raises if there are machines, and none can run workers."""
        verdicts = [self._unfit.get(node, (0, None)) for node, cpus in self.census.cpus.items() if cpus]
        if verdicts and all(reason and until > time.monotonic() for until, reason in verdicts):
            raise ServiceError(f"the cluster at {self._connection.address} cannot be used: {verdicts[0][1]}")

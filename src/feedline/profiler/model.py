"""The model: how long a step takes, given what each operator costs and where it runs.

A loop is as slow as the tightest of its limits: each lane of workers, the cores, and the GIL. A fix is
predicted by changing the charges as it would, and asking again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedline.core.counters import Arrays
from feedline.core.node import Node
from feedline.core.site import Site

_HANDOVER_SECONDS = 5e-6  # no step takes less


@dataclass(eq=False)
class Lane:
    """Threads or processes that do some operators one after another, each for its own elements."""

    place: str
    workers: float = 1
    could_grow_to: float = 0  # if the tuner found the loop waiting for it
    fill: float | None = None
    is_remote: bool = False


CALLER = Lane("the calling thread")


@dataclass(eq=False)
class Operator:
    """One line of a report. Amounts are for one step of the loop."""

    node: Node
    label: str
    site: Site
    kind: str  # read, map, copy or arrange
    within: Operator | None = None  # the `interleave` whose function made it
    elements: float = 0.0
    bytes_in: float = 0.0
    bytes_out: float = 0.0
    arrays: Arrays = ()
    opens: float = 0.0
    opening: float = 0.0  # seconds from opening a source until its first element
    holds_gil: bool = False
    primitives: Sequence[str] = ()  # what it was compiled to
    on_images: int = 0  # how many of them are image functions
    per_element: str = ""  # why its function was not compiled
    on_device: str = ""  # how it runs there

    @property
    def element_bytes(self) -> float:
        return self.bytes_out / self.elements if self.elements else 0.0


@dataclass(frozen=True)
class Charge:
    """Seconds that an operator takes in one lane, for one step."""

    operator: Operator
    lane: Lane
    cpu: float
    blocked: float = 0.0  # neither running nor in line for a core or the GIL
    takes_gil: bool = False  # the one of the loop's own process
    spread: float = 1.0  # among how many threads the lane shares it

    @property
    def seconds(self) -> float:
        return self.cpu + self.blocked

    def scaled(self, factor: float) -> Charge:
        return replace(self, cpu=self.cpu * factor, blocked=self.blocked * factor)


class Limit(NamedTuple):
    name: str  # "lane", "cores" or "GIL"
    of_step: float  # the seconds that the training step itself adds
    shares: dict[Operator, float]

    @property
    def seconds(self) -> float:
        return self.of_step + sum(self.shares.values())


@dataclass(frozen=True)
class Loop:
    cores: float  # that the pipeline may use
    all_cores: float
    step: float = 0.0  # seconds, with nothing else running
    step_cpu: float = 0.0
    step_holds_gil: bool = False
    crowding: float = 1.0  # seconds that it took to get one of CPU time

    def tightest(self, charges: Sequence[Charge]) -> Limit:
        lanes: dict[Lane, list[Charge]] = {CALLER: []}
        for charge in charges:
            lanes.setdefault(charge.lane, []).append(charge)
        limits = [
            Limit(
                "lane",
                self.step + _HANDOVER_SECONDS if lane is CALLER else 0.0,
                _shares(
                    (each.operator, each.seconds / each.spread / max(lane.workers, lane.could_grow_to))
                    for each in own
                ),
            )
            for lane, own in lanes.items()
        ]
        local = [charge for charge in charges if not charge.lane.is_remote]
        for cores, of_step in ((self.cores, 0.0), (self.all_cores, self.step_cpu)):
            limits.append(
                Limit("cores", of_step / cores, _shares((each.operator, each.cpu / cores) for each in local))
            )
        in_python = _shares((each.operator, each.cpu) for each in local if each.takes_gil)
        limits.append(Limit("GIL", min(self.step, self.step_cpu) * self.step_holds_gil, in_python))
        return max(limits, key=lambda limit: limit.seconds)

    def without_step(self) -> Loop:
        return Loop(self.cores, self.all_cores)

    def speedup(
        self, before: Sequence[Charge], after: Sequence[Charge], measured: float, then: Loop | None = None
    ) -> float:
        """The gain from one set of charges to another, for a loop whose steps take `measured` seconds."""
        limit = self.tightest(before)
        # Hand-overs and a busy machine make the loop slower than its charges say, after a fix as before it.
        charged = limit.seconds - limit.of_step
        factor = min(2 * self.crowding, max(0.5, (measured - limit.of_step) / charged)) if charged else 1.0
        now, later = (
            loop.tightest([charge.scaled(factor) for charge in charges]).seconds
            for loop, charges in ((self, before), (then or self, after))
        )
        return min(now, max(measured, self.step)) / later


def _shares(costs: Iterable[tuple[Operator, float]]) -> dict[Operator, float]:
    shares: dict[Operator, float] = defaultdict(float)
    for operator, seconds in costs:
        shares[operator] += seconds
    return shares

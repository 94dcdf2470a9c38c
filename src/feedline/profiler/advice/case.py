"""What a rule of advice is given, and what it gives back."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from feedline.core.node import Node
from feedline.core.options import Options
from feedline.core.site import Site
from feedline.profiler.costs import Costs
from feedline.profiler.model import Charge, Loop, Operator

COPIED_BYTES_A_SECOND = 5e9


class Needs(enum.IntEnum):
    """What has to be true for a fix to be made. Those that ask less are ranked first."""

    NOTHING = 0
    JUDGEMENT = 1  # that the user knows something which could not be proved, or rewrites a function
    HARDWARE = 2


@dataclass(frozen=True)
class Fix:
    kind: str
    title: str
    site: Site
    change: str  # the code to write
    detail: str
    after: Sequence[Charge]
    needs: Needs = Needs.NOTHING
    is_worth_saying: bool = False  # even if it gains no speed
    loop: Loop | None = None  # if it changes that too
    saves: float = 0.0  # seconds of each step that no charge stands for


@dataclass(frozen=True)
class Case:
    pipeline: Node
    options: Options
    costs: Costs
    loop: Loop
    step_time: float  # as measured, with the waiting
    memory_budget: int
    has_gpu: bool = False
    restarting: float = 0.0  # seconds for each step that go to starting epochs

    def operators(self) -> Iterator[tuple[Node, Operator]]:
        """The user's own nodes, in the order in which they were written."""
        for node in self.pipeline.walk():
            if (operator := self.costs.of(node)) is not None:
                yield node, operator

    def below(self, node: Node) -> list[Node]:
        """What its elements pass on their way to the loop, nearest first."""
        return [other for other in self.pipeline.walk() if other is not node and node in other.walk()]

    def charges_of(self, nodes: Iterable[Node]) -> list[Charge]:
        return self.costs.charges_of(*[each for node in nodes for each in self.costs.all_of(node)])

    def changed(self, chosen: Iterable[Charge], change: Callable[[Charge], Charge]) -> list[Charge]:
        picked = set(map(id, chosen))
        return [change(charge) if id(charge) in picked else charge for charge in self.costs.charges]

    def without(self, chosen: Iterable[Charge]) -> list[Charge]:
        return self.changed(chosen, lambda charge: charge.scaled(0))

    def speedup(self, after: Sequence[Charge], loop: Loop | None = None) -> float:
        return self.loop.speedup(self.costs.charges, after, self.step_time, loop)

    def has(self, kind: type[Node]) -> bool:
        return any(isinstance(node, kind) for node in self.pipeline.walk())


Rule = Callable[[Case], Iterable[Fix]]


def cpu_of(charges: Iterable[Charge]) -> float:
    return sum(charge.cpu for charge in charges)


def blocked_of(charges: Iterable[Charge]) -> float:
    return sum(charge.blocked for charge in charges)

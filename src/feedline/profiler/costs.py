"""From counters to costs: what each operator takes for one step of the loop, and in which lane."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from feedline.compiler.fused import Fused
from feedline.compiler.lowered import Lowered, step_name
from feedline.compiler.offload import Complete
from feedline.compiler.stages import Fetch, Indices, Stage
from feedline.core.counters import Counters, key_of
from feedline.core.node import Calling, Node
from feedline.core.options import AUTOTUNE
from feedline.ops.interleave import Interleave
from feedline.ops.map import Map
from feedline.ops.transfer import ToDevice, ToHost
from feedline.profiler import units
from feedline.profiler.model import CALLER, Charge, Lane, Operator
from feedline.profiler.recording import Evidence
from feedline.profiler.spans import overlap
from feedline.runtime.tuner import MOST_WORKERS
from feedline.service.crossing import Finish
from feedline.service.fleet import CALLS_EACH
from feedline.service.records import ReadRecords
from feedline.sources.files import FILES_AHEAD, FileSource
from feedline.sources.sequence import Lookup

HELD_GIL = 0.6  # of the probes made while an operator ran


@dataclass
class Costs:
    operators: list[Operator] = field(default_factory=list)  # in the order in which they run
    charges: list[Charge] = field(default_factory=list)
    by_key: dict[Hashable, Operator] = field(default_factory=dict)  # the keys of spans that are work

    def of(self, node: Node) -> Operator | None:
        """The operator for a node of the pipeline as it was written."""
        return next((each for each in reversed(self.all_of(node)) if not _is_crossing(each.node)), None)

    def all_of(self, node: Node) -> list[Operator]:
        """The planner makes several of some nodes."""
        return [each for each in self.operators if each.within is None and each.node.number == node.number]

    def charges_of(self, *operators: Operator | None) -> list[Charge]:
        """With those of the datasets that their functions made."""
        return [charge for charge in self.charges if _is_inside(charge.operator, operators)]


def costs_of(evidence: Evidence, gil_shares: Mapping[Hashable, float]) -> Costs:
    walk = _Walk(evidence, gil_shares)
    if evidence.plan is not None:
        walk.visit(evidence.plan, _Place(CALLER, walk.scale_for(evidence.plan, 1.0, 0.0)))
    return walk.costs


def _is_inside(operator: Operator | None, others: tuple[Operator | None, ...]) -> bool:
    return operator is not None and (operator in others or _is_inside(operator.within, others))


class _Place(NamedTuple):
    lane: Lane
    scale: float  # turns the counters here into amounts for one step
    within: Operator | None = None
    copies: float = 1  # how many datasets like this one are open at once
    helps: Operator | None = None  # whose part the nodes here are
    stage: Counters | None = None


class _Walk:
    """Read-ahead makes each stage count another number of steps, so each gets a scale of its own."""

    def __init__(self, evidence: Evidence, gil_shares: Mapping[Hashable, float]) -> None:
        self.evidence, self.gil_shares, self.costs = evidence, gil_shares, Costs()
        self.crowding = evidence.usage.crowding
        self.visited: set[Hashable] = set()

    def counters(self, node: Node) -> Counters:
        return self.evidence.counters.get(key_of(node)) or Counters("", node.site, node.number)

    def scale_for(self, node: Node, rows: float, otherwise: float) -> float:
        elements = self.counters(node.parts[-1]).elements
        return rows / elements if elements else otherwise

    def visit(self, node: Node, place: _Place) -> Operator | None:
        """Gives the operator whose elements the node hands on."""
        if isinstance(node, Stage):
            return self.visit_stage(node, place)
        above = place
        if isinstance(node, Complete):  # its input is ahead of it by the chunk that the device is working on
            rows = self.counters(node).elements * place.scale
            above = place._replace(scale=self.scale_for(node.input, rows, place.scale))
        return self.visit_step(node, [self.visit(source, above) for source in node.inputs], place)

    def visit_step(self, node: Node, above: list[Operator | None], place: _Place) -> Operator | None:
        if isinstance(node, Indices):
            return None
        last: Operator | None = None
        if isinstance(node, Fetch):
            last = self.visit(node.target, place)
        elif isinstance(node, Fused | Lowered):
            for index, part in enumerate(node.parts):
                last = self.new_operator(part, above, place)
                _note_compilation(last, node, index)
                self.charge(last, part, place)
                above = [last]
        elif node.is_plumbing and not isinstance(node, Complete):
            last = above[0] if above else place.helps or place.within
        else:
            last = place.helps or self.new_operator(node, above, place)
        if last is not None:
            self.charge(last, node, place)
            self.visit_opened(node, last, place)
        return last

    def visit_stage(self, stage: Stage, place: _Place) -> Operator | None:
        counters, steps = self.counters(stage), stage.work.steps
        rows = counters.elements * place.scale
        is_inline = counters.executor == CALLER.place
        feeding = place.lane if is_inline else self.reading_lane(stage, place.copies)
        scale = self.scale_for(stage.input, rows * stage.work.fan_in, place.scale)
        last = self.visit(stage.input, place._replace(lane=feeding, scale=scale, stage=None))
        if steps:
            lane = place.lane if is_inline else self.working_lane(stage, place.copies)
            inside = place._replace(
                lane=lane, scale=self.scale_for(steps[-1], rows, place.scale), stage=counters
            )
            for step in steps:
                last = self.visit_step(step, [last], inside)
            if counters.away and last is not None:
                self.charge_transfer(stage, last, inside)
        if last is not None:
            self.costs.charges.append(Charge(last, place.lane, max(0.0, counters.cpu) * place.scale))
        return last

    def reading_lane(self, stage: Stage, copies: float) -> Lane:
        place = units.counted(round(copies), "thread")
        return Lane(place, copies, fill=self.counters(stage).fill)

    def working_lane(self, stage: Stage, copies: float) -> Lane:
        counters = self.counters(stage)
        workers = max(1, counters.workers)
        executor = counters.executor or "threads"
        noun = {"threads": "thread", "processes": "process"}.get(executor)
        place = units.counted(round(workers * copies), noun) if noun else executor
        if is_remote := stage.pool is not None and counters.away > 0:
            workers = max(1, workers // CALLS_EACH)
            place = f"{units.counted(workers, 'worker')} on the cluster"
        lane = Lane(place, workers * copies, fill=counters.fill, is_remote=is_remote)
        busy = sum(self.counters(node).wall for node in stage.work.members)
        # The tuner adds workers for as long as they help, and only while they are waited for.
        is_at_limit = min(counters.waited / 0.2, busy / workers / 0.6) >= self.evidence.seconds
        if stage.workers == AUTOTUNE and stage.pool is None and not is_at_limit and noun:
            lane.could_grow_to = MOST_WORKERS if stage.work.thread_safe or noun == "process" else 0
        return lane

    def visit_opened(self, node: Node, operator: Operator, place: _Place) -> None:
        copies = place.copies
        if isinstance(node, Interleave):
            copies *= min(node.cycle_length, max(0, node.parallel or 0) or MOST_WORKERS)
        elif isinstance(node, FileSource):
            copies *= min(FILES_AHEAD, len(node.paths))
        for key, (child, is_helper) in self.evidence.opened.get(key_of(node), {}).items():
            if key not in self.visited:
                self.visited.add(key)
                inner = place._replace(copies=copies, helps=operator if is_helper else None)
                self.visit(child, inner if is_helper else inner._replace(within=operator))

    def new_operator(self, node: Node, above: list[Operator | None], place: _Place) -> Operator:
        counters = self.counters(node)
        operator = Operator(node, _label(node, place), node.site, _kind(node), place.within)
        operator.elements, operator.bytes_out = counters.elements * place.scale, counters.bytes * place.scale
        operator.bytes_in = sum(source.bytes_out for source in above if source)
        operator.arrays = counters.arrays or ()
        if isinstance(node, Calling) and not node.built_in:
            operator.per_element = node.proof.unproved or node.proof.untraceable or ""
        self.costs.operators.append(operator)
        return operator

    def charge(self, operator: Operator, node: Node, place: _Place) -> None:
        key, counters = key_of(node), self.counters(node)
        self.costs.by_key[key] = operator
        cpu, wall = max(0.0, counters.cpu), max(0.0, counters.wall)
        is_here = not (place.stage and place.stage.away)
        blocked = max(0.0, wall - cpu * (1.0 if place.lane.is_remote else self.crowding))
        # An operator that sleeps beside one that holds the GIL is probed alike, but it computes little.
        computes = cpu * self.crowding * min(place.lane.workers, 16) > 0.3 * wall and cpu > 0
        if node.has_effects or operator.per_element:
            is_seen = is_here and self.gil_shares.get(key, 0.0) > HELD_GIL
            operator.holds_gil |= computes and (is_seen or bool(place.stage and place.stage.holds_gil))
        if not _may_block(node, operator) or (operator.holds_gil and cpu > 0.5 * wall / place.lane.workers):
            blocked = 0.0
        takes_gil = operator.holds_gil and is_here
        # Outside a stage, compiled work on a large chunk is shared among threads.
        is_shared = operator.primitives and place.stage is None and place.copies == 1
        spread = overlap([span for span in self.evidence.spans if span.key == key]) if is_shared else 1.0
        self.costs.charges.append(
            Charge(operator, place.lane, cpu * place.scale, blocked * place.scale, takes_gil, spread)
        )
        opens, seconds = self.evidence.openings.get(key, (0, 0.0))
        if operator.kind == "read" and opens * place.scale > operator.opens:
            operator.opens, operator.opening = opens * place.scale, seconds * place.scale

    def charge_transfer(self, stage: Stage, last: Operator, place: _Place) -> None:
        counters, lane = self.counters(stage), place.lane
        nodes = {*stage.work.steps, *stage.work.operators, *stage.work.members}
        worked = sum(self.counters(node).wall for node in nodes)
        label = f"transfer from {'the cluster' if lane.is_remote else 'the worker processes'}"
        operator = Operator(stage, label, stage.site, "copy", place.within, last.elements)
        operator.bytes_in = operator.bytes_out = last.bytes_out
        self.costs.operators.append(operator)
        # Each of the cluster's workers has a call in line behind the one that it is working on.
        calls = CALLS_EACH if lane.is_remote else 1
        blocked = max(0.0, counters.away - calls * worked - counters.away_cpu * self.crowding)
        link = replace(lane, workers=lane.workers * calls) if lane.is_remote else lane
        here = replace(link, is_remote=False) if lane.is_remote else lane
        self.costs.charges += [
            Charge(operator, link, 0.0, blocked * place.scale),
            Charge(operator, here, counters.away_cpu * place.scale),
        ]


def _label(node: Node, place: _Place) -> str:
    # The counters are of all the files, though the node is that of the first.
    is_one_of_many = place.within is not None and isinstance(node, FileSource)
    return units.printable(f"{node.name}(each file)" if is_one_of_many else node.label())


def _is_crossing(node: Node) -> bool:
    """The planner put it where elements go to another process, machine or device."""
    return isinstance(node, Stage | Finish | Complete)


def _kind(node: Node) -> str:
    if _is_crossing(node) or isinstance(node, ToDevice | ToHost):
        return "copy"
    if not node.inputs or isinstance(node, Lookup | ReadRecords):
        return "read"
    return "map" if isinstance(node, Calling) else "arrange"


def _may_block(node: Node, operator: Operator) -> bool:
    """For the others, time off the CPU was spent in line for it or for the GIL."""
    if isinstance(node, Calling):
        return node.has_effects or node.proof.reads_files or node.device is not None
    if node.is_plumbing:
        return isinstance(node, Complete)
    return operator.kind in ("read", "copy") or node.freezes


def _note_compilation(operator: Operator, fused: Fused | Lowered, index: int) -> None:
    if isinstance(fused, Lowered):
        operator.per_element, operator.on_device = "", fused.remark(index)
        return
    found = fused.program_for(index)
    if isinstance(found, tuple):
        program, place = found
        steps = [step for step in program.routine.steps if step.part == place]
        operator.primitives = [step_name(step) for step in steps]
        runs = [getattr(step.primitive.run, "func", step.primitive.run) for step in steps]
        operator.on_images = sum(run.__module__.startswith("feedline.image") for run in runs)
        operator.per_element = ""
    elif found is not None and isinstance(operator.node, Map):
        operator.per_element = found.reason

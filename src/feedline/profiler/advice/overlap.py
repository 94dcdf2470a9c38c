"""The second step, in part: let work that now takes turns run side by side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from feedline.core.node import Node
from feedline.core.options import AUTOTUNE
from feedline.ops.interleave import DEFAULT_CYCLE_LENGTH, Interleave
from feedline.ops.map import Annotate, Map
from feedline.profiler import units
from feedline.profiler.advice.case import Case, Fix, Needs, blocked_of, cpu_of
from feedline.profiler.model import CALLER, Charge, Lane, Operator
from feedline.runtime.tuner import MOST_WORKERS
from feedline.sources.files import FileSource, ReadFiles
from feedline.sources.generator import Generator
from feedline.sources.sequence import Lookup

# Pickling an element, sending it to another process and back.
_SENDING_SECONDS, _SENT_BYTES_A_SECOND = 3e-6, 1e9
_OPENING_AT_ONCE = 4  # a parallel interleave opens its next datasets early, however short its cycle
_PROCESSES_A_CORE = 4  # the most that the pool starts
_PARALLEL, _PROCESSES = "num_parallel_calls=fl.AUTOTUNE", 'executor="process"'
_WORTH_NAMING = 0.05  # of a step


def parallelise(case: Case) -> Iterator[Fix]:
    maps = [
        (node, operator)
        for node, operator in case.operators()
        if isinstance(node, Map)
        and sum(each.seconds for each in case.charges_of([node])) > _WORTH_NAMING * case.step_time
    ]
    serial = [(node, operator) for node, operator in maps if node.parallel is None and node.has_effects]
    for node, operator in maps:
        after = _in_parallel(case, [node])
        if node.executor == "thread" and operator.holds_gil:
            why = "It holds the GIL, so its threads take turns."
            yield Fix("parallelise", f"Run {operator.label} in processes", node.site, _PROCESSES, why, after)
        elif node.parallel not in (None, AUTOTUNE):
            why = f"It is held to {units.counted(node.parallel or 1, 'worker')}."
            yield Fix("parallelise", f"Give {operator.label} more workers", node.site, _PARALLEL, why, after)
        elif (node, operator) in serial:
            why = (
                f"It runs on one element at a time, because {operator.per_element}. Its calls must not "
                "depend on each other."
            )
            change = ".autotune()" if isinstance(node, Annotate) else _PARALLEL
            title = f"Run {operator.label} in parallel"
            yield Fix("parallelise", title, node.site, change, units.printable(why), after)
    if len(serial) > 1:
        why = (
            f"{' and '.join(operator.label for _, operator in serial)} each run on one element at a time. "
            "No call of any function may depend on another."
        )
        after = _in_parallel(case, [node for node, _ in serial])
        yield Fix(
            "parallelise", "Run every function in parallel", case.pipeline.site, ".autotune()", why, after
        )


def _in_parallel(case: Case, nodes: list[Map]) -> list[Charge]:
    """Each gets workers. What is above it then runs ahead, and so does what is below if it is pure."""
    lanes: dict[Operator | None, Lane] = {}
    for node in nodes:
        ahead = Lane("1 thread")
        lanes |= {case.costs.of(each): ahead for each in node.walk() if case.costs.of(each) not in lanes}
        for each in case.below(node):
            if each.has_effects:
                break
            lanes[case.costs.of(each)] = Lane("threads", case.loop.cores)
    chosen = {case.costs.of(node): node for node in nodes}
    threads = {operator: Lane("threads", MOST_WORKERS) for operator in chosen}
    processes = {operator: Lane("processes", _PROCESSES_A_CORE * case.loop.cores) for operator in chosen}

    def change(charge: Charge) -> Charge:
        operator = charge.operator
        if (node := chosen.get(operator)) is None:
            is_serial = charge.lane.workers == 1 and not charge.lane.could_grow_to
            return (
                replace(charge, lane=lanes.get(operator.within or operator, charge.lane))
                if is_serial
                else charge
            )
        moves = isinstance(node, Lookup) or (charge.takes_gil and not node.proof.stays_home)
        if not moves:
            return replace(charge, lane=threads[operator])
        sent = (operator.bytes_in + operator.bytes_out) / _SENT_BYTES_A_SECOND
        sending = min(charge.cpu, operator.elements * _SENDING_SECONDS + sent)
        return replace(charge, lane=processes[operator], cpu=charge.cpu + sending, takes_gil=False)

    return [change(charge) for charge in case.costs.charges]


def prefetch(case: Case) -> Iterator[Fix]:
    in_turn = [charge for charge in case.costs.charges if charge.lane is CALLER]
    if case.loop.step and not case.options.debug:
        ahead = Lane("1 thread")
        yield Fix(
            "prefetch",
            "Prepare the next element during the step",
            case.pipeline.site,
            ".prefetch(fl.AUTOTUNE)",
            f"{units.duration(sum(each.seconds for each in in_turn))} of each element's work starts only "
            "when the loop asks for it. Add this at the end of the pipeline.",
            case.changed(in_turn, lambda charge: replace(charge, lane=ahead)),
        )


def run_epochs_together(case: Case) -> Iterator[Fix]:
    if case.restarting > _WORTH_NAMING * case.step_time:
        yield Fix(
            "repeat",
            "Run the epochs as one pass",
            case.pipeline.site,
            ".repeat(epochs)",
            f"{case.restarting / case.step_time:.0%} of the time goes to the first element of each epoch, "
            "which is not read ahead. Add this above any prefetch, and count an epoch's steps in the loop.",
            case.costs.charges,
            is_worth_saying=True,
            saves=case.restarting,
        )


def interleave_reads(case: Case) -> Iterator[Fix]:
    for node, operator in case.operators():
        if (fix := _read_side_by_side(case, node, operator)) is not None:
            yield fix


def _read_side_by_side(case: Case, node: Node, operator: Operator) -> Fix | None:
    charges, needs, note = case.charges_of([node]), Needs.NOTHING, " The elements come in another order."
    if isinstance(node, Interleave):
        known = node.input.length()
        datasets = known if isinstance(known, int) else MOST_WORKERS
        reads_whole_cycle = node.parallel == AUTOTUNE or (node.parallel or 1) >= node.cycle_length
        if isinstance(node, ReadFiles) or reads_whole_cycle:
            count = min(datasets, max(DEFAULT_CYCLE_LENGTH, 4 * node.cycle_length))
            change = f".interleave(…, cycle_length={count}, num_parallel_calls=fl.AUTOTUNE)"
            change = f"num_parallel_reads={count}" if isinstance(node, ReadFiles) else change
        else:
            count, change, note = min(datasets, node.cycle_length), "num_parallel_calls=fl.AUTOTUNE", ""
    elif isinstance(node, FileSource) and not any(each.fetches_input for each in case.below(node)):
        count = DEFAULT_CYCLE_LENGTH if len(node.paths) == 1 else min(len(node.paths), DEFAULT_CYCLE_LENGTH)
        change = f"num_parallel_reads={count}"
        if len(node.paths) == 1:
            needs, note = Needs.JUDGEMENT, f" Split the file into {count} or more first."
        elif isinstance(node.length(), int):  # each file is one element, and there is no such argument
            change, note = ".shuffle()", " A shuffle of positions lets many workers read."
    elif isinstance(node, Generator):
        count, needs = DEFAULT_CYCLE_LENGTH, Needs.JUDGEMENT
        change = f"fl.Dataset.range({count}).interleave(make_part, num_parallel_calls=fl.AUTOTUNE)"
        note = " A generator has one thread: split it into parts, or move its work into a parallel map."
    else:
        return None
    if count < 2 or count <= max([charge.lane.workers for charge in charges], default=1):
        return None
    readers, sources = Lane("threads", count), [each.operator for each in charges if each.operator.opens]
    slowest = max(sources, key=lambda source: source.opening, default=operator)
    spent = cpu_of(charges) + blocked_of(charges)
    why = f"Reading takes {units.duration(spent)} of each step."
    if slowest.opening > spent / 2:
        why = f"Each source takes {units.duration(slowest.opening / slowest.opens)} to open."
        readers.workers = max(count, _OPENING_AT_ONCE)
    after = case.changed(charges, lambda charge: replace(charge, lane=readers))
    title = f"Read {count} sources of {operator.label} at once"
    return Fix("interleave", title, node.site, change, why + note, after, needs)


def lift_limits(case: Case) -> Iterator[Fix]:
    """Options that hold the pipeline back."""
    loop, charges = case.loop, case.costs.charges
    workers, site = Lane("threads", loop.all_cores), case.pipeline.site
    if case.options.debug:
        pure = case.charges_of(node for node in case.pipeline.walk() if node.pure or node.reads_ahead)
        why = (
            "Nothing is compiled or run in parallel. Compiling usually gains far more than is predicted here."
        )
        after = case.changed(pure, lambda charge: replace(charge, lane=workers, takes_gil=False))
        yield Fix(
            "parallelise",
            "Leave debug mode",
            site,
            "fl.Options(debug=False)",
            why,
            after,
            is_worth_saying=True,
        )
    elif loop.cores < loop.all_cores:
        tuned = [each for each in charges if each.lane is not CALLER and each.operator.kind == "map"]
        yield Fix(
            "parallelise",
            "Let the pipeline use more cores",
            site,
            f"fl.Options(cpu_budget={loop.all_cores:.0f})",
            f"It is held to {loop.cores:.0f} of the {loop.all_cores:.0f} that it could have.",
            case.changed(tuned, lambda charge: replace(charge, lane=workers)),
            loop=replace(loop, cores=loop.all_cores),
        )

"""The third and fourth steps: move work to the GPU, or to other machines."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from feedline.core.node import Node
from feedline.ops.batch import Batch
from feedline.ops.map import Map
from feedline.ops.prefetch import Prefetch
from feedline.ops.transfer import ToDevice
from feedline.profiler import units
from feedline.profiler.advice.case import Case, Fix, Needs, cpu_of
from feedline.profiler.model import Charge, Lane, Operator
from feedline.service.distribute import Distribute

_RECEIVED_BYTES_A_SECOND = 1e9  # for each core of the trainer
_HEADROOM = 1.2
_HOST_ONLY = ("decode", "parse", "read_file")


def move_to_gpu(case: Case) -> Iterator[Fix]:
    tail: list[Operator] = []
    node = case.pipeline
    while isinstance(node, Map | Batch | Prefetch) and not case.has(ToDevice):
        if isinstance(node, Map):
            operator = case.costs.of(node)
            if (
                not operator
                or not operator.primitives
                or any(n.startswith(_HOST_ONLY) for n in operator.primitives)
            ):
                break
            tail.append(operator)
        node = node.input
    if any(operator.on_images for operator in tail):
        charges = case.costs.charges_of(*tail)
        yield Fix(
            "gpu",
            f"Run {tail[-1].label}{' and what follows' * (len(tail) > 1)} on the GPU",
            tail[-1].site,
            '.to_device("cuda")',
            f"Put it above that map, with batch above both. It frees {units.duration(cpu_of(charges))} of "
            "CPU time in each step. The prediction takes the GPU to have time to spare.",
            case.without(charges),
            Needs.NOTHING if case.has_gpu else Needs.HARDWARE,
        )


def distribute(case: Case) -> Iterator[Fix]:
    if case.has(Distribute):
        yield from _grow_cluster(case)
        return
    cuts = [
        (case.speedup(after := _cut_after(case, node, operator)), node, operator, after)
        for node, operator in case.operators()
        if isinstance(node, Map) and not any(isinstance(each, ToDevice) for each in node.walk())
    ]
    if not cuts:
        return
    best = max(cut[0] for cut in cuts)
    speedup, node, operator, after = min(
        (cut for cut in cuts if cut[0] >= 0.9 * best), key=lambda cut: cut[2].bytes_out
    )
    seconds = case.step_time / speedup
    cores = math.ceil(_HEADROOM * cpu_of(_movable(case, node)) / seconds)
    yield Fix(
        "distribute",
        f"Run {operator.label} and all above it on other machines",
        node.site,
        ".distribute(address)",
        f"Put it after that map. It needs about {units.counted(cores, 'core')} there, and "
        f"{_bandwidth(operator.bytes_out / seconds)} to this machine.",
        after,
        Needs.HARDWARE,
    )


def _movable(case: Case, node: Node) -> list[Charge]:
    """Maps and the reading of files go to the cluster. Generators and stream operators stay."""
    return case.charges_of(
        each for each in node.walk() if isinstance(each, Map) or (not each.inputs and not each.has_effects)
    )


def _cut_after(case: Case, node: Node, operator: Operator) -> list[Charge]:
    receiving = Charge(
        operator, Lane("threads", case.loop.cores), operator.bytes_out / _RECEIVED_BYTES_A_SECOND
    )
    # Only computing is spared: what waits for a disk or a server here waits for it there too.
    return [*case.changed(_movable(case, node), lambda charge: replace(charge, cpu=0.0)), receiving]


def _grow_cluster(case: Case) -> Iterator[Fix]:
    remote = [charge for charge in case.costs.charges if charge.lane.is_remote]
    link = [charge for charge in remote if charge.operator.kind == "copy"]
    work = [charge for charge in remote if charge.operator.kind != "copy"]
    if not link:
        return
    transfer, after = link[0].operator, case.without(remote)
    seconds = case.step_time / case.speedup(after)
    needed = _bandwidth(transfer.bytes_out / seconds)
    if sum(charge.seconds for charge in link) > sum(charge.seconds for charge in work):
        title, change = (
            "Send fewer bytes from the cluster",
            ".distribute(address) where elements are smallest",
        )
        why = (
            f"It sends {_bandwidth(transfer.bytes_out / case.step_time)}. Cut here, the loop needs {needed}."
        )
    else:
        title, change = "Add workers to the cluster", "feedline worker --join ADDRESS"
        cores = math.ceil(_HEADROOM * sum(charge.seconds for charge in work) / seconds)
        why = f"The loop needs about {units.counted(cores, 'core')} there, and {needed}."
    yield Fix("distribute", title, transfer.site, change, why, after, Needs.HARDWARE)


def _bandwidth(bytes_a_second: float) -> str:
    return f"{units.size(bytes_a_second)}/s"

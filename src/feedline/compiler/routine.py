"""Steps on whole columns, and how a sequence of them is fused and run. Slots number their values."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from feedline.core import tree, witness
from feedline.core.chunk import KEY, Chunk
from feedline.core.columns import Array, Column, Dense, Objects, repeated
from feedline.core.counters import Meter
from feedline.core.draws import Draws
from feedline.core.node import Node
from feedline.core.primitive import Params, Primitive

Slots = dict[int, Column]


class Mismatch(Exception):
    """These elements are not like the one that the functions were traced on."""


class Constant(NamedTuple):
    value: Any


class RandomCall(NamedTuple):
    part: int
    function: str
    number: int
    own_seed: int | None


class Guard(NamedTuple):
    slot: int
    attribute: str  # shape, dtype or ndim
    expected: Any


@dataclass(frozen=True, eq=False)
class Step:
    primitive: Primitive
    inputs: tuple[int | Constant, ...]
    params: Params
    outputs: tuple[int, ...]  # a slot for each leaf of the result
    part: int  # which of the fused operators it is from
    calls: tuple[RandomCall, ...] = ()
    is_joined: bool = False  # it stands for several calls
    is_fresh: bool = False  # its result shares memory with nothing

    @property
    def reads(self) -> list[int]:
        return [slot for slot in self.inputs if isinstance(slot, int)]


class Setting(NamedTuple):
    """What steps need beside their columns."""

    chunk: Chunk  # for its keys
    parts: Sequence[Node]
    turn: int
    meter: Meter
    outs: Mapping[int, Array] = {}  # where results may be written


class Routine:
    def __init__(self, steps: Sequence[Step], needed: set[int], guards: Sequence[Guard]) -> None:
        """The slots in `needed` are kept; others are dropped after their last use."""
        self.guards: dict[int, list[Guard]] = {}
        for guard in dict.fromkeys(guards):
            self.guards.setdefault(guard.slot, []).append(guard)
        self.steps = _fused(steps, needed | self.guards.keys())
        last_use = {slot: step for step in self.steps for slot in step.reads if slot not in needed}
        self._freed = {
            step: [slot for slot in set(step.reads) if last_use.get(slot) is step] for step in self.steps
        }
        self.passing = [slot for step in self.steps for slot in step.outputs if slot not in needed]

    def run(self, slots: Slots, setting: Setting) -> Slots:
        count, meter = len(setting.chunk), setting.meter
        for slot in self.guards.keys() & slots.keys():
            self._check(slot, slots[slot])
        for part, steps in itertools.groupby(self.steps, lambda step: step.part):
            watch = meter.start()
            for step in steps:
                columns = [slots[i] if isinstance(i, int) else repeated(i.value, count) for i in step.inputs]
                result = self._apply(step, columns, _params(step, columns, setting))
                for slot, column in zip(step.outputs, tree.leaves(result), strict=True):
                    slots[slot] = column
                    self._check(slot, column)
                for slot in self._freed[step]:
                    del slots[slot]
            meter.stop(watch, setting.parts[part])
        return slots

    def _apply(self, step: Step, columns: list[Column], params: Params) -> tree.Tree:
        return step.primitive.run(*columns, **params)

    def _check(self, slot: int, column: Column) -> None:
        for _, attribute, expected in self.guards.get(slot, ()):
            rows = column.array[:1] if isinstance(column, Dense) else column.rows()
            if any(getattr(row, attribute, None) != expected for row in rows):
                raise Mismatch(f"the {attribute} of a value differs between elements")


def _params(step: Step, columns: list[Column], setting: Setting) -> Params:
    params, chunk = step.params, setting.chunk
    if step.primitive.reads_files and witness.current_witness.get() is not None:
        witness.saw_files(columns[0].rows())
    if step.calls:
        if isinstance(chunk.members, Objects):
            raise Mismatch("the batches differ in size")
        row_keys = chunk.members.array[:, :, KEY] if isinstance(chunk.members, Dense) else None
        draws = []
        for part, function, number, own_seed in step.calls:
            witness.saw_random_call(function)
            seed = setting.parts[part].seed_in(setting.turn).for_call(function, number, own_seed)
            draws.append(Draws(seed, chunk.keys, row_keys))
        params = params | {"draws": tuple(draws) if step.is_joined else draws[0]}
    if step.primitive.fills_out and step.outputs[0] in setting.outs:
        params = params | {"out": setting.outs[step.outputs[0]]}
    return params


def _fused(steps: Sequence[Step], needed: set[int]) -> list[Step]:
    """Joins each step with the one that made its only argument, where the primitive knows how."""
    uses = Counter(slot for step in steps for slot in step.reads)
    result: list[Step] = []
    makers: dict[int, Step] = {}
    for step in steps:
        slot = step.reads[0] if len(step.reads) == len(step.inputs) == 1 else -1
        earlier = makers.get(slot) if uses[slot] == 1 and slot not in needed else None
        if earlier and (joined := step.primitive.fuse(earlier.primitive, earlier.params, step.params)):
            result.remove(earlier)
            calls = earlier.calls + step.calls
            step = replace(
                earlier,
                primitive=joined[0],
                params=joined[1],
                outputs=step.outputs,
                calls=calls,
                is_joined=True,
            )
        result.append(step)
        if len(step.outputs) == 1:
            makers[step.outputs[0]] = step
    return result

"""Moves a program's trailing cast or normalisation below `to_device`, so that fewer bytes cross."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from feedline.compiler.lowered import run_step
from feedline.compiler.operations import NUMPY, TRACED, TRANSPOSE
from feedline.compiler.program import Program
from feedline.compiler.routine import Guard, Mismatch, Step
from feedline.core import tree
from feedline.core.columns import Array, Column, Dense
from feedline.core.postponed import Postponed

# Exact in IEEE arithmetic, so that a device gives the host's values.
_MOVABLE = frozenset({"astype", "add", "subtract", "multiply", "divide", "clip", "copy", "transpose"})


@dataclasses.dataclass(eq=False)
class Tail:
    """Steps that each take only the result of the one before."""

    steps: list[Step]
    guards: list[Guard]
    _can_wait: dict[Hashable, bool] = dataclasses.field(default_factory=dict)  # by the column's signature

    def after(self, column: Column) -> Column:
        """The result of the steps on the column: still to do, if a device can do them."""
        if not isinstance(column, Dense) or not column.array.size or not self._suits(column.array.ndim - 1):
            return self._run(column)
        if column.signature not in self._can_wait:
            row = column.take(slice(1))
            self._run(row)  # one row shows any error that comes from the shape
            self._can_wait[column.signature] = not self._truncates(row)
        return Postponed(column.array, self) if self._can_wait[column.signature] else self._run(column)

    def _truncates(self, row: Column) -> bool:
        """Whether a step turns floats into integers. That fails by value, which only the program handles."""
        kinds = [np.asarray(row.rows()[0]).dtype.kind]
        for step in self.steps:
            row = step.primitive.run(row, **step.params)
            kinds.append(np.asarray(row.rows()[0]).dtype.kind)
        return any(before == "f" and after in "iu" for before, after in itertools.pairwise(kinds))

    def _suits(self, rank: int) -> bool:
        """Whether a constant broadcasts against a column as it does against a row."""
        operands = [each for step in self.steps for each in step.params.get("operands", ())]
        return all(operand is TRACED or np.ndim(operand) <= rank for operand in operands)

    def _run(self, column: Column) -> Column:
        for step in self.steps:
            column = step.primitive.run(column, **step.params)
            for slot, attribute, expected in self.guards:
                if slot == step.outputs[0] and any(
                    getattr(row, attribute) != expected for row in column.rows()
                ):
                    raise Mismatch(f"the {attribute} of a value differs between elements")
        return column

    def on_host(self, rows: Array) -> Array:
        result = self._run(Dense(rows))
        assert isinstance(result, Dense)
        return result.array

    def on_device(self, rows: Any) -> Any:
        for step in self.steps:
            params = step.params
            if step.primitive is not NUMPY:
                [images] = run_step(step, [rows.reshape(-1, *rows.shape[-3:])], params)
                rows = images.reshape(*rows.shape[:-3], *images.shape[1:])
            elif params["operation"].name == TRANSPOSE.name:
                axes = params["operation"].settings.get("axes")
                order = range(rows.ndim - 1)[::-1] if axes is None else axes
                rows = rows.permute(0, *[axis % (rows.ndim - 1) + 1 for axis in order])
            else:
                [rows] = run_step(step, [rows], params)
        return rows


@dataclasses.dataclass(eq=False)
class Postponing(Program):
    tails: dict[int, Tail] = dataclasses.field(default_factory=dict)  # by the number of the result's leaf

    def run(self, *args: Any, **kwargs: Any) -> tree.Tree:
        data = super().run(*args, **kwargs)
        columns = tree.leaves(data)
        for number, tail in self.tails.items():
            columns[number] = tail.after(columns[number])
        return tree.with_leaves(data, columns)


def postponing(program: Program) -> Program:
    steps, leaves = program.steps, list(program.leaves)
    uses = Counter(slot for step in steps for slot in step.reads)
    uses.update(leaf for leaf in leaves if isinstance(leaf, int))
    makers = {step.outputs[0]: step for step in steps if _is_movable(step)}
    tails: dict[int, Tail] = {}
    for number, leaf in enumerate(program.leaves):
        if not isinstance(leaf, int):
            continue
        slots = [leaf]  # backwards from the result
        while slots[-1] in makers and uses[slots[-1]] == 1:
            slots.append(makers[slots[-1]].reads[0])
        narrowest = min(slots, key=program.row_bytes.__getitem__)
        if later := slots[: slots.index(narrowest)]:
            guards = [guard for guard in program.guards if guard.slot in later]
            tails[number], leaves[number] = (
                Tail([makers[slot] for slot in reversed(later)], guards),
                narrowest,
            )
    if not tails:
        return program
    moved = {step for tail in tails.values() for step in tail.steps}
    fields = {field.name: getattr(program, field.name) for field in dataclasses.fields(Program)}
    fields |= {
        "steps": [step for step in steps if step not in moved],
        "guards": [guard for guard in program.guards if all(guard not in t.guards for t in tails.values())],
        "result": tree.with_leaves(program.result, [[leaf] for leaf in leaves]),
    }
    return Postponing(**fields, tails=tails)


def _is_movable(step: Step) -> bool:
    if not len(step.inputs) == len(step.reads) == 1:
        return False
    return step.params["operation"].name in _MOVABLE if step.primitive is NUMPY else step.primitive.scales

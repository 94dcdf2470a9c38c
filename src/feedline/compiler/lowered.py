"""Maps below `to_device`. A function that can be traced runs as its program, lowered to torch, so NumPy code
needs no change. Any other is called on the tensors.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.compiler.operations import NUMPY, filled
from feedline.compiler.program import Program
from feedline.compiler.routine import Mismatch, Routine, Setting, Slots, Step
from feedline.compiler.tracer import BadExample, trace
from feedline.core import ownership, tensors, tree
from feedline.core.chunk import Chunk, concatenate
from feedline.core.columns import Column, Objects, column_of
from feedline.core.counters import meter_in_use
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.function import ElementScope
from feedline.core.node import Node, Transform, node_class
from feedline.core.primitive import Params
from feedline.ops.map import Annotate, Map

_MOST_PROGRAMS = 16  # for one function, where it reads shapes that vary
_UNPROVED = "is not proved pure, since"


def run_step(step: Step, values: Sequence[Any], params: Params) -> list[Any]:
    """The leaves of one step's result for one element. What has no form for tensors is done on the host."""
    if step.primitive is NUMPY and any(map(ownership.is_tensor, values)):
        from feedline.compiler.numpy_table import Call

        operation = params["operation"]
        operands = filled(params["operands"], values)
        if (
            result := Call(operation.name, operation.on_element, operands, operation.settings).run()
        ) is not None:
            return [result]
    columns = [column_of([v if step.primitive.takes_tensors else tensors.on_host(v)]) for v in values]
    return [column.rows()[0] for column in tree.leaves(step.primitive.run(*columns, **params))]


class _StepFailed(Exception):
    def __init__(self, part: int, error: Exception) -> None:
        self.part, self.error = part, error


class _OnTensors(Routine):
    """Its columns hold one element."""

    def _apply(self, step: Step, columns: list[Column], params: Params) -> tree.Tree:
        try:
            values = run_step(step, [column.rows()[0] for column in columns], params)
        except Exception as error:
            raise _StepFailed(step.part, error) from None
        return tuple(Objects([value]) for value in values)

    def _check(self, slot: int, column: Column) -> None:
        for _, attribute, expected in self.guards.get(slot, ()):
            [value] = column.rows()
            if (
                tensors.numpy_dtype(value) if attribute == "dtype" else getattr(value, attribute, None)
            ) != expected:
                raise Mismatch(f"the {attribute} of a value is not what it is on the host")


class Untraced(NamedTuple):
    reason: str
    error: BaseException | None = None  # what a step raised on the example


@node_class
class Lowered(Transform):
    maps: tuple[Map, ...]

    keeps_rows = is_plumbing = True

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.maps

    def label(self) -> str:
        return " → ".join(part.label() for part in self.maps)

    @property
    def has_effects(self) -> bool:
        return any(part.has_effects for part in self.maps)

    @property
    def reads_ahead(self) -> bool:
        return any(part.reads_ahead for part in self.maps)

    @property
    def skippable(self) -> bool:
        return all(part.skippable for part in self.maps)

    @functools.cached_property
    def varies(self) -> bool:
        return self.input.varies or any(part.varies for part in self.maps)

    @property
    def traces(self) -> dict[tuple[int, Hashable], list[Program] | Untraced]:
        """By the first map and the layout of its input."""
        return self.notes.setdefault(("lowered", *[part.notes.token for part in self.maps]), {})  # type: ignore[no-any-return]

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        with tensors.using(self.device):
            rows = [self._through(chunk.take(slice(row, row + 1)), turn) for row in range(len(chunk))]
        return concatenate(rows) if rows else chunk

    def _through(self, one: Chunk, turn: int) -> Chunk:
        from feedline.kernels.device.transfer import upload

        index = 0
        while index < len(self.maps) and not one.failed:
            result, span = self._advance(one, index, turn)
            parts, index = self.maps[index : index + span], index + span
            if type(result) is not Failure:
                result = upload(result, self.device)  # draws, constants and what a step left on the host
                if isinstance(parts[-1], Annotate):
                    result = result[0], parts[-1].convert(result[1])
            one = one.with_rows([result])
            for part in parts:
                meter_in_use().of(part).count(one)
        return one

    def _advance(self, one: Chunk, index: int, turn: int) -> tuple[Any, int]:
        """The element after one or more maps from `index`, and how many those were."""
        part = self.maps[index]
        if not part.proof.pure:
            return self._call(part, one, turn, Untraced(f"it {_UNPROVED} {part.proof.unproved}")), 1
        key = index, tree.outline(one.rows()[0], _kind_of)
        known = self.traces.get(key, [])
        if isinstance(known, Untraced):
            return self._call(part, one, turn, known), 1
        known = [program for program in known if program.holds()]
        for program in known:
            with contextlib.suppress(Mismatch):
                return self._run(program, one, index, turn), program.span
        found = self._trace(one, index, turn)
        if isinstance(found, Program):
            self.traces[key] = [found, *known][:_MOST_PROGRAMS]
            try:
                return self._run(found, one, index, turn), found.span
            except Mismatch as error:  # a shape that depends on values, which the device rounded otherwise
                return ElementScope(part.seed, one, part).failure(error), 1
        if isinstance(found.error, DataError):
            return ElementScope(part.seed, one, part).failure(found.error), 1
        result = self._call(part, one, turn, found)
        # Where both ways failed the element may be at fault, so the next one is traced again.
        if not known and (found.error is None or type(result) is not Failure):
            self.traces[key] = Untraced(found.reason)
        return result, 1

    def _trace(self, one: Chunk, index: int, turn: int) -> Program | Untraced:
        example = one.with_rows(tensors.on_host(one.rows())).columnar()
        try:
            with tensors.using(None):
                found = trace(self.maps[index:], example, turn)
        except BadExample as error:
            return Untraced(f"on NumPy arrays it raises {error.__cause__!r}", error.__cause__)
        if isinstance(found, str):
            return Untraced(found)
        found.routine = _OnTensors(found.steps, found.kept, found.guards)
        return found

    def _call(self, part: Map, one: Chunk, turn: int, why: Untraced) -> Any:
        meter = meter_in_use()
        watch = meter.start()
        [result] = part.apply(one, turn).rows()
        meter.stop(watch, part)
        if type(result) is Failure:
            result.error.add_note(f"Below to_device, the function got torch tensors because {why.reason}")
        return result

    def _run(self, program: Program, one: Chunk, index: int, turn: int) -> Any:
        parts, members = self.maps[index:], one.members
        if isinstance(members, Objects):
            members = None if members.values[0] is None else column_of(members.values)
        given: Slots = {slot: Objects([leaf]) for slot, leaf in enumerate(tree.leaves(one.rows()[0]))}
        try:
            slots = program.routine.run(
                given, Setting(Chunk((), one.tags, members), parts, turn, meter_in_use())
            )
        except _StepFailed as failed:
            return ElementScope(self.seed, one, parts[failed.part]).failure(failed.error)
        leaves = [
            slots[leaf].rows()[0] if isinstance(leaf, int) else ownership.shared(leaf.value)
            for leaf in program.leaves
        ]
        return tree.with_leaves(program.result, _apart(leaves))

    def remark(self, index: int) -> str:
        """How one of the maps runs, for `explain`."""
        part, place = self.maps[index], f"on {self.device}"
        if not part.proof.pure:
            return f"{place}, called with tensors: it {_UNPROVED} {part.proof.unproved}"
        for (first, _), found in list(self.traces.items()):
            if isinstance(found, Untraced):
                if first == index:
                    return f"{place}, called with tensors: {found.reason}"
            elif first <= index < first + found[0].span:
                steps = [step for step in found[0].routine.steps if step.part == index - first]
                return f"{place}, lowered to torch" + ": " * bool(steps) + ", ".join(map(step_name, steps))
        return f"{place}; it is traced when its first element comes"


def step_name(step: Step) -> str:
    return step.params["operation"].name if step.primitive is NUMPY else step.primitive.name


def _kind_of(value: Any) -> Any:
    is_array = ownership.is_tensor(value) or isinstance(value, np.ndarray | np.generic)
    return (value.dtype, value.ndim) if is_array else type(value)


def _apart(leaves: list[Any]) -> list[Any]:
    """Contiguous tensors, of which no two share memory."""
    seen, results = set(), []
    for leaf in leaves:
        if ownership.is_tensor(leaf):
            leaf = leaf.contiguous()
            if leaf.untyped_storage().data_ptr() in seen:
                leaf = leaf.clone()
            seen.add(leaf.untyped_storage().data_ptr())
        results.append(leaf)
    return results

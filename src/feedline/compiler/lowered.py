"""Maps below `to_device`. A function that can be traced runs as its program, lowered to torch, so NumPy code
needs no change. Any other is called on the tensors.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from feedline.compiler.operations import NUMPY, TRACED
from feedline.compiler.program import Mismatch, Program, Step
from feedline.compiler.tracer import BadExample, trace
from feedline.core import ownership, tensors, tree
from feedline.core.chunk import Chunk, concatenate
from feedline.core.columns import Column, Objects, column_of
from feedline.core.failure import Failure
from feedline.core.function import ElementScope
from feedline.core.node import Node, Transform, node_class
from feedline.core.primitive import Params
from feedline.ops.map import Annotate, Map

_MOST_PROGRAMS = 16  # for one function, where it reads shapes that vary


def run_step(step: Step, values: Sequence[Any], params: Params) -> list[Any]:
    """The leaves of one step's result for one element. What has no form for tensors is done on the host."""
    if step.primitive is NUMPY and any(map(ownership.is_tensor, values)):
        from feedline.kernels.device.numpy_table import Call

        operation, remaining = params["operation"], iter(values)
        operands = [next(remaining) if operand is TRACED else operand for operand in params["operands"]]
        if (
            result := Call(operation.name, operation.on_element, operands, operation.settings).run()
        ) is not None:
            return [result]
    columns = [column_of([v if step.primitive.takes_tensors else tensors.on_host(v)]) for v in values]
    return [column.rows()[0] for column in tree.leaves(step.primitive.run(*columns, **params))]


@node_class
class Lowered(Transform):
    maps: tuple[Map, ...]

    keeps_rows = True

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
        return self.input.varies or any(part.proof.may_draw or part.has_effects for part in self.maps)

    @property
    def traces(self) -> dict[tuple[int, Hashable], list[Program] | str]:
        """By the first map and the layout of its input: its programs, or why it has none."""
        return self.notes.setdefault(("lowered", *[id(part.notes) for part in self.maps]), {})  # type: ignore[no-any-return]

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        token = tensors.current_device.set(self.device)
        try:
            rows = [self._through(chunk.take(slice(row, row + 1)), turn) for row in range(len(chunk))]
        finally:
            tensors.current_device.reset(token)
        return concatenate(rows) if rows else chunk

    def _through(self, one: Chunk, turn: int) -> Chunk:
        from feedline.kernels.device.transfer import upload

        index = 0
        while index < len(self.maps) and not one.failed:
            result, index = self._advance(one, index, turn)
            if type(result) is not Failure:
                # Draws, constants and what a step left on the host.
                result = upload(result, self.device)
                if isinstance(part := self.maps[index - 1], Annotate):
                    result = result[0], part.convert(result[1])
            one = one.with_rows([result])
        return one

    def _advance(self, one: Chunk, index: int, turn: int) -> tuple[Any, int]:
        """The element after one or more maps from `index`, and the index of the next."""
        part, [element] = self.maps[index], one.rows()
        if not part.proof.pure:
            return self._on_tensors(
                part, one, turn, f"it is not proved pure, since {part.proof.unproved}"
            ), index + 1
        key = index, tree.outline(element, _kind_of)
        known = self.traces.get(key, [])
        if isinstance(known, str):
            return self._on_tensors(part, one, turn, known), index + 1
        known = [program for program in known if program.holds()]
        for program in known:
            try:
                return self._run(program, one, index, turn), index + program.span
            except Mismatch:
                continue
        found = self._trace(one, index, turn)
        if isinstance(found, Program):
            self.traces[key] = [found, *known][:_MOST_PROGRAMS]
            try:
                return self._run(found, one, index, turn), index + found.span
            except Mismatch as error:  # shapes that depend on values, which the device rounds otherwise
                return ElementScope(part.seed, one, part).failure(error), index + 1
        result = self._on_tensors(part, one, turn, str(found))
        # Where NumPy failed too, the element is at fault, and the next one may be traced.
        if not known and (isinstance(found, str) or type(result) is not Failure):
            self.traces[key] = str(found)
        if isinstance(found, Exception) and type(result) is Failure:
            result.error.__context__ = found.__cause__
        return result, index + 1

    def _trace(self, one: Chunk, index: int, turn: int) -> Program | str | Exception:
        token = tensors.current_device.set(None)
        try:
            return trace(self.maps[index:], one.with_rows(tensors.on_host(one.rows())).columnar(), turn)
        except BadExample as error:
            failure = RuntimeError(f"on NumPy arrays it raises {error.__cause__!r}")
            failure.__cause__ = error.__cause__
            return failure
        finally:
            tensors.current_device.reset(token)

    def _on_tensors(self, part: Map, one: Chunk, turn: int, reason: str) -> Any:
        [result] = part.apply(one, turn).rows()
        if type(result) is Failure:
            result.error.add_note(f"Below to_device, the function got torch tensors because {reason}")
        return result

    def _run(self, program: Program, one: Chunk, index: int, turn: int) -> Any:
        parts = self.maps[index : index + program.span]
        seeds = [part.seed_in(turn) for part in parts]
        members: Column | None = one.members
        if isinstance(members, Objects):
            members = None if members.values[0] is None else column_of(members.values)
        one = Chunk(one.data, one.tags, members)
        slots = dict(enumerate(tree.leaves(one.rows()[0])))
        _check(program, slots, list(slots))
        for step in program.steps:
            values = [slots[each] if isinstance(each, int) else each.value for each in step.inputs]
            params = program.params_for(step, [Objects([value]) for value in values], one, seeds, {})
            try:
                slots.update(zip(step.outputs, run_step(step, values, params), strict=True))
            except Exception as error:
                return ElementScope(seeds[step.part], one, parts[step.part]).failure(error)
            _check(program, slots, step.outputs)
            for slot in program.freed[step]:
                del slots[slot]
        leaves = [
            slots[leaf] if isinstance(leaf, int) else ownership.shared(leaf.value) for leaf in program.leaves
        ]
        return tree.with_leaves(program.result, _apart(leaves))


def _kind_of(value: Any) -> Hashable:
    is_array = ownership.is_tensor(value) or isinstance(value, np.ndarray | np.generic)
    return (value.dtype, value.ndim) if is_array else type(value)


def _check(program: Program, slots: dict[int, Any], made: Sequence[int]) -> None:
    for slot in made:
        for _, attribute, expected in program.guards_of.get(slot, ()):
            value = slots[slot]
            if (
                tensors.numpy_dtype(value) if attribute == "dtype" else getattr(value, attribute)
            ) != expected:
                raise Mismatch(f"the {attribute} of a value is not what it is on the host")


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

"""The tracer: calls pure functions once, on stand-ins, and records what they do as a program."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedline.compiler.bind import proof_of
from feedline.compiler.operations import EXACT, NUMPY, REAL_KINDS, TRACED, Operation, Untraceable, filled
from feedline.compiler.program import Program
from feedline.compiler.python_steps import RESULT_TYPES, is_python, primitive_named, recording
from feedline.compiler.routine import Constant, Guard, RandomCall, Step
from feedline.compiler.standin import StandIn
from feedline.core import ownership, tree
from feedline.core.chunk import KEY, Chunk
from feedline.core.columns import Column, Dense, Objects, column_of
from feedline.core.counters import Arrays, arrays_in
from feedline.core.draws import Draws
from feedline.core.function import Proof
from feedline.core.node import Node
from feedline.core.primitive import Params, Primitive, Scope, Traced, current_scope
from feedline.ops.batch import Batch
from feedline.ops.map import Map
from feedline.ops.stacking import Stacker

_MOST_STEPS = 2000
_TRIAL_BATCH = 2  # maps below a batch are tried on so many rows, to see if they work row by row
_OPAQUE_TYPES = ownership.IMMUTABLE - {type(None)} | {np.ndarray, list}


class BadExample(Exception):
    """A step failed on this element. Another element may do."""


def layout_of(chunk: Chunk) -> Hashable:
    """Equal for chunks that one program can run on."""
    return tree.outline(chunk.data, _kind_of), type(chunk.members).__name__


def _kind_of(column: Column) -> Hashable:
    if isinstance(column, Objects):
        return frozenset(map(type, column.values))
    # Programs do not depend on shapes, except where they have guards.
    return (column.array.dtype, column.array.ndim) if isinstance(column, Dense) else column.signature


def trace(parts: Sequence[Node], chunk: Chunk, turn: int) -> Program | str:
    """A program for as many of the operators as can be traced, or why the first cannot."""
    tracer = _Tracer(chunk, turn)
    token = current_scope.set(tracer)
    try:
        return tracer.through(parts)
    finally:
        current_scope.reset(token)


class _Tracer(Scope):
    def __init__(self, chunk: Chunk, turn: int) -> None:
        self.chunk, self.turn = chunk, turn
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        self.row_bytes: dict[int, int] = {}
        self.result_bytes: dict[int, int] = {}
        self.result_arrays: dict[int, Arrays] = {}
        self.proofs: list[Proof] = []
        self.part = self.calls = 0
        self.with_python = False
        self.node: Node
        self.batch_at: int | None = None
        members = None if chunk.members is None else chunk.members.take(slice(1)).rows()[0]
        self.row_keys = None if members is None else members[None, :, KEY]

    def through(self, parts: Sequence[Node]) -> Program | str:
        good, reason = None, ""
        try:
            element = tree.map_leaves(self.input, self.chunk.data)
            for self.part, self.node in enumerate(parts):
                element = self.map(self.node, element) if isinstance(self.node, Map) else self.batch(element)
                if isinstance(self.node, Map):
                    result = tree.map_leaves(self.result_leaf, element)
                    slots = [value.slot for value in tree.leaves(element) if isinstance(value, StandIn)]
                    self.result_bytes[self.part] = sum(self.row_bytes[slot] for slot in slots)
                    examples = (value.example for value in tree.leaves(element) if isinstance(value, StandIn))
                    self.result_arrays[self.part] = arrays_in(examples)
                    good = len(self.steps), len(self.guards), result, self.part + 1, self.batch_at
        except Untraceable as stop:
            reason = str(stop)
        except BadExample:
            if good is None:
                raise
        except Exception as error:
            reason = f"it needs real values ({type(error).__name__}: {error})"
        if good is None:
            return reason or "nothing below it works row by row"
        steps, guards, result, span, batch_at = good
        return Program(
            self.steps[:steps],
            self.guards[:guards],
            result,
            span,
            batch_at,
            self.row_bytes,
            self.result_bytes,
            self.proofs,
            result_arrays=self.result_arrays,
        )

    def input(self, column: Column) -> StandIn:
        if isinstance(column, Objects):
            kinds = set(map(type, column.values))
            if len(kinds) > 1 or not kinds <= _OPAQUE_TYPES:
                raise Untraceable(f"its input holds {' and '.join(sorted(kind.__name__ for kind in kinds))}")
        return self.new(ownership.readable(column.take(slice(1)).rows()[0]))

    def new(self, example: Any, is_shared: bool = False) -> StandIn:
        slot = len(self.row_bytes)
        size = len(example) if isinstance(example, bytes) else getattr(example, "nbytes", 8)
        self.row_bytes[slot] = size if self.batch_at is None else size // _TRIAL_BATCH
        return StandIn(self, slot, example, is_shared)

    def map(self, node: Map, element: Any) -> Any:
        proof = proof_of(node)
        self.proofs.append(proof)
        if reason := proof.unproved or proof.untraceable:
            raise Untraceable(reason)
        _refuse_properties(element)
        steps, guards = len(self.steps), len(self.guards)
        try:
            return self.invoke(node, element, with_python=False)
        except (Untraceable, TypeError):
            del self.steps[steps:], self.guards[guards:]
            result = self.invoke(node.changed(function=recording(node.function, self.per_row)), element, True)
            own = self.steps[steps:]
            # Nothing but such steps is better off per element, where it can move to processes. But one or
            # two are cheaper than taking a wide element apart.
            is_small_part = len(own) <= 2 and len(tree.leaves(element)) > 4
            if is_small_part or not all(is_python(step.primitive) for step in own):
                return result
            raise Untraceable("it does nothing that can run on columns") from None

    def invoke(self, node: Map, element: Any, with_python: bool) -> Any:
        self.calls, self.with_python = 0, with_python
        # Each function gets arguments of its own, as it would one element at a time.
        return node.invoke(tree.map_leaves(self.argument, element))

    def argument(self, value: Any) -> Any:
        if not isinstance(value, StandIn):
            return ownership.writable(ownership.shared(value))
        example = value.example
        if isinstance(example, np.ndarray) and not (example.ndim and example.flags.c_contiguous):
            example = example.copy()[()]
        return StandIn(self, value.slot, example)

    def batch(self, element: Any) -> Any:
        node = self.node
        plain = isinstance(node, Batch) and type(node.stacker) is Stacker
        if not plain or self.batch_at is not None or self.chunk.members is not None:
            raise Untraceable("")

        def stacked(value: Any) -> StandIn:
            if not isinstance(value, StandIn) or not ownership.is_numeric(value.example):
                raise Untraceable("")
            # Rows that differ would have made `batch` fail.
            self.observe(value, "shape"), self.observe(value, "dtype")
            return StandIn(self, value.slot, np.stack([value.example] * _TRIAL_BATCH))

        batch = tree.map_leaves(stacked, element)
        self.batch_at, self.row_keys = self.part, np.zeros((1, _TRIAL_BATCH), np.uint64)
        return batch

    # What stand-ins and primitives call.

    def observe(self, value: StandIn, attribute: str) -> Any:
        if not ownership.is_numeric(value.example):
            raise Untraceable(f"it works on a value of type {type(value.example).__name__}")
        seen = getattr(value.example, attribute)
        if self.batch_at is None:
            self.guards.append(Guard(value.slot, attribute, seen))
        elif attribute == "shape":
            raise Untraceable("it reads the size of the batch")
        return seen

    def record(self, operation: Operation, operands: Sequence[Any]) -> StandIn:
        traced = [operand for operand in operands if isinstance(operand, StandIn)]
        on_python_values = not all(ownership.is_numeric(value.example) for value in traced)
        if self.with_python and on_python_values and operation.name in EXACT | {"index"}:
            function = partial(operation.on_element, **_as_they_are_now(operation.settings))
            return self.per_row(operation.name, function, operands)
        for value in traced:
            if not ownership.is_numeric(value.example) or value.example.dtype.kind not in REAL_KINDS:
                raise Untraceable(f"it computes with values of type {_type_name(value.example)}")
        template = tuple(TRACED if isinstance(operand, StandIn) else operand for operand in operands)
        template, settings = _as_they_are_now((template, operation.settings))
        operation = operation.given(**settings)
        if not all(operand is TRACED or _is_real_constant(operand) for operand in template):
            raise Untraceable(f"it gives {operation.name} something other than real numbers and arrays")
        examples = [operand.example if isinstance(operand, StandIn) else operand for operand in operands]
        example = _on_example(operation.on_element, *examples, **operation.settings)
        if not ownership.is_numeric(example):
            raise Untraceable(f"{operation.name} gives it a value of type {_type_name(example)}")
        contiguous = operation.minds_layout(*examples, **operation.settings)
        if contiguous:
            self.require_contiguous(operation, traced)
        params = {"operation": operation, "operands": template, "contiguous": contiguous}
        self.check_on_column(traced, params, example)
        # Before NumPy 2.4, rounding integers gives the array itself.
        is_view = operation.is_view or any(example is v.example for v in traced if example.ndim)
        result = self.new(example, is_view)
        for value in traced:
            value.is_shared |= is_view
        inputs = tuple(value.slot for value in traced)
        self.add(Step(NUMPY, inputs, params, (result.slot,), self.part, is_fresh=not is_view), traced)
        return result

    def per_row(self, name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> StandIn:
        if not self.with_python:
            raise Untraceable(f"it uses .{name}")
        traced = [argument for argument in arguments if isinstance(argument, StandIn)]
        template = [TRACED if isinstance(argument, StandIn) else argument for argument in arguments]
        template, _ = _as_they_are_now([template, getattr(function, "keywords", None)])

        def on_row(*values: Any) -> Any:
            return function(*filled(template, values))

        example = _on_example(on_row, *[value.example for value in traced])
        is_array = isinstance(example, np.ndarray)
        if type(example) not in RESULT_TYPES or (
            is_array and not (example.ndim and ownership.is_numeric(example))
        ):
            raise Untraceable(f"{name} gives it a value of type {_type_name(example)}")
        result = self.new(example, is_shared=True)
        for value in traced:
            value.is_shared |= is_array
        # A row that gave None or a tuple would have taken the function elsewhere.
        self.guards.append(Guard(result.slot, "__class__", type(example)))
        inputs = tuple(value.slot for value in traced)
        self.add(Step(primitive_named(name), inputs, {"function": on_row}, (result.slot,), self.part), traced)
        return result

    def require_contiguous(self, operation: Operation, values: Sequence[StandIn]) -> None:
        for value in values:
            if not value.example.flags.c_contiguous:
                raise Untraceable(f"{operation.name} of a strided view may round differently on a column")
            if operation.name == "power" and type(value.example) is np.ndarray and not value.example.ndim:
                raise Untraceable("a power of an array with no axes rounds differently on a column")
            if self.batch_at is None and self.has_views:
                self.observe(value, "shape")  # a view of another shape might not be contiguous

    @property
    def has_views(self) -> bool:
        return any(s.primitive is NUMPY and not s.is_fresh and s.part == self.part for s in self.steps)

    def check_on_column(self, traced: Sequence[StandIn], params: Params, example: Any) -> None:
        """A second line of defence, after the table of operations. Large values are not worth copying."""
        if max(example.size, *[value.example.size for value in traced]) > 1 << 16:
            return
        column = _on_example(NUMPY.run, *[Dense(np.array([value.example] * 2)) for value in traced], **params)
        found = np.asarray(column.rows()[-1])
        if (found.dtype, found.shape, found.tobytes()) != (example.dtype, example.shape, example.tobytes()):
            raise Untraceable(f"{params['operation'].name} gives another result on a column")

    def call(self, primitive: Primitive, values: Sequence[Any], params: Params) -> Any:
        values = [value if isinstance(value, StandIn) else _as_they_are_now(value) for value in values]
        params = _as_they_are_now(params)
        calls: tuple[RandomCall, ...] = ()
        given = params
        if primitive.random:
            calls = (RandomCall(self.part, primitive.name, self.calls, params.pop("seed", None)),)
            given = params | {"draws": self.draws(primitive.name, calls[0].own_seed)}
        examples = [column_of([value.example if isinstance(value, StandIn) else value]) for value in values]
        columns = _on_example(primitive.run, *examples, **given)
        # A primitive that fills an array gives one of its own. Others may give views of their arguments.
        is_shared = not primitive.fills_out
        result = tree.map_leaves(lambda column: self.new(column.rows()[0], is_shared), columns)
        outputs = tree.leaves(result)
        for value in values:
            if isinstance(value, StandIn):
                value.is_shared |= is_shared
        if any(tree.is_branch(value.example) or value.example is None for value in outputs):
            raise Untraceable(f"{primitive.name} does not give columns")
        inputs = tuple(value.slot if isinstance(value, StandIn) else Constant(value) for value in values)
        slots = tuple(value.slot for value in outputs)
        self.add(Step(primitive, inputs, params, slots, self.part, calls, is_fresh=not is_shared), values)
        return result

    def draws(self, function: str, own_seed: int | None) -> Draws:
        self.calls += 1
        seed = self.node.seed_in(self.turn).for_call(function, self.calls - 1, own_seed)
        return Draws(seed, self.chunk.keys[:1], self.row_keys)

    def add(self, step: Step, values: Sequence[Any]) -> None:
        if len(self.steps) == _MOST_STEPS:
            raise Untraceable(f"it takes more than {_MOST_STEPS} steps")
        if self.batch_at is not None:
            all_batches = values and all(isinstance(value, StandIn) for value in values)
            params = (
                step.primitive.on_rows([Dense(v.example[None]) for v in values], step.params)
                if all_batches
                else None
            )
            if params is None:
                raise Untraceable("it does not work row by row")
            step = replace(step, params=params)
        self.steps.append(step)

    def result_leaf(self, value: Any) -> list[int | Constant]:
        """In a list, which is a leaf to the functions in tree.py."""
        if isinstance(value, StandIn):
            return [value.slot]
        if self.batch_at is None and (type(value) in ownership.IMMUTABLE or ownership.is_numeric(value)):
            return [Constant(ownership.detached(value))]
        raise Untraceable(f"it returns a {type(value).__name__}")


def _on_example(function: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        raise BadExample from error


def _is_real_constant(value: Any) -> bool:
    if value is None or type(value) in (bool, int, float):
        return True
    return (ownership.is_numeric(value) or type(value) in (list, tuple)) and np.asarray(
        value
    ).dtype.kind in REAL_KINDS


def _as_they_are_now(value: Any) -> Any:
    """A step's constants. The function may go on to edit them, and the step runs after that."""
    if isinstance(value, Traced):
        raise Untraceable("it passes a value that differs between elements as a setting")
    if isinstance(value, slice):
        return slice(*_as_they_are_now([value.start, value.stop, value.step]))
    if tree.is_branch(value):
        return tree.rebuild(value, map(_as_they_are_now, tree.children(value)))
    if isinstance(value, list):
        return [_as_they_are_now(item) for item in value]
    return copy.copy(value) if isinstance(value, np.ndarray | bytearray | set) else value


def _refuse_properties(nesting: tree.Tree) -> None:
    """The proof takes an attribute of a named tuple for a field, and has not seen these."""
    if tree.is_branch(nesting):
        kind = type(nesting)
        if any(isinstance(member, property) for base in kind.__mro__ for member in vars(base).values()):
            raise Untraceable(f"its input holds {kind.__name__}, which has properties")
        for child in tree.children(nesting):
            _refuse_properties(child)


def _type_name(value: Any) -> str:
    return str(getattr(value, "dtype", type(value).__name__))

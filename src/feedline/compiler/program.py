"""A program: what traced functions do, as steps on whole columns."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.core import buffers, ownership, tree, witness
from feedline.core.chunk import KEY, Chunk
from feedline.core.columns import Array, Column, Dense, Objects, Ragged, join_columns, read_only, repeated
from feedline.core.counters import Arrays, Meter
from feedline.core.draws import Draws, Seed
from feedline.core.function import Proof
from feedline.core.node import Node
from feedline.core.primitive import Params, Primitive

# Intermediate results of about this size stay in the CPU's cache, and make Python's share small.
_TILE_BYTES = 2 << 20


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


@dataclass(eq=False)
class Program:
    """Slots number the values: first the leaves of the input, then the results of the steps."""

    inputs: int
    steps: list[Step]
    guards: list[Guard]
    result: tree.Tree  # with a slot or a Constant, in a list of one, at each leaf
    span: int  # how many operators it stands for
    batch_at: int | None  # the `batch` among them. The steps of maps after it run before it, on rows.
    row_bytes: dict[int, int]  # of each slot, in the example
    result_bytes: dict[int, int]  # of a row of each operator's result
    proofs: list[Proof]
    misses: int = 0
    result_arrays: dict[int, Arrays] = field(default_factory=dict)  # in each operator's example
    kept_through: int = -1  # the last operator that `autotune` keeps results of
    _forms: dict[int, Hashable] = field(default_factory=dict)  # signatures that results had last time

    def __post_init__(self) -> None:
        self.leaves: list[int | Constant] = [leaf[0] for leaf in tree.leaves(self.result)]
        self.kept = {leaf for leaf in self.leaves if isinstance(leaf, int)}
        self.steps = _fused(self.steps, self.kept | {guard.slot for guard in self.guards})
        self.guards_of: dict[int, list[Guard]] = {}
        for guard in dict.fromkeys(self.guards):
            self.guards_of.setdefault(guard.slot, []).append(guard)
        last_use = {slot: step for step in self.steps for slot in step.inputs if isinstance(slot, int)}
        self.freed = {
            step: [slot for slot, last in last_use.items() if last is step and slot not in self.kept]
            for step in self.steps
        }
        passing = [
            self.row_bytes[slot] for step in self.steps for slot in step.outputs if slot not in self.kept
        ]
        self.tile_rows = max(1, _TILE_BYTES // max([1, *passing]))
        self.overlapping = _overlapping(self.steps, self.leaves)

    def holds(self) -> bool:
        return all(proof.holds() for proof in self.proofs)

    def run(self, chunk: Chunk, parts: Sequence[Node], turn: int, meter: Meter) -> tree.Tree:
        """The result's columns. Any error means that the rows have to be done one by one."""
        count, seeds = len(chunk), [part.seed_in(turn) for part in parts[: self.span]]
        tiles = max(1, round(count / self.tile_rows))
        bounds = [count * tile // tiles for tile in range(tiles + 1)]
        # Steps write each tile straight into its place in the result.
        wholes = {
            slot: buffers.empty((count, *shape), dtype)
            for slot, (dtype, shape) in (self._forms.items() if tiles > 1 else ())  # type: ignore[misc]
        }
        pieces, filled = [], set(wholes)
        for start, stop in itertools.pairwise(bounds):
            outs = {slot: whole[start:stop] for slot, whole in wholes.items()}
            tile = chunk.take(slice(start, stop)) if tiles > 1 else chunk
            slots = self.run_steps(
                self.steps, dict(enumerate(tree.leaves(tile.data))), tile, seeds, outs, parts, meter
            )
            filled -= {slot for slot, out in outs.items() if not _is_in(slots[slot], out)}
            pieces.append(slots)
        columns: dict[int, Column] = dict(pieces[0])
        if tiles > 1:
            given = tree.leaves(chunk.data)
            for slot in self.kept:
                if slot < self.inputs or slot in filled:
                    columns[slot] = given[slot] if slot < self.inputs else Dense(wholes[slot])
                else:
                    columns[slot] = join_columns([piece[slot] for piece in pieces])
            fills = [
                step.outputs[0] for step in self.steps if step.primitive.fills_out and len(step.outputs) == 1
            ]
            self._forms = {
                s: columns[s].signature for s in fills if s in self.kept and isinstance(columns[s], Dense)
            }
        leaves = [
            columns[leaf] if isinstance(leaf, int) else repeated(leaf.value, count) for leaf in self.leaves
        ]
        for pair in self.overlapping:
            if _may_overlap(leaves[pair[0]], leaves[pair[1]]):
                leaves[pair[0]], leaves[pair[1]] = (_shared(leaves[index]) for index in pair)
        return tree.with_leaves(self.result, leaves)

    def run_steps(
        self,
        steps: Sequence[Step],
        slots: dict[int, Column],
        chunk: Chunk,
        seeds: Sequence[Seed],
        outs: dict[int, Array],
        parts: Sequence[Node],
        meter: Meter,
    ) -> dict[int, Column]:
        count = len(chunk)
        for slot, column in slots.items():
            self._check(slot, column)
        for part, own_steps in itertools.groupby(steps, lambda step: step.part):
            watch = meter.start()
            for step in own_steps:
                columns = [slots[i] if isinstance(i, int) else repeated(i.value, count) for i in step.inputs]
                result = step.primitive.run(*columns, **self._params(step, columns, chunk, seeds, outs))
                for slot, column in zip(step.outputs, tree.leaves(result), strict=True):
                    slots[slot] = column
                    self._check(slot, column)
                for slot in self.freed[step]:
                    del slots[slot]
            meter.stop(watch, parts[part])
        return slots

    def _params(
        self, step: Step, columns: list[Column], chunk: Chunk, seeds: Sequence[Seed], outs: dict[int, Array]
    ) -> Params:
        params = step.params
        if step.primitive.reads_files and witness.current_witness.get() is not None:
            witness.saw_files(columns[0].rows())
        if step.calls:
            if isinstance(chunk.members, Objects):
                raise Mismatch("batches of different sizes")
            row_keys = chunk.members.array[:, :, KEY] if isinstance(chunk.members, Dense) else None
            draws = []
            for part, function, number, own_seed in step.calls:
                witness.saw_random_call(function)
                draws.append(Draws(seeds[part].for_call(function, number, own_seed), chunk.keys, row_keys))
            params = params | {"draws": tuple(draws) if step.is_joined else draws[0]}
        if step.primitive.fills_out and step.outputs[0] in outs:
            params = params | {"out": outs[step.outputs[0]]}
        return params

    def _check(self, slot: int, column: Column) -> None:
        for _, attribute, expected in self.guards_of.get(slot, ()):
            rows = column.array[:1] if isinstance(column, Dense) else column.rows()
            if any(getattr(row, attribute, None) != expected for row in rows):
                raise Mismatch(f"the {attribute} of a value differs between elements")


def _fused(steps: list[Step], needed: set[int]) -> list[Step]:
    """Joins each step with the one that made its only argument, where the primitive knows how."""
    uses = Counter(slot for step in steps for slot in step.inputs if isinstance(slot, int))
    result: list[Step] = []
    for step in steps:
        makers = [
            earlier for earlier in result if len(step.inputs) == 1 and earlier.outputs == step.inputs[:1]
        ]
        slot = makers[0].outputs[0] if makers and isinstance(step.inputs[0], int) else None
        if slot is not None and uses[slot] == 1 and slot not in needed:
            [earlier] = makers
            if (joined := step.primitive.fuse(earlier.primitive, earlier.params, step.params)) is not None:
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
    return result


def _overlapping(steps: list[Step], leaves: list[int | Constant]) -> list[tuple[int, int]]:
    """Pairs of the result's leaves that may be views of the same memory."""
    roots: dict[int, set[int]] = {}
    makers: dict[int, Step] = {}
    for step in steps:
        viewed = [roots.get(i, {i}) for i in step.inputs if isinstance(i, int) and not step.is_fresh]
        for slot in step.outputs:
            roots[slot], makers[slot] = {slot}.union(*viewed), step
    slots = [(index, leaf) for index, leaf in enumerate(leaves) if isinstance(leaf, int)]
    return [
        (i, j)
        for (i, a), (j, b) in itertools.combinations(slots, 2)
        if a == b or (roots.get(a, {a}) & roots.get(b, {b}) and makers.get(a, a) is not makers.get(b, b))
    ]


def _may_overlap(first: Column, second: Column) -> bool:
    arrays = [
        c.array if isinstance(c, Dense) else c.values
        for c in (first, second)
        if isinstance(c, Dense | Ragged)
    ]
    return len(arrays) < 2 or bool(np.may_share_memory(*arrays))


def _shared(column: Column) -> Column:
    if isinstance(column, Dense) and not column.array.dtype.hasobject:
        return Dense(read_only(column.array))
    if isinstance(column, Ragged):
        return type(column)(read_only(column.values), column.starts, column.stops)
    return Objects([ownership.shared(row) for row in column.rows()])


def _is_in(column: Column, out: Array) -> bool:
    return isinstance(column, Dense) and column.array.__array_interface__ == out.__array_interface__

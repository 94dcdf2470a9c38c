"""A program: what traced functions do, run on a chunk in tiles that fit the CPU's cache."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.compiler.recall import Recall
from feedline.compiler.routine import Constant, Guard, Routine, Setting, Slots, Step
from feedline.core import buffers, ownership, tree
from feedline.core.chunk import Chunk
from feedline.core.columns import Array, Column, Dense, Objects, Ragged, join_columns, read_only, repeated
from feedline.core.counters import Arrays, Meter
from feedline.core.function import Proof
from feedline.core.node import Node
from feedline.core.spread import current_spread, even_slices

# Intermediate results of about this size stay in the CPU's last cache, and make Python's share small.
_TILE_BYTES = 6 << 20
_RECALLED_TILE_BYTES = 32 << 20
_SHARE_SECONDS = 0.0005  # the least work that is worth handing to another thread


@dataclass(eq=False)
class Program:
    """The first slots are the leaves of the input."""

    steps: list[Step]  # as they were traced
    guards: list[Guard]
    result: tree.Tree  # with a slot or a Constant, in a list of one, at each leaf
    span: int  # how many operators it stands for
    batch_at: int | None  # the `batch` among them. The steps of maps after it run before it, on rows.
    row_bytes: dict[int, int]  # of each slot, in the example
    result_bytes: dict[int, int]  # of a row of each operator's result
    proofs: list[Proof]
    result_arrays: dict[int, Arrays]  # in each operator's example
    misses: int = 0

    def __post_init__(self) -> None:
        self.leaves: list[int | Constant] = [leaf[0] for leaf in tree.leaves(self.result)]
        self.kept = {leaf for leaf in self.leaves if isinstance(leaf, int)}
        self.routine: Routine | Recall = Routine(self.steps, self.kept, self.guards)
        self._tile_rows = self._rows_within(_TILE_BYTES, self.routine.passing)
        self._overlapping = _overlapping(self.steps, self.leaves)
        self._runs, self._row_seconds = 0, 0.0  # the first run may have to compile, so it is not timed
        self._forms: dict[int, Any] = {}  # the signatures that results had last time

    def holds(self) -> bool:
        return all(proof.holds() for proof in self.proofs)

    def remember(self, budget: int, setting: Setting) -> None:
        """Keeps the costly deterministic start of the steps for each element, if that gains anything."""
        if recall := Recall.plan(self.steps, self.kept, self.guards, self.row_bytes, budget, setting):
            self.routine = recall
            self._tile_rows = min(
                self._rows_within(_TILE_BYTES, recall.passing),
                self._rows_within(_RECALLED_TILE_BYTES, recall.stored),
            )

    def run(self, chunk: Chunk, parts: Sequence[Node], turn: int, meter: Meter) -> tree.Tree:
        """The result's columns. Any error means that the rows have to be done one by one."""
        setting, tiles = Setting(chunk, parts, turn, meter), round(len(chunk) / self._tile_rows)
        given = dict(enumerate(tree.leaves(chunk.data)))
        spread, start = current_spread.get(), time.thread_time()
        if (
            spread
            and (
                shares := min(spread.cores, int(len(chunk) * self._row_seconds / _SHARE_SECONDS), len(chunk))
            )
            > 1
        ):
            slots = self._in_tiles(
                given, min(len(chunk), shares * -(-tiles // shares) or shares), setting, spread.map
            )
        else:
            slots = (
                self._in_tiles(given, tiles, setting, map) if tiles > 1 else self.routine.run(given, setting)
            )
            self._row_seconds = (time.thread_time() - start) / len(chunk) if self._runs else 0.0
        self._runs += 1
        leaves = [
            slots[leaf] if isinstance(leaf, int) else repeated(leaf.value, len(chunk)) for leaf in self.leaves
        ]
        for first, second in self._overlapping:
            if _may_overlap(leaves[first], leaves[second]):
                leaves[first], leaves[second] = _shared(leaves[first]), _shared(leaves[second])
        return tree.with_leaves(self.result, leaves)

    def _in_tiles(
        self, given: Slots, tiles: int, setting: Setting, each: Callable[..., Iterable[Any]]
    ) -> Slots:
        count = len(setting.chunk)
        # Steps write each tile straight into its place in the result.
        wholes = {slot: buffers.empty((count, *shape), dtype) for slot, (dtype, shape) in self._forms.items()}
        filled = set(wholes)

        def run_tile(rows: slice) -> Slots:
            outs, tile = {slot: whole[rows] for slot, whole in wholes.items()}, setting.chunk.take(rows)
            slots = self.routine.run(
                dict(enumerate(tree.leaves(tile.data))), setting._replace(chunk=tile, outs=outs)
            )
            filled.difference_update([slot for slot, out in outs.items() if not _is_in(slots[slot], out)])
            return {slot: slots[slot] for slot in self.kept}

        pieces = list(each(run_tile, even_slices(count, tiles)))
        result = given | {slot: Dense(wholes[slot]) for slot in filled}
        result |= {
            slot: join_columns([piece[slot] for piece in pieces]) for slot in self.kept - result.keys()
        }
        fillable = {
            step.outputs[0]
            for step in self.routine.steps
            if step.primitive.fills_out and len(step.outputs) == 1
        }
        self._forms = {
            slot: result[slot].signature for slot in fillable & self.kept if isinstance(result[slot], Dense)
        }
        return result

    def _rows_within(self, size: int, slots: Sequence[int]) -> int:
        return max(1, size // max([1, *[self.row_bytes[slot] for slot in slots]]))


def _overlapping(steps: list[Step], leaves: list[int | Constant]) -> list[tuple[int, int]]:
    """Pairs of the result's leaves that may be views of the same memory."""
    roots: dict[int, set[int]] = {}
    makers: dict[int, object] = {}
    for step in steps:
        viewed = [] if step.is_fresh else [roots.get(slot, {slot}) for slot in step.reads]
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
    return len(arrays) < 2 or bool(np.may_share_memory(arrays[0], arrays[1]))


def _shared(column: Column) -> Column:
    if isinstance(column, Dense) and not column.array.dtype.hasobject:
        return Dense(read_only(column.array))
    if isinstance(column, Ragged):
        return type(column)(read_only(column.values), column.starts, column.stops)
    return Objects([ownership.shared(row) for row in column.rows()])


def _is_in(column: Column, out: Array) -> bool:
    return isinstance(column, Dense) and column.array.__array_interface__ == out.__array_interface__

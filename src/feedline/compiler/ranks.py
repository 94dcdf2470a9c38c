"""Moves `for_rank`'s cut above the maps, so that a rank reads and computes only its own rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from feedline.compiler.rules import fuse, skippable_above
from feedline.compiler.stages import Fetch, Indices, beside
from feedline.compiler.tracer import BadExample, trace
from feedline.core.chunk import Chunk
from feedline.core.node import Node, rewrite
from feedline.ops.batch import Batch
from feedline.ops.combine import Concatenate, Zip
from feedline.ops.map import Map
from feedline.ops.prefetch import Prefetch
from feedline.ops.rank import JoinTail, OwnRows, Share, Steps
from feedline.ops.repeat import Repeat
from feedline.ops.stacking import Stacker

# Computes a pure node's first element. It takes the runtime, which the compiler does not know.
FirstRow = Callable[[Node], Chunk | None]


def compute_own_rows(node: Node, first_row: FirstRow) -> Node | None:
    if not isinstance(node, Share) or node.world == 1 or not isinstance(steps := node.input, Steps):
        return None
    after, batch = skippable_above(steps.input)
    # Padding depends on the other ranks' rows.
    if not isinstance(batch, Batch) or type(batch.stacker) is not Stacker or batch.size < node.world:
        return None
    before, source = skippable_above(batch.input)
    if not _works_row_by_row(batch, after, first_row):
        return None
    size = len(range(node.rank, batch.size, node.world))
    by_position = _can_fetch(source) and _runs_one_way(source)
    rows: Node = Indices(source, **beside(steps)) if by_position else source
    rows = own = OwnRows(
        steps.changed(input=rows, of_batch=batch), node.rank, node.world, size, **beside(node)
    )
    if by_position:
        rows = Fetch(rows, rewrite(source, fuse), **beside(source))
    own_batch = batch.changed(size=size, drop_remainder=False)
    for operator in [*before, own_batch, *after]:
        rows = operator.with_inputs([rows])
    return JoinTail(rows, own.longer_steps, **beside(node))


def _can_fetch(node: Node) -> bool:
    """Whether any rows of it can be had without computing the others."""
    if node.seekable and node.pure:
        return True
    passes_positions = node.skippable or node.picks_rows or isinstance(node, Concatenate | Repeat | Zip)
    return passes_positions and node.indexable and all(map(_can_fetch, node.inputs))


def _runs_one_way(node: Node) -> bool:
    """One fetch runs all its unproved functions, so they must be all parallel or all serial."""
    nodes = list(node.walk())
    return all(n.reads_ahead for n in nodes if n.has_effects) or not any(n.reads_ahead for n in nodes)


def _works_row_by_row(batch: Batch, after: Sequence[Node], first_row: FirstRow) -> bool:
    maps = [node for node in after if not isinstance(node, Prefetch)]
    if not maps:
        return True
    if not batch.input.pure or not all(isinstance(node, Map) and node.compilable for node in maps):
        return False
    example = first_row(batch.input)
    try:
        program = example and not example.failed and trace([batch, *maps], example.columnar(), 0)
    except BadExample:
        return False
    return getattr(program, "span", 0) == 1 + len(maps)

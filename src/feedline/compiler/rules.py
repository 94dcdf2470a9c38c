"""Rewrite rules. Each takes a bound node and gives a replacement with the same stream, or None."""

from __future__ import annotations

from feedline.compiler.fused import Fused
from feedline.compiler.stages import Fetch, Indices, beside, outline
from feedline.core.node import Calling, Node, Transform
from feedline.core.options import AUTOTUNE
from feedline.ops.batch import Batch
from feedline.ops.map import Map
from feedline.ops.shuffle import Shuffle
from feedline.ops.slice import Slice


def pick_before_computing(node: Node) -> Node | None:
    """Rows are dropped and reordered ahead of the maps above, so that none is computed in vain."""
    if not node.picks_rows:
        return None
    [source] = node.inputs
    if isinstance(node, Slice) and node.step == 1 and isinstance(source, Batch) and source.pure:
        stop = None if node.stop is None else node.stop * source.size
        return _swapped(node.changed(start=node.start * source.size, stop=stop), source)
    # Raw rows may be larger than mapped ones, so a buffer moves only if it will then hold positions.
    if source.skippable and (not isinstance(node, Shuffle) or skippable_above(source)[1].seekable):
        return _swapped(node, source)
    return None


def _swapped(node: Node, source: Node) -> Node:
    moved = node.with_inputs(source.inputs)
    return source.with_inputs([pick_before_computing(moved) or moved])


def skippable_above(node: Node) -> tuple[list[Node], Node]:
    """The maps that end at `node`, in order, and their input."""
    maps: list[Node] = []
    while node.skippable:
        maps.insert(0, node)
        node = node.inputs[0]
    return maps, node


def shuffle_positions(node: Node) -> Node | None:
    """A buffer over rows that can be fetched holds only their positions."""
    if not isinstance(node, Shuffle) or not (node.input.seekable and node.input.pure):
        return None
    source = node.input
    return Fetch(node.with_inputs([Indices(source, **beside(node))]), source, **beside(source))


def fuse(node: Node, patience: int = 0) -> Node | None:
    """Consecutive pure maps and batches become one operator."""
    if not isinstance(node, Batch) and not (isinstance(node, Map) and node.compilable):
        return None
    part, source = node.changed(input=outline(node.input)), node.input
    if isinstance(source, Fused) and _can_fuse(source, node):
        return source.changed(fused=(*source.fused, part))
    return Fused(source, (part,), patience, **beside(node))


def _can_fuse(first: Fused, second: Transform) -> bool:
    parts = [*first.fused, second]
    # Unproved code above may change what a function reads, between one element and the next.
    if first.input.serial and any(
        isinstance(part, Calling) and part.proof.reads_data for part in first.fused
    ):
        return False
    maps = [part for part in parts if isinstance(part, Map)]
    workers = {part.parallel for part in maps} - {None, AUTOTUNE}
    return len(workers) < 2 and len({part.executor == "process" for part in maps}) < 2

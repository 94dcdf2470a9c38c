"""Pulling a whole dataset into a table, for those who wait until it is written."""

from __future__ import annotations

from feedline.compiler import rules
from feedline.compiler.stages import Stage, in_stages
from feedline.core.chunk import Chunk
from feedline.core.node import MOST_ROWS, Node, Run, rewrite

_CHUNK_BYTES = 1 << 21
# Unproved code is slow enough that progress would otherwise stand still for minutes.
_MOST_UNPROVED_ROWS = 64


def staged(node: Node, run: Run) -> Node:
    """The compiler makes no stages above an operator that reaches elements by position."""
    if run.options.debug or any(isinstance(each, Stage) for each in node.walk()):
        return node
    return in_stages(rewrite(node, rules.fuse), hands_over=False)


def next_size(chunk: Chunk, asked: int, node: Node) -> int:
    """How many rows to ask for next, so that chunks grow to a size that the CPU's caches hold."""
    fitting = _CHUNK_BYTES * len(chunk) // chunk.nbytes
    return max(1, min(8 * asked, fitting, _MOST_UNPROVED_ROWS if node.serial else MOST_ROWS))

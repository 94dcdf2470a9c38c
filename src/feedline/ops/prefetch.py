"""`prefetch` and `autotune`: the user's leave to read ahead. The compiler turns them into stages."""

from __future__ import annotations

from feedline.core.chunk import Chunk
from feedline.core.node import Node, Transform, node_class, rewrite
from feedline.core.options import AUTOTUNE, Options
from feedline.ops.interleave import Interleave
from feedline.ops.map import Map


@node_class
class Prefetch(Transform):
    depth: int = AUTOTUNE
    remember: bool = False  # from `autotune`: costly deterministic work above may be kept between passes

    name = "prefetch"
    keeps_rows = keeps_values = True

    def arguments(self) -> str:
        return "AUTOTUNE" if self.depth == AUTOTUNE else str(self.depth)

    def identity(self) -> str:
        return ""

    def bound(self, options: Options) -> Node:
        return self.input if options.debug else self

    @property
    def reads_ahead(self) -> bool:
        return True

    @property
    def skippable(self) -> bool:
        return True

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        return chunk


def in_parallel(node: Node) -> Node:
    """The pipeline with AUTOTUNE wherever `num_parallel_calls` was left out."""

    def tuned(each: Node) -> Node | None:
        is_left_out = isinstance(each, Map | Interleave) and each.parallel is None
        return each.changed(parallel=AUTOTUNE) if is_left_out else None

    return rewrite(node, tuned)

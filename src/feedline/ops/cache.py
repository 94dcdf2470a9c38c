"""`cache()` in memory."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from feedline.core import tree
from feedline.core.chunk import KEY, Chunk, concatenate
from feedline.core.node import Length, Node, Resume, Run, Unary, node_class
from feedline.core.options import Options
from feedline.ops.rows import Rows, guarded


@node_class
class Cache(Unary):
    name = "cache"
    keeps_values = True
    resume = Resume.SEEK

    def length(self, scan: bool = False) -> Length:
        return self.notes["rows"].count if "rows" in self.notes else self.input.length(scan)  # type: ignore[no-any-return]

    def bound(self, options: Options) -> Node:
        return self.notes.get("rows", self)  # type: ignore[no-any-return]

    def stream(self, run: Run) -> Iterator[Chunk]:
        if "rows" in self.notes:
            yield from self.notes["rows"].stream(run)
            return
        source = run.open(self.input)
        run.surplus += run.start
        kept: list[Chunk] | None = []
        while (chunk := source.pull(run.want)) is not None:
            # Keys are positions, so that they are the same in the pass that fills it and in later ones.
            tags = chunk.tags.copy()
            tags[:, KEY] = np.arange(source.position - len(chunk), source.position)
            chunk = Chunk(chunk.data, tags, chunk.members, chunk.failed)
            if chunk.failed:
                kept = None  # the error may not happen next time
            elif kept is not None:
                kept.append(chunk)
                chunk = chunk.with_data(tree.map_leaves(guarded, chunk.data))
            yield chunk
        if kept:
            whole = concatenate(kept).columnar()
            self.notes["rows"] = Rows(
                whole.data, len(whole), "cache", whole.tags, whole.members, site=self.site
            )

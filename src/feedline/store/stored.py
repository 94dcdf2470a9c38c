"""The node that reads a finished table: a full cache, or what `load` gives."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.core import witness
from feedline.core.chunk import Chunk
from feedline.core.digest import digest_of_sample
from feedline.core.node import Node, Positions, Resume, Run, node_class

if TYPE_CHECKING:
    from feedline.store.table import Table


@node_class
class Stored(Node):
    table: Table
    title: str
    stands_for: Node | None = None  # the cache, as it was bound for this pass
    chosen: Positions | None = None  # only these rows of the table

    resume = Resume.SEEK

    def label(self) -> str:
        return self.title if self.stands_for is None else f"{self.title}, full: {self.table.count} elements"

    def identity(self) -> str:
        count = self.length()
        sample = (
            self.fetch(np.unique(np.linspace(0, count - 1, 4).astype(np.int64)), 0).rows() if count else []
        )
        return f"load({count} elements) with contents {digest_of_sample(sample)}"

    def length(self, scan: bool = False) -> int:
        return self.table.count if self.chosen is None else len(self.chosen)

    @property
    def indexable(self) -> bool:
        return True

    @cached_property
    def plain(self) -> bool:
        return self.table.plain

    @cached_property
    def device(self) -> Any:
        return None if self.stands_for is None else self.stands_for.device

    @property
    def unordered(self) -> bool:
        return self.stands_for is not None and any(node.unordered for node in self.stands_for.walk())

    def prepare(self, run: Run) -> None:
        tell_witness(self.table)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        return self.table.at(positions if self.chosen is None else self.chosen[positions])

    def stream(self, run: Run) -> Iterator[Chunk]:
        return in_order(self.table, run) if self.chosen is None else super().stream(run)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "stands_for": None}


def in_order(table: Table, run: Run) -> Iterator[Chunk]:
    """A block at a time, however few rows are wanted: nobody can tell that they were read early."""
    tell_witness(table)
    position = run.start
    while position < table.count:
        stop = table.block_end(position)
        yield table.between(position, stop)
        position = stop


def tell_witness(table: Table) -> None:
    """A cache further down depends on the files that this one was made from."""
    if "fingerprint" in table.about:
        witness.saw_files(table.about["files"])

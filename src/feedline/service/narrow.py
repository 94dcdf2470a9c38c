"""Lets a trailing cast or normalisation wait until its input, which is smaller, has crossed the network."""

from __future__ import annotations

import functools
import pickle
from typing import Any

import cloudpickle

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.columns import Column
from feedline.core.node import Transform, node_class
from feedline.core.postponed import Postponed


class _Travelling(Postponed):
    """Unlike its base, it stays unfinished when it is pickled."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _postponed, (self.values, _pickled(self.tail), self.leading)


def _postponed(values: Any, tail: bytes, leading: int) -> Postponed:
    return Postponed(values, _unpickled(tail), leading)


_pickled = functools.lru_cache(maxsize=64)(cloudpickle.dumps)
# Columns can be joined only if they have the very same tail.
_unpickled = functools.lru_cache(maxsize=64)(pickle.loads)


@node_class
class Send(Transform):
    """The last step on the workers."""

    keeps_rows = is_plumbing = True

    def label(self) -> str:
        return "send to the trainer"

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        def travelling(column: Column) -> Column:
            return _Travelling(column.values, column.tail, column.leading) if type(column) is Postponed else column

        return chunk if chunk.failed else chunk.with_data(tree.map_leaves(travelling, chunk.data))


@node_class
class Finish(Transform):
    """The first step on the trainer. It shares a stage with a `batch` below, and so writes whole batches."""

    keeps_rows = True

    def label(self) -> str:
        return "receive on the trainer"

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        def finished(column: Column) -> Column:
            return column.on_host() if isinstance(column, Postponed) else column

        return chunk if chunk.failed else chunk.with_data(tree.map_leaves(finished, chunk.data))

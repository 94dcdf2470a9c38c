"""The nodes on either side of the network. They make chunks large on the way out, and narrow on the way back.

A trailing cast or normalisation waits until its input, which is smaller, has crossed.
"""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from feedline.core import tree
from feedline.core.chunk import Chunk, concatenate
from feedline.core.columns import Column
from feedline.core.node import Length, Resume, Run, Transform, Unary, node_class
from feedline.core.postponed import Postponed

_GATHERING_SECONDS = 0.02


@node_class
class Gather(Unary):
    """Joins small chunks, as far as that does not hold back a slow source."""

    resume = Resume.SEEK
    keeps_rows = keeps_values = is_plumbing = True

    def label(self) -> str:
        return "send to the cluster"

    def length(self, scan: bool = False) -> Length:
        return self.input.length(scan)

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start, run.mark))
        while (chunk := source.pull(run.want)) is not None:
            parts, missing, deadline = [chunk], run.want - len(chunk), time.monotonic() + _GATHERING_SECONDS
            while missing and (left := deadline - time.monotonic()) > 0 and source.wait_ready(left):
                try:
                    chunk = source.pull(missing)
                except Exception:
                    yield concatenate(parts)
                    raise
                if chunk is None:
                    break
                parts.append(chunk)
                missing -= len(chunk)
            yield concatenate(parts)


class _Travelling(Postponed):
    """Unlike its base, it stays unfinished when it is pickled."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _postponed, (self.values, _pickled(self.tail), self.leading)


def _postponed(values: Any, tail: bytes, leading: int) -> Postponed:
    return Postponed(values, _unpickled(tail), leading)


_pickled: Callable[[Any], bytes] = functools.lru_cache(maxsize=64)(cloudpickle.dumps)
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
            return (
                _Travelling(column.values, column.tail, column.leading)
                if type(column) is Postponed
                else column
            )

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

"""The global `shuffle` and `split`: permutations of positions, which hold no data."""

from __future__ import annotations

import functools
import math

import numpy as np

from feedline.core import keys as hashing
from feedline.core.chunk import Chunk
from feedline.core.node import Length, Node, Positions, Resume, Unary, node_class

_LARGEST_TABLE = 1 << 16
_ROUNDS = 6
_BLOCK = 256


def permuted(positions: Positions, count: int, seed: int) -> Positions:
    """Where a random permutation of `range(count)` sends these positions."""
    if count <= _LARGEST_TABLE:
        return _table(count, seed)[positions]
    if len(positions) == 1:  # unproved functions take one element at a time
        block, place = divmod(int(positions[0]), _BLOCK)
        return _block(count, seed, block)[[place]]
    return _walked(positions, count, seed)


@functools.lru_cache(maxsize=8)
def _block(count: int, seed: int, block: int) -> Positions:
    return _walked(np.arange(block * _BLOCK, min(count, (block + 1) * _BLOCK)), count, seed)


def _walked(positions: Positions, count: int, seed: int) -> Positions:
    # A Feistel network permutes a rectangle a little larger than `count`; what lands outside goes again.
    height = math.isqrt(count - 1) + 1
    width = -(-count // height)
    result = _feistel(positions, height, width, seed)
    while len(outside := np.flatnonzero(result >= count)):
        result[outside] = _feistel(result[outside], height, width, seed)
    return result


@functools.lru_cache(maxsize=8)
def _table(count: int, seed: int) -> Positions:
    return np.argsort(hashing.mix(seed, np.arange(count)))


def _feistel(positions: Positions, height: int, width: int, seed: int) -> Positions:
    row, column = np.divmod(positions.astype(np.uint64), width)
    for round_seed in hashing.mix(seed, np.arange(_ROUNDS)).tolist():
        row, column = column, (row + (hashing.mix(round_seed, column) >> 1)) % height
        height, width = width, height
    return (row * width + column).astype(np.int64)  # type: ignore[no-any-return]


def require_positions(node: Node, operation: str, instead: str) -> None:
    """Refuses a dataset whose elements cannot be reached by position."""
    if not node.indexable:
        while inner := next((source for source in node.inputs if not source.indexable), None):
            node = inner
        raise ValueError(
            f"{operation} reaches elements by position, but {node} {node.why_not_indexable()}. {instead}"
        )
    if node.length() == math.inf:
        raise ValueError(f"{operation} needs a dataset that ends: put it above repeat()")


@node_class
class Permute(Unary):
    name = "shuffle"
    resume = Resume.SEEK
    picks_rows = keeps_values = True
    fetches_input = True

    def length(self, scan: bool = False) -> Length:
        return self.input.length(scan)

    @property
    def indexable(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return True

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        count = self.input.length(scan=True)
        assert isinstance(count, int)
        return self.input.counted_fetch(permuted(positions, count, self.seed_in(turn).flat()), turn)


@node_class
class Part(Permute):
    """One part of a `split`: the stretch between two fractions of a fixed permutation."""

    lower: float
    upper: float

    name = "split"

    def arguments(self) -> str:
        return f"{self.lower:g} to {self.upper:g}"

    def length(self, scan: bool = False) -> Length:
        count = self.input.length(scan)
        return None if count is None else round(self.upper * count) - round(self.lower * count)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        count = self.input.length(scan=True)
        assert count is not None
        return super().fetch(positions + round(self.lower * count), turn)

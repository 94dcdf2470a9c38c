"""Sources that compute their elements: `range`, `counter` and `random`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from feedline.core import keys as hashing
from feedline.core.chunk import Chunk, make_tags
from feedline.core.columns import Dense
from feedline.core.node import Length, Node, Positions, Resume, node_class


@node_class
class Range(Node):
    start: int
    stop: int | None
    step: int
    dtype: np.dtype[Any]

    resume = Resume.SEEK

    def label(self) -> str:
        if self.stop is None:
            return f"counter({self.start}, {self.step})"
        return f"range({self.start}, {self.stop}, {self.step})"

    def length(self, scan: bool = False) -> Length:
        return math.inf if self.stop is None else len(range(self.start, self.stop, self.step))

    @property
    def indexable(self) -> bool:
        return True

    @property
    def has_origins(self) -> bool:
        return True

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        values = positions * self.step + self.start
        return Chunk(Dense(values.astype(self.dtype, copy=False)), make_tags(positions, positions))


@node_class
class RandomNumbers(Node):
    name = "random"
    resume = Resume.SEEK

    def length(self, scan: bool = False) -> Length:
        return math.inf

    @property
    def indexable(self) -> bool:
        return True

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        # 32 bits, as in tf.data.
        values = hashing.mix(self.seed_in(turn).flat(), positions) >> np.uint64(32)
        return Chunk(Dense(values.astype(np.int64)), make_tags(positions, positions))

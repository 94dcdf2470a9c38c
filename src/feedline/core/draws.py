"""How a random function finds out which elements it is drawing for."""

from __future__ import annotations

import operator
import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.core import keys as hashing
from feedline.core.keys import Keys


class Seed(NamedTuple):
    """One operator's randomness in one pass."""

    value: int
    epoch: int

    def flat(self) -> int:
        return hashing.derive(self.value, self.epoch)

    def for_call(self, function: str, number: int, own_seed: int | None) -> int:
        """The seed of the `number`th random call that a user's function makes on an element."""
        if own_seed is None:
            return hashing.derive(self.value, self.epoch, number)
        # Alone it decides the draws, so an image and its mask stay aligned under one seed.
        return hashing.derive(function, operator.index(own_seed), self.epoch)


@dataclass(slots=True)
class Draws:
    """The keys for one random call on a column of elements. Turn them into numbers with `keys.uniform`."""

    seed: int
    keys: Keys
    row_keys: Keys | None = None  # (elements, rows), where the elements are batches

    @classmethod
    def outside_pipeline(cls, function: str, own_seed: int | None) -> Draws:
        return cls(Seed(fresh_seed(), 0).for_call(function, 0, own_seed), np.zeros(1, np.uint64))

    def per_element(self) -> Keys:
        return hashing.mix(self.seed, self.keys)

    def per_row(self, count: int) -> Keys:
        """A key for each of the `count` rows of each element, flattened.

        The rows of a batch keep the keys they had as elements, so they draw alike however they are batched.
        """
        if self.row_keys is not None and self.row_keys.shape[1] == count:
            return hashing.mix(self.seed, self.row_keys).reshape(-1)
        return hashing.spread(self.per_element(), count).reshape(-1)


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(8), "little")

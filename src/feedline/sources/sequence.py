"""`from_sequence`: anything with `__len__` and `__getitem__`, as a map over its indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.dice import Dice
from feedline.core.node import node_class
from feedline.core.random_state import reseed_generators_in
from feedline.ops.map import Map
from feedline.sources.numbers import Range


class Items:
    """Looks items up. Given a factory, each process makes its own sequence from it."""

    def __init__(self, source: Any) -> None:
        is_sequence = hasattr(type(source), "__len__") and hasattr(type(source), "__getitem__")
        if not is_sequence and not callable(source):
            raise TypeError(
                "from_sequence needs an object with __len__ and __getitem__, or a function that makes one, "
                f"not {type(source).__name__}"
            )
        self.factory = None if is_sequence else source
        self.sequence = source if is_sequence else source()
        self.__name__ = type(self.sequence).__name__

    def __call__(self, index: np.int64) -> Any:
        if self.sequence is None:
            assert self.factory is not None
            self.sequence = self.factory()
            reseed_generators_in(self.sequence)
        return self.sequence[int(index)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self.factory is None else {**vars(self), "sequence": None}


@node_class
class Lookup(Map):
    name = "from_sequence"

    @property
    def thread_safe(self) -> bool:
        # Others are written for DataLoader, and often keep a file position or a handle in themselves.
        return type(getattr(self.function, "sequence", None)) in (list, tuple, range, np.ndarray, np.memmap)

    def _caller(self, chunk: Chunk, before: Callable[[Any], Any]) -> Callable[[Any], Any]:
        sequence = getattr(self.function, "sequence", None)
        return self.function if sequence is None else lambda index: sequence[int(index)]

    @property
    def skippable(self) -> bool:
        return True


def items_of(source: Any, parallel: int | None) -> Lookup:
    items = Items(source)
    return Lookup(
        Range(0, len(items.sequence), 1, np.dtype(np.int64)),
        items,
        parallel,
        dice=Dice("map", decides_order=False),
    )

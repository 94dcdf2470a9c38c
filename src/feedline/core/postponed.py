"""A column whose last steps are still to do, so that it can cross to a device in a narrower type."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from feedline.core.columns import Array, Column, Dense, Selection


class Tail(Protocol):
    """Steps that treat each row of the first axis by itself."""

    def on_host(self, rows: Array) -> Array: ...

    def on_device(self, rows: Any) -> Any: ...


@dataclass(slots=True, eq=False)
class Postponed(Column):
    """`to_device` copies `values` and finishes them there. Anything else gets finished rows."""

    values: Array
    tail: Tail
    leading: int = 1  # axes before those that the tail knows: one, and one more for each `batch` since

    def __len__(self) -> int:
        return len(self.values)

    def finished(self, values: Any, finish: Callable[[Any], Any]) -> Any:
        result = finish(values.reshape(-1, *values.shape[self.leading :]))
        return result.reshape(*values.shape[: self.leading], *result.shape[1:])

    def on_host(self) -> Dense:
        return Dense(self.finished(self.values, self.tail.on_host))

    def rows(self) -> list[Any]:
        return self.on_host().rows() if len(self) else []

    def take(self, selection: Selection) -> Postponed:
        return Postponed(Dense(self.values).take(selection).array, self.tail, self.leading)

    def batched(self, size: int) -> Postponed:
        return Postponed(self.values.reshape(-1, size, *self.values.shape[1:]), self.tail, self.leading + 1)

    @classmethod
    def join(cls, parts: Sequence[Postponed]) -> Postponed:
        return cls(Dense.join([Dense(part.values) for part in parts]).array, parts[0].tail, parts[0].leading)

    @property
    def signature(self) -> Hashable:
        return id(self.tail), self.leading, Dense(self.values).signature

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (self.on_host().array,)

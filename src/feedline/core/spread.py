"""Sharing one job out among the cores, for work that no stage does ahead of its consumer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

_SMALLEST_SHARE = 1 << 20  # bytes, which take about as long to go through as a thread takes to wake


class Spread(Protocol):
    """Does the parts of one job on several threads."""

    @property
    def cores(self) -> int: ...

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]: ...


current_spread: ContextVar[Spread | None] = ContextVar("feedline_spread", default=None)


@contextlib.contextmanager
def spreading_on(spread: Spread | None) -> Iterator[None]:
    """Large copies and programs use these cores, which no other work is using."""
    token = current_spread.set(spread)
    try:
        yield
    finally:
        current_spread.reset(token)


def in_shares(function: Callable[[slice], Any], count: int, size: int) -> list[Any]:
    """Calls `function` on slices that together make `range(count)`, whose items hold `size` bytes in all."""
    spread = current_spread.get()
    if spread is None or (shares := min(spread.cores, count, size // _SMALLEST_SHARE)) < 2:
        return [function(slice(0, count))]
    return spread.map(function, even_slices(count, shares))


def even_slices(count: int, shares: int) -> list[slice]:
    return [slice(count * share // shares, count * (share + 1) // shares) for share in range(shares)]

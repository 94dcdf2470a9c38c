"""Sharing one job out among the cores, for work that no stage does ahead of its consumer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol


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

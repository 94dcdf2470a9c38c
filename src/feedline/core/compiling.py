"""Tells the runtime that a kernel is being compiled, so that it does not take that time for work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

_events = 0


@contextlib.contextmanager
def in_progress() -> Iterator[None]:
    global _events
    _events += 1
    try:
        yield
    finally:
        _events += 1


def events() -> int:
    """A timing is clean if this number was the same before and after."""
    return _events

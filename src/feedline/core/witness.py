"""Lets a cache learn what the functions above it really did, on whichever thread they ran."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Witness:
    outer: Witness | None = None
    files: set[str] = field(default_factory=set)
    random_calls: set[str] = field(default_factory=set)


current_witness: ContextVar[Witness | None] = ContextVar("feedline_witness", default=None)


def saw_files(paths: Iterable[Any]) -> None:
    witness = current_witness.get()
    if witness is not None:
        paths = [os.fsdecode(path) for path in paths]
    while witness is not None:
        witness.files.update(paths)
        witness = witness.outer


def saw_random_call(name: str) -> None:
    # Only the nearest cache is told: if it keeps the draw, what it hands on is no longer random.
    if (witness := current_witness.get()) is not None:
        witness.random_calls.add(name)

"""A user's function, what is known about it, and how it is called on one element after another."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedline.core import witness
from feedline.core.chunk import KEY, ORIGIN, Chunk
from feedline.core.draws import Draws, Seed
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.primitive import Params, Primitive, Scope, current_scope


@dataclass(eq=False)
class Proof:
    """What the compiler found out about a function."""

    unproved: str | None = "it has not been examined"  # the reason, or None if it is pure
    untraceable: str | None = None
    edits: bool = False  # it may edit its arguments in place
    may_draw: bool = False  # a guess from names and keywords, which no rewrite may rest on
    may_vary: bool = False  # it calls some `fl` function that can draw, whether or not it seems to
    is_watched: bool = True  # the guards would notice any change to what it captured
    passes_seed: bool = False  # some call in it has `seed=`
    reads_files: bool = False
    reads_data: bool = False  # it reads captured values that someone could change
    stays_home: str | None = None  # why it would behave differently in another process
    # The captured variables and objects that it reads, and those that it is seen to change, by identity.
    read: set[Hashable] = field(default_factory=set)
    written: set[Hashable] = field(default_factory=set)
    # Each tells whether one captured value is still what the proof saw.
    guards: list[Callable[[], bool]] = field(default_factory=list)

    @property
    def pure(self) -> bool:
        return self.unproved is None

    def holds(self) -> bool:
        return all(guard() for guard in self.guards)

    def __getstate__(self) -> dict[str, Any]:
        # Another process has its own copy of the captured values, which nothing there changes.
        return {**vars(self), "guards": [], "read": set(), "written": set()}


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def call_on(function: Callable[..., Any], element: Any) -> Any:
    return function(*element) if type(element) is tuple else function(element)


class ElementScope(Scope):
    """Gives `fl` functions the keys of the element that a user's function is working on."""

    def __init__(self, seed: Seed, chunk: Chunk, stage: Any) -> None:
        self.seed, self.chunk, self.stage = seed, chunk, stage
        self.row = self.calls = 0
        self.last_read: tuple[int, Any] = (-1, None)

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        """`function` of each row. A Failure stays as it is, and an error becomes one."""
        results = []
        token = current_scope.set(self)
        try:
            for row, element in enumerate(self.chunk.rows()):
                self.row, self.calls = row, 0
                try:
                    results.append(element if type(element) is Failure else function(element))
                except Exception as error:
                    results.append(self.failure(error))
        finally:
            current_scope.reset(token)
        return results

    def call(self, primitive: Primitive, values: Sequence[Any], params: Params) -> Any:
        if primitive.reads_files:
            self.last_read = self.row, values[0]
        return super().call(primitive, values, params)

    def draws(self, function: str, own_seed: int | None) -> Draws:
        witness.saw_random_call(function)
        seed = self.seed.for_call(function, self.calls, own_seed)
        self.calls += 1
        members = self._members()
        row_keys = None if members is None else members[None, :, KEY]
        return Draws(seed, self.chunk.keys[self.row : self.row + 1], row_keys)

    def failure(self, error: Exception) -> Failure:
        members, origin = self._members(), self.chunk.tags[self.row, ORIGIN]
        if isinstance(error, DataError):
            read_in_row, path = self.last_read
            if error.path is None and read_in_row == self.row and isinstance(path, str | bytes | os.PathLike):
                error.path = os.fsdecode(path)
            if members is not None and error.row is not None and error.row < len(members):
                origin, members = members[error.row, ORIGIN], None
        return Failure(error, str(self.stage), int(origin), in_batch=members is not None)

    def _members(self) -> Any:
        members = self.chunk.members
        return None if members is None else members.take(slice(self.row, self.row + 1)).rows()[0]

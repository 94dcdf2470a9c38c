"""`map`, and the other operators that call a function on each element by itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from feedline.core import ownership
from feedline.core.chunk import Chunk
from feedline.core.columns import Column, Dense, Objects, column_of
from feedline.core.failure import Failure
from feedline.core.function import ElementScope, call_on, name_of
from feedline.core.node import Calling, Transform, node_class
from feedline.core.options import Options
from feedline.core.primitive import Traced

Executor = Literal["auto", "thread", "process"]
_SMALL_ARRAY = 4096  # bytes. Copying it into a column costs less than marking it read-only.


@node_class
class Map(Calling, Transform):
    parallel: int | None = None
    executor: Executor = "auto"
    deterministic: bool | None = None
    # From `autotune`: bytes in which its program may keep results, or the memo of its whole results.
    memo_budget: int = field(default=0, kw_only=True)
    memo: Any = field(default=None, kw_only=True)

    name = "map"
    keeps_rows = True

    def bound(self, options: Options) -> Self:
        if options.debug:
            return self.changed(parallel=None, executor="auto")
        if self.deterministic is None and options.deterministic is not None:
            return self.changed(deterministic=options.deterministic)
        return self

    @property
    def reads_ahead(self) -> bool:
        return self.parallel is not None

    @property
    def skippable(self) -> bool:
        # Asking for parallel calls is the user's word that the elements are independent.
        return self.proof.pure or self.parallel is not None

    @property
    def unordered(self) -> bool:
        return self.parallel is not None and self.deterministic is False

    @property
    def compilable(self) -> bool:
        return self.proof.pure and self.memo is None

    @property
    def seekable(self) -> bool:
        # Fetching in processes would send the whole source to each.
        return self.compilable and self.executor != "process" and self.input.seekable

    @cached_property
    def varies(self) -> bool:
        return self.input.varies or self.proof.may_vary or not self.proof.pure

    def invoke(self, element: Any) -> Any:
        """The result for one element, or for the stand-in of a whole column of them."""
        return call_on(self.function, element)

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        before, after = self.value_rules(chunk)
        scope = ElementScope(self.seed_in(turn), chunk, self)
        call = self._caller(chunk, before)
        if after is ownership.detached:
            claimed = ownership.claimed
            return chunk.with_rows(scope.each(lambda element: claimed([call(element)])))
        # A pure function leaves its earlier results alone, so they can be looked at together.
        rows = scope.each(call)
        is_small = len(rows) > 1 and type(rows[0]) is np.ndarray and rows[0].nbytes <= _SMALL_ARRAY
        if is_small and isinstance(column := column_of(rows), Dense) and not column.array.dtype.hasobject:
            return chunk.with_data(column)
        return chunk.with_rows(rows if ownership.all_immutable(rows) else list(map(after, rows)))

    def _caller(self, chunk: Chunk, before: Callable[[Any], Any]) -> Callable[[Any], Any]:
        invoke = self.invoke
        if type(self).invoke is Map.invoke and ownership.holds_scalars(chunk.data):
            return self.function
        return lambda element: invoke(before(element))


@node_class
class Annotate(Map):
    """Gives (element, a scalar computed from it), for an operator below that decides by that scalar.

    Being a map, the function is compiled and run in parallel like any other.
    """

    role: str = ""
    convert: Callable[[Any], Any] = bool

    decides_by_value = True

    def label(self) -> str:
        return f"{self.role}({name_of(self.function)})"

    def identity(self) -> str:
        return ""

    def invoke(self, element: Any) -> Any:
        value = call_on(self.function, element)
        if isinstance(value, Traced):
            self.convert(value.example_scalar())
            return element, value
        return element, self.convert(value)


def unpair(chunk: Chunk, on_failure: Any) -> tuple[Chunk, list[Any] | Any]:
    """An annotated chunk's elements, and its scalars as a list or an array."""
    if isinstance(chunk.data, Column):
        pairs = [(row, on_failure) if type(row) is Failure else row for row in chunk.rows()]
        elements, values = zip(*pairs)
        return Chunk(Objects(list(elements)), chunk.tags, chunk.members, chunk.failed), list(values)
    data, column = chunk.data
    return chunk.with_data(data), column.array if isinstance(column, Dense) else column.rows()

"""`map`, and the other operators that call a function on each element by itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any, Literal, Self

from feedline.core import ownership
from feedline.core.chunk import Chunk
from feedline.core.columns import Column, Dense, Objects
from feedline.core.failure import Failure
from feedline.core.function import ElementScope, call_on, name_of
from feedline.core.node import Calling, Transform, node_class
from feedline.core.options import Options
from feedline.core.primitive import Traced

Executor = Literal["auto", "thread", "process"]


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
        return self.proof.pure and self.executor != "process" and self.memo is None

    @property
    def seekable(self) -> bool:
        return self.compilable and self.input.seekable

    @cached_property
    def varies(self) -> bool:
        return self.input.varies or self.proof.may_vary or not self.proof.pure

    def invoke(self, element: Any) -> Any:
        """The result for one element, or for the stand-in of a whole column of them."""
        return call_on(self.function, element)

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        before, after = self.value_rules(chunk)
        invoke = self.invoke
        scope = ElementScope(self.seed_in(turn), chunk, self)
        if after is ownership.detached:
            return chunk.with_rows(scope.each(lambda element: ownership.claimed([invoke(before(element))])))
        return chunk.with_rows(scope.each(lambda element: after(invoke(before(element)))))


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

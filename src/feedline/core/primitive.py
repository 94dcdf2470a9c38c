"""Primitives: the operations behind `fl.io`, `fl.image` and `fl.random`.

Each is written once, for columns. Called on a plain value it runs on a column of one row; called while
a function is being traced it is recorded, and later runs on whole chunks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from feedline.core import tree, witness
from feedline.core.columns import Column, column_of
from feedline.core.draws import Draws

Params = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation on columns.

    `run(*columns, **params)` takes a column for each positional argument of the call, and returns a
    column, or tuples and dicts of columns, with as many rows. Row i of the result depends on row i of the
    arguments alone, to the bit. It never edits its arguments. If it raises on many rows the pipeline
    calls it again on each, so an error need not say which row is at fault.
    """

    name: str
    run: Callable[..., tree.Tree]
    # `run` also takes `draws=`, and calls take `seed=`.
    random: bool = False
    # `run` also takes `out=`: None, or a C-contiguous array to fill and return as its one Dense result.
    fills_out: bool = False
    # Its first argument is a path, and its result is what the file holds now.
    reads_files: bool = False
    # Its columns may hold torch tensors, and it then works on their device.
    takes_tensors: bool = False
    # It only scales and casts each pixel of an image, so it can be left until after a transfer.
    scales: bool = False
    # Given one call on batches (its argument columns and params): the params with which a call on the
    # batches' rows gives the result's rows. None where the rows of a batch affect each other.
    on_rows: Callable[[Sequence[Column], Params], Params | None] = lambda columns, params: None
    # Given the call that made this call's only argument (its primitive and params), whose result nothing
    # else uses, and this call's params: one call on the earlier call's arguments that gives the same bits.
    # If any of the calls it stands for is random, its `run` gets `draws=` as a tuple, one for each, in order.
    fuse: Callable[[Primitive, Params, Params], tuple[Primitive, Params] | None] = lambda *call: None

    def __call__(self, *values: Any, **params: Any) -> Any:
        return current_scope.get(_OUTSIDE).call(self, values, params)


class Scope(ABC):
    """Where primitives are being called: outside a pipeline, on one element, or in a trace."""

    def call(self, primitive: Primitive, values: Sequence[Any], params: Params) -> Any:
        if primitive.random:
            params["draws"] = self.draws(primitive.name, params.pop("seed", None))
        if primitive.reads_files:
            witness.saw_files(values[:1])
        result = primitive.run(*[column_of([value]) for value in values], **params)
        return tree.map_leaves(lambda column: column.rows()[0], result)

    @abstractmethod
    def draws(self, function: str, own_seed: int | None) -> Draws: ...


class _Outside(Scope):
    def draws(self, function: str, own_seed: int | None) -> Draws:
        return Draws.outside_pipeline(function, own_seed)


_OUTSIDE = _Outside()
current_scope: ContextVar[Scope] = ContextVar("feedline_scope")


class Traced:
    """Base of the stand-ins that a function receives while it is traced.

    Public functions hand these to a primitive untouched. Turning one into a number or an array ends the
    trace, and the function then runs per element.
    """

    __slots__ = ()

    def example_scalar(self) -> Any:
        """Its value for one element. The trace ends if that is not a scalar."""
        raise NotImplementedError

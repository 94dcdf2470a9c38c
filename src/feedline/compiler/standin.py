"""The stand-in that a function receives for each leaf of its element while it is traced.

It acts as an array does for the operations in operations.py, and records them. Anything else ends the trace.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from feedline.compiler import operations
from feedline.compiler.operations import Operation, Untraceable
from feedline.compiler.python_steps import METHODS
from feedline.core import ownership
from feedline.core.primitive import Traced


class Recorder(Protocol):
    def record(self, operation: Operation, operands: Sequence[Any]) -> StandIn: ...

    def per_row(self, name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> StandIn: ...

    def observe(self, value: StandIn, attribute: str) -> Any:
        """The example's shape, dtype or ndim, which every later element then has to share."""


class StandIn(Traced):
    __slots__ = ("example", "is_shared", "recorder", "slot")

    def __init__(self, recorder: Recorder, slot: int, example: Any, is_shared: bool = False) -> None:
        self.recorder, self.slot, self.example = recorder, slot, example
        self.is_shared = is_shared  # another value may be a view of it, or it of another

    def example_scalar(self) -> Any:
        if type(self.example) in (bool, int):  # from a row-by-row step, which guards its type
            return self.example
        if not ownership.is_numeric(self.example) or self.ndim:
            raise Untraceable("it does not return a NumPy scalar")
        self.dtype  # noqa: B018
        return self.example

    def _apply(self, operation: Operation, **settings: Any) -> StandIn:
        return self.recorder.record(operation.given(**settings), [self])

    @property
    def shape(self) -> Any:
        return self.recorder.observe(self, "shape")

    @property
    def dtype(self) -> Any:
        return self.recorder.observe(self, "dtype")

    @property
    def ndim(self) -> Any:
        return self.recorder.observe(self, "ndim")

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64))

    @property
    def T(self) -> StandIn:
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise Untraceable("it takes the length of a scalar")
        return self.shape[0]  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[StandIn]:
        if len(self) > 64:
            raise Untraceable("it loops over a long array")
        return iter([self[index] for index in range(len(self))])

    def __getitem__(self, index: Any) -> StandIn:
        if isinstance(index, StandIn):
            return self.recorder.record(operations.PICK, [self, index])
        return self._apply(operations.INDEX, index=index)

    def astype(self, dtype: Any, *, copy: bool = True) -> StandIn:
        result = self._apply(operations.ASTYPE, dtype=dtype)
        if not copy:
            self.is_shared = result.is_shared = True
        return result

    def reshape(self, *shape: Any) -> StandIn:
        return self._apply(operations.RESHAPE, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> StandIn:
        return self._apply(operations.TRANSPOSE, axes=axes[0] if len(axes) == 1 else axes or None)

    def copy(self) -> StandIn:
        return self._apply(operations.COPY)

    def flatten(self) -> StandIn:
        return self.reshape(-1)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **settings: Any) -> StandIn:
        if method != "__call__" or settings or ufunc.nout != 1 or ufunc.signature:
            raise Untraceable(f"it calls np.{ufunc.__name__}{''.join(f' with {name}=' for name in settings)}")
        return self.recorder.record(operations.elementwise(ufunc.__name__, ufunc), operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in operations.WITH_SETTINGS:
            operation, known = operations.WITH_SETTINGS[function]
            value, settings = operations.by_name(function, args, kwargs)
            if set(settings) <= set(known):
                return self.recorder.record(operation.given(**settings), [value])
        elif function in _SPECIAL:
            return _SPECIAL[function](self.recorder.record, *args, **kwargs)
        raise Untraceable(f"it calls np.{function.__name__} in a way that has no form for columns")

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name, None)
        if hasattr(self.example, name) and (
            function in operations.WITH_SETTINGS or name in ("clip", "round")
        ):
            return lambda *args, **kwargs: self.__array_function__(function, (), (self, *args), kwargs)
        if name in METHODS and hasattr(self.example, name):
            return lambda *args, **kwargs: self.recorder.per_row(
                name, functools.partial(_call_method, name, **kwargs), [self, *args]
            )
        if name.startswith("__array"):
            self._escape()
        raise Untraceable(f"it uses .{name}")

    def __bool__(self) -> NoReturn:
        raise Untraceable("it branches on a value")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise Untraceable("it assigns into an array")

    def _escape(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable("it turns a value into a Python number, text or a new array")

    __array__ = __index__ = __int__ = __float__ = __complex__ = __bytes__ = __round__ = _escape
    __hash__ = __str__ = __repr__ = __format__ = __contains__ = __matmul__ = __rmatmul__ = _escape


def _call_method(name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(value, name)(*args, **kwargs)


Record = Callable[[Operation, Sequence[Any]], StandIn]


def _clip(
    record: Record, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    return record(operations.CLIP, [a, min if a_min is None else a_min, max if a_max is None else a_max])


def _joined(operation: Operation) -> Callable[..., StandIn]:
    def join(record: Record, arrays: Any, axis: int = 0) -> StandIn:
        return record(operation.given(axis=operator.index(axis)), list(arrays))

    return join


# A call that these signatures do not fit raises TypeError, which ends the trace too.
_SPECIAL: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.where: lambda record, condition, x, y: record(operations.WHERE, [condition, x, y]),
    np.round: lambda record, a, decimals=0: record(operations.ROUND.given(decimals=decimals), [a]),
    np.searchsorted: lambda record, a, v, side="left": record(
        operations.SEARCHSORTED.given(a=a, side=side), [v]
    ),
    np.stack: _joined(operations.STACK),
    np.concatenate: _joined(operations.CONCATENATE),
    np.reshape: lambda record, a, shape: a.reshape(shape),
    np.shape: lambda record, a: a.shape,
    np.ndim: lambda record, a: a.ndim,
}


def _define_operator(method: str, ufunc: str, in_place: bool = True) -> None:
    function = getattr(operator, f"__{method}__")
    operation = operations.elementwise(ufunc, function)
    setattr(StandIn, f"__{method}__", lambda self, *other: self.recorder.record(operation, [self, *other]))
    if not in_place:
        return
    setattr(StandIn, f"__r{method}__", lambda self, other: self.recorder.record(operation, [other, self]))
    on_copy = operations.in_place(ufunc, getattr(operator, f"__i{method}__"))

    def edit(self: StandIn, other: Any) -> StandIn:
        if not self.ndim and isinstance(self.example, np.generic):
            return self.recorder.record(operation, [self, other])
        if self.is_shared or not self.ndim:
            raise Untraceable("it edits in place an array that may be a view, or have one")
        result = self.recorder.record(on_copy, [self, other])
        self.slot, self.example = result.slot, result.example
        return self

    setattr(StandIn, f"__i{method}__", edit)


for _method, _ufunc in {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}.items():
    _define_operator(_method, _ufunc)
for _method, _ufunc in {
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "absolute",
    "invert": "invert",
}.items():
    _define_operator(_method, _ufunc, in_place=False)

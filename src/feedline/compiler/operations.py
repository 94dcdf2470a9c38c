"""The NumPy operations that can be traced, each with its form for whole columns.

An operation is here only if it gives the same bits on a column as on each row. Columns that it has no such
form for, such as arrays of different shapes, are done row by row.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from feedline.core import buffers, ownership
from feedline.core.columns import Array, Column, Dense, column_of
from feedline.core.primitive import Params, Primitive

REAL_KINDS = "biuf"


class Untraceable(BaseException):
    """Ends a trace. It is no Exception, so that nothing in between takes it for an error in the data."""


@dataclass(frozen=True, slots=True)
class Lifted:
    """Among an operation's operands, a whole column."""

    array: Array

    @property
    def rank(self) -> int:
        return self.array.ndim - 1


class _Operand(enum.Enum):
    TRACED = enum.auto()  # an enum, so that it is itself again in another process


TRACED = _Operand.TRACED  # among the operands of a recorded operation, the place of a column


@dataclass(frozen=True, eq=False)
class Operation:
    """`on_element` is what the function called. `on_column` gets `Lifted` in place of each traced operand."""

    name: str
    on_element: Callable[..., Any]
    # It may give None, to have the rows done one by one.
    on_column: Callable[..., Array | None]
    is_view: bool = False  # its result may share memory with an operand
    elementwise: bool = False
    # Whether its bits, for these operands of one element, depend on how they lie in memory.
    minds_layout: Callable[..., bool] = lambda *operands, **settings: False
    settings: dict[str, Any] = field(default_factory=dict)

    def given(self, **settings: Any) -> Operation:
        return replace(self, settings=settings)


def filled(operands: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The operands, with `values` in the places of the traced ones."""
    remaining = iter(values)
    return [next(remaining) if operand is TRACED else operand for operand in operands]


def _run(*columns: Column, operation: Operation, operands: tuple[Any, ...], contiguous: bool) -> Column:
    arrays = [c.array for c in columns if isinstance(c, Dense) and c.array.dtype.kind in REAL_KINDS]
    if len(arrays) == len(columns):
        lifted = [Lifted(buffers.contiguous(array) if contiguous else array) for array in arrays]
        if (result := operation.on_column(*filled(operands, lifted), **operation.settings)) is not None:
            return Dense(result)
    results = []
    for row in zip(*[column.rows() for column in columns]):
        if not all(map(ownership.is_numeric, row)):
            raise TypeError("a value is not an array, as it was when the function was traced")
        row = ownership.readable(row) if contiguous else row
        results.append(ownership.shared(operation.on_element(*filled(operands, row), **operation.settings)))
    return column_of(results)


def _on_rows(columns: Sequence[Column], params: Params) -> Params | None:
    """Elementwise work on batches is the same on their rows, if only columns reach the batch's axis."""
    ranks = {column.array.ndim - 1 if isinstance(column, Dense) else 0 for column in columns}
    constants = [np.ndim(operand) for operand in params["operands"] if operand is not TRACED]
    aligned = len(ranks) == 1 and max(constants, default=0) < min(ranks)
    same_rows = len({column.array.shape[1] for column in columns}) == 1 if aligned else False  # type: ignore[attr-defined]
    # Scalars take other paths than arrays do through powers and the like.
    scalars = min(ranks) == 1 and params["contiguous"]
    return params if params["operation"].elementwise and same_rows and not scalars else None


NUMPY = Primitive("numpy", _run, on_rows=_on_rows)


# Elementwise operations.

# Rounded correctly, or exact, so every loop that NumPy may choose agrees.
EXACT = frozenset(
    """absolute add bitwise_and bitwise_count bitwise_or bitwise_xor ceil copysign divide equal fabs floor
    floor_divide fmod gcd greater greater_equal invert isfinite isinf isnan lcm left_shift less less_equal
    logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive
    reciprocal remainder right_shift rint sign signbit sqrt square subtract trunc""".split()  # noqa: SIM905
)


def _aligned(operands: Sequence[Any]) -> list[Any]:
    """Operands that broadcast as they do for one element."""
    rank = max(operand.rank if isinstance(operand, Lifted) else np.ndim(operand) for operand in operands)
    return [
        operand.array[(slice(None), *[None] * (rank - operand.rank))]
        if isinstance(operand, Lifted)
        else operand
        for operand in operands
    ]


def _is_float(value: Any) -> bool:
    return np.result_type(value.array if isinstance(value, Lifted) else value).kind == "f"


def elementwise(name: str, function: Callable[..., Any]) -> Operation:
    """`function` is the ufunc of that name, or the operator that stands for it."""
    if name in EXACT:
        return Operation(name, function, lambda *operands: function(*_aligned(operands)), elementwise=True)

    def is_integer_power(*operands: Any) -> bool:
        return name == "power" and not any(map(_is_float, operands))

    def on_column(first: Any, *others: Any) -> Array | None:
        # Vector and scalar loops round differently. The same one is taken only for a contiguous operand
        # and constant scalars; and `**` on a scalar is not the ufunc at all.
        constant = all(not isinstance(other, Lifted) and np.ndim(other) == 0 for other in others)
        same_loop = constant and (first.rank > 0 or not others)
        return (
            function(*_aligned([first, *others])) if same_loop or is_integer_power(first, *others) else None
        )

    return Operation(
        name, function, on_column, False, True, lambda *operands: not is_integer_power(*operands)
    )


def in_place(name: str, function: Callable[..., Any]) -> Operation:
    """An operator such as `+=`, on a copy."""
    return elementwise(name, lambda target, other: function(target.copy(order="K"), other))


def _astype(value: Lifted, dtype: Any) -> Array | None:
    array, dtype = value.array, np.dtype(dtype)
    if dtype.kind not in REAL_KINDS:
        return None
    if array.dtype.kind == "f" and dtype.kind in "iu" and array.size:
        limits = np.iinfo(dtype)
        # What a float that does not fit becomes differs from one loop to another.
        if not (limits.min - 1 < float(array.min()) and float(array.max()) < limits.max + 1):
            raise OverflowError("a value does not fit the integer type")
    if not array.flags.c_contiguous:
        return array.astype(dtype)
    result = buffers.empty(array.shape, dtype)
    result[...] = array
    return result


def _clip(value: Any, low: Any, high: Any) -> Array | None:
    varying = isinstance(low, Lifted) or isinstance(high, Lifted) or np.ndim(low) or np.ndim(high)
    # With bounds that are arrays another loop is used, which treats -0.0 differently.
    floats = any(operand is not None and _is_float(operand) for operand in (value, low, high))
    return None if varying and floats else np.clip(*_aligned([value, low, high]))


ASTYPE = Operation("astype", lambda value, dtype: value.astype(dtype), _astype, elementwise=True)
CLIP = Operation("clip", np.clip, _clip, elementwise=True)
COPY = Operation(
    "copy", lambda value: value.copy(), lambda value: buffers.copy(value.array), elementwise=True
)
ROUND = Operation(
    "round", np.round, lambda value, decimals: np.round(value.array, decimals), elementwise=True
)
NAN_TO_NUM = Operation(
    "nan_to_num", np.nan_to_num, lambda value, **fills: np.nan_to_num(value.array, **fills), elementwise=True
)
DIGITIZE = Operation(
    "digitize", np.digitize, lambda value, **settings: np.digitize(value.array, **settings), elementwise=True
)
SEARCHSORTED = Operation(
    "searchsorted",
    lambda value, a, side: np.searchsorted(a, value, side),
    lambda value, a, side: np.searchsorted(a, value.array, side),
    elementwise=True,
)
WHERE = Operation("where", np.where, lambda *operands: np.where(*_aligned(operands)), elementwise=True)


# Shapes.


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    """An element's axes as the column's."""
    return tuple(each + 1 for each in (range(rank) if axis is None else normalize_axis_tuple(axis, rank)))


def _view(name: str, on_element: Callable[..., Any], on_column: Callable[..., Array | None]) -> Operation:
    return Operation(name, on_element, on_column, is_view=True)


def _reshaping(name: str, function: Callable[..., Any]) -> Operation:
    """An operation that changes the shape and leaves the values in their order."""

    def on_column(value: Lifted, **settings: Any) -> Array:
        array = value.array
        hollow = np.broadcast_to(np.empty((), bool), array.shape[1:])
        return array.reshape(len(array), *function(hollow, **settings).shape)

    return _view(name, function, on_column)


def _transpose(value: Lifted, axes: Any = None) -> Array:
    return value.array.transpose(
        0, *(_axes(None, value.rank)[::-1] if axes is None else _axes(axes, value.rank))
    )


def _index(value: Lifted, index: Any) -> Array | None:
    parts = index if type(index) is tuple else (index,)
    arrays = [part for part in parts if not isinstance(part, slice) and part is not None and part is not ...]
    simple = all(isinstance(part, int | np.integer) and type(part) is not bool for part in arrays)
    # Index arrays that stand apart send their axes to the front, ahead of the column's.
    return value.array[(slice(None), *parts)] if simple or (len(arrays) == 1 and np.ndim(arrays[0])) else None


def _pick(value: Lifted, index: Any) -> Array | None:
    if index.array.dtype.kind not in "iu":
        return None
    return value.array[np.arange(len(index.array)).reshape(-1, *[1] * index.rank), index.array]  # type: ignore[no-any-return]


def _joining(name: str, function: Callable[..., Any], adds_axis: bool) -> Operation:
    def on_column(*operands: Any, axis: int) -> Array | None:
        count = next(len(operand.array) for operand in operands if isinstance(operand, Lifted))
        arrays = [
            operand.array
            if isinstance(operand, Lifted)
            else np.broadcast_to(operand, (count, *np.shape(operand)))
            for operand in operands
        ]
        return function(arrays, normalize_axis_index(axis, arrays[0].ndim - 1 + adds_axis) + 1)  # type: ignore[no-any-return]

    return Operation(name, lambda *operands, axis: function(operands, axis), on_column)


def _pad(value: Lifted, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Array | None:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.ndim(constant_values):
        return None
    fill = {} if constant_values is None else {"constant_values": constant_values}
    widths = [(0, 0), *np.broadcast_to(pad_width, (value.rank, 2)).tolist()]
    return np.pad(value.array, widths, mode, **fill)  # type: ignore[call-overload, no-any-return]


RESHAPE = _reshaping("reshape", lambda value, shape: value.reshape(shape))
TRANSPOSE = _view("transpose", np.transpose, _transpose)
INDEX = _view("index", lambda value, index: value[index], _index)
PICK = _view("index", lambda value, index: value[index], _pick)
STACK, CONCATENATE = _joining("stack", np.stack, True), _joining("concatenate", np.concatenate, False)


# Reductions.

_LONGEST_PAIRWISE_SUM = 8192  # NumPy's buffer: longer runs are split where the loop's shape decides


def _reduction(name: str, sums: bool) -> Operation:
    function = getattr(np, name)

    def rounds(value: Any, dtype: Any = None, **settings: Any) -> bool:
        inexact = (
            _is_float(value) or name in ("std", "var") or (dtype is not None and np.dtype(dtype).kind == "f")
        )
        wide_mean = name == "mean" and (value.array if isinstance(value, Lifted) else value).itemsize > 4
        return sums and (inexact or wide_mean)

    def on_column(value: Lifted, axis: Any = None, keepdims: bool = False, **settings: Any) -> Array | None:
        array = value.array
        casts = settings.get("dtype") is not None or array.dtype not in (np.float32, np.float64)
        if not value.rank or (rounds(value, **settings) and (casts or array[0].size > _LONGEST_PAIRWISE_SUM)):
            return None
        if name.startswith("arg"):
            if axis is None:
                return None if keepdims else function(array.reshape(len(array), -1), 1)
            return function(array, _axes(axis, value.rank)[0], keepdims=keepdims)  # type: ignore[no-any-return]
        return function(array, axis=_axes(axis, value.rank), keepdims=keepdims, **settings)  # type: ignore[no-any-return]

    return Operation(name, function, on_column, minds_layout=rounds)


_REDUCTION_SETTINGS = ("axis", "keepdims", "dtype", "ddof")

# NumPy functions of one array and constant settings, with the settings that the column's form knows.
WITH_SETTINGS: dict[Callable[..., Any], tuple[Operation, tuple[str, ...]]] = {
    **{
        getattr(np, name): (_reduction(name, sums), _REDUCTION_SETTINGS)
        for sums, names in (
            (True, "sum prod mean std var"),
            (False, "min max amin amax any all argmin argmax"),
        )
        for name in names.split()
    },
    np.expand_dims: (_reshaping("expand_dims", np.expand_dims), ("axis",)),
    np.squeeze: (_reshaping("squeeze", np.squeeze), ("axis",)),
    np.ravel: (_reshaping("ravel", np.ravel), ()),
    np.nan_to_num: (NAN_TO_NUM, ("nan", "posinf", "neginf")),
    np.digitize: (DIGITIZE, ("bins", "right")),
    np.transpose: (TRANSPOSE, ("axes",)),
    np.pad: (Operation("pad", np.pad, _pad), ("pad_width", "mode", "constant_values")),
    np.flip: (_view("flip", np.flip, lambda v, axis=None: np.flip(v.array, _axes(axis, v.rank))), ("axis",)),
    np.fliplr: (_view("fliplr", np.fliplr, lambda value: value.array[:, :, ::-1]), ()),
    np.flipud: (_view("flipud", np.flipud, lambda value: value.array[:, ::-1]), ()),
    np.swapaxes: (
        _view(
            "swapaxes",
            np.swapaxes,
            lambda v, axis1, axis2: v.array.swapaxes(*_axes(axis1, v.rank), *_axes(axis2, v.rank)),
        ),
        ("axis1", "axis2"),
    ),
    np.moveaxis: (
        _view(
            "moveaxis",
            np.moveaxis,
            lambda v, source, destination: np.moveaxis(
                v.array, _axes(source, v.rank), _axes(destination, v.rank)
            ),
        ),
        ("source", "destination"),
    ),
}


def by_name(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """A call's first argument, and the others as keywords."""
    (_, first), *others = inspect.signature(function).bind(*args, **kwargs).arguments.items()
    settings = dict(others)
    extra = settings.pop("kwargs", {})
    return first, settings | extra

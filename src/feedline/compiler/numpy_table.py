"""The NumPy-to-torch table: each traced operation on tensors, with the dtype that NumPy would give.

An entry gives None for what torch would get wrong, and the caller then does that step on the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import normalize_axis_tuple

from feedline.core import ownership, tensors
from feedline.core.tensors import Tensor
from feedline.kernels.device.transfer import upload_array

# torch can store these, but hardly compute with them.
_SIGNED_TWINS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Call:
    """One operation on one element. At least one operand is a tensor."""

    def __init__(
        self, name: str, in_numpy: Callable[..., Any], operands: Sequence[Any], settings: dict[str, Any]
    ) -> None:
        self.name, self.in_numpy, self.operands, self.settings = name, in_numpy, operands, settings
        self.first: Tensor = operands[0]
        self.device = next(operand.device for operand in operands if ownership.is_tensor(operand))

    def run(self) -> Tensor | None:
        entry = TABLE.get(self.name)
        return None if entry is None else entry(self)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """Of the result: NumPy is asked, on operands of one item each."""
        with np.errstate(all="ignore"):
            small = [self._one_item(operand) for operand in self.operands]
            settings = {name: value for name, value in self.settings.items() if name != "ddof"}
            return self.in_numpy(*small, **settings).dtype  # type: ignore[no-any-return]

    @staticmethod
    def _one_item(operand: Any) -> Any:
        if operand is None or type(operand) in (bool, int, float):
            return operand
        return np.ones((1,) * np.ndim(operand), _dtype_of(operand))

    def hollow(self) -> np.ndarray[Any, Any]:
        """The result of a view, made from an array that holds no data."""
        return self.in_numpy(np.broadcast_to(False, tuple(self.first.shape)), **self.settings)  # type: ignore[no-any-return]

    def working(self, operand: Any, dtype: np.dtype[Any]) -> Tensor:
        """The operand as `dtype`, held in a type that torch computes with."""
        held = _held_as(dtype)
        if ownership.is_tensor(operand):
            return operand.to(tensors.torch_dtype(dtype)).to(held)
        with np.errstate(all="ignore"):
            array = np.asarray(operand).astype(dtype).astype(str(held).removeprefix("torch."))
        if array.ndim:
            return upload_array(array, self.device)
        return torch.full((), array.item(), dtype=held, device=self.device)

    def result(self, tensor: Tensor) -> Tensor:
        return tensor.to(tensors.torch_dtype(self.dtype))


Entry = Callable[[Call], Tensor | None]


def _dtype_of(operand: Any) -> np.dtype[Any]:
    return tensors.numpy_dtype(operand if ownership.is_tensor(operand) else np.asarray(operand))


def _held_as(dtype: np.dtype[Any]) -> Any:
    held = tensors.torch_dtype(dtype)
    return torch.int64 if held in _SIGNED_TWINS else torch.uint8 if held == torch.bool else held


def _is_huge(operand: Any) -> bool:
    """It may hold values that int64 cannot."""
    return abs(operand) >= 2**63 if type(operand) is int else _dtype_of(operand) == np.uint64


# Elementwise operations.

_COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
# Their bits are the same for signed and unsigned integers.
_WRAPPING = frozenset("add subtract multiply negative square bitwise_and bitwise_or bitwise_xor".split())  # noqa: SIM905


def _ufunc(function: Callable[..., Tensor], kinds: str = "biuf") -> Entry:
    def entry(call: Call) -> Tensor | None:
        given = [type(o) if type(o) in (int, float) else _dtype_of(o) for o in call.operands]
        *inputs, output = getattr(np, call.name).resolve_dtypes((*given, None))
        if inputs[0].kind not in kinds:
            return None
        if inputs[0].kind != "f" and call.name not in _WRAPPING:
            if any(map(_is_huge, call.operands)):
                return None
            if call.name in _COMPARISONS and int in given:  # the number may not fit the array's type
                inputs = [np.dtype(np.int64)] * 2
        result = function(*map(call.working, call.operands, inputs))
        return call.result(result.to(tensors.torch_dtype(output)))

    return entry


def _dividing(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def divide(left: Tensor, right: Tensor) -> Tensor:
        if left.is_floating_point():
            return function(left, right)
        return function(left, right + (right == 0)) * (right != 0)  # NumPy's integers give 0

    return divide


def _invert(call: Call) -> Tensor:
    return (
        call.first.logical_not()
        if call.dtype.kind == "b"
        else call.result(~call.working(call.first, call.dtype))
    )


def _power(call: Call) -> Tensor | None:
    # NumPy refuses negative powers of integers.
    unchecked = call.dtype.kind == "i" and ownership.is_tensor(call.operands[1])
    return None if unchecked else _ufunc(torch.pow)(call)


def _clip(call: Call) -> Tensor | None:
    if call.dtype == np.uint64:
        return None
    value, low, high = call.operands
    result = call.working(value, call.dtype)
    for bound, function in ((low, torch.maximum), (high, torch.minimum)):
        if type(bound) is int and call.dtype.kind in "iu":
            bound = min(max(bound, np.iinfo(call.dtype).min), np.iinfo(call.dtype).max)
        if bound is not None:
            result = function(result, call.working(bound, call.dtype))
    return call.result(result)


def _where(call: Call) -> Tensor:
    condition, *choices = call.operands
    chosen = call.working(condition, np.dtype(bool)).bool()
    return call.result(torch.where(chosen, *[call.working(choice, call.dtype) for choice in choices]))


def _round(call: Call) -> Tensor | None:
    decimals = call.settings["decimals"]
    if call.first.is_floating_point() and call.dtype != np.float16:
        return torch.round(call.first, decimals=decimals)
    return call.first if call.dtype.kind in "iu" and decimals >= 0 else None


def _nan_to_num(call: Call) -> Tensor | None:
    if any(np.ndim(fill) for fill in call.settings.values()):
        return None
    return torch.nan_to_num(call.first, **call.settings) if call.dtype.kind == "f" else call.first


def _bucket(call: Call, edges: Any, side: str) -> Tensor | None:
    edges = np.asarray(edges)
    dtype = np.result_type(edges, _dtype_of(call.first))
    if dtype.kind not in "iuf" or dtype == np.uint64 or not (edges[:-1] <= edges[1:]).all():
        return None
    return torch.searchsorted(
        call.working(edges, dtype), call.working(call.first, dtype).contiguous(), side=side
    )


def _astype(call: Call) -> Tensor | None:
    return call.result(call.first) if hasattr(torch, call.dtype.name) else None


# Moving values.


def _moving(function: Callable[[Call, Tensor], Tensor | None]) -> Entry:
    def entry(call: Call) -> Tensor | None:
        if not ownership.is_tensor(call.first):
            call.first = upload_array(call.first, call.device)
        dtype = call.first.dtype
        result = function(call, call.first.view(_SIGNED_TWINS.get(dtype, dtype)))
        return None if result is None else result.view(dtype)

    return entry


def _axes(call: Call, axis: Any) -> tuple[int, ...]:
    rank = call.first.ndim
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def _permuted(call: Call, value: Tensor) -> Tensor:
    # Axis i of this array has size i + 1, so the result's shape spells out the order.
    numbered = np.broadcast_to(False, range(1, value.ndim + 1))
    return value.permute([size - 1 for size in call.in_numpy(numbered, **call.settings).shape])


def _index(call: Call, value: Tensor) -> Tensor | None:
    if len(call.operands) == 2:
        return _pick(call, value, call.operands[1])
    index = call.settings["index"]
    parts = list(index) if type(index) is tuple else [index]
    others = [part for part in parts if not (isinstance(part, slice) or part is None or part is ...)]
    numbers = all(isinstance(part, int | np.integer) and type(part) is not bool for part in others)
    # With more than one index array, or one beside a number, torch puts the axes elsewhere.
    if not numbers and (len(others) > 1 or np.asarray(others[0]).dtype.kind not in "iu"):
        return None
    call.hollow()  # NumPy's IndexError, where a GPU would abort
    axis, named = 0, sum(part is not None and part is not ... for part in parts)
    for place, part in enumerate(parts):
        if isinstance(part, slice) and (part.step or 1) < 0:  # torch has no negative strides
            kept, last = range(value.shape[axis])[part], value.shape[axis] - 1
            value = value.flip(axis)
            parts[place] = slice(last - kept.start, last - kept.stop, -kept.step)
        elif isinstance(part, np.integer):
            parts[place] = int(part)
        elif isinstance(part, list | tuple | np.ndarray):
            parts[place] = upload_array(np.asarray(part, np.int64), call.device)
        axis += value.ndim - named if part is ... else part is not None
    return value[tuple(parts)]


def _pick(call: Call, value: Tensor, index: Any) -> Tensor | None:
    if _dtype_of(index).kind == "b":
        return value[call.working(index, np.dtype(bool)).bool()]
    index = call.working(index, np.dtype(np.int64))
    if ((index < -len(value)) | (index >= len(value))).any():
        return None  # NumPy's IndexError, where a GPU would abort
    return value[index]


def _pad(call: Call, value: Tensor) -> Tensor | None:
    mode, fill = call.settings.get("mode", "constant"), call.settings.get("constant_values", 0)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.ndim(fill):
        return None
    widths = np.broadcast_to(call.settings["pad_width"], (value.ndim, 2))
    if mode == "constant":
        stored = np.asarray(fill).astype(_dtype_of(call.first)).view(_dtype_of(value))
        result = value.new_full((np.array(value.shape) + widths.sum(axis=1)).tolist(), stored.item())
        result[tuple(slice(start, start + size) for start, size in zip(widths[:, 0], value.shape))] = value
        return result
    for axis, width in enumerate(widths):
        if width.any():
            sources = np.pad(np.arange(value.shape[axis]), width, mode)
            value = value.index_select(axis, upload_array(sources, call.device))
    return value


def _joining(function: Callable[..., Tensor]) -> Entry:
    def entry(call: Call) -> Tensor:
        parts = [call.working(operand, call.dtype) for operand in call.operands]
        return call.result(function(parts, call.settings["axis"]))

    return entry


# Reductions.


def _reduction(function: Callable[..., Tensor], in_result_type: bool = True) -> Entry:
    """`function(values, **settings)` reduces the last axis."""

    def entry(call: Call) -> Tensor | None:
        source = _dtype_of(call.first)
        if not call.first.numel() or (source == np.uint64 and call.name not in ("sum", "prod")):
            return None
        axes = _axes(call, call.settings.get("axis"))
        values = call.working(call.first, call.dtype if in_result_type else source)
        if values.dtype == torch.float16:
            values = values.float()
        shape = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
        kept = [axis for axis in range(values.ndim) if axis not in axes]
        rows = values.permute([*kept, *sorted(axes)]).reshape(*[shape[axis] for axis in kept], -1)
        result = function(rows, **({"correction": call.settings["ddof"]} if "ddof" in call.settings else {}))
        return call.result(result.reshape(shape) if call.settings.get("keepdims") else result)

    return entry


def _statistic(function: Callable[..., Tensor]) -> Entry:
    return lambda call: _reduction(function)(call) if call.dtype.kind == "f" else None


_SAME_NAME = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or
bitwise_xor ceil copysign cos cosh deg2rad divide exp exp2 expm1 floor fmax fmin gcd greater greater_equal
hypot isfinite isinf isnan lcm less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and
logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive rad2deg signbit sin
sinh sqrt square subtract tan tanh trunc"""

TABLE: dict[str, Entry] = {
    **{name: _ufunc(getattr(torch, name)) for name in _SAME_NAME.split()},
    "degrees": _ufunc(torch.rad2deg),
    "radians": _ufunc(torch.deg2rad),
    "equal": _ufunc(torch.eq),
    "fabs": _ufunc(torch.abs),
    "rint": _ufunc(torch.round),
    "reciprocal": _ufunc(torch.reciprocal, kinds="f"),
    "sign": _ufunc(lambda value: torch.where(value.isnan(), value, value.sign())),
    "left_shift": _ufunc(torch.bitwise_left_shift),
    "right_shift": _ufunc(torch.bitwise_right_shift),
    "floor_divide": _ufunc(_dividing(torch.floor_divide)),
    "remainder": _ufunc(_dividing(torch.remainder)),
    "fmod": _ufunc(_dividing(torch.fmod)),
    "power": _power,
    "invert": _invert,
    "clip": _clip,
    "where": _where,
    "round": _round,
    "nan_to_num": _nan_to_num,
    "searchsorted": lambda call: _bucket(call, call.settings["a"], call.settings["side"]),
    "digitize": lambda call: _bucket(
        call, call.settings["bins"], "left" if call.settings.get("right") else "right"
    ),
    "astype": _astype,
    "copy": lambda call: call.first,  # no step edits its operands
    **dict.fromkeys(
        ("reshape", "expand_dims", "squeeze", "ravel"),
        _moving(lambda call, value: value.reshape(call.hollow().shape)),
    ),
    **dict.fromkeys(("transpose", "swapaxes", "moveaxis"), _moving(_permuted)),
    "flip": _moving(lambda call, value: value.flip(_axes(call, call.settings.get("axis")))),
    "fliplr": _moving(lambda call, value: value.flip(1)),
    "flipud": _moving(lambda call, value: value.flip(0)),
    "index": _moving(_index),
    "pad": _moving(_pad),
    "stack": _joining(torch.stack),
    "concatenate": _joining(torch.cat),
    "sum": _reduction(lambda rows: rows.sum(-1)),
    "prod": _reduction(lambda rows: rows.prod(-1)),
    "mean": _statistic(lambda rows: rows.mean(-1)),
    "std": _statistic(lambda rows, correction=0: rows.std(-1, correction=correction)),
    "var": _statistic(lambda rows, correction=0: rows.var(-1, correction=correction)),
    **dict.fromkeys(("min", "amin"), _reduction(lambda rows: rows.amin(-1))),
    **dict.fromkeys(("max", "amax"), _reduction(lambda rows: rows.amax(-1))),
    "any": _reduction(lambda rows: rows.any(-1)),
    "all": _reduction(lambda rows: rows.all(-1)),
    "argmin": _reduction(lambda rows: rows.argmin(-1), in_result_type=False),
    "argmax": _reduction(lambda rows: rows.argmax(-1), in_result_type=False),
}

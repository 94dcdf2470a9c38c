"""What to read from an Example: the specs that users put in a `features` dict."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import Array, object_array

ValueType = type[bytes] | type[np.int64] | type[np.float32]

_VALUE_TYPES: dict[str, ValueType] = {
    "bytes": bytes,
    "string": bytes,
    "int64": np.int64,
    "float32": np.float32,
}


@dataclass(frozen=True, eq=False, init=False)
class Feature:
    """Base of the feature specs, which are immutable and compare by value."""

    dtype: ValueType

    def _set(self, **fields: Any) -> None:
        identity = (type(self), *map(_comparable, fields.values()))
        vars(self).update(fields, _identity=identity, _hash=hash(identity))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Feature) and vars(self)["_identity"] == vars(other)["_identity"]

    def __hash__(self) -> int:
        return self._hash  # type: ignore[attr-defined, no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        # Built anew, since a hash does not carry over to another process.
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return functools.partial(type(self), **fields), ()


@dataclass(frozen=True, eq=False, init=False)
class FixedLenFeature(Feature):
    """A feature with as many values as `shape` holds. Without a default, every record must have it."""

    shape: tuple[int, ...]
    default_value: Any

    def __init__(self, shape: int | Iterable[int], dtype: Any, default_value: Any = None) -> None:
        shape, dtype = _shape(shape), _value_type(dtype)
        self._set(shape=shape, dtype=dtype, default_value=_default(default_value, shape, dtype))


@dataclass(frozen=True, eq=False, init=False)
class VarLenFeature(Feature):
    """A feature with any number of values, read as a 1-D array. It is empty where the feature is missing."""

    def __init__(self, dtype: Any) -> None:
        self._set(dtype=_value_type(dtype))


@dataclass(frozen=True, eq=False, init=False)
class FixedLenSequenceFeature(Feature):
    """Any number of steps that each have `shape`. In a batch, `default_value` pads the shorter sequences.

    With `allow_missing`, a record without the feature has no steps.
    """

    shape: tuple[int, ...]
    allow_missing: bool
    default_value: Any

    def __init__(
        self, shape: int | Iterable[int], dtype: Any, allow_missing: bool = False, default_value: Any = None
    ) -> None:
        dtype = _value_type(dtype)
        self._set(
            shape=_shape(shape),
            dtype=dtype,
            allow_missing=bool(allow_missing),
            default_value=_default(default_value, (), dtype),
        )


def dtype_named(dtype: Any) -> np.dtype[Any] | None:
    """The dtype that NumPy or TensorFlow means by `dtype`, or None."""
    try:
        return None if dtype is None else np.dtype(_name_or_self(dtype))
    except TypeError:
        return None


def _name_or_self(dtype: Any) -> Any:
    name = None if isinstance(dtype, np.dtype) else getattr(dtype, "name", None)
    return name if isinstance(name, str) else dtype


def _value_type(dtype: Any) -> ValueType:
    if dtype is bytes or dtype is np.int64 or dtype is np.float32:
        return dtype
    known = dtype_named(dtype)
    name = str(_name_or_self(dtype)) if known is None else known.name
    if name not in _VALUE_TYPES:
        raise TypeError(
            f"an Example holds bytes, np.int64 or np.float32, not {dtype!r}; "
            "convert after parsing, with .astype, .decode or fl.io.decode_raw"
        )
    return _VALUE_TYPES[name]


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    try:
        sizes = tuple(map(operator.index, sizes))
        if min(sizes, default=1) > 0 and math.prod(sizes) < 1 << 31:
            return sizes
    except TypeError:
        pass
    raise ValueError(
        f"a feature's shape is a list of positive integers that fits a record, not {shape!r}; "
        "for a length that varies, use VarLenFeature or FixedLenSequenceFeature"
    )


def _default(value: Any, shape: tuple[int, ...], dtype: ValueType) -> Any:
    """A scalar, or a read-only copy in `shape`."""
    if value is None:
        return None
    values = _converted(value, dtype)
    if values is None:
        raise TypeError(f"default_value {value!r} does not fit the dtype {dtype.__name__}")
    if values.size == math.prod(shape):
        values = values.reshape(shape)
    elif values.ndim:
        raise ValueError(f"default_value has shape {values.shape}, which does not fit {shape}")
    return np.broadcast_to(values, shape)[()]


def _converted(value: Any, dtype: ValueType) -> Array | None:
    if dtype is bytes:
        given = np.array(value, object)
        if not all(isinstance(item, bytes | str) for item in given.flat):
            return None
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in given.flat]
        return object_array(items).reshape(given.shape)
    given = np.asarray(value)
    if given.dtype.kind not in "biuf":
        return None
    with np.errstate(invalid="ignore"):
        values: Array = given.astype(dtype)
    return values if dtype is np.float32 or np.array_equal(values, given) else None


def _comparable(value: Any) -> Hashable:
    # Numbers compare by their bits: NaN is a usual default, and 0.0 is not -0.0.
    if isinstance(value, np.ndarray | np.generic):
        return tuple(value.flat) if value.dtype.hasobject else value.tobytes()
    return value  # type: ignore[no-any-return]

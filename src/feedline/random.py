"""Random numbers that are keyed to the element, so that they do not depend on who computes it, or when.

Inside a pipeline each call draws anew for each element and each pass. Outside, pass `seed=` for numbers
that repeat.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline.core import buffers
from feedline.core import keys as hashing
from feedline.core.arguments import whole_number
from feedline.core.columns import Array, Column, Dense, Objects, column_of
from feedline.core.draws import Draws
from feedline.core.keys import Keys
from feedline.core.primitive import Primitive, Traced

__all__ = ["bernoulli", "generator", "integers", "normal", "uniform"]

Size = int | Sequence[int] | None
# A draw takes a dozen passes over 64-bit values, which then stay in the CPU's cache.
_VALUES_AT_ONCE = 1 << 15


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Size = None,
    dtype: DTypeLike = np.float32,
    *,
    seed: int | None = None,
) -> Any:
    """Floats from `low` up to, but without, `high`."""
    return _UNIFORM(*_values(low, high), size=_shape(size), dtype=_dtype(dtype, "f"), seed=seed)


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Size = None,
    dtype: DTypeLike = np.float32,
    *,
    seed: int | None = None,
) -> Any:
    """Floats from the normal distribution with mean `loc` and standard deviation `scale`."""
    return _NORMAL(*_values(loc, scale), size=_shape(size), dtype=_dtype(dtype, "f"), seed=seed)


def integers(
    low: Any, high: Any = None, size: Size = None, dtype: DTypeLike = np.int64, *, seed: int | None = None
) -> Any:
    """Integers from `low` up to, but without, `high`; with one argument, from 0 up to that."""
    low, high = (0, low) if high is None else (low, high)
    return _INTEGERS(*_values(low, high), size=_shape(size), dtype=_dtype(dtype, "iu"), seed=seed)


def bernoulli(p: Any = 0.5, size: Size = None, *, seed: int | None = None) -> Any:
    """True with probability `p`."""
    return _BERNOULLI(*_values(p), size=_shape(size), dtype=np.dtype(bool), seed=seed)


def generator(*, seed: int | None = None) -> np.random.Generator:
    """A NumPy generator of this element's own, for any other distribution or to pass to a library."""
    return _GENERATOR(seed=seed)  # type: ignore[no-any-return]


def _values(*values: Any) -> list[Any]:
    return [value if isinstance(value, Traced) else np.asarray(value)[()] for value in values]


def _shape(size: Size) -> tuple[int, ...] | None:
    if size is None:
        return None
    return tuple(whole_number("size", axis, 0) for axis in (size if isinstance(size, Sequence) else [size]))


def _dtype(dtype: DTypeLike, kinds: str) -> np.dtype[Any]:
    if (result := np.dtype(dtype)).kind not in kinds:
        raise TypeError(f"dtype must be {'a float' if kinds == 'f' else 'an integer'} type, not {result}")
    return result


def _distribution(name: str, sample: Callable[..., Array]) -> Primitive:
    """`sample(bits, dtype, *parameters)` gives a value for each 64 random bits."""

    def run(*columns: Column, size: tuple[int, ...] | None, dtype: np.dtype[Any], draws: Draws) -> Column:
        keys = draws.per_element()
        arrays = [column.array for column in columns if isinstance(column, Dense)]
        if len(arrays) == len(columns):
            return Dense(draw(keys, arrays, size, dtype))
        rows = zip(*[column.rows() for column in columns])
        parameters = [[np.asarray(value)[None] for value in row] for row in rows]
        return column_of([draw(key, own, size, dtype)[0] for key, own in zip(keys[:, None], parameters)])

    def draw(
        keys: Keys, parameters: list[Array], size: tuple[int, ...] | None, dtype: np.dtype[Any]
    ) -> Array:
        if any(parameter.dtype.kind not in "biuf" for parameter in parameters):
            raise TypeError(f"the parameters of {name} must be numbers")
        shape = np.broadcast_shapes(*[parameter.shape[1:] for parameter in parameters], size or ())
        if size is not None and shape != size:
            raise ValueError(f"the parameters of {name} do not fit size={size}")
        aligned = [p.reshape(len(p), *[1] * (len(shape) + 1 - p.ndim), *p.shape[1:]) for p in parameters]
        size_each, result = math.prod(shape), buffers.empty((len(keys), *shape), dtype)
        step = max(1, _VALUES_AT_ONCE // max(1, size_each))
        for start in range(0, len(keys), step):
            rows = slice(start, start + step)
            bits = hashing.spread(keys[rows], size_each).reshape(result[rows].shape)
            result[rows] = sample(bits, dtype, *[parameter[rows] for parameter in aligned])
        return result

    return Primitive(name, run, random=True)


def _uniform(bits: Keys, dtype: np.dtype[Any], low: Array, high: Array) -> Array:
    if not (low <= high).all() or not np.isfinite(width := high.astype(np.float64) - low).all():
        raise ValueError("uniform needs finite bounds with low <= high")
    values: Array = (low + width * hashing.unit(bits)).astype(dtype)
    # Rounding can reach the upper bound.
    np.minimum(values, np.nextafter(high.astype(dtype), low.astype(dtype)), out=values)
    return values


def _normal(bits: Keys, dtype: np.dtype[Any], loc: Array, scale: Array) -> Array:
    if not (scale >= 0).all():
        raise ValueError("the scale of normal must not be negative")
    # Box and Muller's transform.
    radius = np.sqrt(-2 * np.log(1 - hashing.unit(bits)))
    angle = (hashing.unit(hashing.mix(1, bits)) * (2 * np.pi)).astype(np.result_type(dtype, np.float32))
    return (loc + scale * radius * np.cos(angle)).astype(dtype)  # type: ignore[no-any-return]


def _integers(bits: Keys, dtype: np.dtype[Any], low: Array, high: Array) -> Array:
    if low.dtype.kind == "f" or high.dtype.kind == "f":
        raise TypeError("the bounds of integers must be integers")
    if not (low < high).all():
        raise ValueError("integers needs low < high")
    if low.size and (int(low.min()) < np.iinfo(dtype).min or int(high.max()) - 1 > np.iinfo(dtype).max):
        raise ValueError(f"the bounds of integers do not fit {dtype}")
    start = low.astype(np.uint64)
    width = high.astype(np.uint64) - start
    # Values in the last, incomplete run of `width` would favour small results, so they are drawn again.
    while (again := bits - bits % width > ~(width - np.uint64(1))).any():
        bits = np.where(again, hashing.mix(1, bits), bits)
    return (start + bits % width).astype(dtype)


def _bernoulli(bits: Keys, dtype: np.dtype[Any], p: Array) -> Array:
    if not ((p >= 0) & (p <= 1)).all():
        raise ValueError("p must be between 0 and 1")
    return hashing.unit(bits) < p


def _generators(draws: Draws) -> Column:
    return Objects([np.random.default_rng(key) for key in draws.per_element().tolist()])


_UNIFORM, _NORMAL = _distribution("uniform", _uniform), _distribution("normal", _normal)
_INTEGERS, _BERNOULLI = _distribution("integers", _integers), _distribution("bernoulli", _bernoulli)
_GENERATOR = Primitive("generator", _generators, random=True)

"""`TensorSpec`: the shape and dtype of one leaf of an element."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import ownership, tree


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A NumPy dtype from NumPy's or TensorFlow's spelling. Bytes and text are `object`."""
    result = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    return np.dtype(object) if result.kind in "SU" else result


@dataclass(frozen=True, init=False)
class TensorSpec(ownership.Unchanging):
    """None in `shape` is an axis of any size; None for `shape` is any shape."""

    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]

    def __init__(
        self, shape: Iterable[int | None] | int | None, dtype: Any = np.float32, name: str | None = None
    ):
        sizes = (shape,) if isinstance(shape, int) else shape
        known = None if sizes is None else tuple(None if size is None else int(size) for size in sizes)
        object.__setattr__(self, "shape", known)
        object.__setattr__(self, "dtype", as_dtype(dtype))

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            want in (None, size) for want, size in zip(self.shape, shape)
        )


def conform(value: Any, signature: tree.Tree) -> Any:
    """The value with the nesting and dtypes of `signature`, or an error if it does not fit."""
    if tree.is_branch(signature):
        if isinstance(signature, dict):
            fits = isinstance(value, dict) and value.keys() == signature.keys()
            children = [value[name] for name in signature] if fits else []
        else:
            fits, children = isinstance(value, tuple | list) and len(value) == len(signature), value
        if not fits:
            raise TypeError(f"the element does not nest as output_signature does: {signature}")
        return tree.rebuild(
            signature, [conform(c, spec) for c, spec in zip(children, tree.children(signature))]
        )
    array = np.asarray(value, object if signature.dtype.hasobject else None)
    if array.dtype != signature.dtype:
        with np.errstate(invalid="ignore"):
            given, array = array, array.astype(signature.dtype)
        if signature.dtype.kind in "biu" and not np.array_equal(given, array):
            raise ValueError(f"the element holds values that {signature.dtype} cannot: {value!r}")
    if not signature.fits(array.shape):
        raise ValueError(
            f"the element has shape {array.shape}, where output_signature says {signature.shape}"
        )
    return array if array.ndim else array[()]


def signature_of(signature: Any, dtypes: Any = None, shapes: Any = None) -> Any:
    """Nested `TensorSpec`s from ours or TensorFlow's, or from dtypes and shapes that nest alike."""
    signature, dtypes = (tuple(each) if isinstance(each, list) else each for each in (signature, dtypes))
    if signature is not None:
        if dtypes is not None or shapes is not None:
            raise TypeError("pass either output_signature, or output_types and output_shapes")
        return tree.map_leaves(_as_spec, signature)
    if dtypes is None or not tree.is_branch(dtypes):
        return None if dtypes is None else TensorSpec(shapes, dtypes)
    names = dtypes if isinstance(dtypes, dict) else range(len(dtypes))
    return tree.rebuild(dtypes, [signature_of(None, dtypes[name], shapes and shapes[name]) for name in names])


def _as_spec(spec: Any) -> TensorSpec:
    if not hasattr(spec, "shape") or not hasattr(spec, "dtype"):
        raise TypeError(f"output_signature must hold TensorSpecs, not {spec!r}")
    return TensorSpec(None if getattr(spec.shape, "rank", 0) is None else spec.shape, spec.dtype)

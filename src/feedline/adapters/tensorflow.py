"""`to_tf`: a `tf.data.Dataset` that makes a pass over the dataset for each of its iterators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.adapters.loader import DatasetLike, uncounted_pass
from feedline.core import tensors, tree
from feedline.core.spec import TensorSpec


def tf_dataset(dataset: DatasetLike, signature: Any = None) -> tf.data.Dataset:
    dataset = dataset.to_host()
    signature = signature_of(dataset) if signature is None else signature

    def elements() -> Iterator[Any]:
        with iter(dataset) as iterator:
            for element in iterator:
                yield _converted(element, signature)

    result = tf.data.Dataset.from_generator(elements, output_signature=signature)
    count = int(dataset.cardinality())
    if count == tf.data.UNKNOWN_CARDINALITY:
        return result
    return result.apply(tf.data.experimental.assert_cardinality(count))


def signature_of(dataset: DatasetLike) -> Any:
    specs = dataset.element_spec
    examples: list[Any] = [None] * len(tree.leaves(specs))
    if any(spec.dtype == object for spec in tree.leaves(specs)):
        with uncounted_pass(dataset) as elements:
            for element in elements:
                examples = tree.leaves(element)
                break
    return tree.with_leaves(specs, map(_tf_spec, tree.leaves(specs), examples))


def _tf_spec(spec: TensorSpec, example: Any) -> Any:
    if spec.dtype != object:
        if spec.dtype.kind in "mM":
            raise TypeError(f"TensorFlow has no {spec.dtype}: turn it into numbers in a map")
        return tf.TensorSpec(spec.shape, spec.dtype.newbyteorder("="))
    item = next(np.asarray(example, object).flat, b"") if example is not None else b""
    if isinstance(item, bytes | str):
        return tf.TensorSpec(spec.shape, tf.string)
    if isinstance(item, np.ndarray) and spec.shape is not None and len(spec.shape) == 1:
        dtype = tf.string if item.dtype == object else item.dtype
        return tf.RaggedTensorSpec([spec.shape[0], *[None] * item.ndim], dtype, item.ndim)
    raise TypeError(f"TensorFlow cannot hold a {type(item).__name__}: turn it into an array in a map")


def _converted(value: Any, spec: Any) -> Any:
    if isinstance(spec, dict) and isinstance(value, dict) and spec.keys() == value.keys():
        return tree.rebuild(spec, [_converted(value[name], spec[name]) for name in spec])
    if isinstance(spec, tuple) and isinstance(value, tuple) and len(spec) == len(value):
        return tree.rebuild(spec, map(_converted, value, spec))
    if isinstance(spec, tf.RaggedTensorSpec):
        return _ragged(list(value))
    if not isinstance(spec, tf.TensorSpec):
        return value  # it nests differently, which TensorFlow reports
    value = tensors.on_host(value)
    if spec.dtype != tf.string:
        value = tensors.plain_array(value)
        # TensorFlow would cast 0.5 to 0.
        if not np.can_cast(value.dtype, spec.dtype.as_numpy_dtype, "same_kind"):
            raise TypeError(_differs(f"dtype {value.dtype}", spec))
        _require_fit(value, spec)
    if not spec.shape.is_compatible_with(np.shape(value)):
        raise ValueError(_differs(f"shape {np.shape(value)}", spec))
    return value


def _require_fit(array: Any, spec: Any) -> None:
    """TensorFlow would wrap an integer that is too large for the spec's dtype."""
    if not (spec.dtype.is_integer and array.size) or np.can_cast(array.dtype, spec.dtype.as_numpy_dtype):
        return
    low, high = int(array.min()), int(array.max())
    if low < int(spec.dtype.min) or high > int(spec.dtype.max):
        raise OverflowError(_differs(f"values from {low} to {high}", spec))


def _differs(what: str, spec: Any) -> str:
    return (
        f"an element has {what}, where {spec} was expected. The spec is taken from the first elements "
        "unless you pass output_signature=, with None for each axis that varies"
    )


def _ragged(rows: list[Any]) -> Any:
    """Every axis of the rows may vary."""
    shapes = np.array([row.shape for row in rows], np.int64)
    lengths = [np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)) for axis in range(shapes.shape[1])]
    values = np.concatenate([row.reshape(-1) for row in rows])
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)

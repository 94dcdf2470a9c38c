"""`element_spec`. Functions are not traced for their shapes, so what is not declared comes from a sample."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.compiler.bind import bind
from feedline.core import ownership, tensors, tree
from feedline.core.columns import Dense
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.core.spec import TensorSpec
from feedline.ops.batch import Batch, CyclingBatch, Unbatch
from feedline.ops.filter import Filter, TakeWhile
from feedline.ops.group import Buckets
from feedline.ops.interleave import Interleave
from feedline.ops.rows import Rows
from feedline.ops.stacking import Padder, Stacker, as_array
from feedline.runtime.cursor import first_row
from feedline.runtime.iterator import DatasetIterator
from feedline.sources.generator import Generator
from feedline.sources.numbers import Range

_MOST_SAMPLED, _SAMPLING_SECONDS = 64, 0.2


def element_spec(root: Node, options: Options) -> Any:
    if "spec" not in root.notes:
        spec = _derived(root, lambda _: None) or _sampled(root, options)
        spec = spec or _derived(root, lambda node: _sampled(node, options))
        if spec is None:
            raise ValueError("the dataset is empty, so there is no element to take a spec from")
        root.notes["spec"] = spec
    return root.notes["spec"]


def _derived(node: Node, otherwise: Callable[[Node], Any]) -> Any:
    """The spec as far as it follows from the operators, or None."""
    if node.keeps_values:
        return _derived(node.inputs[0], otherwise)
    if isinstance(node, Filter | TakeWhile):
        return _derived(node.input.inputs[0], otherwise)
    if isinstance(node, Generator) and node.signature is not None:
        return node.signature
    if isinstance(node, Range):
        return TensorSpec((), node.dtype)
    if isinstance(node, Rows) and all(isinstance(column, Dense) for column in tree.leaves(node.data)):
        return tree.map_leaves(lambda c: TensorSpec(c.array.shape[1:], c.array.dtype), node.data)
    if isinstance(node, Batch) and type(node.stacker) is Stacker:
        size, rows = node.size if node.drop_remainder else None, _derived(node.input, otherwise)
        return rows and tree.map_leaves(
            lambda spec: TensorSpec(None if spec.shape is None else (size, *spec.shape), spec.dtype), rows
        )
    return otherwise(node)


def _sampled(root: Node, options: Options) -> Any:
    elements: list[Any] = []
    errors, deadline = [], None
    with DatasetIterator(root, options, counts_as_pass=False) as iterator:
        for _ in range(_MOST_SAMPLED):
            try:
                elements.append(tree.map_leaves(_spec_of, next(iterator)))
            except StopIteration:
                break
            except Exception as error:
                errors.append(error)
            deadline = deadline or time.monotonic() + _SAMPLING_SECONDS
            if len(elements) + len(errors) > 1 and time.monotonic() > deadline:
                break
    if not elements:
        if errors:
            raise errors[0]
        return None
    axes = _open_axes(root, options)
    return tree.with_leaves(elements[0], [_common(specs, axes) for specs in zip(*map(tree.leaves, elements))])


def _spec_of(value: Any) -> TensorSpec:
    if ownership.is_tensor(value):
        return TensorSpec(value.shape, tensors.numpy_dtype(value))
    try:
        array = as_array(value)
    except (TypeError, ValueError):
        return TensorSpec((), object)
    return TensorSpec(array.shape, array.dtype)


def _common(specs: tuple[TensorSpec, ...], open_axes: set[int]) -> TensorSpec:
    shapes = {spec.shape or () for spec in specs}
    # An empty list says nothing about the dtype.
    dtype = np.result_type(*{spec.dtype for spec in specs if all(spec.shape or ())} or {specs[0].dtype})
    if len(set(map(len, shapes))) > 1:
        return TensorSpec(None, dtype)
    sizes = enumerate(map(set, zip(*shapes)))
    return TensorSpec(
        [None if len(seen) > 1 or axis in open_axes else min(seen) for axis, seen in sizes], dtype
    )


def _open_axes(node: Node, options: Options) -> set[int]:
    """Axes that may be alike in the first elements, but that batching can make differ in later ones."""
    if isinstance(node, Interleave):
        element = first_row(bind(node.input, options).node, options)
        inner = element and node.datasets(element, 0)[0]
        return _open_axes(inner, options) if isinstance(inner, Node) else set()
    above = {axis for source in node.inputs for axis in _open_axes(source, options)}
    if isinstance(node, Unbatch):
        return {axis - 1 for axis in above if axis}
    if not isinstance(node, Batch | Buckets | CyclingBatch):
        return above
    stacker = getattr(node, "stacker", None)
    if isinstance(stacker, Padder):
        above = _padded_axes(stacker.shapes)
    first = set() if isinstance(node, Batch) and node.drop_remainder else {0}
    return first | {axis + 1 for axis in above}


def _padded_axes(shapes: Any) -> set[int]:
    """The axes that some shape in `padded_shapes` leaves open."""
    if not isinstance(shapes, Iterable):
        return {0} if shapes in (None, -1) else set()
    items = list(shapes.values() if isinstance(shapes, dict) else shapes)
    if any(isinstance(item, Iterable) for item in items):
        return {axis for item in items for axis in _padded_axes(item)}
    return {axis for axis, size in enumerate(items) if size in (None, -1)}

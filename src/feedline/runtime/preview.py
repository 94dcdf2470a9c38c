"""Looks at a pipeline without counting as a pass over it."""

from __future__ import annotations

import itertools
import time
from typing import Any

import numpy as np

from feedline.compiler.bind import bind
from feedline.compiler.stages import Stage
from feedline.core import ownership, tree
from feedline.core.counters import Meter
from feedline.core.node import Node, Pipeline
from feedline.core.options import Options
from feedline.core.spec import TensorSpec
from feedline.ops.batch import Batch, CyclingBatch
from feedline.ops.group import Buckets
from feedline.ops.rank import Share
from feedline.ops.stacking import Padder, Stacker, as_array
from feedline.runtime.cursor import first_row, plan_for
from feedline.runtime.iterator import DatasetIterator
from feedline.runtime.local import expected_placement
from feedline.runtime.session import Session
from feedline.sources.generator import Generator

_MOST_SAMPLED, _SAMPLING_SECONDS = 64, 0.2


def preview(root: Node, options: Options) -> Node:
    """The plan, with its functions traced as far as that can be done without running unproved code."""
    planned = plan_for(bind(root, options).node, Session(options, Meter()))
    waiting = [planned]
    while waiting:
        node = waiting.pop()
        if node.pure:
            first_row(node, options)
        else:
            waiting += node.inputs
    for node in planned.walk():
        if (
            isinstance(node, Stage)
            and node.pool is None
            and node.work.steps
            and "placement" not in node.notes
        ):
            node.notes["placement"] = expected_placement(node)
    return planned


def element_spec(root: Node, options: Options) -> Any:
    if "spec" not in root.notes:
        root.notes["spec"] = _declared(root) or _sampled(root, options)
    return root.notes["spec"]


def _declared(node: Node) -> Any:
    if isinstance(node, Generator):
        return node.signature
    if isinstance(node, Batch) and type(node.stacker) is Stacker and (rows := _declared(node.input)):
        size = node.size if node.drop_remainder else None
        return tree.map_leaves(
            lambda spec: TensorSpec(None if spec.shape is None else (size, *spec.shape), spec.dtype), rows
        )
    return _declared(node.inputs[0]) if node.keeps_values else None


def _sampled(root: Node, options: Options) -> Any:
    elements, deadline = [], None
    with DatasetIterator(root, options, counts_as_pass=False) as iterator:
        for element in itertools.islice(iterator, _MOST_SAMPLED):
            elements.append(tree.map_leaves(_spec_of, element))
            deadline = deadline or time.monotonic() + _SAMPLING_SECONDS
            if len(elements) > 1 and time.monotonic() > deadline:
                break
    if not elements:
        raise ValueError("the dataset is empty, so there is no element to take a spec from")
    specs = [_common(specs) for specs in zip(*map(tree.leaves, elements))]
    return tree.with_leaves(elements[0], [_loosened(spec, root) for spec in specs])


def _spec_of(value: Any) -> TensorSpec:
    if ownership.is_tensor(value):
        return TensorSpec(value.shape, str(value.dtype).removeprefix("torch.").replace("bfloat16", "float32"))
    if isinstance(value, Pipeline):
        return TensorSpec((), object)
    try:
        array = as_array(value)
    except (TypeError, ValueError):
        return TensorSpec((), object)
    return TensorSpec(array.shape, array.dtype)


def _common(specs: tuple[TensorSpec, ...]) -> TensorSpec:
    shapes = {spec.shape or () for spec in specs}
    dtype = np.result_type(*{spec.dtype for spec in specs})
    if len(set(map(len, shapes))) > 1:
        return TensorSpec(None, dtype)
    return TensorSpec([sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes)], dtype)


def _loosened(spec: TensorSpec, node: Node) -> TensorSpec:
    """Axes that are alike in the first elements, but that batching may make differ in later ones."""
    while node.keeps_rows or node.keeps_values:
        node = node.inputs[0]
    if not spec.shape or not isinstance(node, Batch | Buckets | CyclingBatch | Share):
        return spec
    shape = list(spec.shape)
    if not (isinstance(node, Batch) and node.drop_remainder):
        shape[0] = None
    stacker = getattr(node, "stacker", None)
    if isinstance(stacker, Padder) and stacker.shapes is None and not isinstance(node, Share):
        shape[1:2] = [None] * len(shape[1:2])
    return TensorSpec(shape, spec.dtype)

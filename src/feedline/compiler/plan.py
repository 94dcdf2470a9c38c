"""From a bound pipeline to the plan that runs."""

from __future__ import annotations

import functools
from collections.abc import Callable

from feedline.compiler import offload, rules
from feedline.compiler.bind import bind_inner
from feedline.compiler.ranks import FirstRow, compute_own_rows
from feedline.compiler.remember import remember_costly_work
from feedline.compiler.stages import in_stages
from feedline.core.draws import Seed
from feedline.core.node import Node, rewrite
from feedline.core.options import Options
from feedline.ops.batch import Batch
from feedline.ops.rows import Rows
from feedline.ops.slice import Slice
from feedline.ops.transfer import ToDevice

_INNER_PATIENCE = 16


def plan(
    bound: Node, options: Options, first_row: FirstRow, memo_budget: int = 0, is_inner: bool = False
) -> Node:
    if _is_one_arranged_element(bound):
        return bound
    uses_device = any(isinstance(node, ToDevice) for node in bound.walk())
    if uses_device:
        bound = rewrite(bound, offload.lower)
    if options.debug:
        return bound
    node = remember_costly_work(bound, memo_budget, first_row) if memo_budget else bound
    rules_in_order: tuple[Callable[[Node], Node | None], ...] = (
        lambda node: node.before_rules(),
        rules.pick_before_computing,
        functools.partial(compute_own_rows, first_row=first_row),
        functools.partial(rules.fuse, patience=_INNER_PATIENCE * is_inner),
        *[offload.cross_narrow] * uses_device,
        rules.shuffle_positions,
        lambda node: node.after_rules(),
    )
    for rule in rules_in_order:
        node = rewrite(node, rule)
    return in_stages(offload.offload(node) if uses_device else node, hands_over=not is_inner)


def _is_one_arranged_element(node: Node) -> bool:
    """There is then nothing to compile and nothing to read ahead, and planning would be most of the cost."""
    return all(type(each) in (Rows, Batch, Slice) for each in node.walk()) and node.length() == 1


def plan_inner(node: Node, options: Options, seed: Seed) -> Node:
    """For a dataset that a function returned."""
    if not node.inputs and node.dice is None:
        return node.bound(options)
    return plan(bind_inner(node, options, seed), options, lambda node: None, is_inner=True)

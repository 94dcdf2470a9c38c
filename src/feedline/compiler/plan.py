"""From a bound pipeline to the plan that runs."""

from __future__ import annotations

from feedline.compiler.bind import bind_inner
from feedline.compiler.stages import in_stages
from feedline.core.draws import Seed
from feedline.core.node import Node
from feedline.core.options import Options


def plan(bound: Node, options: Options, hands_over: bool = True) -> Node:
    if options.debug:
        return bound
    return in_stages(bound, hands_over)


def plan_inner(node: Node, options: Options, seed: Seed) -> Node:
    """For a dataset that a function returned."""
    if not node.inputs and node.dice is None:
        return node.bound(options)
    return plan(bind_inner(node, options, seed), options, hands_over=False)

"""Looks at a pipeline without counting as a pass over it."""

from __future__ import annotations

from feedline.compiler.bind import bind
from feedline.compiler.stages import Stage
from feedline.core.counters import Meter
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.runtime.cursor import first_row, plan_for
from feedline.runtime.local import expected_placement
from feedline.runtime.session import Session


def preview(root: Node, options: Options) -> Node:
    """The plan, with its functions traced as far as that can be done without running unproved code."""
    planned = plan_for(bind(root, options).node, Session(options, Meter()))
    waiting = [planned]
    while waiting:
        node = waiting.pop()
        if node.pure:
            first_row(node, options.merge(Options(debug=True)))  # which keeps it off a cluster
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

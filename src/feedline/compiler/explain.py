"""The plan as text."""

from __future__ import annotations

from feedline.core.node import Node
from feedline.core.options import Options


def explain(plan: Node, options: Options) -> str:
    return "\n".join(node.label() for node in plan.walk())

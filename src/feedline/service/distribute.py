"""The node of `distribute`. Its rules are imported when a pipeline is planned, and Ray when it runs."""

from __future__ import annotations

from dataclasses import field

from feedline.core.node import Node, node_class, rewrite
from feedline.core.options import AUTOTUNE, Options
from feedline.ops.interleave import Interleave
from feedline.ops.map import Map
from feedline.ops.prefetch import Prefetch
from feedline.service.settings import Cluster, parse_address


@node_class
class Distribute(Prefetch):
    """As with `prefetch`, the stream is the same without it, so rules move other operators across it."""

    cluster: Cluster = field(kw_only=True)
    is_planned: bool = field(default=False, kw_only=True)

    name = "distribute"

    def arguments(self) -> str:
        return repr(self.cluster.address)

    def bound(self, options: Options) -> Node:
        return self.input if options.debug else self.with_inputs([rewrite(self.input, _independent)])

    @property
    def indexable(self) -> bool:
        return False

    def why_not_indexable(self) -> str:
        return "hands its elements over in order; write this above distribute()"

    @property
    def seekable(self) -> bool:
        # Binding has to see the pipeline as it would be without this node.
        return not self.is_planned and self.input.seekable

    def before_rules(self) -> Node:
        from feedline.service.rules import read_on_workers

        return self.changed(input=read_on_workers(self.input, self.cluster), is_planned=True)

    def after_rules(self) -> Node:
        from feedline.service.rules import in_remote_stages

        return in_remote_stages(self.input, self)


def stays_home(node: Node) -> bool:
    if not isinstance(node, Map) or node.executor == "process":
        return False
    return node.executor == "thread" or node.proof.stays_home is not None


def _independent(node: Node) -> Node | None:
    """`distribute` is the user's word that the functions above it treat each element by itself."""
    if isinstance(node, Map | Interleave) and node.parallel is None and not stays_home(node):
        return node.changed(parallel=AUTOTUNE, deterministic=True)
    return None


def distributed(node: Node, address: str, use_local: bool, timeout: float) -> Distribute:
    parse_address(address)
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return Distribute(node, cluster=Cluster(address.strip(), bool(use_local), timeout))

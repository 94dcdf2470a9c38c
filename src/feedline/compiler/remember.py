"""The rule of `autotune(cache=True)`: finds the maps whose results may be kept between passes."""

from __future__ import annotations

from feedline.compiler.bind import proof_of
from feedline.compiler.memo import Memo
from feedline.compiler.ranks import FirstRow
from feedline.compiler.tracer import BadExample, trace
from feedline.core.node import Node, rewrite
from feedline.ops.filter import Filter
from feedline.ops.map import Annotate, Map
from feedline.ops.prefetch import Prefetch


def remember_costly_work(root: Node, budget: int, first_row: FirstRow) -> Node:
    def is_candidate(node: Node) -> bool:
        is_map = isinstance(node, Map) and not isinstance(node, Annotate)
        return is_map and not node.has_effects and _is_fixed_by_origin(node.inputs[0])

    marked = {
        node.number
        for prefetch in root.walk()
        if isinstance(prefetch, Prefetch) and prefetch.remember
        for node in prefetch.walk()
        if is_candidate(node)
    }
    if not marked:
        return root
    # Maps that follow one another share a program, and so a memo.
    firsts = [node for node in root.walk() if node.number in marked and node.inputs[0].number not in marked]
    share = budget // len(firsts)

    def mark(node: Node) -> Node | None:
        if not isinstance(node, Map) or node.number not in marked:
            return None
        is_first = node.input.number not in marked
        if not _runs_per_element(node, first_row):
            # In processes, each worker would fill a whole share, and lose it with the pass.
            return node.changed(memo_budget=share if is_first and node.executor != "process" else 0)
        return node.changed(memo=_memo_of(node, share // (1 if is_first else len(marked))))

    return rewrite(root, mark)


def _is_fixed_by_origin(node: Node) -> bool:
    """Whether elements with the same origin are the same, in every pass."""
    if isinstance(node, Filter):
        return _is_fixed_by_origin(node.input.inputs[0])
    if isinstance(node, Map):
        return node.proof.pure and not node.proof.may_draw and _is_fixed_by_origin(node.input)
    return node.has_origins or (node.keeps_values and _is_fixed_by_origin(node.inputs[0]))


def _runs_per_element(node: Map, first_row: FirstRow) -> bool:
    """A deterministic function with no program to cut. Its whole result is kept, by its stage."""
    if (
        node.proof.may_vary
        or node.proof.reads_files
        or not (example := first_row(node.input))
        or example.failed
    ):
        return False
    try:
        return node.executor == "process" or isinstance(trace([node], example.columnar(), 0), str)
    except BadExample:
        return False


def _memo_of(node: Map, budget: int) -> Memo:
    proof = proof_of(node)
    if node.notes.get("memo", (None,))[0] is not proof:
        node.notes["memo"] = proof, Memo(budget if proof.is_watched else 0)
    return node.notes["memo"][1]  # type: ignore[no-any-return]

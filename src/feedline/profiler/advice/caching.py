"""The first step: do deterministic work once, and keep its results."""

from __future__ import annotations

import math
from collections.abc import Iterator

from feedline.core.node import Calling, Node
from feedline.io.files import file_size
from feedline.ops.permute import Part, Permute
from feedline.ops.prefetch import Prefetch
from feedline.ops.repeat import Repeat
from feedline.ops.shuffle import Shuffle
from feedline.profiler import units
from feedline.profiler.advice.case import COPIED_BYTES_A_SECOND, Case, Fix, Needs
from feedline.profiler.model import Charge, Lane, Operator
from feedline.sources.files import FileSource

_DISK_BYTES_A_SECOND = 1e9
_SIZED_FILES = 8
_MOVABLE = Repeat, Shuffle, Permute


def keep_results(case: Case) -> Iterator[Fix]:
    """The best place for a cache that is proved safe, and the best that rests on the user's word."""
    fixes = [fix for node, operator in case.operators() if (fix := _cache_after(case, node, operator))]
    for needs in (Needs.NOTHING, Needs.JUDGEMENT):
        if alike := [fix for fix in fixes if fix.needs is needs]:
            # Of places that gain about the same, the earliest changes the least.
            best = max(case.speedup(fix.after) for fix in alike)
            yield next(fix for fix in alike if case.speedup(fix.after) >= 0.95 * best)


def unfilled_cache(case: Case) -> str | None:
    """A remark, if this pass still runs what a cache will spare later ones."""
    for node, operator in reversed(list(case.operators())):
        above = case.charges_of(source for each in node.inputs for source in each.walk())
        if node.freezes and node.settled() is None and any(charge.seconds for charge in above):
            gain = units.times(case.speedup(case.without(above)))
            return (
                f"This pass is still filling {operator.label} at {units.short(node.site)}. Later passes skip "
                f"all that is above it, and should be about {gain} as fast."
            )
    return None


def _cache_after(case: Case, node: Node, operator: Operator) -> Fix | None:
    above = list(node.walk())
    moved = [each for each in above if _differs_by_pass(each)]
    if node in moved or isinstance(node, Prefetch) or not all(_can_move_below(each, node) for each in moved):
        return None
    functions = [each for each in above if isinstance(each, Calling)]
    if any(each.freezes or each.device for each in above) or any(each.freezes for each in case.below(node)):
        return None
    if any(map(_seems_random, functions)):
        return None
    if (steps := _steps_in_pass(case, node)) == math.inf:
        return None

    size = None if steps is None else steps * operator.bytes_out
    on_disk = size is not None and size > case.memory_budget
    reading = operator.bytes_out / (_DISK_BYTES_A_SECOND if on_disk else COPIED_BYTES_A_SECOND)
    after = case.without(case.charges_of(each for each in above if each not in moved))
    after.append(Charge(operator, Lane("threads", case.loop.cores), reading))

    unproved = [each.label() for each in above if each.has_effects]
    takes = (
        f"{units.size(operator.element_bytes)} for each element"
        if size is None
        else f"about {units.size(size)} {'on disk' if on_disk else 'of memory'}"
    )
    detail = f"It takes {takes}, and gains from the second epoch on."
    if unproved:
        detail += f" Do it only if {' and '.join(unproved)} gives the same results in every epoch."
    elif any(isinstance(each, Prefetch) and each.remember for each in case.below(node)):
        detail += " autotune() keeps as much as fits by itself, so measure a later epoch first."
    if moved:
        detail += f" Move {' and '.join(each.label() for each in moved)} below it."
    return Fix(
        "cache",
        f"Keep the results of {operator.label}",
        node.site,
        '.snapshot("/path/on/a/fast/disk")' if on_disk else ".cache()",
        units.printable(detail),
        after,
        Needs.JUDGEMENT if unproved or size is None else Needs.NOTHING,
    )


def _seems_random(node: Calling) -> bool:
    """The proof stops at an unproved function's first fault, so its names are looked through too."""
    names = [node.proof.unproved or "", *getattr(getattr(node.function, "__code__", None), "co_names", ())]
    return node.proof.may_draw or (node.has_effects and any("rand" in name.lower() for name in names))


def _differs_by_pass(node: Node) -> bool:
    """A cache below it would freeze its draws, or would never be complete."""
    draws = node.dice is not None and not node.dice.fixed and not isinstance(node, Calling | Part)
    return isinstance(node, Repeat) or (draws and bool(node.inputs or node.length() == math.inf))


def _can_move_below(moving: Node, node: Node) -> bool:
    """Only maps, shuffles and repeats stand between them."""
    if type(moving) not in _MOVABLE:
        return False
    while node is not moving:
        if not (node.keeps_rows or type(node) in _MOVABLE) or len(node.inputs) != 1:
            return False
        node = node.inputs[0]
    return True


def _steps_in_pass(case: Case, node: Node) -> float | None:
    """From the nearest length that is known above, or from the size of the files, without reading them."""
    operator = case.costs.of(node)
    length = node.length()
    if isinstance(length, int):
        return length / operator.elements if operator and operator.elements else None
    if node.inputs:
        steps = [_steps_in_pass(case, source) for source in node.inputs]
        return None if None in steps else min(filter(None, steps), default=None)
    if isinstance(node, FileSource) and node.indexable and operator and operator.bytes_out:
        sampled = node.paths[:: max(1, len(node.paths) // _SIZED_FILES)]
        try:
            return sum(map(file_size, sampled)) * len(node.paths) / len(sampled) / operator.bytes_out
        except OSError:
            return None
    return length

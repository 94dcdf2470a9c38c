"""`split`: parts of a dataset that stay disjoint in every epoch."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence

from feedline.core.dice import Dice
from feedline.core.draws import fresh_seed
from feedline.core.node import Node, Notes
from feedline.ops.permute import Part, Permute, require_positions
from feedline.ops.shuffle import Shuffle


def split(node: Node, fractions: Sequence[float], seed: int, has_seed: bool) -> list[Node]:
    """`has_seed` says that the pipeline's options hold one."""
    if len(fractions) < 2 or min(fractions) < 0 or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
        raise ValueError(f"split needs two or more fractions that add up to 1, not {list(fractions)}")
    bounds = [0.0, *[min(1.0, bound) for bound in itertools.accumulate(fractions[:-1])], 1.0]
    return [_part(node, lower, upper, seed, has_seed) for lower, upper in itertools.pairwise(bounds)]


def _part(node: Node, lower: float, upper: float, seed: int, has_seed: bool) -> Node:
    """The cut is made above any shuffle, where a position means the same element in every pass."""
    shuffles = [above for above in node.walk() if above.dice is not None and above.dice.decides_order]
    is_shuffle = isinstance(node, Shuffle | Permute) and not isinstance(node, Part)
    if is_shuffle or (shuffles and node.keeps_rows):
        dice = node.dice and dataclasses.replace(node.dice, fresh_seed=fresh_seed())
        return node.changed(
            input=_part(node.inputs[0], lower, upper, seed, has_seed), dice=dice, notes=Notes()
        )
    require_positions(node, "split", "Split the list of files, or cache() above the split.")
    frozen = [above for cache in node.walk() if cache.freezes for above in cache.walk() if above in shuffles]
    fixed = [above for above in shuffles if above.picks_rows and above.dice and above.dice.fixed]
    kept = frozen if has_seed else frozen + fixed
    if unseeded := next((above for above in kept if above.dice and above.dice.own_seed is None), None):
        raise ValueError(
            f"the parts would differ from run to run, since {unseeded} has no seed: give it seed="
        )
    shuffles = [above for above in shuffles if above not in frozen]
    if moving := next((above for above in shuffles if above.dice and not above.dice.fixed), None):
        raise ValueError(f"the parts would overlap, since {moving} draws anew in each pass: split above it")
    if repeat := _repeat_above(node):
        raise ValueError(f"the parts would overlap, since {repeat} gives each element again: split above it")
    return Part(node, lower, upper, dice=Dice("split", seed, fixed=True))


def _repeat_above(node: Node) -> Node | None:
    while node.turns <= 1 and len(node.inputs) == 1:
        node = node.inputs[0]
    return node if node.turns > 1 else None

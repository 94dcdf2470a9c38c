"""Binding: a pipeline gets the proofs, seeds and epochs of one pass."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.compiler.proof import prove
from feedline.core import keys as hashing
from feedline.core.dice import Dice
from feedline.core.draws import Seed
from feedline.core.function import Proof
from feedline.core.node import Calling, Node
from feedline.core.options import Options
from feedline.sources.generator import Generator

# Far above any count of turns, so that an operator that stands twice in a pipeline never repeats itself.
_OCCURRENCE_SHIFT = 200
_clock = itertools.count(1)


class _Below(NamedTuple):
    """What stands between a node and the consumer."""

    span: int = 1  # turns of the node in one pass
    governor: Node | None = None  # the last `for_rank` or `shard`
    by_value: bool = False  # between it and the governor, something decides by values
    parts: tuple[Dice, ...] = ()  # the counts of every `for_rank` and `shard`


@dataclass(eq=False)
class _Use:
    """One random operator in one pass."""

    dice: Dice
    counter: Dice  # holds its count of passes: its own dice, or its governor's
    span: int
    value: int = 0
    epoch: int = 0
    # Which use of its dice it draws as, if that is not its place among all of them.
    occurrence: int | None = None


@dataclass(eq=False)
class Binding:
    node: Node
    uses: list[_Use] = field(default_factory=list)

    def seeds(self) -> list[list[int]]:
        return [[n for n in (use.value, use.epoch, use.occurrence) if n is not None] for use in self.uses]

    @property
    def is_governed(self) -> bool:
        return any(use.counter is not use.dice for use in self.uses)

    def count_pass(self, governed: bool) -> None:
        """Makes later passes draw anew: for the operators above `for_rank` and `shard`, or for the others."""
        for use in self.uses:
            if (use.counter is not use.dice) == governed:
                use.counter.passes = max(use.counter.passes, use.epoch + use.span)


def bind(root: Node, options: Options, saved: Sequence[Sequence[int]] | None = None) -> Binding:
    """With `saved` seeds, the pass is the one that they came from, and later passes go on from it."""
    binder = _Binder(options, saved=saved)
    told: dict[Dice, tuple[int, int]] = {}
    for node, below in _walk(root, _Below()):
        binder.written |= _written_by(node)
        if node.dice is not None:
            # A count that operators share advances by the longest of their spans.
            counter = _counter(node.dice, below)
            told[counter] = max(told.get(counter, (0, 0)), node.dice.told)
    for counter, (when, passes) in told.items():
        if when > counter.obeyed:
            counter.obeyed, counter.passes = when, passes
    return Binding(binder.bind(root, _Below(), Counter()), binder.uses)


def bind_inner(root: Node, options: Options, outer: Seed) -> Node:
    """A dataset that a function returned. It keeps no count: `outer` is new in each pass."""
    return _Binder(options, outer=outer).bind(root, _Below(), Counter())


def set_epoch(root: Node, epoch: int) -> None:
    now = next(_clock)
    for node, below in _walk(root, _Below()):
        if node.dice is not None:
            node.dice.told = max(node.dice.told, (now, epoch * below.span))


def proof_of(node: Calling) -> Proof:
    """The proof from an earlier pass, unless something that the function captured has changed."""
    if node.built_in:
        return Proof(unproved=None)
    proof: Proof | None = node.notes.get("proof")
    if proof is None or not proof.holds():
        proof = node.notes["proof"] = prove(node.function, node.makes_datasets)
    return proof


def _written_by(node: Node) -> set[Hashable]:
    if isinstance(node, Calling):
        return proof_of(node).written
    if isinstance(node, Generator) and "written" not in node.notes:
        node.notes["written"] = prove(node.function).written
    return node.notes.get("written", set())  # type: ignore[no-any-return]


def _proof_in_place(node: Calling, source: Node, written: set[Hashable]) -> Proof:
    """A function that is pure by itself may still not be where it stands."""
    proof = proof_of(node)
    if not proof.pure or node.built_in:
        return proof
    if source.pure and not source.plain:
        return Proof("its input holds objects that are not plain data")
    if not written.isdisjoint(proof.read):
        reason = "it reads something that another function of the pipeline changes"
        return Proof(reason, stays_home=reason)
    return proof


def _counter(dice: Dice, below: _Below) -> Dice:
    return (below.governor and below.governor.own_count) or dice


def _above(node: Node, below: _Below) -> _Below:
    governor = below.governor or (node if node.own_count else None)
    by_value = below.by_value or (governor is not None and node.decides_by_value)
    parts = (*below.parts, node.own_count) if node.own_count else below.parts
    return _Below(below.span * max(1, node.turns), governor, by_value, parts)


def _walk(node: Node, below: _Below) -> list[tuple[Node, _Below]]:
    above = _above(node, below)
    return [*[entry for source in node.inputs for entry in _walk(source, above)], (node, below)]


@dataclass
class _Binder:
    options: Options
    saved: Sequence[Sequence[int]] | None = None
    outer: Seed | None = None
    uses: list[_Use] = field(default_factory=list)
    ordinals: dict[Dice, int] = field(default_factory=dict)
    written: set[Hashable] = field(default_factory=set)
    nodes: int = 0

    def bind(self, node: Node, below: _Below, occurrences: Counter[Hashable]) -> Node:
        above, inputs = _above(node, below), []
        before = occurrences.copy() if node.aligns_inputs else occurrences
        for source in node.inputs:
            own = before.copy() if node.aligns_inputs else occurrences
            inputs.append(self.bind(source, above, own))
            if own is not occurrences:
                occurrences |= own
        self.nodes += 1
        changes: dict[str, Any] = {"number": self.nodes}
        if isinstance(node, Calling):
            changes["proof"] = _proof_in_place(node, inputs[0], self.written)
        if node.dice is not None:
            changes["seed"] = self.seed(node, node.dice, changes.get("proof"), below, occurrences)
            occurrences.update([node.dice, (node.dice, below.parts)])
        bound = node.with_inputs(inputs).changed(**changes)
        if (
            below.governor is not None
            and bound.reads_ahead
            and bound.bound(Options(deterministic=self.options.deterministic)).unordered
        ):
            raise ValueError(
                f"{node} has deterministic=False, so the ranks of {below.governor} would see different orders"
            )
        return bound.bound(self.options)

    def seed(
        self, node: Node, dice: Dice, proof: Proof | None, below: _Below, occurrences: Counter[Hashable]
    ) -> Seed:
        if dice not in self.ordinals:
            self.ordinals[dice] = sum(other.kind == dice.kind for other in self.ordinals)
        use = _Use(dice, _counter(dice, below), below.span)
        pipeline_seed = self.options.seed if self.outer is None else self.outer.value
        if below.governor is not None and pipeline_seed is None and dice.own_seed is None:
            draws = node.decides_by_value and proof is not None and proof.may_draw and not proof.passes_seed
            if dice.decides_order or draws:
                raise ValueError(
                    f"{node} has no seed, so the ranks of {below.governor} would not agree on the elements: "
                    "give it seed=, or add .with_options(fl.Options(seed=...))"
                )
            # Whether its draws reach the decision is not known, so all ranks make the same ones.
            pipeline_seed = 0 if below.by_value or node.decides_by_value else None

        if dice.own_seed is not None:
            use.value = hashing.derive(dice.kind, dice.own_seed)
        elif pipeline_seed is not None:
            use.value = hashing.derive(pipeline_seed, dice.kind, self.ordinals[dice])
        else:
            use.value = dice.fresh_seed
        use.epoch = use.counter.passes if self.outer is None else self.outer.epoch
        # Each shard counts by itself, so that the shards of one shuffle are cut from the same order.
        occurrence = occurrences[dice, below.parts]
        if self.saved is not None:
            use.value, use.epoch, *rest = self.saved[len(self.uses)]
            occurrence = rest[0] if rest else occurrences[dice]
            dice.fresh_seed, use.counter.passes = use.value, use.epoch
        use.occurrence = None if occurrence == occurrences[dice] else occurrence
        self.uses.append(use)
        return Seed(use.value, 0 if dice.fixed else use.epoch + (occurrence << _OCCURRENCE_SHIFT))

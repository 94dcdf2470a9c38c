"""Staging: decides what runs ahead of the consumer, and on how many workers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import field
from functools import cached_property
from typing import Any

from feedline.core.chunk import Chunk, make_tags
from feedline.core.columns import Dense
from feedline.core.counters import meter_in_use
from feedline.core.node import (
    Calling,
    Length,
    Node,
    Notes,
    Positions,
    Resume,
    Run,
    Transform,
    Unary,
    node_class,
)
from feedline.core.options import AUTOTUNE
from feedline.ops.batch import Batch
from feedline.ops.map import Executor, Map
from feedline.ops.prefetch import Prefetch
from feedline.ops.repeat import Repeat
from feedline.ops.rows import Rows
from feedline.ops.slice import Slice


@node_class
class Indices(Node):
    """The positions of a seekable node, for a `Fetch` below."""

    target: Node

    resume = Resume.SEEK
    is_plumbing = True

    def label(self) -> str:
        return "positions"

    def length(self, scan: bool = False) -> Length:
        return self.target.length(scan)

    @property
    def indexable(self) -> bool:
        return True

    def prepare(self, run: Run) -> None:
        self.target.prepare(run)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        return Chunk(Dense(positions), make_tags(positions, positions))


@node_class
class Fetch(Transform):
    """Turns positions into the target's elements, so that reading too is done by workers."""

    target: Node

    is_plumbing = True

    def label(self) -> str:
        return self.target.label()

    @property
    def has_effects(self) -> bool:
        return not self.target.pure

    @cached_property
    def plain(self) -> bool:
        return self.target.plain

    @property
    def indexable(self) -> bool:
        return False

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        return self.target.counted_fetch(chunk.columnar().data.array, turn).with_mark(chunk.mark)


@node_class
class Work(Node):
    """What a stage does to each chunk. It can be pickled, and run anywhere, any number of times."""

    steps: tuple[Transform, ...]

    @cached_property
    def fan_in(self) -> int:
        return math.prod(step.fan_in for step in self.steps)

    @cached_property
    def operators(self) -> list[Node]:
        return [
            node
            for step in self.steps
            for node in (step.target.walk() if isinstance(step, Fetch) else [step])
        ]

    @cached_property
    def members(self) -> list[Node]:
        """The operators as the user wrote them."""
        return [part for node in self.operators for part in node.parts]

    @cached_property
    def functions(self) -> list[Calling]:
        return [node for node in self.members if isinstance(node, Calling) and not node.built_in]

    @cached_property
    def has_effects(self) -> bool:
        return any(node.has_effects for node in self.members)

    @property
    def memo(self) -> Any:
        """Of the one step, if its results are kept. It stays in this process, wherever the step runs."""
        return getattr(self.steps[0], "memo", None) if self.steps else None

    @property
    def changes(self) -> int:
        """How often something that its functions captured was seen to change."""
        return sum(getattr(node, "changes", 0) for node in self.operators)

    @cached_property
    def thread_safe(self) -> bool:
        return all(node.proof.pure or getattr(node, "thread_safe", True) for node in self.functions)

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        meter = meter_in_use()
        for step in self.steps:
            if len(chunk):
                watch = meter.start()
                chunk = step.apply(chunk, turn)
                counters = meter.stop(watch, step.parts[0])
                if step.parts == (step,):
                    counters.count(chunk)
        return chunk


@node_class
class Stage(Unary):
    """Runs `work` on chunks of its input ahead of the consumer, and gives the results in order."""

    work: Work
    workers: int = AUTOTUNE
    depth: int = AUTOTUNE  # in elements
    executor: Executor = "auto"
    any_order: bool = False
    # The user asked for it, so it starts its threads at once, without waiting to see the work take time.
    requested: bool = False
    hands_over: bool = False  # its results go to the user
    # Its input claims effects, and is still pulled several elements at a time. `depth` counts those bundles.
    bundles: bool = field(default=False, kw_only=True)
    # Makes the pool that runs the work, in place of this machine's threads and processes.
    pool: Any = field(default=None, kw_only=True)

    resume = Resume.SEEK

    def label(self) -> str:
        return (
            " → ".join(step.label() for step in self.work.steps) or f"reading ahead of {self.input.label()}"
        )

    def length(self, scan: bool = False) -> Length:
        rows = self.input.length(scan)
        for step in self.work.steps:
            rows = step.output_length(rows) if isinstance(rows, int) else rows
        return rows

    @property
    def has_effects(self) -> bool:
        return self.work.has_effects

    @property
    def reads_ahead(self) -> bool:
        return True

    @cached_property
    def plain(self) -> bool:
        return self.input.plain and all(step.plain for step in self.work.steps)

    @cached_property
    def only_arranges(self) -> bool:
        """Its work computes no values: it picks them from memory, and batches them."""
        is_local = self.pure and self.pool is None
        return is_local and all(isinstance(node, Batch | Rows | Slice) for node in self.work.members)

    def stream(self, run: Run) -> Iterator[Chunk]:
        return run.execute(self)


def read_ahead(node: Node, **settings: Any) -> Stage:
    """A stage that only pulls from `node`, on one thread."""
    return Stage(node, Work((), site=node.site), 1, **settings, **beside(node))


def in_stages(root: Node, hands_over: bool) -> Node:
    node = _staged(root)
    if not hands_over:
        return node
    if not isinstance(node, Stage) and _may_run_ahead(node):
        node = read_ahead(node)
    return node.changed(hands_over=True) if isinstance(node, Stage) else node


def _staged(node: Node) -> Node:
    if node.is_staged:
        return node
    if (node.seekable and (node.pure or _all_parallel(node))) or _repeats_one_parallel_map(node):
        if not any(map(_is_requested, node.walk())) and node.pure and not _has_work(node):
            return node
        return _stage(Fetch(Indices(node, **beside(node)), node, **beside(node)), None)
    if node.fetches_input:
        return node
    if isinstance(node, Prefetch):
        return _prefetched(node, _staged(node.input))
    if isinstance(node, Transform):
        return _stage(node, _staged(node.input))
    inputs = [_staged(source) for source in node.inputs]
    if node.reads_ahead:
        inputs = [read_ahead(source, requested=True) if source.serial else source for source in inputs]
    elif not node.pure:
        inputs = [_chunked(source) for source in inputs]
    return node.with_inputs(inputs)


def _stage(step: Transform, source: Node | None) -> Node:
    """`step` in a stage, which may be the one that `source` is. Without a source, it keeps its own."""
    source = step.input if source is None else source
    work = Work((step.changed(input=outline(step.input)),), site=step.site)
    maps = [node for node in work.members if isinstance(node, Map)]
    requested = any(map(_is_requested, work.members))
    if not requested and (work.has_effects or not _may_run_ahead(source)):
        return step.changed(input=_chunked(source))
    explicit = [node.parallel for node in maps if node.parallel not in (None, AUTOTUNE)]
    depths = [node.depth for node in work.members if isinstance(node, Prefetch)]
    stage = Stage(
        read_ahead(source, requested=True) if source.serial else source,
        work,
        max(filter(None, explicit), default=AUTOTUNE),
        max(depths, default=AUTOTUNE),
        next((node.executor for node in maps if node.executor != "auto"), "auto"),
        any(node.unordered for node in maps),
        requested,
        site=step.site,
        number=step.number,
        notes=_notes_for(work),
    )
    return _joined(source, stage) if isinstance(source, Stage) and _can_join(source, stage) else stage


def _can_join(first: Stage, second: Stage) -> bool:
    # An unproved function keeps a stage to itself, since it may wait on I/O or need processes.
    if first.has_effects or second.has_effects or not first.work.steps or first.pool:
        return False
    if first.work.memo is not None or second.work.memo is not None:
        return False
    same_workers = AUTOTUNE in (first.workers, second.workers) or first.workers == second.workers
    return same_workers and first.executor == second.executor and not first.any_order and not second.any_order


def _joined(first: Stage, second: Stage) -> Stage:
    work = first.work.changed(steps=first.work.steps + second.work.steps)
    return second.changed(
        input=first.input,
        work=work,
        notes=_notes_for(work),
        workers=max(first.workers, second.workers),
        requested=first.requested or second.requested,
    )


def _notes_for(work: Work) -> Notes:
    """Pipelines may share operators. What is learned about a stage holds for exactly these ones."""
    key = "stage", *[member.notes.token for member in work.members]
    return work.members[-1].notes.setdefault(key, Notes())  # type: ignore[no-any-return]


def _prefetched(prefetch: Prefetch, source: Node) -> Node:
    if isinstance(source, Stage) and (source.pure or prefetch.depth == AUTOTUNE):
        return source.changed(depth=max(source.depth, prefetch.depth), requested=True)
    return read_ahead(source, depth=prefetch.depth, requested=True).changed(**beside(prefetch))


def _chunked(node: Node) -> Node:
    """A pure input that works in large chunks, however few rows its consumer asks for."""
    return read_ahead(node) if node.pure and not isinstance(node, Stage) else node


def _may_run_ahead(node: Node) -> bool:
    """Whether pulling more from it than the consumer needs yet would go unnoticed, or was asked for."""
    if node.pure:
        return True
    if isinstance(node, Stage):
        return node.depth == AUTOTUNE
    return node.reads_ahead or (not node.has_effects and all(map(_may_run_ahead, node.inputs)))


def _is_requested(node: Node) -> bool:
    return any(part.reads_ahead for part in node.parts)


def _all_parallel(node: Node) -> bool:
    """A shuffle by position of unproved maps that may all run in parallel."""
    return node.fetches_input and all(part.reads_ahead for part in node.walk() if part.has_effects)


def _repeats_one_parallel_map(node: Node) -> bool:
    """Fetching from below the `repeat` keeps the workers busy from one turn into the next."""
    if not isinstance(node, Repeat) or not isinstance(source := node.input, Map):
        return False
    is_parallel = source.has_effects and source.reads_ahead
    return is_parallel and source.input.pure and source.input.seekable and not _transforms(source.input)


def _transforms(node: Node) -> bool:
    return any(isinstance(part, Transform) for part in node.walk())


def _has_work(node: Node) -> bool:
    return _transforms(node) or any(part.fetches_input for part in node.walk())


@node_class
class _Outline(Node):
    """Stands for a step's input, so that pickling the step does not pickle all that is above it."""

    is_plain: bool

    @cached_property
    def plain(self) -> bool:
        return self.is_plain


def outline(node: Node) -> Node:
    return _Outline(node.plain, site=node.site)


def beside(node: Node) -> dict[str, Any]:
    """For a node that the compiler adds on behalf of `node`."""
    return {"site": node.site, "notes": node.notes, "number": node.number}

"""Nodes: the operators of a pipeline, with their properties and their behaviour.

A node can give its elements in two ways. `stream` gives them in order. An indexable node can also `fetch`
any positions; since each node asks its input for just the positions it needs, rows that are dropped are
never computed, and a whole indexable pipeline can run in a worker.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Semaphore
from typing import Any, ClassVar, Protocol, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from feedline.core import ownership
from feedline.core.chunk import Chunk, Mark, scatter
from feedline.core.counters import meter_in_use
from feedline.core.dice import Dice
from feedline.core.draws import Seed
from feedline.core.function import Proof, name_of
from feedline.core.options import Options
from feedline.core.site import Site, caller_site
from feedline.core.spread import Spread

Positions = NDArray[np.int64]
Length = int | float | None  # a count, math.inf, or None for unknown
Place = Sequence[Any]  # (position, mark): where a cursor can be opened
START: Place = (0, None)
MOST_ROWS = 1 << 16  # in one chunk


class Resume(enum.Enum):
    """How a stream starts in its middle. A mark is only a hint: it may be old, or missing."""

    # The node starts at `run.start` by arithmetic, and passes its input's marks through.
    SEEK = enum.auto()
    # The node puts on each chunk a mark from which it can produce that chunk again, and starts from
    # `run.mark`. The cursor drops the rows between there and the wanted position.
    MARK = enum.auto()
    # The node starts from its beginning, and the cursor drops rows. It passes its input's marks through,
    # so that a generator above can check that it repeats itself.
    REPLAY = enum.auto()


class Cursor(Protocol):
    """An open node."""

    position: int

    def pull(self, limit: int = MOST_ROWS, want: int | None = None) -> Chunk | None:
        """Between one and `limit` rows, or None at the end. `want` is the count that suits best, if less.

        Unproved functions run for as many rows as are asked for, so ask a serial node only for what
        will be used.
        """

    def gather(self, count: int, prepare: Callable[[Chunk], Chunk] | None = None) -> Chunk | None:
        """Exactly `count` rows, unless the stream ends first. `prepare` gets each part before they join."""

    def put_back(self, chunk: Chunk) -> None:
        """Undoes the pulling of these last rows."""

    def place(self) -> Place: ...

    def wait_ready(self, seconds: float) -> bool:
        """Whether `pull` would return at once, after waiting so long for it."""

    def close(self) -> None: ...


class Run(Protocol):
    """What a streaming node knows about its own cursor, and how it opens its inputs."""

    want: int  # rows that the consumer is asking for now
    start: int
    mark: Mark
    surplus: int  # rows that the cursor is still to drop from the front
    turn: int  # which turn of the repeats below this is
    position: int
    options: Options

    @property
    def memory_budget(self) -> int: ...

    @property
    def spread(self) -> Spread: ...

    def open(self, node: Node, place: Place = START, turn: int | None = None) -> Cursor: ...

    def open_inner(self, node: Node, seed: Seed, place: Place = START) -> Cursor:
        """Plans and opens a dataset that a user's function returned."""

    def open_ahead(self, node: Node, place: Place = START, permit: Semaphore | None = None) -> Cursor:
        """Opens a node that reads ahead on a thread of its own, holding `permit` while it works."""

    def replayed_marks(self) -> list[Mark]:
        """The marks with which the nodes below that replay were opened."""

    def count_skipped(self, count: int) -> None: ...

    def execute(self, stage: Any) -> Iterator[Chunk]:
        """Runs a stage on the runtime's pools."""


class Notes(dict[Any, Any]):
    """What was learned about a node in earlier passes. It stays in this process."""

    @cached_property
    def token(self) -> object:
        """Names the node in a key. Its `id` would pass to another node once it is freed."""
        return object()

    def __reduce__(self) -> tuple[Any, ...]:
        return Notes, ()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node_class(cls: Any) -> Any:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out, which slows the import
    # Frozen for the type checker only: the run-time check would triple the cost of building a node.
    return dataclass(eq=False, repr=False)(cls)


@node_class
class Node:
    site: Site = field(default_factory=caller_site, kw_only=True)
    notes: Notes = field(default_factory=Notes, kw_only=True)
    # A random operator has dice. Binding a pipeline for one pass turns them into a seed.
    dice: Dice | None = field(default=None, kw_only=True)
    seed: Seed = field(default=Seed(0, 0), kw_only=True)
    number: int = field(default=0, kw_only=True)  # its place in the bound pipeline, sources first
    is_staged: bool = field(default=False, kw_only=True)  # it and all above it are planned already

    name: ClassVar[str]
    resume: ClassVar[Resume] = Resume.REPLAY
    # Output row i comes from input row i.
    keeps_rows: ClassVar[bool] = False
    # It only picks or reorders rows, by position.
    picks_rows: ClassVar[bool] = False
    # Every output is one of its input's elements, unchanged.
    keeps_values: ClassVar[bool] = False
    # Its inputs advance together, so a node that stands in several of them draws alike in each.
    aligns_inputs: ClassVar[bool] = False
    # Which elements come, or in what order, depends on the values above it.
    decides_by_value: ClassVar[bool] = False
    # It only ever asks its input for positions, so no stage can stand above it.
    fetches_input: ClassVar[bool] = False
    # It keeps one pass over its input and gives that again, so nothing above it draws anew.
    freezes: ClassVar[bool] = False
    # The compiler added it, and operators that the user wrote are counted for the same rows.
    is_plumbing: ClassVar[bool] = False
    # Its function returns a dataset, so the proof lets it build one.
    makes_datasets: ClassVar[bool] = False

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self

    def changed(self, **fields: Any) -> Self:
        clone = object.__new__(type(self))
        own = self.__dict__
        clone.__dict__.update(
            {name: own[name] for name in self.__dataclass_fields__ if name in own}, **fields
        )
        return clone

    def walk(self) -> Iterator[Node]:
        """Every node, sources first."""
        for source in self.inputs:
            yield from source.walk()
        yield self

    @property
    def parts(self) -> tuple[Node, ...]:
        """The operators that the compiler joined to make it."""
        return (self,)

    def seed_in(self, turn: int) -> Seed:
        if not turn or (self.dice is not None and self.dice.fixed):
            return self.seed
        return Seed(self.seed.value, self.seed.epoch + turn)

    def arguments(self) -> str:
        """The settings that decide which elements come, and in what order."""
        return ""

    def identity(self) -> str:
        """What a saved state must agree with, or "" if the node changes nothing in the stream."""
        return self.label()

    def label(self) -> str:
        return f"{self.name}({self.arguments()})"

    def __str__(self) -> str:
        return f"{self.label()} at {self.site}"

    def length(self, scan: bool = False) -> Length:
        """How many elements it gives. With `scan`, files may be indexed to find out."""
        return None

    def bound(self, options: Options) -> Node:
        """The node as it runs in one pass. Its inputs, seed and proof are bound already."""
        return self

    def before_rules(self) -> Node:
        """With `after_rules`, lets a node of a higher layer change the plan above it."""
        return self

    def after_rules(self) -> Node:
        return self

    def settled(self) -> Node | None:
        """For a bound node that `freezes`: what can stand in its place, once it is full."""
        return None

    @property
    def has_effects(self) -> bool:
        """The node itself runs code that is not proved pure."""
        return False

    @property
    def reads_ahead(self) -> bool:
        """The user asked for this node, and what is above it, to run ahead of the consumer."""
        return False

    @property
    def has_origins(self) -> bool:
        """No two different elements of it have the same origin."""
        return False

    @property
    def files(self) -> Sequence[str]:
        """The files that it reads, by which a cache below goes stale."""
        return ()

    @property
    def waits_on_io(self) -> bool:
        """Fetching from it may gain from more workers than there are cores."""
        return False

    @property
    def skippable(self) -> bool:
        """Output row i depends on input row i alone, and need not be computed if nobody wants it."""
        return False

    @property
    def unordered(self) -> bool:
        return False

    @property
    def own_count(self) -> Dice | None:
        """The count of passes that it keeps for all that is above it."""
        return None

    @property
    def turns(self) -> int:
        """How many turns of its input one turn of this node spans."""
        return 1

    @property
    def limit(self) -> int | None:
        """The count after which it stops reading its input."""
        return None

    @cached_property
    def device(self) -> Any:
        """The torch device that its elements are on, or None for the host."""
        return next((source.device for source in self.inputs if source.device is not None), None)

    @cached_property
    def pure(self) -> bool:
        """No unproved code runs here or above, so nobody can tell when or how often it is computed."""
        return not self.has_effects and all(source.pure for source in self.inputs)

    @cached_property
    def serial(self) -> bool:
        """Pulling from it runs unproved code on the calling thread."""
        return not self.reads_ahead and (self.has_effects or any(source.serial for source in self.inputs))

    @cached_property
    def plain(self) -> bool:
        """Its elements are known to be only data."""
        return not self.has_effects and all(source.plain for source in self.inputs)

    @cached_property
    def varies(self) -> bool:
        """Its elements may differ from turn to turn."""
        return (self.dice is not None and not self.dice.fixed) or any(s.varies for s in self.inputs)

    @property
    def indexable(self) -> bool:
        return False

    def why_not_indexable(self) -> str:
        return "gives its elements only in order"

    @property
    def seekable(self) -> bool:
        """It is indexable, and fetching is the best way to read it."""
        return all(source.seekable for source in self.inputs) and self.indexable

    def prepare(self, run: Run) -> None:
        """Does what has to be done once before `fetch`."""
        for source in self.inputs:
            source.prepare(run)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        raise NotImplementedError

    def counted_fetch(self, positions: Positions, turn: int) -> Chunk:
        """How one node fetches from another, so that each is charged with its own time."""
        if self.is_plumbing:
            return self.fetch(positions, turn)
        meter = meter_in_use()
        watch = meter.start()
        chunk = self.fetch(positions, turn)
        meter.stop(watch, self).count(chunk)
        return chunk

    def stream(self, run: Run) -> Iterator[Chunk]:
        return fetch_in_order(self, run)


def fetch_in_order(node: Node, run: Run) -> Iterator[Chunk]:
    node.prepare(run)
    position, end = run.start, node.length(scan=True)
    assert end is not None
    while position < end:
        # Unproved functions take one element through all of them at a time.
        stop = int(min(position + (run.want if node.pure else 1), end))
        yield node.fetch(np.arange(position, stop), run.turn)
        position = stop


@node_class
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self if inputs[0] is self.input else self.changed(input=inputs[0])


@node_class
class Multiple(Node):
    sources: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sources

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        same = all(new is old for new, old in zip(inputs, self.sources))
        return self if same else self.changed(sources=tuple(inputs))


@node_class
class Calling(Unary):
    """A node that calls a user's function."""

    function: Callable[..., Any]
    proof: Proof = field(default=Proof(), kw_only=True)

    # The function is Feedline's own, and pure.
    built_in: ClassVar[bool] = False

    def label(self) -> str:
        return f"{self.name}({', '.join(filter(None, [name_of(self.function), self.arguments()]))})"

    def identity(self) -> str:
        return f"{self.name}({self.arguments()})"

    @property
    def has_effects(self) -> bool:
        return not self.proof.pure

    def value_rules(self, chunk: Chunk) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
        """What to do to the function's arguments and to its result, so that no edit reaches further."""
        if self.proof.pure and (self.input.plain or chunk.is_plain()):
            return ownership.writable if self.proof.edits else ownership.readable, ownership.shared
        return ownership.writable, ownership.detached


@node_class
class Transform(Unary):
    """A node whose output for some rows depends on those rows alone. It can run in a worker."""

    resume = Resume.SEEK

    @property
    def fan_in(self) -> int:
        """Input rows for each output row. `apply` gets a multiple of this, except at the stream's end."""
        return 1

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        raise NotImplementedError

    def output_length(self, rows: int) -> int:
        return rows

    def length(self, scan: bool = False) -> Length:
        rows = self.input.length(scan)
        return self.output_length(rows) if isinstance(rows, int) else rows

    @property
    def indexable(self) -> bool:
        return self.input.indexable

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        size = self.fan_in
        if size == 1:
            return self.apply(self.input.counted_fetch(positions, turn), turn)
        end = self.input.length(scan=True)
        assert end is not None
        size = int(min(size, end + 1))  # a huge batch size is the usual way to ask for everything
        short = (positions + 1) * size > end
        if len(positions) > 1 and short.any():
            places = [np.flatnonzero(~short), *np.flatnonzero(short)[:, None]]
            places = [place for place in places if len(place)]
            return scatter([self.fetch(positions[place], turn) for place in places], places)
        rows = (positions[:, None] * size + np.arange(size)).reshape(-1)
        return self.apply(self.input.counted_fetch(rows[rows < end] if short[0] else rows, turn), turn)

    def stream(self, run: Run) -> Iterator[Chunk]:
        size = self.fan_in
        source = run.open(self.input, (run.start * size, run.mark))
        while (chunk := pull_groups(source, size, 1 if self.input.serial else run.want)) is not None:
            yield self.apply_in(run, chunk)

    def apply_in(self, run: Run, chunk: Chunk) -> Chunk:
        """`apply`, where the node is not in a stage."""
        return self.apply(chunk, run.turn)


def pull_groups(source: Cursor, size: int, most: int) -> Chunk | None:
    """Up to `most` whole groups of `size` rows, waiting for no more than one. At the end, what is left."""
    chunk = source.pull(size * most)
    if chunk is None or len(chunk) % size == 0:
        return chunk
    whole = len(chunk) - len(chunk) % size
    if whole:
        chunk, rest = chunk.split(whole)
        source.put_back(rest)
        return chunk
    # Asked only for the rest of this group, the input could go on giving small chunks for ever.
    if most > 1 and (more := source.pull(size * most - len(chunk))) is not None:
        source.put_back(more)
    source.put_back(chunk)
    return source.gather(size)


def rewrite(node: Node, rule: Callable[[Node], Node | None]) -> Node:
    """Applies a rule to every node, sources first. A rule gives a replacement, or None."""
    node = node.with_inputs([rewrite(source, rule) for source in node.inputs])
    return rule(node) or node


class Pipeline(ownership.Unchanging):
    """Base of `Dataset`, for the layers below it that meet datasets as values."""

    __slots__ = ("_node", "_options")
    _node: Node
    _options: Options

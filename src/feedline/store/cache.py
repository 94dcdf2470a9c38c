"""`cache` and `snapshot`: the first whole pass fills a table, and later ones read it."""

from __future__ import annotations

import contextlib
import errno
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING

from feedline.core import keys as hashing
from feedline.core.chunk import Chunk
from feedline.core.dice import Dice
from feedline.core.draws import Seed
from feedline.core.node import Calling, Cursor, Length, Node, Notes, Positions, Resume, Run, Unary, node_class
from feedline.core.options import Options
from feedline.core.spread import spreading_on
from feedline.core.witness import Witness, current_witness
from feedline.store.filling import next_size, staged
from feedline.store.progress import Progress, warn_once
from feedline.store.stored import Stored, in_order, tell_witness

if TYPE_CHECKING:
    from feedline.store.homes import FileHome, MemoryHome
    from feedline.store.writer import Writer

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_POLL_SECONDS = 0.05


@node_class
class Cache(Unary):
    title: str = "cache()"
    place: str | None = None  # the file, or a snapshot's folder
    is_snapshot: bool = False
    version: str | None = None
    freeze: bool = False
    # The input before it is bound and rewritten, which is what the fingerprint is taken from.
    as_written: Node | None = field(default=None, kw_only=True)
    this_pass: MemoryHome | FileHome | None = field(default=None, kw_only=True)

    name = "cache"
    keeps_values = freezes = True
    resume = Resume.SEEK

    def label(self) -> str:
        return self.title

    def identity(self) -> str:
        return "cache()"

    def length(self, scan: bool = False) -> Length:
        if self.this_pass is not None:
            table = self.this_pass.table
        else:
            # Without this pass's seeds and fingerprint, a table may not be the one that will be read.
            table = None if self.place else self.notes.get("table")
            if table is not None and (table.about["draws"] or any(map(_decides_order, self.input.walk()))):
                table = None
        return self.input.length(scan) if table is None else table.count

    @cached_property
    def varies(self) -> bool:
        return False

    @property
    def indexable(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return False  # read in order, it gives elements while it fills

    @property
    def may_freeze(self) -> bool:
        """`take(n).cache()` is how people time a model without its input, so it needs no `freeze=True`."""
        node = self.as_written or self.input
        while node.limit is None and len(node.inputs) == 1 and not isinstance(node, Calling):
            node = node.inputs[0]
        return self.freeze or node.limit is not None

    @property
    def home(self) -> MemoryHome | FileHome:
        assert self.this_pass is not None
        return self.this_pass

    def bound(self, options: Options) -> Node:
        from feedline.store.homes import FileHome, MemoryHome, Seeds

        source = _Freezer(self.place is not None, options).frozen(self.input)
        seeds, title = Seeds(*_seeds_in(source)), str(self)
        home: MemoryHome | FileHome
        if self.place is None:
            home = MemoryHome(self.notes, seeds, title, options.memory_budget)
        else:
            written = self.as_written or self.input
            home = FileHome(
                self.notes, seeds, title, self.place, self.is_snapshot, written, self.version, self.may_freeze
            )
        home.find()
        node = self.changed(input=source, this_pass=home)
        return node.settled() or node

    def settled(self) -> Node | None:
        if (table := self.home.table) is None:
            return None
        return Stored(table, self.title, self, site=self.site, notes=self.notes, number=self.number)

    def stream(self, run: Run) -> Iterator[Chunk]:
        if (table := self.home.find()) is not None:
            yield from in_order(table, run)
            return
        with contextlib.closing(_Fill(self, self.input, run, run.start, waits=False)) as fill:
            # A pass that resumes in its middle cannot fill it, and one that never ends would not.
            if run.start == 0 and fill.length != math.inf:
                fill.begin()
            while (chunk := fill.pull(run.want)) is not None:
                yield chunk

    def prepare(self, run: Run) -> None:
        with self.notes.setdefault("lock", threading.Lock()):
            if (table := self.home.find()) is not None:
                tell_witness(table)
                return
            source, rows = staged(self.input, run), 1
            with contextlib.closing(_Fill(self, source, run, 0, waits=True)) as fill:
                fill.begin()
                while self.home.table is None and (chunk := fill.pull(rows)) is not None:
                    rows = next_size(chunk, rows, source)

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        assert self.home.table is not None
        return self.home.table.at(positions)


class _Fill:
    """One pass over a cache's input. If nobody `waits` for the table, it goes on when it cannot write one."""

    def __init__(self, cache: Cache, source: Node, run: Run, start: int, waits: bool) -> None:
        self.cache, self.source, self.run, self.waits = cache, source, run, waits
        self.place = start, run.mark if start else None
        self.length = source.length()
        # A function may have read a file once and for all in an earlier pass that was dropped.
        files = cache.notes.setdefault("files", set()) if cache.place else set()
        self.seen, self.started = Witness(current_witness.get(), files), time.time()
        self.cursor: Cursor | None = None
        self.writer: Writer | None = None
        self.progress = Progress(cache.place, self.length, waits) if cache.place else None
        self.has_failures = False

    def begin(self) -> None:
        home = self.cache.home
        with self._writing():
            self.writer = home.begin(self.run.memory_budget)
            while self.waits and self.writer.sink.has_rival():
                time.sleep(_POLL_SECONDS)
            if self.writer.sink.has_rival() and not self.waits:
                self._stop_writing()  # another process will have written it by the next pass
            elif self.waits and (table := home.find()) is not None:
                tell_witness(table)

    def pull(self, rows: int) -> Chunk | None:
        token = current_witness.set(self.seen)
        try:
            # Always turn 0, so that the elements are the same whichever turn of a `repeat` fills it.
            self.cursor = self.cursor or self.run.open(self.source, self.place, 0)
            chunk = self.cursor.pull(rows)
        finally:
            current_witness.reset(token)
        if self.seen.random_calls and not self.cache.may_freeze:
            raise ValueError(
                f"{self.cache} would freeze the draws of {min(self.seen.random_calls)} above it, and give "
                "the same ones in every epoch. Move the cache above the random function, or pass freeze=True"
            )
        if self.writer is None:
            return chunk
        if chunk is not None and chunk.failed and not self.has_failures:
            self.has_failures = True
            warn_once(
                self.cache.notes,
                "%s is not kept, since an element above it is an error that may not come again. To keep the "
                "others, put ignore_errors() above it.",
                self.cache,
            )
            if not self.waits:
                self._stop_writing()
                return chunk
        with self._writing(), spreading_on(self.run.spread):
            if chunk is not None:
                chunk = self.writer.add(chunk)
                if self.progress is not None:
                    self.progress.update(self.writer.count, self.writer.sink.size)
            # A consumer that counts its steps never asks for the end.
            if chunk is None or self.writer.count == self.length:
                self._finish(self.writer)
        return chunk

    def close(self) -> None:
        self._stop_writing()
        if self.waits and self.cursor is not None:
            self.cursor.close()

    def _finish(self, writer: Writer) -> None:
        if self.has_failures:
            self.cache.home.table = writer.table({})
        else:
            self.cache.home.keep(writer, self.seen, self.started)
            if self.progress is not None:
                self.progress.finish(writer.count, writer.sink.size)
        self._stop_writing()

    def _stop_writing(self) -> None:
        if self.writer is not None:
            self.writer.sink.close()
            self.writer = None
        if self.progress is not None:
            self.progress.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._stop_writing()
            if self.waits or error.errno not in _NO_ROOM:
                error.add_note(f"While writing {self.cache}")
                raise
            warn_once(
                self.cache.notes, "%s is not kept, and this pass goes on without it: %s", self.cache, error
            )


class _Freezer:
    """Makes all above a cache draw as in its first pass, so that it holds the same whenever it is filled."""

    def __init__(self, for_file: bool, options: Options) -> None:
        self.for_file, self.options = for_file, options
        self.first_epochs: dict[Dice, int] = {}

    def frozen(self, node: Node) -> Node:
        cache = node.stands_for if isinstance(node, Stored) else node
        if isinstance(cache, Cache):
            if cache.place or not self.for_file:
                return node
            # What is in memory was never fingerprinted, so it must not find its way into a file.
            return cache.changed(input=self.frozen(cache.input), notes=Notes()).bound(self.options)
        node = node.with_inputs([self.frozen(source) for source in node.inputs])
        if (dice := node.dice) is None:
            return node
        # An operator that stands twice in the pipeline keeps the distance between its two epochs.
        value, epoch = node.seed.value, node.seed.epoch - self.first_epochs.setdefault(dice, node.seed.epoch)
        if self.for_file and dice.own_seed is None and self.options.seed is None:
            # A file outlives the process, and with it a fresh seed.
            value = hashing.derive("cache", list(self.first_epochs).index(dice))
        return node.changed(seed=Seed(value, epoch))


def _seeds_in(source: Node) -> tuple[str, str]:
    """Digests of the seeds that decide order, and of all."""
    nodes = list(_every_node(source))
    holds_draws = any(isinstance(node, Cache) and node.may_freeze for node in nodes)
    random = [node for node in nodes if node.dice is not None]
    deciding = random if holds_draws else filter(_decides_order, random)
    order, draws = (hashing.derive(*[node.seed.flat() for node in group]) for group in (deciding, random))
    return f"{order:x}", f"{draws:x}"


def _decides_order(node: Node) -> bool:
    # The datasets that a function makes take their seeds from its operator's.
    return node.dice is not None and (node.dice.decides_order or node.makes_datasets)


def _every_node(root: Node) -> Iterator[Node]:
    for node in root.walk():
        yield from _every_node(node.stands_for) if isinstance(node, Stored) and node.stands_for else [node]

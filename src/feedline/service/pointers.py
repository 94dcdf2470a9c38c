"""The trainer's half of reading files: a source that gives pointers in place of records.

It has the keys, origins and errors of the source that it stands for, so the operators that decide order
work on it as they would on the records. See records.py.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, cast

import numpy as np

from feedline.core import origins
from feedline.core.chunk import Chunk, make_tags, source_tags
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.function import call_on, name_of
from feedline.core.node import (
    MOST_ROWS,
    Length,
    Node,
    Notes,
    Pipeline,
    Place,
    Positions,
    Resume,
    Run,
    node_class,
)
from feedline.core.options import Options
from feedline.io.files import file_size, map_over_files
from feedline.runtime.cursor import NodeCursor
from feedline.runtime.pickling import dump
from feedline.runtime.session import Session
from feedline.service import records
from feedline.service.distribute import Distribute
from feedline.service.fleet import Errand, fleet_at
from feedline.service.records import File, Format, Piece, WholeFile, pointers
from feedline.service.settings import Cluster
from feedline.sources.catalogue import Catalogue, FileIndex, catalogue_of
from feedline.sources.files import Block, FileSource, some_of
from feedline.sources.folder import ImageFiles
from feedline.sources.indexed import IndexedFileSource, SpanSource

# A larger file is read in pieces, or the first batch would wait until all of it is scanned.
_LARGEST_INDEXED = 4 << 30
_MOST_REMEMBERED = 64  # indexes of files that are too small to be stored
# Reading a smaller file costs the trainer less than asking a worker about it does.
_WORTH_A_CALL = 1 << 18
_COMPRESSED_COST = 8  # of a byte of such a file, in plain bytes


def cheaper_on_trainer(source: FileSource, paths: Sequence[str]) -> bool:
    """Judged by the mean size of some of the files."""
    if not (sampled := some_of(paths)):
        return False
    try:
        size = sum(map_over_files(file_size, sampled)) / len(sampled)
        if size * _COMPRESSED_COST >= _WORTH_A_CALL > size and isinstance(source, SpanSource):
            return not any(map_over_files(source.is_compressed, sampled))
    except (DataError, OSError):  # reading it will say so, in its place in the stream
        return False
    return size < _WORTH_A_CALL


def pointers_to(source: FileSource, cluster: Cluster) -> Node:
    like = {name: getattr(source, name) for name in ("site", "number")}
    if isinstance(source, ImageFiles):
        return ImagePointers(source, **like)
    notes = source.notes.setdefault("pointers", Notes())
    return Pointers(
        source.paths,
        len(source.paths) > 1,
        source=source,
        cluster=cluster,
        notes=notes,
        this_pass=Notes(),
        **like,
    )


class PointingFunction:
    """A function of `interleave`. Its datasets give pointers to files, or are distributed themselves."""

    def __init__(self, function: Callable[..., Any], cluster: Cluster) -> None:
        self._function, self._cluster, self.__name__ = function, cluster, name_of(function)

    def __call__(self, *element: Any) -> Any:
        dataset = call_on(self._function, element)
        source = dataset._node if isinstance(dataset, Pipeline) else dataset
        if isinstance(source, FileSource):
            return pointers_to(cast(FileSource, source.bound(Options())), self._cluster)
        if isinstance(source, Node) and any(isinstance(node, FileSource) for node in source.walk()):
            return Distribute(source, cluster=self._cluster, site=source.site)
        return dataset


@node_class
class Pointers(IndexedFileSource):
    source: FileSource = field(kw_only=True)
    cluster: Cluster = field(kw_only=True)

    def label(self) -> str:
        return f"positions in {self.source.label()}"

    def identity(self) -> str:
        return self.source.identity()

    def __str__(self) -> str:
        return str(self.source)

    def bound(self, options: Options) -> Node:
        return self

    @property
    def waits_on_io(self) -> bool:
        return False

    @property
    def indexable(self) -> bool:
        return isinstance(self.source, SpanSource) and self.source.indexable

    @cached_property
    def form(self) -> Format:
        return Format(self.source.changed(paths=(), notes=Notes()), str(self.source), secrets.token_hex(8))

    def file(self, path: str) -> File:
        return self.held(path, lambda: File(self.form, path, file_size(path)))

    def spans(self, catalogue: Catalogue, files: Positions, records: Positions) -> Positions:
        source = cast(SpanSource, self.form.source).changed(this_pass=Notes(catalogue=catalogue))
        return np.column_stack(source.locate(files, records))

    def errand(self, action: str, session: Session | None) -> Errand:
        title = f"{action} {self.source.label()}"
        return Errand(
            title, f"{action} {self.source.name}", self.cluster, lambda: bool(session and session.is_closed)
        )

    # In order.

    def stream(self, run: Run) -> Iterator[Chunk]:
        # Where the compiler or `explain` looks at one element, it is read here.
        return self.source.stream(run) if run.options.debug else super().stream(run)

    def one_file(self, path: str) -> Node:
        return _FilePointers(self, path, site=self.site, notes=self.notes)

    # By position.

    def prepare(self, run: Run) -> None:
        self.held("session", lambda: cast(NodeCursor, run).session)
        super().prepare(run)

    def index_settings(self) -> str:
        return f"on workers: {cast(SpanSource, self.source).index_settings()}"

    def index(self, path: str, session: Session | None = None) -> FileIndex:
        if self.file(path).size < _WORTH_A_CALL:
            return cast(SpanSource, self.source).index(path)
        session = session or cast(Notes, self.this_pass).get("session")
        file, fleet = dump(self.file(path)), fleet_at(self.cluster.address)
        with fleet.one_more_worker(self.cluster):
            index: FileIndex = fleet.run(
                self.errand("indexing", session), lambda _: (records.index_file, file)
            ).value
        return index._replace(table=index.table.copy())

    def read_at(self, files: Positions, records: Positions) -> Iterator[Block]:
        holders = {number: self.file(self.paths[number]) for number in np.unique(files).tolist()}
        pairs = self.spans(self.catalogue(), files, records)
        yield Block(pointers([holders[number] for number in files.tolist()], pairs), len(files))


@node_class
class _FilePointers(Node):
    whole: Pointers
    path: str

    # It starts by the record's number, and so takes the states of a local run, whose marks are byte offsets.
    resume = Resume.SEEK
    is_plumbing = True

    def label(self) -> str:
        return f"each file of {self.whole.source.name}"

    def stream(self, run: Run) -> Iterator[Chunk]:
        session, source = cast(NodeCursor, run).session, self.whole.form.source
        try:
            file = self.whole.file(self.path)
        except (DataError, OSError) as error:
            return self._lost(error, 0, run.start)
        has_spans = (
            isinstance(source, SpanSource) and source.changed(paths=(self.path,), notes=Notes()).indexable
        )
        read = self._by_index if has_spans and file.size <= _LARGEST_INDEXED else self._in_pieces
        return read(file, run.start, session)

    def _by_index(self, file: File, start: int, session: Session) -> Iterator[Chunk]:
        catalogue = self._catalogue(session)
        count = int(catalogue.counts[0])
        for first in range(start, count, MOST_ROWS):
            numbers = np.arange(first, min(count, first + MOST_ROWS))
            yield self._chunk(file, self.whole.spans(catalogue, np.zeros_like(numbers), numbers), first)
        if (cause := catalogue.lost[0]) is not None:
            yield from self._lost(DataError(cause), count, start)

    def _catalogue(self, session: Session) -> Catalogue:
        whole, known = self.whole, self.notes.setdefault("by file", {})
        found = catalogue_of(
            [self.path], whole.index_settings(), lambda path: whole.index(path, session), known.get(self.path)
        )
        if not found.is_mapped and (self.path in known or len(known) < _MOST_REMEMBERED):
            known[self.path] = found
        return found

    def _in_pieces(self, file: File, start: int, session: Session) -> Iterator[Chunk]:
        fleet = fleet_at(self.whole.cluster.address)
        errand, pickled = self.whole.errand("reading", session), dump(file)
        place: Place = (start, None)
        reader = None

        def call(_: object) -> tuple[Any, ...]:
            return records.read_piece, pickled, place

        while (done := fleet.run(errand, call, prefer=reader)).value[0]:
            (count, following, stored), reader = done.value, done.worker
            rows = np.arange(count).repeat(2).reshape(-1, 2)
            yield self._chunk(Piece(file, place, count, stored), rows, place[0])
            place = following

    def _chunk(self, holder: File | Piece, pairs: Any, first: int) -> Chunk:
        tags = source_tags(first, len(pairs), origins.first_record(self.path) + first)
        return Chunk(pointers([holder] * len(pairs), pairs), tags)

    def _lost(self, error: Exception, record: int, start: int) -> Iterator[Chunk]:
        if start <= record:
            origin = origins.first_record(self.path) + record
            yield Chunk.of_failure(Failure(error, str(self.whole), origin, lost_tail=True))


@node_class
class ImagePointers(Node):
    source: ImageFiles

    resume = Resume.SEEK

    def label(self) -> str:
        return f"names in {self.source.label()}"

    def identity(self) -> str:
        return self.source.identity()

    def length(self, scan: bool = False) -> Length:
        return self.source.length()

    @property
    def indexable(self) -> bool:
        return True

    @cached_property
    def form(self) -> Format:
        return Format(FileSource((), site=self.site), str(self.source), "")

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        source = self.source
        holders = [WholeFile(self.form, source.paths[position]) for position in positions.tolist()]
        pairs = source.labels[positions].repeat(2).reshape(-1, 2)
        return Chunk(pointers(holders, pairs), make_tags(positions, positions + source.first_origin))

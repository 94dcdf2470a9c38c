"""File sources whose records can also be reached by position."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import cast

import numpy as np

from feedline.core.chunk import ORIGIN, Chunk, Tags, make_tags, scatter
from feedline.core.columns import Bytes, Objects
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.node import MOST_ROWS, Length, Node, Notes, Positions, Run, node_class
from feedline.core.options import Options
from feedline.io.compression import Declared, is_compressed, may_be_compressed
from feedline.io.files import is_url, regular_size
from feedline.io.stretches import read_leading_small, read_stretches
from feedline.io.window import Cut, Cutter, Spans
from feedline.sources.catalogue import NO_TABLE, Catalogue, FileIndex, catalogue_of
from feedline.sources.files import JOINED_BYTES, JOINED_FILE_BYTES, Block, FileSource, SmallFiles, chunk_of


@node_class
class IndexedFileSource(FileSource):
    """A format says how to `index` one file, and how to `read_at` records of any of them."""

    # What holds for one pass only, since the files may change before the next. None until it is bound.
    this_pass: Notes | None = field(default=None, kw_only=True)

    def index(self, path: str) -> FileIndex:
        raise NotImplementedError

    def index_settings(self) -> str:
        """All that `index` depends on beside the file."""
        return self.name

    def read_at(self, files: Positions, records: Positions) -> Iterator[Block]:
        """Record `records[i]` of file number `files[i]`, for every i. They are sorted."""
        raise NotImplementedError

    def bound(self, options: Options) -> Node:
        return super().bound(options).changed(this_pass=Notes())

    @property
    def indexable(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return False  # reading straight through is faster, and needs no index

    def length(self, scan: bool = False) -> Length:
        return int(self.catalogue().starts[-1]) if scan and self.indexable else None

    def prepare(self, run: Run) -> None:
        self.catalogue()

    def held[Held](self, name: str, make: Callable[[], Held]) -> Held:
        """What `make` gave earlier in this pass."""
        if self.this_pass is None:
            return make()
        if name not in self.this_pass:
            self.this_pass.setdefault(name, make())
        return cast(Held, self.this_pass[name])

    def catalogue(self) -> Catalogue:
        return self.held("catalogue", self._find_catalogue)

    def _find_catalogue(self) -> Catalogue:
        found = catalogue_of(self.paths, self.index_settings(), self.index, self.notes.get("catalogue"))
        # A mapping holds a descriptor, and is quick to open again.
        self.notes["catalogue"] = None if found.is_mapped else found
        return found

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        catalogue = self.catalogue()
        order = np.argsort(positions)
        positions = positions[order]
        files = np.searchsorted(catalogue.starts, positions, side="right") - 1
        records = positions - catalogue.starts[files]
        tags = make_tags(positions, catalogue.first_origins[files] + records)
        is_tail = records == catalogue.counts[files]
        if not is_tail.any():
            return scatter([self._read(files, records, tags)], [order])
        tails = [
            Failure(DataError(str(catalogue.lost[file])), str(self), origin, lost_tail=True)
            for file, origin in zip(files[is_tail].tolist(), tags[is_tail, ORIGIN].tolist())
        ]
        parts, places = [Chunk.of_rows(tails, tags[is_tail])], [order[is_tail]]
        if (whole := ~is_tail).any():
            parts.append(self._read(files[whole], records[whole], tags[whole]))
            places.append(order[whole])
        return scatter(parts, places)

    def _read(self, files: Positions, records: Positions, tags: Tags) -> Chunk:
        return chunk_of(self.read_at(files, records), tags, self)


@node_class
class SpanSource(IndexedFileSource):
    """Each record is one stretch of its file. A format says how to `cut` a file and `decode` them."""

    compression: Declared = field(default="detect", kw_only=True)

    def cut(self, path: str, offset: int) -> Iterator[Spans]:
        """The records from the one that starts at `offset`. DataError means that the rest is lost."""
        raise NotImplementedError

    def whole_file_cutter(self) -> Cutter | None:
        """What `cut` would find in a small file, without the cost of a stream, if the format allows it."""
        raise NotImplementedError

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        """The elements that these stretches hold, in order. `files` has the number of each one's file."""
        yield Block(spans, len(spans))

    def is_compressed(self, path: str) -> bool:
        return is_compressed(path, self.compression)

    def read(self, path: str, offset: int | None) -> Iterator[Block]:
        number = self.file_numbers[path]
        for spans, base in self.cut(path, offset or 0):
            done = 0
            for block in self.decode(spans, np.full(len(spans), number)):
                yield block._replace(offset=base + int(spans.starts[done]))
                done += block.size

    def read_small(self, numbers: range, wanted: int) -> SmallFiles | None:
        enough = numbers[:wanted]  # even if each has one record
        return self._read_together(enough) or super().read_small(numbers, wanted)

    def _read_together(self, numbers: range) -> SmallFiles | None:
        """Plain files are read in one call and decoded in another."""
        paths, cutter = self.paths[numbers.start : numbers.stop], self.whole_file_cutter()
        if cutter is None or self.compression not in (None, "detect"):
            return None
        # If the first is compressed, the others likely are too, and would be read in vain.
        if len(paths) > 1 and regular_size(paths[0]) and self._is_known_compressed(paths[0]):
            return None
        files = read_leading_small(paths, JOINED_FILE_BYTES, JOINED_BYTES)
        if not (cuts := self._cut_leading(files, cutter)):
            return None
        counts = [len(starts) for starts, _ in cuts]
        shifts = np.repeat(files.starts[: len(cuts)], counts)
        spans = Bytes(files.values, *(np.concatenate(edges) + shifts for edges in zip(*cuts)))
        return SmallFiles(self.decode(spans, np.repeat(numbers.start + np.arange(len(cuts)), counts)), counts)

    def _cut_leading(self, files: Bytes, cutter: Cutter) -> list[Cut]:
        """Up to the first file that needs a stream. Empty if those hold no record."""
        cuts, records = [], 0
        with contextlib.suppress(DataError):  # its stream will report it
            for start, stop in zip(files.starts.tolist(), files.stops.tolist()):
                contents = files.values[start:stop]
                if self.compression == "detect" and may_be_compressed(contents.data):
                    break
                if records >= MOST_ROWS or (found := cutter(contents)) is None:
                    break
                cuts.append(found)
                records += len(found[0])
        return cuts if records else []

    @property
    def indexable(self) -> bool:
        if "compressed" not in self.notes:
            # Asking a server about each file would hold up pipelines that never use the index.
            looked_at = self.paths[:1] if is_url(self.paths[0]) else self.paths
            self.notes["compressed"] = next(filter(self._is_known_compressed, looked_at), None)
        return self.notes["compressed"] is None

    def _is_known_compressed(self, path: str) -> bool:
        try:
            return self.is_compressed(path)
        except OSError:  # reading it will say so, in its place in the stream
            return False

    def why_not_indexable(self) -> str:
        return f"reads {self.notes['compressed']}, which is compressed"

    def index(self, path: str) -> FileIndex:
        if self.is_compressed(path):
            raise ValueError(f"{path} is compressed, so its records cannot be reached by position")
        return self.scan(path)

    def scan(self, path: str) -> FileIndex:
        """The index of a plain file."""
        tables, lost = [NO_TABLE], None
        try:
            for spans, base in self.cut(path, 0):
                tables.append(np.column_stack([spans.starts, spans.stops]) + base)
        except DataError as error:
            lost = error.cause
        table = np.concatenate(tables)
        return FileIndex(len(table), table, lost)

    def locate(self, files: Positions, records: Positions) -> tuple[Positions, Positions]:
        """Where each record starts and stops."""
        catalogue = self.catalogue()
        pairs = catalogue.table.take(catalogue.table_starts[files] + records, axis=0)
        return pairs[:, 0], pairs[:, 1]

    def read_at(self, files: Positions, records: Positions) -> Iterator[Block]:
        return self.read_spans(files, *self.locate(files, records))

    def read_spans(self, files: Positions, starts: Positions, stops: Positions) -> Iterator[Block]:
        spans, errors = read_stretches(self.paths, files, starts, stops)
        for before, unread in itertools.pairwise([-1, *sorted(errors), len(spans)]):
            if before + 1 < unread:
                yield from self.decode(spans.take(slice(before + 1, unread)), files[before + 1 : unread])
            if unread in errors:
                yield bad_record(errors[unread])


def bad_record(error: Exception) -> Block:
    return Block(Objects([None]), 1, None, {0: error})


def equal_runs(values: Positions) -> list[slice]:
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))

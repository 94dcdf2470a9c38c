"""File sources whose records can also be reached by position."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.core import origins
from feedline.core.chunk import Chunk, make_tags, scatter
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.node import Length, Node, Positions, node_class
from feedline.core.options import Options
from feedline.sources.files import Block, FileSource, with_errors


@dataclass
class FileIndex:
    count: int
    table: Any = None  # whatever the format needs to find a record
    lost: str | None = None  # why nothing after those records can be read


@dataclass
class _Catalogue:
    """The indexes of all the files, built when first needed."""

    files: list[FileIndex] = field(default_factory=list)
    starts: Positions | None = None
    first_origins: list[int] = field(default_factory=list)


@node_class
class IndexedFileSource(FileSource):
    catalogue: _Catalogue = field(default_factory=_Catalogue, kw_only=True)

    def index(self, path: str) -> FileIndex:
        raise NotImplementedError

    def read_at(self, path: str, index: FileIndex, records: Positions) -> Block:
        raise NotImplementedError

    def bound(self, options: Options) -> Node:
        # The files may have changed since the last pass.
        return super().bound(options).changed(catalogue=_Catalogue())

    @property
    def indexable(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return False  # reading straight through is faster, and needs no index

    def length(self, scan: bool = False) -> Length:
        return int(self._starts()[-1]) if scan and self.indexable else None

    def _starts(self) -> Positions:
        catalogue = self.catalogue
        if catalogue.starts is None:
            files = [self.index(path) for path in self.paths]
            catalogue.files, catalogue.first_origins = files, [origins.first_record(p) for p in self.paths]
            # A lost tail takes one position, as it does in the stream.
            catalogue.starts = np.cumsum([0, *[file.count + (file.lost is not None) for file in files]])
        return catalogue.starts

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        starts = self._starts()
        numbers = np.searchsorted(starts, positions, side="right") - 1
        order = np.argsort(numbers, kind="stable")
        parts, places = [], []
        for place in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[place[0]])
            records = positions[place] - starts[number]
            is_tail = records == self.catalogue.files[number].count
            for rows in (~is_tail, is_tail) if is_tail.any() else (slice(None),):
                if len(place[rows]):
                    places.append(place[rows])
                    parts.append(self._fetch_from(number, records[rows], positions[places[-1]]))
        return scatter(parts, places)

    def _fetch_from(self, number: int, records: Positions, positions: Positions) -> Chunk:
        path, index = self.paths[number], self.catalogue.files[number]
        tags = make_tags(positions, records + self.catalogue.first_origins[number])
        lost = index.lost is not None and records[0] == index.count
        try:
            if index.lost is not None and lost:
                raise DataError(index.lost)
            block = self.read_at(path, index, records)
        except (DataError, OSError) as error:
            failures = [Failure(error, str(self), origin, lost_tail=lost) for origin in tags[:, 1].tolist()]
            return Chunk.of_rows(failures, tags)
        return with_errors(Chunk(block.data, tags), block.errors, self)

"""Parquet files."""

from __future__ import annotations

import copy
import itertools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.core import tree
from feedline.core.errors import DataError
from feedline.core.node import Node, Positions, Run, node_class
from feedline.core.options import Options
from feedline.io import parquet, tables
from feedline.io.tables import Field
from feedline.ops.rows import guarded
from feedline.sources.catalogue import FileIndex
from feedline.sources.files import JOINED_BYTES, Block, SmallFiles, counted_width, leading_pieces
from feedline.sources.indexed import IndexedFileSource, bad_record, equal_runs
from feedline.sources.tables import blocks_of

_DECODES_BEFORE_WARNING = 4


@node_class
class ParquetRows(IndexedFileSource):
    fields: tuple[Field, ...] = field(kw_only=True)
    takes_all: bool = field(kw_only=True)
    arrow_threads: bool = field(default=False, kw_only=True)

    name = "ParquetDataset"

    def arguments(self) -> str:
        return ", ".join(map(str, self.fields))

    def index_settings(self) -> str:
        return f"{self.name} {self.arguments()} {self.takes_all}"

    def bound(self, options: Options) -> Node:
        # Arrow's threads heed no budget of ours, and would ask a server for the columns in any order.
        allowed = options.cpu_budget is None and not options.debug and not self.waits_on_io
        return super().bound(options).changed(arrow_threads=allowed)

    def read(self, path: str, offset: Any) -> Iterator[Block]:
        first_group, skipped = offset or (0, 0)
        for group, row, batch in self._batches(path, first_group):
            passed = min(skipped, len(batch))
            row, skipped = row + passed, skipped - passed
            for block in self._blocks(batch.slice(passed) if passed else batch):
                yield block._replace(offset=(group, row))
                row += block.size

    def read_small(self, numbers: range, wanted: int) -> SmallFiles | None:
        batches: list[Any] = []
        room = JOINED_BYTES * counted_width(len(self.fields))
        for _, _, batch in leading_pieces(self.paths[numbers.start : numbers.stop], self._batches):
            batches.append(batch)
            wanted, room = wanted - len(batch), room - batch.get_total_buffer_size()
            if wanted <= 0 or room <= 0:
                break
        return SmallFiles(self._joined_blocks(batches), list(map(len, batches))) if batches else None

    def _batches(self, path: str, first_group: int = 0) -> Iterator[tuple[int, int, Any]]:
        """Arrow batches, each after its row group and its first row in that."""
        names = [each.name for each in self.fields]
        with parquet.open_parquet(path, self.fields, slice(first_group, None), dictionaries=True) as file:
            tables.check_columns(self.fields, file.schema_arrow.names, self.takes_all)
            for group in range(first_group, file.num_row_groups):
                row = 0
                for batch in parquet.read_group(file, group, names, self.arrow_threads):
                    yield group, row, batch
                    row += len(batch)

    def _joined_blocks(self, pieces: Iterable[Any]) -> Iterator[Block]:
        """Converting costs the same for one row as for thousands, so batches are joined where they can be."""
        for schema, alike in itertools.groupby(pieces, lambda piece: getattr(piece, "schema", None)):
            if schema is None:
                yield from map(bad_record, alike)
            else:
                for batch in parquet.joined(list(alike)):
                    yield from self._blocks(batch)

    def _blocks(self, batch: Any) -> Iterator[Block]:
        def convert(rows: slice) -> tree.Tree:
            part = batch if rows == slice(0, len(batch)) else batch[rows]
            return tables.columns_of(tables.arrays_of(part), len(part), self.fields)

        if len(batch):
            yield from blocks_of(len(batch), convert)

    def index(self, path: str) -> FileIndex:
        """The table holds each row group's first row, and the one after its last."""
        try:
            with parquet.open_parquet(path) as file:
                tables.check_columns(self.fields, file.schema_arrow.names, self.takes_all)
                edges = np.cumsum(
                    [0, *[file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]]
                )
        except DataError as error:
            return FileIndex(0, lost=error.cause)
        return FileIndex(int(edges[-1]), np.column_stack([edges[:-1], edges[1:]]))

    def prepare(self, run: Run) -> None:
        super().prepare(run)
        self.held("groups", _DecodedGroups).budget = run.memory_budget

    def read_at(self, files: Positions, records: Positions) -> Iterator[Block]:
        pieces = [
            piece for run in equal_runs(files) for piece in self._take(int(files[run.start]), records[run])
        ]
        for block in self._joined_blocks(pieces):
            # A piece may be a view of a row group that is kept.
            yield block._replace(data=tree.map_leaves(guarded, block.data))

    def _take(self, file: int, records: Positions) -> Iterator[Any]:
        """Arrow batches of these rows, and an error for each row that cannot be read."""
        catalogue = self.catalogue()
        table = catalogue.table[catalogue.table_starts[file] : catalogue.table_starts[file + 1]]
        groups = np.searchsorted(table[:, 1], records, side="right")
        for run in equal_runs(groups):
            group = int(groups[run.start])
            try:
                batch = self.held("groups", _DecodedGroups).get(self.paths[file], group, self._decode)
            except (DataError, OSError) as error:
                yield from (copy.copy(error) for _ in records[run])
                continue
            rows = records[run] - table[group, 0]
            yield batch.slice(rows[0], 1) if len(rows) == 1 else batch.take(rows)

    def _decode(self, path: str, group: int) -> Any:
        with parquet.open_parquet(path, self.fields, slice(group, group + 1)) as file:
            batches = list(parquet.read_group(file, group, [each.name for each in self.fields]))
            return parquet.without_views(pa.concat_batches(batches))


class _DecodedGroups:
    """Parquet decodes only whole row groups, so those that fit the memory budget are kept for the pass."""

    def __init__(self) -> None:
        self.budget = 1 << 30
        self._kept: dict[tuple[str, int], Any] = {}
        self._size = 0
        self._decodes: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    def get(self, path: str, group: int, decode: Callable[[str, int], Any]) -> Any:
        if (batch := self._kept.get((path, group))) is not None:
            return batch
        with self._lock:
            if (batch := self._kept.get((path, group))) is not None:
                return batch
            batch = decode(path, group)
            self._decodes[path, group] += 1
            # The newest makes way: under a shuffle any will do, and in order the older ones are due first.
            while self._kept and self._size + batch.nbytes > self.budget:
                self._size -= self._kept.popitem()[1].nbytes
            self._kept[path, group] = batch
            self._size += batch.nbytes
            if self._decodes[path, group] == _DECODES_BEFORE_WARNING:
                warnings.warn(
                    "ParquetDataset decodes its row groups again and again, since they do not fit the memory "
                    "budget. Shuffle with a buffer size, or write cache(path) before the shuffle.",
                    stacklevel=1,
                )
            return batch

"""TFRecord files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.core.node import Positions, node_class
from feedline.io import tfrecord
from feedline.sources.files import Block
from feedline.sources.indexed import FileIndex, IndexedFileSource


@node_class
class TFRecords(IndexedFileSource):
    name = "TFRecordDataset"

    def read(self, path: str, offset: Any) -> Iterator[Block]:
        for records, start, damaged in tfrecord.read_blocks(path, offset or 0):
            yield Block(records, len(records), start, _errors(damaged))

    @property
    def indexable(self) -> bool:
        if "compressed" not in self.notes:
            self.notes["compressed"] = next(filter(tfrecord.is_compressed, self.paths), None)
        return self.notes["compressed"] is None

    def why_not_indexable(self) -> str:
        return f"reads {self.notes['compressed']}, which is compressed"

    def index(self, path: str) -> FileIndex:
        offsets, lost = tfrecord.record_offsets(path)
        return FileIndex(len(offsets) - 1, offsets, lost)

    def read_at(self, path: str, index: FileIndex, records: Positions) -> Block:
        data, damaged = tfrecord.read_records(path, index.table[records], index.table[records + 1])
        return Block(data, len(data), None, _errors(damaged))


def _errors(damaged: Any) -> dict[int, Exception]:
    return {row: DataError(tfrecord.DAMAGED) for row in damaged.tolist()}

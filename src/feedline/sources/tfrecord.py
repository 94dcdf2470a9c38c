"""TFRecord files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.core.node import Positions, node_class
from feedline.io import tfrecord
from feedline.io.window import Cutter
from feedline.sources.catalogue import FileIndex
from feedline.sources.files import Block
from feedline.sources.indexed import SpanSource


@node_class
class TFRecords(SpanSource):
    name = "TFRecordDataset"

    def read(self, path: str, offset: Any) -> Iterator[Block]:
        for records, start, damaged in tfrecord.read_blocks(path, offset or 0):
            yield Block(records, len(records), start, _errors(damaged))

    def whole_file_cutter(self) -> Cutter:
        return tfrecord.cut_whole

    def is_compressed(self, path: str) -> bool:
        return tfrecord.is_compressed(path)

    def scan(self, path: str) -> FileIndex:
        offsets, lost = tfrecord.record_offsets(path)
        return FileIndex(len(offsets) - 1, np.column_stack([offsets[:-1], offsets[1:]]), lost)

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        records, damaged = tfrecord.checked_records(spans)
        yield Block(records, len(records), None, _errors(damaged))


def _errors(damaged: Any) -> dict[int, Exception]:
    return {row: DataError(tfrecord.DAMAGED) for row in damaged.tolist()}

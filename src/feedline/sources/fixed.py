"""Files of records that all have one size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field

from feedline.core.node import Positions, node_class
from feedline.io.files import file_size
from feedline.io.fixed import Layout, read_fixed
from feedline.io.window import Cutter, Spans
from feedline.sources.catalogue import FileIndex
from feedline.sources.indexed import SpanSource


@node_class
class FixedLengthRecords(SpanSource):
    layout: Layout = field(kw_only=True)

    name = "FixedLengthRecordDataset"

    def arguments(self) -> str:
        layout = self.layout
        return f"record_bytes={layout.record}, header_bytes={layout.header}, footer_bytes={layout.footer}"

    def index_settings(self) -> str:
        return f"{self.name} {self.layout}"

    def cut(self, path: str, offset: int) -> Iterator[Spans]:
        return read_fixed(path, offset, self.compression, self.layout)

    def whole_file_cutter(self) -> Cutter:
        return self.layout.cut_whole

    def scan(self, path: str) -> FileIndex:
        count, lost = self.layout.count(file_size(path))
        return FileIndex(count, lost=lost)

    def locate(self, files: Positions, records: Positions) -> tuple[Positions, Positions]:
        starts = self.layout.header + records * self.layout.record
        return starts, starts + self.layout.record

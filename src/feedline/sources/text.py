"""Text files, by line."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import field

from feedline.core.columns import Bytes, Objects
from feedline.core.errors import DataError
from feedline.core.node import Positions, node_class
from feedline.io.lines import NOT_UTF8, Dialect, cut_whole, joined, read_lines
from feedline.io.window import Cutter, Spans
from feedline.sources.files import Block
from feedline.sources.indexed import SpanSource


@node_class
class LineSource(SpanSource):
    """What text, CSV and JSONL files share."""

    dialect: Dialect = field(kw_only=True)

    def cut(self, path: str, offset: int) -> Iterator[Spans]:
        return read_lines(path, offset, self.compression, self.dialect)

    def whole_file_cutter(self) -> Cutter | None:
        return functools.partial(cut_whole, self.dialect) if self.dialect.encoding == "utf-8" else None

    def index_settings(self) -> str:
        return f"{self.name} {self.dialect}"

    @property
    def indexable(self) -> bool:
        return self.dialect.encoding == "utf-8" and super().indexable

    def why_not_indexable(self) -> str:
        if self.dialect.encoding == "utf-8":
            return super().why_not_indexable()
        return f"reads {self.dialect.encoding}, and only UTF-8 text can be reached by position"


@node_class
class TextLines(LineSource):
    gives_text: bool = field(default=False, kw_only=True)

    name = "TextLineDataset"

    def arguments(self) -> str:
        return f"encoding={self.dialect.encoding}" if self.gives_text else ""

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        if not self.gives_text:
            yield Block(spans, len(spans))
            return
        try:
            yield Block(Objects(str(joined(spans).data[:-1], "utf-8").split("\n")), len(spans))
        except UnicodeDecodeError:
            rows = spans.rows()
            lines = [row.decode(errors="replace") for row in rows]
            bad = [number for number, line in enumerate(lines) if line.encode() != rows[number]]
            yield Block(Objects(lines), len(spans), None, {number: DataError(NOT_UTF8) for number in bad})

"""CSV and JSONL files. A source cuts them into rows, and a transform parses those on the workers."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import field

from feedline.core import tree
from feedline.core.chunk import Chunk, concatenate
from feedline.core.columns import Bytes, Objects
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.node import Positions, Transform, node_class
from feedline.io.csv import CsvFormat, Header
from feedline.io.jsonl import JsonFormat
from feedline.io.tables import good_and_bad
from feedline.io.window import Spans
from feedline.sources.files import Block, chunk_of
from feedline.sources.indexed import bad_record, equal_runs
from feedline.sources.text import LineSource


def blocks_of(count: int, convert: Callable[[slice], tree.Tree]) -> Iterator[Block]:
    for size, result in good_and_bad(count, convert):
        yield bad_record(result) if isinstance(result, DataError) else Block(result, size)


@node_class
class _Parse(Transform):
    keeps_rows = True

    @property
    def skippable(self) -> bool:
        return True

    def label(self) -> str:
        return self.name

    def identity(self) -> str:
        return f"{self.name}({self.arguments()})"

    def parse(self, data: tree.Tree) -> Iterator[Block]:
        """The elements that these rows of the source hold."""
        raise NotImplementedError

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        if not chunk.failed:
            data = chunk.columnar().data if isinstance(chunk.data, Objects) else chunk.data
            return chunk_of(self.parse(data), chunk.tags, self).with_mark(chunk.mark)
        parts, done = [], 0
        for failed, rows in itertools.groupby(chunk.rows(), lambda row: type(row) is Failure):
            part = chunk.take(slice(done, done := done + len(list(rows))))
            parts.append(part if failed else self.apply(part, turn))
        return concatenate(parts)


@node_class
class JsonLines(LineSource):
    name = "JsonlDataset"


@node_class
class ParseJson(_Parse):
    form: JsonFormat

    name = "parse JSON"

    def arguments(self) -> str:
        return ", ".join(map(str, self.form.fields))

    def parse(self, data: Bytes) -> Iterator[Block]:
        return blocks_of(len(data), lambda rows: self.form.parse(data.take(rows)))


@node_class
class CsvRows(LineSource):
    """Each row's text, with its file's header: files may differ in the order of their columns."""

    form: CsvFormat = field(kw_only=True)

    name = "CsvDataset"

    def arguments(self) -> str:
        form = self.form
        return f"{form.dialect}, skip_rows={form.skip_rows}, names={form.names}"

    def index_settings(self) -> str:
        form = self.form
        return f"{self.name} {self.arguments()} {form.fields} {form.takes_all} {form.first_header}"

    def _header(self, path: str) -> Header | None:
        headers: dict[str, Header | None] = self.held("headers", dict)
        if path not in headers:
            headers[path] = self.form.header(path)
        return headers[path]

    def cut(self, path: str, offset: int) -> Iterator[Spans]:
        # Most files need not be opened twice.
        if not offset and self.form.names is None and not self.form.skip_rows:
            blocks = super().cut(path, 0)
            if (first := next(blocks, None)) is None:
                return
            if (header := self.form.usual_header(first)) is not None:
                self.held("headers", dict[str, Header | None])[path] = header
                self.form.check(header.names)
                if len(first.records) > 1:
                    yield first._replace(records=first.records.take(slice(1, None)))
                yield from blocks
                return
            del blocks
        if (header := self._header(path)) is not None:
            self.form.check(header.names)
            yield from super().cut(path, offset or header.end)

    def whole_file_cutter(self) -> None:
        return None  # each file has a header to be found

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        headers: list[str] = []
        for run in equal_runs(files):
            header = self._header(self.paths[files[run.start]])
            headers += [_as_text(() if header is None else header.names)] * (run.stop - run.start)
        yield Block((spans, Objects(headers)), len(spans))


@functools.lru_cache(maxsize=16)
def _as_text(names: tuple[str, ...]) -> str:
    """One plain value, and the same object for equal headers, so that a run of them is quick to compare."""
    return json.dumps(names)


@node_class
class ParseCsv(_Parse):
    form: CsvFormat

    name = "parse CSV"

    def arguments(self) -> str:
        form = self.form
        return ", ".join([*map(str, form.fields), f"na_values={form.na_values}, decimal={form.decimal!r}"])

    def parse(self, data: tuple[Bytes, Objects]) -> Iterator[Block]:
        lines, headers = data[0], data[1].values
        if headers.count(headers[0]) == len(headers):
            runs = [(headers[0], len(headers))]
        else:
            runs = [(header, len(list(alike))) for header, alike in itertools.groupby(headers)]
        done = 0
        for header, count in runs:
            rows = lines.take(slice(done, done := done + count))
            yield from blocks_of(count, functools.partial(self._parse, rows, header))

    def _parse(self, rows: Bytes, header: str, selection: slice) -> tree.Tree:
        # Only the last header's parser is kept, since every file may have a header of its own.
        if (known := self.notes.get("parser")) is None or known[0] != header:
            names = json.loads(header)
            known = self.notes["parser"] = header, names, self.form.quick_parser(names)
        return self.form.parse(rows.take(selection), *known[1:])

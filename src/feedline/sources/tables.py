"""CSV and JSONL files, and what they share with Parquet."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import field

import numpy as np

from feedline.core import tree
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.core.node import Positions, node_class
from feedline.io.csv import CsvFormat, Header
from feedline.io.jsonl import JsonFormat
from feedline.io.tables import good_and_bad
from feedline.io.window import Spans
from feedline.sources.files import Block
from feedline.sources.indexed import bad_record
from feedline.sources.text import LineSource


def blocks_of(count: int, convert: Callable[[slice], tree.Tree]) -> Iterator[Block]:
    for size, result in good_and_bad(count, convert):
        yield bad_record(result) if isinstance(result, DataError) else Block(result, size)


@node_class
class JsonLines(LineSource):
    form: JsonFormat = field(kw_only=True)

    name = "JsonlDataset"

    def arguments(self) -> str:
        return ", ".join(map(str, self.form.fields))

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        return blocks_of(len(spans), lambda rows: self.form.parse(spans.take(rows)))


@node_class
class CsvRows(LineSource):
    form: CsvFormat = field(kw_only=True)

    name = "CsvDataset"

    def arguments(self) -> str:
        form = self.form
        return ", ".join(
            [*map(str, form.fields), f"{form.dialect}, skip_rows={form.skip_rows}, gaps={form.na_values}"]
        )

    def index_settings(self) -> str:
        return f"{self.name} {self.arguments()} {self.form.names} {self.form.takes_all}"

    def _header(self, path: str) -> Header | None:
        """Files may differ in their titles and in the order of their columns."""
        headers: dict[str, Header | None] = self.held("headers", dict)
        if path not in headers:
            headers[path] = self.form.header(path)
        return headers[path]

    def cut(self, path: str, offset: int) -> Iterator[Spans]:
        if (header := self._header(path)) is not None:
            self.form.check(header.names)
            yield from super().cut(path, offset or header.end)

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        edges = [0, *(np.flatnonzero(files[1:] != files[:-1]) + 1).tolist(), len(files)]
        for names, group in itertools.groupby(
            itertools.pairwise(edges), lambda run: self._names(files[run[0]])
        ):
            runs = list(group)
            rows = spans.take(slice(runs[0][0], runs[-1][1]))
            yield from blocks_of(len(rows), functools.partial(self._parse, rows, names))

    def _names(self, file: int) -> tuple[str, ...]:
        header = self._header(self.paths[file])
        return () if header is None else header.names

    def _parse(self, rows: Bytes, names: tuple[str, ...], selection: slice) -> tree.Tree:
        return self.form.parse(rows.take(selection), names)

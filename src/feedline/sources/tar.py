"""WebDataset shards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.columns import Bytes, Objects
from feedline.core.errors import DataError
from feedline.core.node import Positions, node_class
from feedline.io import tar
from feedline.io.window import Cutter, Spans
from feedline.sources.files import Block
from feedline.sources.indexed import SpanSource

_KEY, _URL = "__key__", "__url__"


@node_class
class TarSamples(SpanSource):
    name = "TarDataset"

    def cut(self, path: str, offset: int) -> Iterator[Spans]:
        return tar.read_samples(path, offset, self.compression)

    def whole_file_cutter(self) -> Cutter:
        return tar.cut_whole

    def decode(self, spans: Bytes, files: Positions) -> Iterator[Block]:
        samples, count, paths = tar.unpack(spans), len(spans), self.paths
        urls = (
            [paths[files[0]]] * count if files[0] == files[-1] else [paths[file] for file in files.tolist()]
        )
        width = int(samples.counts[0])
        extensions = samples.extensions[:width]
        alike = (samples.counts == width).all() and samples.extensions == extensions * count
        if not alike or _fault(extensions, bool((samples.contents.stops < 0).any())):
            yield _one_by_one(samples, urls)
            return
        columns = {name: samples.contents.take(slice(at, None, width)) for at, name in enumerate(extensions)}
        yield Block({_KEY: Objects(samples.keys), _URL: Objects(urls), **columns}, count)


def _one_by_one(samples: tar.Samples, urls: list[str]) -> Block:
    is_link = samples.contents.stops < 0
    contents = Bytes(
        samples.contents.values, samples.contents.starts, np.maximum(samples.contents.stops, 0)
    ).rows()
    rows: list[dict[str, Any]] = []
    errors: dict[int, Exception] = {}
    first, links = 0, is_link.tolist()
    for key, url, stop in zip(samples.keys, urls, samples.counts.cumsum().tolist()):
        extensions = samples.extensions[first:stop]
        if fault := _fault(extensions, any(links[first:stop])):
            errors[len(rows)] = DataError(f"the sample {key!r} {fault}")
        rows.append({_KEY: key, _URL: url, **dict(zip(extensions, contents[first:stop]))})
        first = stop
    return Block(Objects(rows), len(rows), None, errors)


def _fault(extensions: list[str], has_link: bool) -> str | None:
    if not extensions:
        return "is not where the index has it: the file has changed"
    if has_link:
        return "holds a link or a sparse file; make the archive with tar --dereference --hard-dereference"
    if len({_KEY, _URL, *extensions}) < len(extensions) + 2:
        return f"has one extension twice among {extensions}"
    return None

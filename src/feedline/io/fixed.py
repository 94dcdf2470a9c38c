"""Cuts files into records of one size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.compression import Declared, open_contents
from feedline.io.window import Cut, Spans, Window


@dataclass(frozen=True)
class Layout:
    record: int
    header: int = 0
    footer: int = 0

    def count(self, size: int) -> tuple[int, str | None]:
        """The whole records in a file of `size` bytes, and what is wrong with its end."""
        body = size - self.header - self.footer
        if body < 0:
            return 0, f"the file has {size:,} bytes, fewer than header_bytes and footer_bytes take"
        count, left = divmod(body, self.record)
        cause = f"the file is cut off, or the sizes are wrong: a record has {left:,} of {self.record:,} bytes"
        return count, cause if left else None

    def cut_whole(self, contents: NDArray[np.uint8]) -> Cut | None:
        edges = np.arange(self.header, len(contents) - self.footer + 1, self.record)
        return None if self.count(len(contents))[1] else (edges[:-1], edges[1:])


def read_fixed(path: str, offset: int, compression: Declared, layout: Layout) -> Iterator[Spans]:
    with open_contents(path, compression) as stream:
        window = Window(stream)
        window.go_to(offset)
        while not window.ended:
            window.fill(layout.header + layout.record + layout.footer)
            first = max(0, layout.header - window.offset)
            # Any block could be the last, so as much as a footer is held back.
            starts = np.arange(first, len(window.data) - layout.footer - layout.record + 1, layout.record)
            if len(starts):
                yield Spans(Bytes(window.data, starts, starts + layout.record), window.offset)
                window.go_to(window.offset + int(starts[-1]) + layout.record)
        if window.failure:
            raise window.failure
        if cause := layout.count(window.offset + len(window.data))[1]:
            raise DataError(cause)

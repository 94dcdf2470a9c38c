"""Cuts text files into lines, or CSV files into rows."""

from __future__ import annotations

import codecs
import functools
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.compression import Declared, open_contents
from feedline.io.window import Cut, Spans, Window

LONGEST_LINE = 1 << 26
NOT_UTF8 = "the text is not UTF-8; name its encoding, as in encoding='cp1252'"

_HEAD = 1 << 16  # bytes, which decide what ends a line
_MOST_LINES = 1 << 16  # in one block


@dataclass(frozen=True)
class Dialect:
    """How a file is cut. Lines come out as UTF-8, whatever the file's `encoding`."""

    encoding: str = "utf-8"
    # For tables: blank lines are left out, and a carriage return always ends a line.
    is_table: bool = False
    delimiter: str | None = None
    quote: str | None = None


def encoding_named(name: str) -> str:
    return codecs.lookup(name).name.removesuffix("-sig")


def read_lines(path: str, offset: int, compression: Declared, dialect: Dialect) -> Iterator[Spans]:
    """The lines from `offset` on, without their ends, in blocks that are never empty."""
    from feedline.kernels.cpu import lines

    with open_contents(path, compression) as stream:
        window = Window(stream if dialect.encoding == "utf-8" else _Transcoded(stream, dialect.encoding))
        window.fill()
        first, rules = _opening(window.data, dialect)
        window.go_to(offset or first)
        while True:
            data = window.data
            starts, stops = np.empty((2, min(len(data), _MOST_LINES)), np.int64)
            count, end, reason = lines.find_lines(data, window.is_last, *rules, starts, stops)
            # Only the first line can be longer than an ordinary block.
            if (stops[0] - starts[0] if count else len(data) - end - 1) > LONGEST_LINE:
                raise DataError(_UNCLOSED if reason == lines.IN_QUOTES else _TOO_LONG)
            given, needed = window.portion(stops[:count]), LONGEST_LINE + 2
            if given < count:
                count, end, reason, needed = given, int(starts[given]), lines.NEEDS_MORE, 0
            if count:
                yield Spans(Bytes(data, starts[:count].copy(), stops[:count].copy()), window.offset)
            window.go_to(window.offset + end)
            if reason == lines.STRAY_QUOTE:
                raise DataError(
                    f"text follows a closing quote in {excerpt(window.data[:99].tobytes())}; {_NO_QUOTES}"
                )
            if reason == lines.FULL:
                continue
            if window.failure:
                raise window.failure
            if window.ended and reason == lines.IN_QUOTES:
                raise DataError(_UNCLOSED)
            if window.ended:
                return
            window.fill(needed)


def cut_whole(dialect: Dialect, contents: NDArray[np.uint8]) -> Cut | None:
    """The lines of a file in UTF-8, or None if a quote is amiss."""
    from feedline.kernels.cpu import lines

    first, rules = _opening(contents, dialect)
    edges = np.empty((2, len(contents)), np.int64)
    count, _, reason = lines.find_lines(contents[first:], True, *rules, edges[0], edges[1])
    edges = edges[:, :count] + first
    return (edges[0], edges[1]) if reason == lines.NEEDS_MORE else None


def _opening(data: NDArray[np.uint8], dialect: Dialect) -> tuple[int, tuple[int, int, int, int]]:
    """Where a file's first line starts, and the rules that `find_lines` takes for it."""
    head = data[:_HEAD].tobytes()
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError("the file starts with the mark of UTF-16; pass encoding='utf-16'")
    # A stray carriage return inside a line must not shift the lines after it.
    cr_ends_lines = dialect.is_table or (b"\r" in head and b"\n" not in head)
    first = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    return first, (cr_ends_lines, dialect.is_table, *_marks(dialect.delimiter, dialect.quote))


@functools.cache
def _marks(delimiter: str | None, quote: str | None) -> tuple[int, int]:
    from feedline.kernels.cpu.lines import NO_BYTE

    return ord(delimiter) if delimiter else NO_BYTE, ord(quote) if quote else NO_BYTE


def first_lines(
    path: str, offset: int, dialect: Dialect, *, count: int = _MOST_LINES, size: int = LONGEST_LINE
) -> tuple[Bytes, NDArray[np.int64]]:
    """The first `count` lines that start within `size` bytes, and where each starts and stops in the file.

    Damage after the first line only ends the list: it is reported when reading comes to it.
    """
    parts: list[Bytes] = []
    taken = 0
    places = [np.empty((0, 2), np.int64)]
    try:
        for lines, base in read_lines(path, offset, "detect", dialect):
            wanted = min(
                count - taken, max(not taken, int(np.searchsorted(lines.starts, offset + size - base)))
            )
            parts.append(lines.take(slice(wanted)))
            taken += wanted
            places.append(np.column_stack([lines.starts[:wanted], lines.stops[:wanted]]) + base)
            if wanted < len(lines):
                break
    except DataError:
        if not taken:
            raise
    return Bytes.join(parts) if parts else Bytes.pack([]), np.concatenate(places)


def joined(rows: Bytes, out: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
    """The rows end to end, each with a line feed after it."""
    from feedline.kernels.cpu import lines

    if out is None:
        out = buffers.empty((int(rows.lengths.sum()) + len(rows),), np.uint8)
    lines.join_lines(rows.values, rows.starts, rows.stops, out)
    return out


def excerpt(value: Any) -> str:
    """The start of a value, for a message."""
    text = repr(value[:99].decode(errors="replace") if isinstance(value, bytes) else value)
    return text if len(text) <= 60 else text[:59] + "…"


_NO_QUOTES = "if quotes mean nothing in this file, pass quote=None"
_UNCLOSED = f"a quote opens in this row and never closes; {_NO_QUOTES}"
_TOO_LONG = f"the line is longer than the limit of {LONGEST_LINE >> 20} MiB"


class _Transcoded(io.RawIOBase):
    def __init__(self, stream: Any, encoding: str) -> None:
        self._pieces = codecs.iterdecode(iter(lambda: stream.read(1 << 16), b""), encoding)
        self._piece = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if count := self._piece.readinto(buffer):
            return count
        try:
            self._piece = io.BytesIO(next(self._pieces, "").encode())
        except UnicodeError as error:
            raise DataError(f"the text does not fit encoding=: {error}") from None
        return self._piece.readinto(buffer)

"""A window that moves through a stream, a block at a time, for readers that cut it into records."""

from __future__ import annotations

import io
import math
import os
import stat
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.core.node import MOST_ROWS
from feedline.core.spread import current_spread, in_shares
from feedline.io.files import read_into

# Protocol buffers end here too.
LARGEST_RECORD = (1 << 31) - 1

_FIRST_BLOCK = 1 << 16
_SMALL_FILE = 1 << 21
_LARGEST_BLOCK = 1 << 22
_GROWTH = 4
# Between these sizes, a block is cut to the records that the consumer wants, and a batch needs no joining.
_FITTED_BLOCKS = 1 << 19, 1 << 25

_wanted_records: ContextVar[int] = ContextVar("feedline_wanted_records", default=0)


def sized_for[Block](wanted: Callable[[], int], blocks: Iterator[Block]) -> Iterator[Block]:
    """The same records. A window that `blocks` reads through learns how many are wanted each time."""
    while True:
        token = _wanted_records.set(wanted())
        try:
            block = next(blocks, None)
        finally:
            _wanted_records.reset(token)
        if block is None:
            return
        yield block


class Spans(NamedTuple):
    """Consecutive records, pointing into the block that holds them."""

    records: Bytes
    base: int  # where the block starts in the file, after decompression


Cut = tuple[NDArray[np.int64], NDArray[np.int64]]  # where each record of a file starts and stops
# For a small, plain file that is all in memory. It gives None if anything is amiss, or raises DataError.
Cutter = Callable[[NDArray[np.uint8]], Cut | None]


def _first_size(stream: Any) -> int:
    """A small file is read whole, with a byte to spare that shows its end."""
    size = os.fstat(stream.fileno()).st_size if isinstance(stream, io.BufferedReader) else 0
    return size + 1 if 0 < size <= _SMALL_FILE else _FIRST_BLOCK


def _read_in_shares(stream: Any, target: memoryview) -> int:
    """Reads a local file on several cores, since one copies too slowly to feed many. Gives the bytes read."""
    if current_spread.get() is None or not isinstance(stream, io.BufferedReader) or not hasattr(os, "preadv"):
        return 0
    descriptor = stream.fileno()
    if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
        return 0
    start = stream.tell()
    size = max(0, min(len(target), status.st_size - start))

    def read(share: slice) -> int:
        end = int(share.start + os.preadv(descriptor, [target[share]], start + share.start))
        return size if end == share.stop else end

    count: int = min(in_shares(read, size, size))  # what follows a short read does not count
    stream.seek(start + count)
    return count


class Window:
    """Each block is new memory, so records may go on pointing into it."""

    def __init__(self, stream: Any) -> None:
        self.data: NDArray[np.uint8] = np.empty(0, np.uint8)
        self.offset = 0  # of `data` in the stream
        self.ended = False
        self.failure: DataError | None = None  # why the stream ended early, right after `data`
        self._stream = stream
        self._size = _first_size(stream)
        self._records = self._record_bytes = 0  # of all that `portion` has seen
        self._fitted_to = 0

    @property
    def is_last(self) -> bool:
        return self.ended and self.failure is None

    def fill(self, needed: int = LARGEST_RECORD) -> None:
        """Adds to `data`. Room for a record of `needed` bytes grows only as its data really arrives."""
        filled = len(self.data)
        size = max(self._next_size(), min(needed, _GROWTH * filled), filled + _FIRST_BLOCK * bool(filled))
        block = buffers.empty((size,), np.uint8)
        block[:filled] = self.data
        try:
            if size > _SMALL_FILE + 1:
                filled += _read_in_shares(self._stream, block.data[filled:])
            while filled < size and (count := self._stream.readinto(block.data[filled:])):
                filled += count
        except DataError as failure:
            self.failure = failure
        self.data, self.ended = block[:filled], filled < size
        self._size = min(_GROWTH * self._size, _LARGEST_BLOCK)

    def portion(self, ends: NDArray[np.int64]) -> int:
        """How many to give now of the records in `data` that end here. The rest starts the next block."""
        count = len(ends)
        if 0 < self._fitted_to < count and not self.ended:
            count -= count % self._fitted_to
        if count:
            self._records += count
            self._record_bytes += int(ends[count - 1])
        return count

    def _next_size(self) -> int:
        wanted = _wanted_records.get()
        # Records vary in size, and reading a few too many costs less than joining two blocks.
        size = int((wanted + math.sqrt(wanted)) * self._record_bytes / max(1, self._records))
        fits = _FITTED_BLOCKS[0] <= size <= _FITTED_BLOCKS[1] and wanted < MOST_ROWS
        self._fitted_to = wanted * fits
        return size if fits else self._size

    def go_to(self, offset: int) -> None:
        """Moves forward."""
        left = offset - self.offset - len(self.data)
        self.data, self.offset = self.data[offset - self.offset :], offset
        if left <= 0:
            return
        if self._stream.seekable():
            # Seeking past the end is no error, so the last byte is read.
            self._stream.seek(offset - 1)
            left = 1
        discarded = memoryview(bytearray(min(left, _FIRST_BLOCK)))
        while left:
            count = read_into(self._stream, discarded[:left])
            if not count:
                raise DataError(
                    f"the file is cut off: it ends before byte {offset:,}, where reading should go on"
                )
            left -= count

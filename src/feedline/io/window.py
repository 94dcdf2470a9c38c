"""A window that moves through a stream, a block at a time, for readers that cut it into records."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.files import read_into

# Protocol buffers end here too.
LARGEST_RECORD = (1 << 31) - 1

_FIRST_BLOCK = 1 << 16
_LARGEST_BLOCK = 1 << 22
_GROWTH = 4


class Spans(NamedTuple):
    """Consecutive records, pointing into the block that holds them."""

    records: Bytes
    base: int  # where the block starts in the file, after decompression


class Window:
    """Each block is new memory, so records may go on pointing into it."""

    def __init__(self, stream: Any) -> None:
        self.data: NDArray[np.uint8] = np.empty(0, np.uint8)
        self.offset = 0  # of `data` in the stream
        self.ended = False
        self.failure: DataError | None = None  # why the stream ended early, right after `data`
        self._stream = stream
        self._size = _FIRST_BLOCK

    @property
    def is_last(self) -> bool:
        return self.ended and self.failure is None

    def fill(self, needed: int = LARGEST_RECORD) -> None:
        """Adds to `data`. Room for a record of `needed` bytes grows only as its data really arrives."""
        filled = len(self.data)
        size = max(self._size, min(needed, _GROWTH * filled), filled + _FIRST_BLOCK)
        block = buffers.empty((size,), np.uint8)
        block[:filled] = self.data
        try:
            while filled < size and (count := self._stream.readinto(block.data[filled:])):
                filled += count
        except DataError as failure:
            self.failure = failure
        self.data, self.ended = block[:filled], filled < size
        self._size = min(_GROWTH * self._size, _LARGEST_BLOCK)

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

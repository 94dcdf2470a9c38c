"""A URL as a seekable file that reads ahead."""

from __future__ import annotations

import bisect
import io
from collections import deque
from collections.abc import Iterable
from typing import Any

from feedline.io.remote import Download, retried, server_for

_SMALLEST_PIECE = 1 << 18
_FEWEST_PIECES, _MOST_PIECES = 8, 32
_MOST_AHEAD = 1 << 26  # bytes

Stretch = tuple[int, int]


class RemoteFile(io.RawIOBase):
    """Reads further ahead each time the reader has to wait. It ends only at the size that the server gave."""

    def __init__(self, url: str) -> None:
        self._ahead: deque[Download] = deque()
        self._server = server_for(url)
        # Asking for the start along with the size saves a round trip, which is half the cost of a small file.
        self._ahead.append(Download(self._server, 0, _SMALLEST_PIECE))
        self._status = retried(url, self._server.status)
        self.size = self._status.size
        self._ahead[0].stop = min(self.size, _SMALLEST_PIECE)
        self._position = 0
        self._piece, self._piece_start = memoryview(b""), 0
        self._run = 0  # bytes read since the last jump
        self._depth = _FEWEST_PIECES
        self._unranged = False
        self._expected: list[Stretch] = []

    def expect(self, stretches: Iterable[Stretch]) -> None:
        """Says which parts will be read, in file order, so that reading ahead leaves out the others."""
        merged: list[Stretch] = []
        for start, stop in sorted(stretches):
            if merged and start <= merged[-1][1] + _SMALLEST_PIECE:
                start, before = merged.pop()
                stop = max(stop, before)
            merged.append((start, min(stop, self.size)))
        self._expected = merged

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self.size - self._position)
        data = bytearray(left if size < 0 else min(size, left))
        self.readinto(data)
        return bytes(data)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        filled = 0
        while filled < len(target):
            if not 0 <= self._position - self._piece_start < len(self._piece):
                self._next_piece(len(target) - filled)
            part = self._piece[self._position - self._piece_start :][: len(target) - filled]
            target[filled : filled + len(part)] = part
            filled += len(part)
            self._position += len(part)
        return filled

    def _next_piece(self, wanted: int) -> None:
        ahead, position = self._ahead, self._position
        while ahead and not ahead[0].start <= position < (ahead[0].stop or 0):
            ahead.popleft().cancel()
        if not ahead and position != self._piece_start + len(self._piece):
            self._run = 0
        elif ahead and not ahead[0].done():
            self._depth = min(2 * self._depth, _MOST_PIECES)
        self._request_more(wanted)
        download = ahead.popleft()
        self._piece, self._piece_start = memoryview(download.result()), download.start
        self._run += len(self._piece)
        self._unranged |= download.unranged
        if download.stop == self.size and self._run > _SMALLEST_PIECE:
            self._server.confirm(self._status)

    def _request_more(self, wanted: int) -> None:
        position = self._position
        at = bisect.bisect_right(self._expected, position, key=lambda stretch: stretch[1])
        stretches = self._expected[at : at + self._depth]
        if not stretches or position < stretches[0][0]:
            # A look at a header or a footer costs one small request.
            glance = min(position + max(wanted, _SMALLEST_PIECE), self.size)
            stretches = [(position, self.size if self._run else glance)]
        # Small pieces fill many connections soon, and large ones cost less each.
        share = self.size // self._server.pieces_in_file
        step = min(max(self._run, share, _SMALLEST_PIECE), self._server.largest_piece)
        depth = min(self._depth, _MOST_AHEAD // step)
        start = (self._ahead[-1].stop or 0) if self._ahead else position
        for first, end in stretches:
            start = max(start, first)
            while start < end and len(self._ahead) < depth:
                stop = min(start + step, end)
                self._ahead.append(Download(self._server, start, stop, self._unranged))
                start = stop

    def close(self) -> None:
        while self._ahead:
            self._ahead.pop().cancel()
        if hasattr(self, "_server"):
            self._server.hang_up()
        super().close()

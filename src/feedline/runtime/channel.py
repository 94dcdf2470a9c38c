"""The link between the trainer and one worker process: a socket, and shared memory for what is large.

The two sides take turns, so one stretch of memory serves both directions. It has no name and is not in
/dev/shm: it goes away with the processes, however they end.
"""

from __future__ import annotations

import itertools
import mmap
import os
import pickle
import socket
import struct
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.runtime.pickling import Pickled

_HEADER = struct.Struct("<Q")
_ALIGNMENT = 64
NOTHING = Pickled(b"", ())


def anonymous_memory() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("feedline")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    def __init__(self, connection: socket.socket, memory: int) -> None:
        self.connection, self.memory = connection, memory

    def send(self, command: Any, pickled: Pickled = NOTHING, descriptors: Sequence[int] = ()) -> None:
        is_long = pickled.has_long_payload
        sizes = write_all(self.memory, [*pickled.buffers, pickled.payload] if is_long else pickled.buffers)
        message = pickle.dumps((command, None if is_long else pickled.payload, sizes))
        flags = getattr(socket, "MSG_NOSIGNAL", 0)
        if descriptors:
            socket.send_fds(self.connection, [_HEADER.pack(len(message))], descriptors)
            self.connection.sendall(message, flags)
        else:
            self.connection.sendall(_HEADER.pack(len(message)) + message, flags)

    def receive(self) -> tuple[Any, Pickled, list[int]]:
        """Raises EOFError or OSError if the other side is gone."""
        header, descriptors, _, _ = socket.recv_fds(self.connection, _HEADER.size, 1)
        [size] = _HEADER.unpack(header + self._read(_HEADER.size - len(header)))
        command, payload, sizes = pickle.loads(self._read(size))
        arrays = [buffers.empty((size,), np.uint8) for size in sizes]
        for array, offset in zip(arrays, _offsets(sizes)):
            done = 0
            while done < len(array):
                done += os.preadv(self.memory, [array[done:].data], offset + done)
        if payload is None:  # it is long, and came as the last array
            payload = arrays.pop()
        return command, Pickled(payload, arrays), descriptors

    def close(self) -> None:
        self.connection.close()
        os.close(self.memory)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self.connection.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return data


def write_all(memory: int, parts: Sequence[Any]) -> list[int]:
    sizes = [len(part) for part in parts]
    for part, offset in zip(parts, _offsets(sizes)):
        done, view = 0, memoryview(part)
        while done < len(view):
            done += os.pwrite(memory, view[done:], offset + done)
    return sizes


def map_all(memory: int, sizes: Sequence[int]) -> list[memoryview]:
    """What `write_all` wrote. All processes share its pages, until one writes to them."""
    view = memoryview(mmap.mmap(memory, 0, access=mmap.ACCESS_COPY))
    return [view[offset : offset + size] for offset, size in zip(_offsets(sizes), sizes)]


def _offsets(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]

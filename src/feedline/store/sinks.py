"""Where a table's bytes go while it is written: memory that may spill, or the draft of a file."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import logging
import os
import tempfile
import time
import weakref
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Array, read_only
from feedline.core.folders import cache_folder
from feedline.store.paths import ENDING
from feedline.store.table import HEAD, MAGIC, VERSION, map_file

_log = logging.getLogger("feedline")
# Up to this size a buffer grows by copying. Past it the whole budget is reserved, which costs no memory.
_LARGEST_COPIED = 1 << 20
# A draft that has not grown for so long belongs to a pass that was paused.
_STALLED_SECONDS = 60


class Memory:
    """Bytes in memory. When this process's caches outgrow the budget, it moves to a nameless file."""

    _sizes: dict[int, int] = {}  # noqa: RUF012 - of each live buffer, by its id

    def __init__(self, budget: int, title: str) -> None:
        self.budget, self.title, self.size = budget, title, 0
        self._buffer = np.empty(0, np.uint8)
        self.spill: BinaryIO | None = None

    def write(self, array: Array) -> None:
        end = self.size + array.nbytes
        if self.spill is None and sum(self._sizes.copy().values()) + array.nbytes > self.budget:
            self._start_spill()
        if self.spill is not None:
            self.spill.write(as_bytes(array))
        elif array.nbytes:
            if end > len(self._buffer):
                self._grow(end)
            buffers.copy_into(np.ndarray(array.shape, array.dtype, self._buffer, self.size), array)
            self._sizes[id(self._buffer)] = end
        self.size = end

    def contents(self) -> NDArray[np.uint8]:
        if self.spill is None:
            return read_only(self._buffer[: self.size])
        self.spill.flush()
        return map_file(self.spill)

    def has_rival(self) -> bool:
        return False

    def close(self) -> None:
        self._buffer = np.empty(0, np.uint8)
        if self.spill is not None:
            with contextlib.suppress(OSError):
                self.spill.close()

    def _grow(self, size: int) -> None:
        try:
            buffer = np.empty(4 * size if size < _LARGEST_COPIED else max(size, self.budget), np.uint8)
        except MemoryError:  # the system does not promise more than it has
            buffer = np.empty(2 * size, np.uint8)
        buffer[: self.size] = self._buffer[: self.size]
        weakref.finalize(buffer, self._sizes.pop, id(buffer), None).atexit = False
        self._buffer = buffer

    def _start_spill(self) -> None:
        # Not the temporary folder, which is often memory itself.
        folder = cache_folder("spill")
        _log.info(
            "%s outgrew the memory budget of %d bytes, and moves to %s", self.title, self.budget, folder
        )
        self.spill = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.spill.write(self._buffer[: self.size].data)
        self._buffer = np.empty(0, np.uint8)


class Draft:
    """A hidden file beside `path` that gets that name in one step, when it is complete.

    Its writer holds a lock on it, which the system frees when the process dies. The lock stops nobody: it
    only tells a live draft from one that can be deleted.
    """

    def __init__(self, path: str, contents: str) -> None:
        """Drafts with the same `contents` will hold the same elements."""
        self.path, self.size = path, 0
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        self._family = os.path.join(folder, f".{name}.")
        self._contents, self._process = contents, os.getpid()
        self._writer = f"{os.uname().nodename.replace('.', '-')[:32]}-{self._process}"
        self._name = (
            f"{self._family}{contents}.{time.time_ns():020}{os.urandom(2).hex()}.{self._writer}.draft"
        )
        self._remove_abandoned()
        self._file = open(self._name, "xb+", buffering=0)  # noqa: SIM115
        self._small_writes = bytearray()  # not the file's own buffer, which a forked child would flush again
        try:
            with contextlib.suppress(OSError):  # a file system with no locks only keeps abandoned drafts
                fcntl.flock(self._file, fcntl.LOCK_EX)
            self.write(np.frombuffer(HEAD.pack(MAGIC, VERSION), np.uint8))
            self._flush()
        except BaseException:
            self.close()
            raise

    def write(self, array: Array) -> None:
        self.size += array.nbytes
        if array.nbytes < 1 << 16 and len(self._small_writes) < 1 << 18:
            self._small_writes += as_bytes(array)
        else:
            self._flush()
            self._write_all(as_bytes(array))

    def contents(self) -> NDArray[np.uint8]:
        self._flush()
        return map_file(self._file)

    def has_rival(self) -> bool:
        """Whether another process began on the same contents earlier, and is still at work."""
        for name in glob.glob(glob.escape(f"{self._family}{self._contents}.") + "*.draft"):
            if name < self._name and not name.endswith(f".{self._writer}.draft"):
                with contextlib.suppress(OSError):
                    if time.time() - os.stat(name).st_mtime < _STALLED_SECONDS and not _is_abandoned(name):
                        return True
        return False

    def commit(self) -> os.stat_result:
        self._flush()
        os.fsync(self._file.fileno())
        os.replace(self._name, self.path)
        self._remove_abandoned()
        return os.fstat(self._file.fileno())

    def close(self) -> None:
        if self._process == os.getpid():
            with contextlib.suppress(OSError):
                os.unlink(self._name)
        with contextlib.suppress(OSError):
            self._file.close()

    def _flush(self) -> None:
        pending, self._small_writes = self._small_writes, bytearray()
        self._write_all(memoryview(pending))

    def _write_all(self, view: memoryview) -> None:
        while view:
            view = view[self._file.write(view) :]

    def _remove_abandoned(self) -> None:
        # In the whole folder: a snapshot's name changes with its pipeline.
        for name in glob.glob(os.path.join(glob.escape(os.path.dirname(self.path)), f".*{ENDING}.*.draft")):
            with contextlib.suppress(OSError):
                if _is_abandoned(name):
                    os.unlink(name)


def _is_abandoned(name: str) -> bool:
    with open(name, "rb") as file:
        status = os.fstat(file.fileno())
        # An empty one may be about to be locked.
        if not status.st_size and time.time() - status.st_mtime < _STALLED_SECONDS:
            return False
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def as_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data if array.nbytes else memoryview(b"")

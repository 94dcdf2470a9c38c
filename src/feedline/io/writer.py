"""Writes TFRecord files."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, Self

import numpy as np

from feedline.io.compression import Compressed, compression_named
from feedline.io.files import open_file
from feedline.io.window import LARGEST_RECORD

_MOST_PENDING_BYTES = 1 << 18
# What a pending record costs beside its data, so that empty ones are not held without limit.
_RECORD_COST = 32


class TFRecordWriter:
    """Writes records to a local path or a URL. `compression` is None, "gzip" or "zlib".

    Records are buffered until `flush` or `close`. A writer that is dropped, or is still open when the
    program ends, closes itself.
    """

    def __init__(self, path: str | os.PathLike[str], compression: str | None = None) -> None:
        kind = compression_named(compression)
        file = open_file(os.fsdecode(path), "wb")
        self._stream = file if kind is None else Compressed(file, kind)
        self._pending: list[bytes] = []
        self._room = _MOST_PENDING_BYTES
        self._lock = threading.Lock()
        self._finish = weakref.finalize(self, _finish, self._stream, self._pending)

    def write(self, record: bytes | bytearray | memoryview) -> None:
        if type(record) is not bytes:
            if not isinstance(record, bytes | bytearray | memoryview):
                raise TypeError(f"a record is bytes, not {type(record).__name__}; see fl.io.encode_example")
            record = bytes(record)
        self._room -= len(record) + _RECORD_COST
        if self._room > 0:
            self._pending.append(record)
            return
        if len(record) > LARGEST_RECORD:
            raise ValueError(f"the record has {len(record):,} bytes, and the limit is 2 GiB")
        with self._lock:
            self._check_open()
            self._pending.append(record)
            self._room = _MOST_PENDING_BYTES
            _drain(self._stream, self._pending)

    def flush(self) -> None:
        """Hands all records so far to the operating system."""
        with self._lock:
            self._check_open()
            _drain(self._stream, self._pending)
            self._stream.flush()

    def close(self) -> None:
        with self._lock:
            # With no room, every later write takes the path that checks.
            self._room = 0
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if not self._finish.alive:
            raise ValueError("the TFRecordWriter is closed")


def _drain(stream: Any, pending: list[bytes]) -> None:
    # Other threads may append meanwhile.
    records = pending.copy()
    if not records:
        return
    from feedline.kernels.cpu import framing

    joined = np.frombuffer(b"".join(records), np.uint8)
    block = np.empty(len(joined) + framing.OVERHEAD * len(records), np.uint8)
    framing.write_frames(joined, np.fromiter(map(len, records), np.int64, len(records)), block)
    del pending[: len(records)]
    stream.write(block.data)


def _finish(stream: Any, pending: list[bytes]) -> None:
    try:
        _drain(stream, pending)
    finally:
        stream.close()

"""The index of a list of files: built when first needed, kept in the user's cache folder, memory-mapped.

An index file is a table of int64 pairs, a JSON summary, and the summary's length. Its name stands for the
format and the paths. The summary holds a stamp of the files, and an index with another stamp is replaced.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import origins
from feedline.core.folders import cache_folder
from feedline.io.files import FileStatus, each_concurrently, file_status, is_url, map_over_files

VERSION = 2
# Smaller data is scanned in milliseconds, so it leaves nothing on disk.
SMALLEST_STORED = 1 << 23
_UNUSED_SECONDS = 30 * 24 * 3600

Table = NDArray[np.int64]
NO_TABLE: Table = np.empty((0, 2), np.int64)


class FileIndex(NamedTuple):
    records: int
    table: Table = NO_TABLE  # pairs of numbers: whatever the format needs to find a record
    lost: str | None = None  # why nothing after those records can be read


class _Entry(NamedTuple):
    records: int
    table_rows: int
    lost: str | None


class Catalogue:
    """The indexes of all the files, as arrays by file number over one table."""

    def __init__(
        self, paths: Sequence[str], stamp: str | None, entries: Sequence[_Entry], table: Table
    ) -> None:
        self.paths, self.stamp, self.table = paths, stamp, table
        self.counts = np.array([entry.records for entry in entries], np.int64)
        self.lost = [entry.lost for entry in entries]
        # A lost tail takes one position, as it does in the stream.
        self.starts = np.cumsum([0, *[entry.records + (entry.lost is not None) for entry in entries]])
        self.table_starts = np.cumsum([0, *[entry.table_rows for entry in entries]])

    @cached_property
    def first_origins(self) -> NDArray[np.int64]:
        return np.array([origins.first_record(path) for path in self.paths], np.int64)

    @property
    def is_mapped(self) -> bool:
        return isinstance(self.table.base, np.memmap)


def catalogue_of(
    paths: Sequence[str], settings: str, index: Callable[[str], FileIndex], known: Catalogue | None = None
) -> Catalogue:
    """`settings` names all that `index` depends on beside the file. `known` is used if it is still right."""
    statuses = list(map_over_files(file_status, paths))
    stamp = _stamp(paths, statuses)
    if known is not None and stamp is not None and known.stamp == stamp:
        return known
    let_clock_pass(statuses)
    worth_storing = sum(status.size for status in statuses) >= SMALLEST_STORED or is_url(paths[0])
    if stamp is not None and worth_storing and (folder := cache_folder("indexes")) is not None:
        whole_paths = [path if is_url(path) else os.path.abspath(path) for path in paths]
        file = folder / _digest([VERSION, settings, whole_paths])
        # A cache that cannot be written costs a scan, not the job. The scan's own errors come again below.
        with contextlib.suppress(OSError):
            if stored := _load(file, paths, stamp) or _build(file, paths, stamp, index):
                return stored
    indexes = list(each_concurrently(index, paths))
    return Catalogue(
        paths, stamp, list(map(_entry, indexes)), np.concatenate([each.table for each in indexes])
    )


def _stamp(paths: Sequence[str], statuses: Sequence[FileStatus]) -> str | None:
    """None if a change to the files could go unnoticed."""
    return _digest([paths, statuses]) if all(status.version for status in statuses) else None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def let_clock_pass(statuses: Iterable[FileStatus]) -> None:
    """A second write within one tick of the file system's clock would leave the stamp as it is."""
    changed = max(status.changed for status in statuses)
    tick = 2.0 if changed.is_integer() else 0.02
    if 0 < (wait := changed + tick - time.time()) <= tick:
        time.sleep(wait)


def _entry(index: FileIndex) -> _Entry:
    return _Entry(index.records, len(index.table), index.lost)


def _load(file: Path, paths: Sequence[str], stamp: str) -> Catalogue | None:
    try:
        data = np.memmap(file, np.uint8, "r")
        end = len(data) - 8 - int.from_bytes(data[-8:].tobytes(), "little")
        version, stored_stamp, entries = json.loads(data[end:-8].tobytes())
        entries = [_Entry(*entry) for entry in entries]
    except (OSError, ValueError, TypeError):
        return None
    if (version, stored_stamp, end) != (VERSION, stamp, 16 * sum(entry.table_rows for entry in entries)):
        return None
    with contextlib.suppress(OSError):
        file.touch()
    return Catalogue(paths, stamp, entries, np.ndarray((end // 16, 2), np.int64, data))


def _build(
    file: Path, paths: Sequence[str], stamp: str, index: Callable[[str], FileIndex]
) -> Catalogue | None:
    with _alone(file.with_suffix(".lock")):
        if stored := _load(file, paths, stamp):
            return stored
        _remove_unused(file.parent)
        for abandoned in file.parent.glob(f"{file.name}.*.draft"):
            abandoned.unlink(missing_ok=True)
        draft, entries = file.with_suffix(f".{os.urandom(8).hex()}.draft"), []
        try:
            with draft.open("xb") as out:
                for each in each_concurrently(index, paths):
                    out.write(each.table.tobytes())
                    entries.append(_entry(each))
                summary = json.dumps([VERSION, stamp, entries]).encode()
                out.write(summary + len(summary).to_bytes(8, "little"))
                out.flush()
                os.fsync(out.fileno())
            # A file that changes during the scan has left this stamp behind for good.
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
        return _load(file, paths, stamp)


@contextlib.contextmanager
def _alone(lock: Path) -> Iterator[None]:
    """Spares the other ranks the scan. The system frees the lock of a process that dies."""
    with lock.open("wb") as file:
        with contextlib.suppress(OSError):  # with no locks on this file system, each rank scans
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _remove_unused(folder: Path) -> None:
    for file in folder.iterdir():
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                file.unlink()

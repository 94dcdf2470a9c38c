"""Where an element came from, in 64 bits: a file's number above a record's number within the file."""

from __future__ import annotations

import threading
from collections.abc import Sequence

_RECORD_BITS = 40
_RECORD_MASK = (1 << _RECORD_BITS) - 1

# Entry 0 stands for sources that are not files. An entry is one file, or a list of one-record files.
_entries: list[str | Sequence[str] | None] = [None]
_numbers: dict[str | Sequence[str], int] = {}
_lock = threading.Lock()


def first_record(files: str | tuple[str, ...]) -> int:
    """The origin of record 0 of a file, or of file 0 in a tuple of one-record files. Later ones follow."""
    with _lock:
        if files not in _numbers:
            _numbers[files] = len(_entries)
            _entries.append(files)
        return _numbers[files] << _RECORD_BITS


def locate(origin: int) -> tuple[str | None, int | None]:
    """The path and the record number, each if there is one."""
    number, record = origin >> _RECORD_BITS, origin & _RECORD_MASK
    if not 0 < number < len(_entries):
        return None, origin
    files = _entries[number]
    assert files is not None
    return (files, record) if isinstance(files, str) else (files[record], None)


def known() -> list[str | Sequence[str] | None]:
    """The numbering so far, for a worker that reads some of these files."""
    return list(_entries)


def adopt(entries: list[str | Sequence[str] | None]) -> None:
    with _lock:
        if entries != _entries[: len(entries)]:
            _entries[:] = entries
            _numbers.clear()
            _numbers.update({files: number for number, files in enumerate(entries) if files is not None})

"""Reads parts of many files, or many whole files, into one column."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.files import is_url, open_file, read_into, regular_size
from feedline.io.window import LARGEST_RECORD

Integers = NDArray[np.int64]
Errors = dict[int, Exception]  # by row


def read_stretches(
    paths: Sequence[str], files: Integers, starts: Integers, stops: Integers
) -> tuple[Bytes, Errors]:
    """Row i is `starts[i]` to `stops[i]` of `paths[files[i]]`. Rows in file order are read fastest."""
    from feedline.kernels.cpu import reading

    offsets = np.zeros(len(files) + 1, np.int64)
    np.cumsum(stops - starts, out=offsets[1:])
    block = buffers.empty((int(offsets[-1]),), np.uint8)
    failed = np.ones(len(files), np.bool_)
    used, numbers = np.unique(files, return_inverse=True)
    if (names := _local_names([paths[number] for number in used.tolist()])) is not None:
        reading.read_spans(names[0], names[1][numbers], np.ascontiguousarray(starts), offsets, block, failed)
    # Reading again in Python tells an interruption, the file's end and an OSError apart.
    errors: Errors = {}
    requests = [(paths[files[row]], int(starts[row]), int(stops[row])) for row in failed.nonzero()[0]]
    for row, data in zip(failed.nonzero()[0].tolist(), _read_each(requests)):
        if isinstance(data, Exception):
            errors[row] = data
        else:
            block.data[offsets[row] : offsets[row + 1]] = data
    return Bytes(block, offsets[:-1], offsets[1:]), errors


def read_whole(paths: Sequence[str]) -> tuple[Bytes, Errors]:
    from feedline.kernels.cpu import reading

    if (names := _local_names(paths)) is None:
        return _read_in_python(paths, range(len(paths)))
    sizes = np.empty(len(paths), np.int64)
    reading.file_sizes(*names, sizes)
    sizes[(sizes < 0) | (sizes > LARGEST_RECORD)] = 0  # these then fail, and Python says why
    files, failed = _read_measured(names, sizes)
    if not failed.any():
        return files, {}
    again, errors = _read_in_python(paths, failed.nonzero()[0].tolist())
    order = np.arange(len(paths))
    order[failed] = len(paths) + np.arange(len(again))
    return Bytes.join([files, again]).take(order), errors


def _read_in_python(paths: Sequence[str], rows: Sequence[int]) -> tuple[Bytes, Errors]:
    contents = _read_each([(paths[row], 0, None) for row in rows])
    errors = {row: data for row, data in zip(rows, contents) if isinstance(data, Exception)}
    return Bytes.pack([b"" if isinstance(data, Exception) else data for data in contents]), errors


def read_leading_small(paths: Sequence[str], most_each: int, most_in_all: int) -> Bytes:
    """The first files, for as long as they are local, small, readable and not empty. It opens no pipe."""
    sizes: list[int] = []
    for path in paths:
        # Files in /proc have no size, and yet have contents.
        if most_in_all <= 0 or not (size := regular_size(path)) or size > most_each:
            break
        sizes.append(size)
        most_in_all -= size
    if not sizes or (names := _local_names(paths[: len(sizes)])) is None:
        return Bytes.pack([])
    files, failed = _read_measured(names, np.array(sizes, np.int64))
    return files.take(slice(int(failed.argmax()))) if failed.any() else files


def _read_measured(
    names: tuple[NDArray[np.uint8], Integers], sizes: Integers
) -> tuple[Bytes, NDArray[np.bool_]]:
    """The files, and which of them could not be read or have changed in size since they were measured."""
    from feedline.kernels.cpu import reading

    offsets, failed = np.concatenate([[0], sizes.cumsum()]), np.empty(len(sizes), np.bool_)
    block = buffers.empty((int(offsets[-1]) + 1,), np.uint8)
    reading.read_files(*names, offsets, block, failed)
    return Bytes(block[:-1], offsets[:-1], offsets[1:]), failed


def read_one(path: str) -> bytes:
    if not is_url(path):
        return _read_local(path, 0, None)
    with open_file(path) as file:
        return file.read()


def _local_names(paths: Sequence[str]) -> tuple[NDArray[np.uint8], Integers] | None:
    """The names as the kernels take them and where each starts, if all are local."""
    joined = "\0".join([*paths, ""])
    if "://" in joined:
        return None
    names = np.frombuffer(os.fsencode(joined), np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(names == 0)[:-1] + 1])
    return (names, starts) if len(starts) == len(paths) else None


def _read_each(requests: Sequence[tuple[str, int, int | None]]) -> list[bytes | Exception]:
    downloads: Iterator[Any] = iter(())
    if urls := [request for request in requests if is_url(request[0])]:
        from feedline.io.remote import download_all

        downloads = download_all(urls)
    results: list[bytes | Exception] = []
    for request in requests:
        try:
            results.append(next(downloads).result() if is_url(request[0]) else _read_local(*request))
        except (DataError, OSError) as error:
            results.append(error)
    return results


def _read_local(path: str, start: int, stop: int | None) -> bytes:
    # Setting up a buffer takes longer than reading a small file does.
    with open(path, "rb", buffering=0) as file:
        if stop is None:
            if (size := os.fstat(file.fileno()).st_size) > LARGEST_RECORD:
                raise DataError(f"the file has {size:,} bytes, and the limit for one element is 2 GiB")
            return file.readall()
        file.seek(start)
        data = bytearray(stop - start)
        if read_into(file, memoryview(data)) < len(data):
            raise DataError(f"the file has changed: it now ends before byte {stop:,}")
        return bytes(data)

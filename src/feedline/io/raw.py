"""Bytes as they are stored: whole files, and arrays of numbers."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.columns import NUMERIC_KINDS, Array, Bytes, Column, Dense, Objects, Ragged
from feedline.core.errors import DataError
from feedline.core.primitive import Params, Primitive
from feedline.io.batches import Batches, holds_batches, run_on_bytes
from feedline.io.features import dtype_named
from feedline.io.files import file_size, is_url
from feedline.io.stretches import read_one, read_whole

_WORTH_A_KERNEL = 8  # files
_LARGE_FILE = 1 << 18


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: int | None = None
) -> Any:
    """The bytes as a new 1-D array of `out_type`. A batch of equal lengths gives one row for each.

    With `fixed_length`, each value is first cut, or padded with zeros, to that many bytes.
    """
    dtype = dtype_named(out_type)
    if dtype is None or dtype.kind not in NUMERIC_KINDS:
        raise TypeError(f"out_type must be a NumPy type of number, such as np.uint8, not {out_type!r}")
    if fixed_length is not None:
        fixed_length = operator.index(fixed_length)
        if fixed_length <= 0 or fixed_length % dtype.itemsize:
            raise ValueError(
                f"fixed_length must be a positive multiple of {dtype.itemsize}, the size of {dtype.name}, "
                f"not {fixed_length}"
            )
    stored = dtype if little_endian else dtype.newbyteorder(">")
    return _DECODE_RAW(input_bytes, stored=stored, fixed_length=fixed_length)


def read_file(filename: Any) -> Any:
    """The contents of a local file or a URL, as bytes."""
    return _READ_FILE(filename)


def _run_decode_raw(column: Column, stored: np.dtype[Any], fixed_length: int | None) -> Any:
    def run(values: Bytes, batches: Batches | None) -> Column:
        is_own = values is not column  # packed for this call
        if batches is None:
            return _decode(values, stored, fixed_length, is_own)
        if fixed_length is None:
            _check_equal_lengths(values.lengths.reshape(batches.count, -1))
        decoded = _decode(values, stored, fixed_length, is_own)
        # Batches can still differ from each other.
        return batches.padded(decoded, 0) if isinstance(decoded, Ragged) else batches.stacked(decoded)

    return run_on_bytes(column, "decode_raw", run)


def _check_equal_lengths(lengths: Array) -> None:
    uneven = np.argwhere(lengths != lengths[:, :1])
    if len(uneven):
        batch, row = uneven[0].tolist()
        raise DataError(
            f"decode_raw needs equal lengths in a batch, but found {lengths[batch, row]:,} bytes after "
            f"{lengths[batch, 0]:,}; decode before batching, or give fixed_length",
            row=row,
        )


def _decode(values: Bytes, stored: np.dtype[Any], fixed_length: int | None, is_own: bool) -> Dense | Ragged:
    from feedline.kernels.cpu.raw import gather

    lengths, item = values.lengths, stored.itemsize
    if fixed_length is None:
        if item > 1 and len(broken := (lengths % item).nonzero()[0]):
            row = int(broken[0])
            cause = (
                f"decode_raw got {lengths[row]:,} bytes, not a multiple of {item}, the size of {stored.name}"
            )
            raise DataError(cause, row=row)
        width = int(lengths[0]) if len(lengths) else 0
        even = len(lengths) <= 1 or bool((lengths == width).all())
    else:
        lengths, width, even = np.minimum(lengths, fixed_length), fixed_length, True
    if is_own and fixed_length is None and values.values.flags.writeable:
        out = values.values.view(stored.newbyteorder("="))
    else:
        size = width * len(lengths) if even else int(lengths.sum())
        out = buffers.empty((size // item,), stored.newbyteorder("="))
        if fixed_length is not None:
            out.fill(0)
        gather(values.values, values.starts, lengths, width if even else 0, out.view(np.uint8))
    if not stored.isnative:
        out.byteswap(inplace=True)
    if stored.kind == "b":
        # NumPy assumes that a bool's byte is 0 or 1.
        np.not_equal(out.view(np.uint8), 0, out=out)
    return (
        Dense(out.reshape(len(lengths), width // item)) if even else Ragged.from_lengths(out, lengths // item)
    )


def _decode_raw_on_rows(columns: Sequence[Column], params: Params) -> Params | None:
    (column,) = columns
    if not (isinstance(column, Dense) and holds_batches(column)):
        return None
    even = params["fixed_length"] is not None or len(set(map(len, column.array.flat))) <= 1
    return params if even else None


def _run_read_file(column: Column) -> Column:
    paths = [_path(name) for name in column.rows()]
    # A large file is read straight into its `bytes`, which a column would have to be copied to later.
    if len(paths) < _WORTH_A_KERNEL or (not is_url(paths[0]) and file_size(paths[0]) >= _LARGE_FILE):
        return Objects([read_one(path) for path in paths])
    contents, errors = read_whole(paths)
    if errors:
        raise errors[min(errors)]
    return contents


def _path(name: Any) -> str:
    if not isinstance(name, str | bytes | os.PathLike):
        raise TypeError(f"read_file takes one path or URL, not {type(name).__name__}")
    return os.fsdecode(name)


_DECODE_RAW = Primitive("decode_raw", _run_decode_raw, on_rows=_decode_raw_on_rows)
_READ_FILE = Primitive("read_file", _run_read_file, reads_files=True)

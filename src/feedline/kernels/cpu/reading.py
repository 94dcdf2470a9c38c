"""Reads stretches of many local files in one call, without the GIL. Names are NUL-terminated."""

from __future__ import annotations

import os
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.spans import I8, I32, I64, INT, SPAN, call, instruction, read_at, span_of

# Opening a named pipe must not wait for a writer.
_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK


@instruction(INT, SPAN, INT)
def _open(builder: Any, names: Any, at: Any) -> Any:
    name = builder.inttoptr(builder.add(builder.extract_value(names, 0), at), I8.as_pointer())
    return builder.sext(call(builder, "open", I32, name, I32(_FLAGS)), I64)


@instruction(INT, INT)
def _size(builder: Any, descriptor: Any) -> Any:
    return call(builder, "lseek", I64, builder.trunc(descriptor, I32), I64(0), I32(os.SEEK_END))


@instruction(numba.void, INT)
def _close(builder: Any, descriptor: Any) -> None:
    call(builder, "close", I32, builder.trunc(descriptor, I32))


@kernel(reads(np.uint8), reads(np.int64), writes(np.int64))
def file_sizes(names: NDArray[np.uint8], name_starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    """Writes -1 for a file that cannot be opened or measured."""
    for row in range(len(sizes)):
        descriptor = _open(span_of(names), name_starts[row])
        sizes[row] = -1
        if descriptor >= 0:
            sizes[row] = _size(descriptor)
            _close(descriptor)


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), writes(np.uint8), writes(np.bool_))
def read_files(
    names: NDArray[np.uint8],
    name_starts: NDArray[np.int64],
    offsets: NDArray[np.int64],
    block: NDArray[np.uint8],
    failed: NDArray[np.bool_],
) -> None:
    """Fills `block[offsets[i]:offsets[i + 1]]` with file i, which fails unless it has just that size.

    `block` has a byte to spare, since only asking for one more shows that a file has not grown.
    """
    for row in range(len(failed)):
        descriptor, size = _open(span_of(names), name_starts[row]), offsets[row + 1] - offsets[row]
        failed[row] = read_at(descriptor, 0, span_of(block), offsets[row], size + 1) != size
        if descriptor >= 0:
            _close(descriptor)


@kernel(
    reads(np.uint8), reads(np.int64), reads(np.int64), reads(np.int64), writes(np.uint8), writes(np.bool_)
)
def read_spans(
    names: NDArray[np.uint8],
    name_starts: NDArray[np.int64],
    positions: NDArray[np.int64],
    offsets: NDArray[np.int64],
    block: NDArray[np.uint8],
    failed: NDArray[np.bool_],
) -> None:
    """Fills `block[offsets[i]:offsets[i + 1]]` from `positions[i]` of the file named at `name_starts[i]`."""
    target, count = span_of(block), len(positions)
    descriptor, first = -1, 0
    for row in range(1, count + 1):
        size = offsets[row] - offsets[first]
        file_ends = row == count or name_starts[row] != name_starts[first]
        # Spans that follow each other in the file share one system call.
        if file_ends or positions[row] != positions[first] + size:
            if descriptor < 0:
                descriptor = _open(span_of(names), name_starts[first])
            failed[first:row] = read_at(descriptor, positions[first], target, offsets[first], size) != size
            first = row
            if file_ends and descriptor >= 0:
                _close(descriptor)
                descriptor = -1

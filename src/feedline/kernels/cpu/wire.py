"""The wire format of protocol buffers: a message is a run of fields, each a varint tag and a payload."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.spans import Span, load8, low_bits, peek64, span_of, store8

# A tag is `field number << 3 | wire type`.
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
NO_TAG = 0

LONGEST_VARINT = 10


@inline
def varint_value(data: Span, at: int, size: int) -> int:
    """The value of a varint that is known to have `size` bytes."""
    word: int = low_bits(peek64(data, at), 8 * size)
    # Close the gaps between the 7-bit groups: in pairs, then fours, then all eight.
    word = (word & 0x007F007F007F007F) | ((word & 0x7F007F007F007F00) >> 1)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x3FFF00003FFF0000) >> 2)
    word = (word & 0x000000000FFFFFFF) | ((word & 0x0FFFFFFF00000000) >> 4)
    if size > 8:
        word |= (load8(data, at + 8) & 0x7F) << 56
        if size > 9:
            word |= load8(data, at + 9) << 63
    return word


@inline
def _short_varint(data: Span, at: int, stop: int) -> tuple[int, int]:
    """A tag or a length, and where it ends. It is negative if it overruns `stop` or five bytes."""
    value = shift = 0
    while at < stop and shift < 35:
        byte = load8(data, at)
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
        shift += 7
    return -1, at


@inline
def next_field(data: Span, at: int, stop: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and where its payload starts and ends.

    The tag is NO_TAG if the field is malformed, overruns `stop`, or is a group, which proto3 dropped.
    """
    tag, start = _short_varint(data, at, stop)
    wire_type, size = tag & 7, -1
    if wire_type == DELIMITED:
        size, start = _short_varint(data, start, stop)
    elif wire_type == FIXED32:
        size = 4
    elif wire_type == FIXED64:
        size = 8
    elif wire_type == VARINT:
        size = 1
        while size <= min(stop - start, LONGEST_VARINT) and load8(data, start + size - 1) >= 0x80:
            size += 1
        if size > LONGEST_VARINT:
            size = -1
    if tag < 8 or tag > 0xFFFFFFFF or size < 0 or size > stop - start:
        return NO_TAG, stop, stop
    return tag, start, start + size


@kernel(reads(np.int64), writes(np.uint8))
def write_varints(values: NDArray[np.int64], out: NDArray[np.uint8]) -> int:
    """Returns the number of bytes written. `out` has room for the longest."""
    target = span_of(out)
    at = 0
    for index in range(len(values)):
        value = values[index]
        while value & ~0x7F:
            store8(target, at, value | 0x80)
            value = low_bits(value >> 7, 57)
            at += 1
        store8(target, at, value)
        at += 1
    return at

"""Finds the lines of text, and the rows of CSV, whose quoted values may hold line ends."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.spans import (
    INT,
    Span,
    copy_bytes,
    load8,
    peek_matches,
    span_of,
    store8,
    trailing_zeros,
)

_LF, _CR, _TAB, _SPACE = b"\n\r\t "
NO_BYTE = -1

# Why `find_lines` stopped.
NEEDS_MORE, FULL, IN_QUOTES, STRAY_QUOTE = range(4)


@inline
def _is_blank(data: Span, at: int, stop: int, delimiter: int) -> bool:
    while at < stop and load8(data, at) in (_SPACE, _TAB, delimiter):
        at += 1
    return at == stop


@kernel(reads(np.uint8), INT, INT, INT, INT, INT, writes(np.int64), writes(np.int64))
def find_lines(
    block: NDArray[np.uint8],
    is_last: int,
    cr_ends_lines: int,
    skips_blanks: int,
    delimiter: int,
    quote: int,
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
) -> tuple[int, int, int]:
    """Writes where each whole line starts and stops, without its line end.

    Returns their number, where the next line starts, and why it stopped there.
    """
    data, size = span_of(block), len(block)
    count = start = 0
    quoted, closed_at = False, -2
    for base in range(0, size, 64):
        marks = peek_matches(data, base, _LF)
        if cr_ends_lines:
            marks |= peek_matches(data, base, _CR)
        if quote != NO_BYTE:
            marks |= peek_matches(data, base, quote)
        while marks:
            at = base + trailing_zeros(marks)
            marks &= marks - 1
            byte = load8(data, at)
            following = load8(data, at + 1) if at + 1 < size else NO_BYTE
            if byte == quote:
                if quoted:
                    if following not in (delimiter, quote, _LF, _CR, NO_BYTE):
                        return count, start, STRAY_QUOTE
                    quoted, closed_at = False, at
                else:
                    # A quote opens a value only at its start, or again as the second of a doubled pair.
                    quoted = at in (start, closed_at + 1) or load8(data, at - 1) == delimiter
            elif not quoted and (byte == _LF or following not in (_LF, NO_BYTE)):
                stop = at - 1 if byte == _LF and at > start and load8(data, at - 1) == _CR else at
                if not (skips_blanks and _is_blank(data, start, stop, delimiter)):
                    if count == len(starts):
                        return count, start, FULL
                    starts[count], stops[count] = start, stop
                    count += 1
                start = at + 1
    if quoted:
        return count, start, IN_QUOTES
    if is_last and start < size:
        stop = size - 1 if load8(data, size - 1) == _CR else size
        if not (skips_blanks and _is_blank(data, start, stop, delimiter)):
            if count == len(starts):
                return count, start, FULL
            starts[count], stops[count] = start, stop
            count += 1
        start = size
    return count, start, NEEDS_MORE


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), writes(np.uint8))
def join_lines(
    values: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64], out: NDArray[np.uint8]
) -> None:
    """Writes each line and a line feed after it."""
    source, target = span_of(values), span_of(out)
    to = 0
    for row in range(len(starts)):
        length = stops[row] - starts[row]
        copy_bytes(target, to, source, starts[row], length)
        store8(target, to + length, _LF)
        to += length + 1

"""Cuts rows of CSV into cells, and parses them by column.

Each kernel gives up at anything unusual, and leaves it to Arrow to read the rows or to say what is wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.decimals import HARD, OTHER, PARSED, parse_float, parse_integer
from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.spans import (
    I64,
    INT,
    Span,
    copy_bytes,
    instruction,
    load8,
    load64,
    low_bits,
    peek64,
    peek_differences,
    peek_matches,
    span_of,
    store8,
    store64,
    trailing_zeros,
)
from feedline.kernels.cpu.words import NOT_FOUND, find_word

INTEGER, FLOAT, BOOLEAN, TEXT, EMPTY = range(5)
# What became of a cell, beside PARSED and HARD.
GAP = OTHER
# The first words spell False and True, so many ways each. The others are gaps.
SPELLINGS = 4
LENGTH_BITS = 26  # of a cell's place, which holds its start above its length

_NAN = int(np.array(np.nan).view(np.int64))


@inline
def _cut(
    data: Span, start: int, stop: int, delimiter: int, quote: int, edges: Span, at: int, last: int
) -> bool:
    """Stores where each cell starts, from byte `at` of `edges` on, and at `last` where one more would."""
    store64(edges, at, start)
    quoted, closed_at = False, -2
    for base in range(start, stop, 64):
        quotes = peek_matches(data, base, quote) if quote > 0 else 0
        found = low_bits(peek_matches(data, base, delimiter) | quotes, stop - base)
        while found:
            offset = trailing_zeros(found)
            found &= found - 1
            place = base + offset
            if quotes >> offset & 1:
                if quoted and place + 1 < stop and load8(data, place + 1) not in (delimiter, quote):
                    return False
                closed_at = place if quoted else closed_at
                quoted = not quoted and place in (load64(edges, at), closed_at + 1)
            elif not quoted:
                at += 8
                if at == last:
                    return False
                store64(edges, at, place + 1)
    store64(edges, last, stop + 1)
    return at + 8 == last and not quoted


@inline
def _parse(data: Span, at: int, stop: int, kind: int, point: int, words: Span) -> tuple[int, int]:
    """What became of a cell that is no text, or NOT_FOUND, and its value."""
    state, value = GAP, 0
    if at < stop:
        if kind == FLOAT:
            state, value = parse_float(data, at, stop, point)
        elif kind == INTEGER:
            state, value = parse_integer(data, at, stop)
        if state == OTHER:
            word = find_word(data, at, stop - at, words, 0)
            if word < 2 * SPELLINGS:
                return PARSED if kind == BOOLEAN and word >= 0 else NOT_FOUND, word // SPELLINGS
    if state == HARD:
        value = at << LENGTH_BITS | stop - at
    return state, _NAN if state == GAP and kind == FLOAT else value


@kernel(
    reads(np.uint8), reads(np.int64), reads(np.int64), INT, INT, INT, INT, reads(np.int64, 2),
    reads(np.uint8), writes(np.uint8), writes(np.int64, 2), writes(np.uint8, 2), writes(np.int64, 2),
)  # fmt: skip
def parse_cells(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    width: int,
    delimiter: int,
    quote: int,
    point: int,
    columns: NDArray[np.int64],
    words: NDArray[np.uint8],
    room: NDArray[np.uint8],
    values: NDArray[np.int64],
    states: NDArray[np.uint8],
    counts: NDArray[np.int64],
) -> bool:
    """For each (position, kind) of `columns`, fills a row of `values` and `states`, and counts the states.

    The value of a float is its bits, and that of a text or a HARD float is its place. `room` has 8 bytes
    for each cell of a tile of rows, and 8 more for each row.
    """
    row_bytes = 8 * (width + 1)
    tile = len(room) // row_bytes
    data, edges, known = span_of(text), span_of(room), span_of(words)
    # A column at a time within a tile, since its cells look alike and the CPU can then predict them.
    for first in range(0, len(starts), tile):
        rows = min(tile, len(starts) - first)
        for row in range(rows):
            start, stop, at = starts[first + row], stops[first + row], row * row_bytes
            if (stop - start) >> LENGTH_BITS or not _cut(
                data, start, stop, delimiter, quote, edges, at, at + 8 * width
            ):
                return False
        for column in range(len(columns)):
            position, kind = columns[column, 0], columns[column, 1]
            for row in range(rows):
                cell = row * row_bytes + 8 * position
                at, stop = load64(edges, cell), load64(edges, cell + 8) - 1
                if kind == TEXT:
                    values[column, first + row] = at << LENGTH_BITS | stop - at
                    continue
                if at < stop and load8(data, at) == quote:
                    at, stop = at + 1, stop - 1
                state, value = _parse(data, at, stop, kind, point, known)
                if state != PARSED:
                    if state == NOT_FOUND:
                        return False
                    counts[column, state] += 1
                values[column, first + row], states[column, first + row] = value, state
    return True


@kernel(reads(np.uint8), reads(np.int64), INT, writes(np.uint8), writes(np.int32))
def copy_texts(
    text: NDArray[np.uint8],
    places: NDArray[np.int64],
    quote: int,
    out: NDArray[np.uint8],
    edges: NDArray[np.int32],
) -> None:
    """Writes the cells end to end, without their quotes."""
    data, target = span_of(text), span_of(out)
    to = edges[0] = 0
    for row in range(len(places)):
        at = places[row] >> LENGTH_BITS
        stop = at + low_bits(places[row], LENGTH_BITS)
        quoted = at < stop and load8(data, at) == quote
        at, stop = at + quoted, stop - quoted
        while quoted and at < stop:
            found = low_bits(peek_matches(data, at, quote), stop - at)
            size = min(trailing_zeros(found), stop - at)
            copy_bytes(target, to, data, at, size)
            at, to = at + size, to + size
            if found:  # a doubled quote stands for one
                store8(target, to, quote)
                at, to = at + 2, to + 1
        if at < stop:
            copy_bytes(target, to, data, at, stop - at)
            to += stop - at
        edges[row + 1] = to


@instruction(INT, INT, INT)
def _hash(builder: Any, first: Any, second: Any) -> Any:
    odd = I64(0x2545F4914F6CDD1D)
    return builder.lshr(builder.mul(builder.xor(builder.mul(first, odd), second), odd), I64(48))


@inline
def _are_alike(data: Span, first: int, second: int, length: int) -> bool:
    for done in range(0, length, 32):
        if low_bits(peek_differences(data, first + done, data, second + done), length - done):
            return False
    return True


@kernel(reads(np.uint8), writes(np.int64), writes(np.int32), writes(np.int32))
def number_texts(
    text: NDArray[np.uint8], places: NDArray[np.int64], slots: NDArray[np.int32], numbers: NDArray[np.int32]
) -> int:
    """Moves the distinct cells' places to the front and counts them. Each row gets its cell's number there.

    `slots` is a table of zeros, whose length is a power of two. It only saves work, so cells that clash in it
    may be counted again.
    """
    data, count = span_of(text), 0
    for row in range(len(places)):
        place = places[row]
        at, length = place >> LENGTH_BITS, low_bits(place, LENGTH_BITS)
        head = low_bits(peek64(data, at), 8 * length)
        tail = load64(data, at + length - 8) if length > 8 else 0
        slot = _hash(head, tail + length) & len(slots) - 1
        number = slots[slot] - 1
        known = places[max(number, 0)]
        is_alike = low_bits(known, LENGTH_BITS) == length and _are_alike(
            data, at, known >> LENGTH_BITS, length
        )
        if number < 0 or not is_alike:
            number, places[count], slots[slot] = count, place, count + 1
            count += 1
        numbers[row] = number
    return count

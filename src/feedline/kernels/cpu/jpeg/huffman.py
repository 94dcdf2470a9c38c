"""Entropy decoding, which takes most of a JPEG's time.

Each look-up must wait for the one before it, so an AC look-up takes two symbols where both codes fit in its
index, and nothing else lies on that chain: values are cut from the bits beside it.

A reader is `(bits, count, at)`: an int64 whose highest `count` bits come next, and the next byte to load.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jpeg.headers import MOST_BLOCKS_IN_MCU

Reader = tuple[int, int, int]

_INDEX_BITS = 11
_ENTRIES = 1 << _INDEX_BITS
_COPIED = 32

# The parts of a table, in int32. An entry of SINGLES is `symbol << 8 | length`, or 0 for a longer code.
_SINGLES, _PAIRS = 0, _ENTRIES
# PAIRS is planes of bytes, which are cheaper to load than to cut from a word: all bits taken, the step in the
# block, the first symbol's own step, and the two shifts that cut out each value.
_TAKEN, _STEP, _FIRST_STEP, _FIRST_UP, _FIRST_DOWN, _LAST_UP, _LAST_DOWN = range(0, 7 * _ENTRIES, _ENTRIES)
# By length: the first 16-bit value that starts a longer code, and what to add to a code to find its symbol.
_LIMITS, _SHIFTS = 3 * _ENTRIES, 3 * _ENTRIES + 17
# The segment that the table was built from: 16 counts and the symbols.
_SOURCE = _SHIFTS + 17
TABLE_SIZE = _SOURCE + 16 + 256 + 14

# Steps that leave the fast loop: the block ends, or the code is too long for the index.
_END_STEP, _LONG_STEP = 128, 64
# Reading is checked against the stream's end once for each MCU, which takes no more than this.
STREAM_SLACK = MOST_BLOCKS_IN_MCU * 64 * 4 + 2 * _COPIED

ZIGZAG = np.array(sorted(range(64), key=lambda at: (at // 8 + at % 8, at * (-1) ** (at // 8 + at % 8 + 1))))
# Two blocks that are side by side share their rows, so that one vector holds a row of both.
PLACES = np.asarray(ZIGZAG // 8 * 16 + ZIGZAG % 8, np.uint8)
# By position. A pair that ends its block writes a zero to the next place, which saves a branch.
_REACHED_PLACES = np.concatenate([PLACES, PLACES, PLACES[1:]])


def _values_of_size(size: int) -> Array:
    """A value that starts with 0 is negative, and stored as its complement."""
    stored = np.arange(1 << size)
    return np.where(2 * stored < 1 << size, stored - stored[-1], stored)


# By a value's bits behind a 1 that marks its size.
_VALUES = np.concatenate([[0], *map(_values_of_size, range(16))]).astype(np.int16)
_MARK = np.int64(-(2**63))


@inline
def build(data: Array, at: int, tables: Array, table: int, is_ac: bool) -> bool:
    """Builds a table from the 16 counts at `at`, unless it is there already. False if they are no code."""
    size, is_built = 16, True
    for index in range(16):
        size += np.int64(data[at + index])  # type: ignore[assignment]
    for index in range(size):
        is_built &= tables[table + _SOURCE + index] == data[at + index]
    if is_built:
        return True
    tables[table + _SOURCE] = -1
    code, symbol, filled = 0, 16, 0
    for length in range(1, 17):
        count = np.int64(data[at + length - 1])
        if code + count > 1 << length:
            return False
        tables[table + _SHIFTS + length] = symbol - code
        for _ in range(count):
            value = np.int64(data[at + symbol])
            if not is_ac and value > 15:
                return False
            for _ in range(_ENTRIES >> length):
                simd.put(tables, table + _SINGLES + filled, value << 8 | length)
                filled += 1
            code, symbol = code + 1, symbol + 1
        tables[table + _LIMITS + length] = code << 16 - length
        code <<= 1
    for index in range(filled, _ENTRIES):
        simd.put(tables, table + _SINGLES + index, 0)
    if is_ac:
        for index in range(_ENTRIES):
            _build_pair(tables, table, index)
    for index in range(size):
        tables[table + _SOURCE + index] = data[at + index]
    return True


@inline
def _pairs_address(tables: Array, table: int) -> Any:
    return np.int64(tables.ctypes.data) + 4 * (table + _PAIRS)


@inline
def _build_pair(tables: Array, table: int, index: int) -> None:
    length, size, run = _fields(simd.item(tables, table + _SINGLES + index))
    taken, step, last_size = length + size, run + 1, size
    next_length, next_size, next_run = _fields(
        simd.item(tables, table + _SINGLES + (index << taken) % _ENTRIES)
    )
    if not length:
        step = _LONG_STEP
    elif not size and run != 15:
        step, run = _END_STEP, 0
    elif next_length and taken + next_length <= _INDEX_BITS:
        taken, last_size = taken + next_length + next_size, next_size
        step += _END_STEP if not next_size and next_run != 15 else next_run + 1
    entries = taken, step, run + 1, length - 1, 63 - size, taken - last_size - 1, 63 - last_size
    pairs = simd.array_at(_pairs_address(tables, table), 7 * _ENTRIES, np.uint8)
    for plane in range(len(entries)):
        simd.put(pairs, plane * _ENTRIES + index, entries[plane])


@inline
def _fields(entry: int) -> tuple[int, int, int]:
    """A symbol's length, the size of the value after it, and the run of zeros before that value."""
    return entry & 255, entry >> 8 & 15, entry >> 12 & 15


@inline
def unstuff(data: Array, at: int, end: int, stream: Array) -> tuple[int, int]:
    """Copies up to a marker, less the 0 after each 0xFF. Gives the count, and its code's place or `end`."""
    count = 0
    while at < end:
        if at + _COPIED <= end:
            values = simd.load(data, at, _COPIED)
            simd.store(stream, count, values)
            plain = simd.find(values, 0xFF)
            if plain == _COPIED:
                at, count = at + _COPIED, count + _COPIED
                continue
            at, count = at + plain, count + plain
        byte = simd.item(data, at)
        at += 1
        if byte == 0xFF:
            while at < end and simd.item(data, at) == 0xFF:
                at += 1
            if at == end or simd.item(data, at):
                return count, at
            at += 1
        simd.put(stream, count, byte)
        count += 1
    return count, end


@inline
def start(stream: Array) -> Reader:
    return _refilled(stream, (0, 0, 0))


@inline
def bits_read(reader: Reader) -> int:
    return 8 * reader[2] - reader[1]


@inline
def _shifted_down(bits: int, count: int) -> Any:
    return np.int64(np.uint64(bits) >> np.uint64(count & 63))


@inline
def _refilled(stream: Array, reader: Reader) -> Reader:
    """With 56 bits or more. A step takes at most 31, so the next index is there before the refill is."""
    bits, count, at = reader
    return bits | _shifted_down(simd.big_endian(stream, at), count), count | 56, at + (7 - (count >> 3))


@inline
def _past(reader: Reader, taken: int) -> Reader:
    return reader[0] << (taken & 63), reader[1] - taken, reader[2]


@inline
def _cut(bits: int, up: int, down: int) -> Any:
    return np.int64(simd.item(_VALUES, _shifted_down(bits << (up & 63) | _MARK, down)))  # type: ignore[arg-type]


@inline
def _value(bits: int, skipped: int, size: int) -> Any:
    """The value of `size` bits after a code of `skipped`."""
    return _cut(bits, skipped - 1, 63 - size)


@inline
def _symbol(tables: Array, table: int, bits: int) -> int:
    """An entry like those of SINGLES, for a code of any length. 0 if there is no such code."""
    entry: Any = np.int64(simd.item(tables, table + _SINGLES + _shifted_down(bits, 64 - _INDEX_BITS)))
    if entry:
        return entry  # type: ignore[no-any-return]
    code, length = _shifted_down(bits, 48), _INDEX_BITS + 1
    while length <= 16:
        if code < simd.item(tables, table + _LIMITS + length):
            symbol = (code >> 16 - length) + simd.item(tables, table + _SHIFTS + length)
            return simd.item(tables, table + _SOURCE + symbol) << 8 | length  # type: ignore[no-any-return]
        length += 1
    return 0


@inline
def read_dc(stream: Array, reader: Reader, tables: Array, table: int) -> tuple[Reader, int, bool]:
    """The reader after a DC difference, the difference, and whether it was valid."""
    length, size, _ = _fields(_symbol(tables, table, reader[0]))
    reader = _refilled(stream, reader)
    return _past(reader, length + size), _value(reader[0], length, size), length > 0


@inline
def read_ac(
    stream: Array, reader: Reader, tables: Array, table: int, keeps: bool, blocks: Array, block: int
) -> tuple[Reader, bool]:
    """Reads a block's AC coefficients, into `blocks` if it `keeps` them. Also says if they were valid."""
    position, pairs = 0, simd.array_at(_pairs_address(tables, table), 7 * _ENTRIES, np.uint8)
    while position < 63:
        index = _shifted_down(reader[0], 64 - _INDEX_BITS)
        taken, reached = simd.item(pairs, _TAKEN + index), position + simd.item(pairs, _STEP + index)
        reader = _refilled(stream, reader)
        bits = reader[0]
        # After coefficient 63 the next block begins, so a pair that gets there is read a symbol at a time.
        if reached & _END_STEP - 1 < 63:
            if keeps:
                first = _cut(bits, simd.item(pairs, _FIRST_UP + index), simd.item(pairs, _FIRST_DOWN + index))
                last = _cut(bits, simd.item(pairs, _LAST_UP + index), simd.item(pairs, _LAST_DOWN + index))
                place = simd.item(_REACHED_PLACES, position + simd.item(pairs, _FIRST_STEP + index))
                simd.put(blocks, block + place, first)
                simd.put(blocks, block + simd.item(_REACHED_PLACES, reached), last)
            reader, position = _past(reader, taken), reached
            continue
        length, size, run = _fields(_symbol(tables, table, bits))
        reader = _past(reader, length + size)
        if not size and run != 15:
            return reader, length > 0
        position += run + 1
        if position > 63:
            return reader, False
        if keeps:
            simd.put(blocks, block + simd.item(PLACES, position), _value(bits, length, size))
    return reader, True

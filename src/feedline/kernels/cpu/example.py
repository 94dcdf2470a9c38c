"""Parses `tf.train.Example` and `tf.train.SequenceExample` into columns.

    Example          1: Features
    SequenceExample  1: Features (the context), 2: FeatureLists
    Features         1: repeated entry of (1: key, 2: Feature)
    FeatureLists     1: repeated entry of (1: key, 2: FeatureList)
    FeatureList      1: repeated Feature
    Feature          one of 1: BytesList, 2: FloatList, 3: Int64List
    each list        1: repeated value; numbers may be packed

Values are written as float32, as int64, or for bytes as int64 offsets into the input: the starts in one
plane of the output and the stops in a second.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu import helpers
from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.simd import item, put
from feedline.kernels.cpu.spans import (
    INT,
    Span,
    copy_bytes,
    count_ones,
    load8,
    load32,
    low_bits,
    peek64,
    peek_differences,
    peek_top_bits,
    span_of,
    store32,
    store64,
    trailing_zeros,
)
from feedline.kernels.cpu.wire import (
    DELIMITED,
    FIXED32,
    LONGEST_VARINT,
    NO_TAG,
    VARINT,
    next_field,
    varint_value,
)

# Kinds of value. The first three are field numbers of Feature.
NO_KIND, BYTES, FLOAT, INT64 = range(4)
# The Feature messages in a FeatureList, which is laid out as a BytesList is.
STEPS = 4
# The message under a key, undecoded: one pair of offsets, or MISSING twice.
MESSAGE = 5

MISSING = -1
MALFORMED = -1

# The columns of a schema's table, which has a row for each wanted feature.
# KEY and DEFAULT are offsets into the schema's constants. DEFAULT is MISSING for a required feature.
# Output starts at PLACE times the number of rows that the block has room for. An entry whose message is
# shorter than SHORTEST is ignored.
COLUMNS = 7
KEY, KEY_SIZE, KIND, COUNT, PLACE, DEFAULT, SHORTEST = range(COLUMNS)

# What the parser notes for each feature: its message in this record, and the feature that last came next.
_NOTES = 3
_START, _STOP, _SUCCESSOR = range(_NOTES)
FIRST_NOTES = MISSING, MISSING, 0
# As _START: the value is in the output already.
_STORED = -2

# A kernel's result: the row at fault or NOWHERE, the feature or NOWHERE, and the kind and number of
# values found, which may be MALFORMED.
Fault = tuple[int, int, int, int]
NOWHERE = -1

_FIELD_1, _FIELD_2 = 1 << 3 | DELIMITED, 2 << 3 | DELIMITED
_ONE_FLOAT = int.from_bytes(bytes([FLOAT << 3 | DELIMITED, 6, _FIELD_1, 4]), "little")
_NO_INTEGERS = int.from_bytes(bytes([INT64 << 3 | DELIMITED, 2, _FIELD_1, 0]), "little")
_LONGEST_USUAL_ENTRY = 64
_TOP_BITS = 0x8080808080808080 - (1 << 64)
_HASH_FACTOR = 0x9E3779B97F4A7C15 - (1 << 64)

# As `room`: count the values, and leave checking the length of packed varints to the call that stores them.
_COUNT_ONLY = -1


@inline
def _read_varints(data: Span, at: int, stop: int, out: Span, to: int, count: int, room: int) -> int:
    # Finding the ends of 64 bytes' worth at once spares each value the wait for the one before.
    window = at
    while window < stop:
        ends = low_bits(~peek_top_bits(data, window), stop - window)
        if room == _COUNT_ONLY:
            count += count_ones(ends)
            at = stop
        elif ends == -1 and at == window and count + 64 <= room:
            for index in range(64):
                store64(out, to + 8 * (count + index), load8(data, at + index))
            count += 64
            at += 64
        else:
            while ends:
                end = window + trailing_zeros(ends) + 1
                if end - at > LONGEST_VARINT:
                    return MALFORMED
                if count < room:
                    store64(out, to + 8 * count, varint_value(data, at, end - at))
                count += 1
                at = end
                ends &= ends - 1
        window += 64
    return count if at == stop else MALFORMED


@inline
def _read_message(
    data: Span, at: int, stop: int, wanted: int, out: Span, to: int, plane: int, room: int
) -> tuple[int, int]:
    """The kind and number of values in a Feature, or in a FeatureList if STEPS are wanted.

    Stores up to `room` of them at `to`, if they are of the wanted kind.
    """
    kind, count, list_stop = NO_KIND, 0, at
    if wanted == STEPS:
        kind, list_stop = STEPS, stop
    while at < stop:
        in_list = at < list_stop
        tag, start, at = next_field(data, at, list_stop if in_list else stop)
        if tag == NO_TAG:
            return kind, MALFORMED
        wire_type, number = tag & 7, tag >> 3
        if not in_list:
            if wire_type == DELIMITED and number <= INT64:
                # As in any oneof, a list of the same kind adds to the one before, and another replaces it.
                if number != kind:
                    kind, count = number, 0
                at, list_stop = start, at
            continue
        if number != 1:
            continue
        limit = room if kind == wanted else min(room, 0)
        if kind == INT64:
            if wire_type in (DELIMITED, VARINT):
                count = _read_varints(data, start, at, out, to, count, limit)
                if count == MALFORMED:
                    return kind, MALFORMED
        elif kind == FLOAT:
            if wire_type in (DELIMITED, FIXED32):
                if (at - start) & 3:
                    return kind, MALFORMED
                if count < limit:
                    copy_bytes(out, to + 4 * count, data, start, min(at - start, 4 * (limit - count)))
                count += (at - start) >> 2
        elif wire_type == DELIMITED:
            if count < limit:
                store64(out, to + 8 * count, start)
                store64(out, to + 8 * count + plane, at)
            count += 1
    return kind, count


@inline
def _read_plain_scalar(data: Span, at: int, stop: int, kind: int, out: Span, to: int) -> bool:
    """A shortcut for one number, encoded as every protobuf library does it. False for anything else."""
    size = stop - at - 4
    if size <= 0:
        return False
    head = load32(data, at)
    if kind == FLOAT:
        if size == 4 and head == _ONE_FLOAT:
            store32(out, to, load32(data, at + 4))
            return True
    elif kind == INT64 and size <= LONGEST_VARINT and head == _NO_INTEGERS + size * 0x01000100:
        length = (trailing_zeros(~peek64(data, at + 4) & _TOP_BITS) >> 3) + 1
        if length > 8 and size > 8:
            length += trailing_zeros(~peek64(data, at + 12) & _TOP_BITS) >> 3
        if length == size:
            store64(out, to, varint_value(data, at + 4, size))
            return True
    return False


@helpers.inline
def _read_usual_run(
    data: Span, at: int, end: int, previous: Any, schema: Any, out: Span, row: int, block_rows: int
) -> tuple[int, int]:
    """Reads entries for as long as they are single numbers, in the order that the last record had.

    Gives where it stopped, and the last feature read. This tight loop does nearly all the work on a table.
    """
    table, constants, notes = schema
    last_start = min(end - 1, data[1] - _LONGEST_USUAL_ENTRY)
    while at <= last_start:
        slot = item(notes, previous * _NOTES + _SUCCESSOR)
        key_size, kind = item(table, slot * COLUMNS + KEY_SIZE), item(table, slot * COLUMNS + KIND)
        head, message = load32(data, at), at + key_size + 6
        stop = at + 2 + (head >> 8 & 0x7F)
        if key_size > 32 or stop > end or head & 0xFFFF80FF != _FIELD_1 * 0x10001 + (key_size << 24):
            break
        wrong = low_bits(
            peek_differences(data, at + 4, constants, item(table, slot * COLUMNS + KEY)), key_size
        )
        wrong |= (load32(data, message - 2) & 0xFFFF) ^ (_FIELD_2 + (stop - message << 8))
        wrong |= item(table, slot * COLUMNS + COUNT) ^ 1
        to = item(table, slot * COLUMNS + PLACE) * block_rows + row * (4 if kind == FLOAT else 8)
        if wrong or not _read_plain_scalar(data, message, stop, kind, out, to):
            break
        put(notes, slot * _NOTES + _START, _STORED)
        at, previous = stop, slot
    return at, previous


@inline
def _next_entry(data: Span, at: int, stop: int) -> tuple[int, int, int, int, int]:
    """Where the key and the message of the map entry at `at` start and end, and where the entry ends.

    The key's start is MISSING for an unknown field. The entry's end is MALFORMED if it is.
    """
    head = peek64(data, at)
    # A shortcut for the usual short entry: two tags with one-byte lengths, the key, a third, the message.
    if head & 0x80FF80FF == _FIELD_1 * 0x10001:
        end, key_stop = at + 2 + (head >> 8 & 0x7F), at + 4 + (head >> 24 & 0x7F)
        size = end - key_stop - 2
        if end <= stop and size >= 0 and peek64(data, key_stop) & 0xFFFF == _FIELD_2 + (size << 8):
            return at + 4, key_stop, key_stop + 2, end, end

    tag, at, end = next_field(data, at, stop)
    if tag != _FIELD_1:
        return MISSING, 0, 0, 0, MALFORMED if tag == NO_TAG else end
    key = key_stop = message = message_stop = 0
    while at < end:
        tag, start, at = next_field(data, at, end)
        # Like TensorFlow, refuse a message that is split in two. No writer makes one.
        if tag == NO_TAG or (tag == _FIELD_2 and message != 0):
            return MISSING, 0, 0, 0, MALFORMED
        if tag == _FIELD_1:
            key, key_stop = start, at
        elif tag == _FIELD_2:
            message, message_stop = start, at
    return key, key_stop, message, message_stop, end


@inline
def _bucket(data: Span, at: int, size: int, bits: int) -> int:
    value: int = low_bits(peek64(data, at), 8 * size) * _HASH_FACTOR
    done = 8
    while done < size:
        value = ((value >> 32) + value + low_bits(peek64(data, at + done), 8 * (size - done))) * _HASH_FACTOR
        done += 8
    return (value >> (64 - bits)) & ((1 << bits) - 1)


@inline
def _same_key(data: Span, at: int, constants: Span, key: int, size: int) -> bool:
    while not low_bits(peek_differences(data, at, constants, key), size):
        if size <= 32:
            return True
        at, key, size = at + 32, key + 32, size - 32
    return False


@kernel(reads(np.int64, 2), reads(np.uint8), writes(np.int32))
def index_keys(
    table: NDArray[np.int64], constant_bytes: NDArray[np.uint8], buckets: NDArray[np.int32]
) -> None:
    """Enters the table's rows in `buckets`, which start as NOWHERE and number a power of two."""
    constants, bits = span_of(constant_bytes), trailing_zeros(len(buckets))
    for slot in range(len(table)):
        bucket = _bucket(constants, table[slot, KEY], table[slot, KEY_SIZE], bits)
        while buckets[bucket] != NOWHERE:
            bucket = (bucket + 1) & (len(buckets) - 1)
        buckets[bucket] = slot


@kernel(
    *(reads(np.uint8), reads(np.int64), reads(np.int64), INT),
    *(reads(np.int64, 2), reads(np.uint8), reads(np.int32)),
    *(writes(np.int64, 2), writes(np.uint8), INT),
)
def parse_records(
    values: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    field: int,
    table: NDArray[np.int64],
    constant_bytes: NDArray[np.uint8],
    buckets: NDArray[np.int32],
    notes: NDArray[np.int64],
    block: NDArray[np.uint8],
    block_rows: int,
) -> Fault:
    """Reads the features in `table` into `block`, from the map in each record's `field`.

    `notes` is scratch space, with a row for each feature that starts as FIRST_NOTES.
    """
    data, constants, out = span_of(values), span_of(constant_bytes), span_of(block)
    bits = trailing_zeros(len(buckets))
    # Rows of the table are unsigned, which spares Numba's check for negative indices.
    previous = np.uint32(0)
    in_order, schema = False, (table, constants, notes)
    for row in range(len(starts)):
        # First find the messages. The last entry with a key wins, and only that one has to be valid.
        end, stop = starts[row], stops[row]
        while end < stop:
            tag, at, end = next_field(data, end, stop)
            if tag == NO_TAG:
                return row, NOWHERE, NO_KIND, MALFORMED
            if tag != field << 3 | DELIMITED:
                continue
            while at < end:
                if in_order:
                    at, last = _read_usual_run(
                        data, at, end, np.int64(previous), schema, out, row, block_rows
                    )
                    previous = np.uint32(last)
                    if at == end:
                        break
                key, key_stop, message, message_stop, at = _next_entry(data, at, end)
                if at == MALFORMED:
                    return row, NOWHERE, NO_KIND, MALFORMED
                if key == MISSING:
                    continue
                size = key_stop - key

                # Most files keep one order of keys, so the last successor is tried before the hash.
                slot = guess = np.uint32(notes[previous, _SUCCESSOR])
                if not (
                    in_order
                    and table[slot, KEY_SIZE] == size
                    and _same_key(data, key, constants, table[slot, KEY], size)
                ):
                    bucket = _bucket(data, key, size, bits)
                    while True:
                        slot = np.uint32(buckets[np.uint64(bucket)])
                        if slot >= len(table) or (
                            table[slot, KEY_SIZE] == size
                            and _same_key(data, key, constants, table[slot, KEY], size)
                        ):
                            break
                        bucket = (bucket + 1) & (len(buckets) - 1)
                    if slot >= len(table):
                        continue
                    in_order = bool(slot == guess)
                    notes[previous, _SUCCESSOR] = slot
                previous = slot

                wanted = table[slot, KIND]
                to = table[slot, PLACE] * block_rows + row * (4 if wanted == FLOAT else 8)
                if table[slot, COUNT] == 1 and _read_plain_scalar(
                    data, message, message_stop, wanted, out, to
                ):
                    notes[slot, _START] = _STORED
                elif message_stop - message >= table[slot, SHORTEST]:
                    notes[slot, _START], notes[slot, _STOP] = message, message_stop

        for index in range(len(table)):
            at, notes[index, _START] = notes[index, _START], MISSING
            if at == _STORED:
                continue
            stop = MISSING if at == MISSING else notes[index, _STOP]
            wanted, room = table[index, KIND], table[index, COUNT]
            size = room * (4 if wanted == FLOAT else 8)
            to = table[index, PLACE] * block_rows + size * row
            plane = size * block_rows
            if wanted == MESSAGE:
                store64(out, to, at)
                store64(out, to + plane, stop)
                continue
            kind, count = _read_message(data, at, stop, wanted, out, to, plane, room)
            if kind == wanted and count == room:
                continue
            default = table[index, DEFAULT]
            if kind != NO_KIND or count == MALFORMED or default == MISSING:
                return row, index, kind, count
            copy_bytes(out, to, constants, default, size)
            if wanted == BYTES:
                copy_bytes(out, to + plane, constants, default, size)
    return NOWHERE, NOWHERE, NO_KIND, 0


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), INT, INT, writes(np.int64), writes(np.uint8))
def read_lists(
    values: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    wanted: int,
    counting: bool,
    offsets: NDArray[np.int64],
    block: NDArray[np.uint8],
) -> Fault:
    """Reads messages that hold any number of values. Call it twice.

    When `counting`, it turns `offsets` from zeros into the number of values before each message, and in all.
    The second call writes the values end to end into a block of that size.
    """
    data, out = span_of(values), span_of(block)
    plane = 8 * offsets[len(starts)]
    for row in range(len(starts)):
        first = offsets[row]
        room = _COUNT_ONLY if counting else offsets[row + 1] - first
        to = first * (4 if wanted == FLOAT else 8)
        kind, count = _read_message(data, starts[row], stops[row], wanted, out, to, plane, room)
        if count == MALFORMED or (kind != wanted and kind != NO_KIND):
            return row, NOWHERE, kind, count
        if counting:
            offsets[row + 1] = first + count
    return NOWHERE, NOWHERE, NO_KIND, 0

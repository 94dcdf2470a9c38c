"""Drives the Example kernels for one schema: lays out their output, and makes columns or errors of it.

One pass over the records decodes the fixed-length features and finds the others. Each of those then takes
two passes over its own bytes, to count its values and to store them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Array, Bytes, Column, Dense, Ragged, object_array
from feedline.core.errors import DataError
from feedline.io.batches import as_objects
from feedline.io.features import Feature, FixedLenFeature, FixedLenSequenceFeature, VarLenFeature
from feedline.kernels.cpu import example
from feedline.kernels.cpu.example import (
    BYTES,
    FLOAT,
    INT64,
    MALFORMED,
    MESSAGE,
    MISSING,
    NO_KIND,
    NOWHERE,
    STEPS,
)

_KINDS: dict[type, int] = {bytes: BYTES, np.float32: FLOAT, np.int64: INT64}
_KIND_NAMES = {kind: dtype.__name__ for dtype, kind in _KINDS.items()}
_VALUE_SIZES = {BYTES: 16, FLOAT: 4, INT64: 8, STEPS: 16, MESSAGE: 16}

# Few collisions, since each costs a mispredicted branch.
_BUCKETS_PER_FEATURE = 16
_NO_BLOCK = np.empty(0, np.uint8)


class _Slot(NamedTuple):
    """A feature, and what the first pass writes for it."""

    name: str
    feature: Any
    kind: int
    # Values in a row.
    size: int
    # Bytes that the features before it take in a row.
    place: int


class Parser:
    def __init__(self, names: Sequence[str], features: Sequence[Feature], of_sequences: bool) -> None:
        self._of_sequences = of_sequences
        self._slots, self._row_size = _lay_out(names, features)
        self._table, self._constants = _tabulate(self._slots, of_sequences)
        self._buckets = np.full(1 << (_BUCKETS_PER_FEATURE * len(names)).bit_length(), NOWHERE, np.int32)
        example.index_keys(self._table, self._constants, self._buckets)
        self._first_notes = np.tile(example.FIRST_NOTES, (len(names), 1))

    def parse(self, records: Bytes) -> list[Column]:
        count = len(records)
        block_rows = _spread(count)
        block = buffers.empty((self._row_size * block_rows,), np.uint8)
        row, index, kind, found = example.parse_records(
            records.values,
            records.starts,
            records.stops,
            2 if self._of_sequences else 1,
            self._table,
            self._constants,
            self._buckets,
            self._first_notes.copy(),
            block,
            block_rows,
        )
        if row != NOWHERE:
            cause = (
                _not_an_example(records, row)
                if index == NOWHERE
                else _mismatch(self._slots[index], kind, found)
            )
            raise DataError(cause, row=row)

        floats, integers = block.view(np.float32), block[: len(block) & ~7].view(np.int64)
        columns: list[Column] = []
        for slot in self._slots:
            _, feature, kind, size, place = slot
            numbers: Array = floats if kind == FLOAT else integers
            at = place * block_rows // numbers.itemsize
            values = numbers[at : at + size * count]
            if kind in (FLOAT, INT64):
                columns.append(Dense(values.reshape(count, *feature.shape) if feature.shape else values))
                continue
            at += size * block_rows
            stretches = Bytes(records.values, values, integers[at : at + size * count])
            if kind == BYTES:
                columns.append(_fixed_bytes(feature, stretches))
            else:
                columns.append(
                    _sequence(slot, stretches) if self._of_sequences else _variable(slot, stretches)
                )
        return columns


def _lay_out(names: Sequence[str], features: Sequence[Feature]) -> tuple[list[_Slot], int]:
    slots = [
        _Slot(name, feature, _KINDS[feature.dtype], math.prod(feature.shape), 0)
        if isinstance(feature, FixedLenFeature)
        else _Slot(name, feature, MESSAGE, 1, 0)
        for name, feature in zip(names, features)
    ]
    place = 0
    # Floats go last, so that all else is aligned to eight bytes.
    for index, slot in sorted(enumerate(slots), key=lambda pair: pair[1].kind == FLOAT):
        slots[index] = slot._replace(place=place)
        place += slot.size * _VALUE_SIZES[slot.kind]
    return slots, place


def _tabulate(slots: Sequence[_Slot], of_sequences: bool) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    table = np.empty((len(slots), example.COLUMNS), np.int64)
    constants = bytearray()

    def add(data: bytes) -> int:
        constants.extend(data)
        return len(constants) - len(data)

    for row, (name, feature, kind, size, place) in zip(table, slots):
        key = name.encode()
        row[example.KEY], row[example.KEY_SIZE] = add(key), len(key)
        row[example.KIND], row[example.COUNT], row[example.PLACE] = kind, size, place
        # As in TensorFlow, an entry with no kind hides an earlier one only from a VarLenFeature.
        row[example.SHORTEST] = not (of_sequences or isinstance(feature, VarLenFeature))
        if kind == MESSAGE or feature.default_value is None:
            row[example.DEFAULT] = MISSING
        else:
            default = np.full(size, MISSING, np.int64) if kind == BYTES else feature.default_value
            row[example.DEFAULT] = add(default.tobytes())
    # Keys are compared 32 bytes at a time, which is slower at the very end.
    return table, np.frombuffer(bytes(constants) + bytes(32), np.uint8)


def _spread(count: int) -> int:
    """Rows to make room for. Columns a power of two apart would fight over one set of the CPU's cache."""
    return count if count < 256 else (count + 15) // 32 * 32 + 16


def _fixed_bytes(feature: FixedLenFeature, values: Bytes) -> Column:
    missing = () if feature.default_value is None else (values.starts == MISSING).nonzero()[0]
    if len(missing):
        values = Bytes(values.values, np.maximum(values.starts, 0), np.maximum(values.stops, 0))
    if not feature.shape and not (len(missing) and feature.default_value):
        return values
    items = as_objects(values)
    if len(missing):
        defaults = np.array(feature.default_value, object).ravel()
        items[missing] = np.tile(defaults, len(missing) // len(defaults))
    return Dense(items.reshape(-1, *feature.shape)) if feature.shape else Bytes.pack(items.tolist())


def _variable(slot: _Slot, messages: Bytes) -> Ragged:
    feature = slot.feature
    _check_present(slot, messages)
    values, offsets = _read_values(slot, messages)
    if isinstance(feature, FixedLenSequenceFeature) and feature.shape:
        step = math.prod(feature.shape)
        counts = np.diff(offsets)
        if len(wrong := (counts % step).nonzero()[0]):
            row = int(wrong[0])
            cause = (
                f"has {_values(counts[row])}, but steps of shape {feature.shape} need a multiple of {step}"
            )
            raise DataError(f"feature {slot.name!r} {cause}", row=row)
        values, offsets = values.reshape(-1, *feature.shape), offsets // step
    return Ragged(values, offsets[:-1], offsets[1:])


def _sequence(slot: _Slot, messages: Bytes) -> Ragged:
    feature = slot.feature
    _check_present(slot, messages)
    pairs, first_steps = _read_lists(slot, messages, STEPS)
    try:
        values, offsets = _read_values(slot, _stretches(messages, pairs))
        if isinstance(feature, VarLenFeature):
            steps = object_array(Ragged(values, offsets[:-1], offsets[1:]).rows())
        else:
            counts = np.diff(offsets)
            if len(wrong := (counts != math.prod(feature.shape)).nonzero()[0]):
                step = int(wrong[0])
                raise DataError(_mismatch(slot, _KINDS[feature.dtype], counts[step]), row=step)
            steps = values.reshape(-1, *feature.shape)
    except DataError as error:
        step = error.row or 0
        row = int(np.searchsorted(first_steps, step, "right")) - 1
        raise DataError(f"at step {step - first_steps[row]}, {error.cause}", row=row) from None
    return Ragged(steps, first_steps[:-1], first_steps[1:])


def _check_present(slot: _Slot, messages: Bytes) -> None:
    required = isinstance(slot.feature, FixedLenSequenceFeature) and not slot.feature.allow_missing
    if required and len(missing := (messages.starts == MISSING).nonzero()[0]):
        cause = f"feature {slot.name!r} is missing; set allow_missing=True to read it as empty"
        raise DataError(cause, row=int(missing[0]))


def _read_values(slot: _Slot, messages: Bytes) -> tuple[Array, NDArray[np.int64]]:
    """The values in these Feature messages, end to end, and how many precede each message and the end."""
    dtype = slot.feature.dtype
    block, offsets = _read_lists(slot, messages, _KINDS[dtype])
    return as_objects(_stretches(messages, block)) if dtype is bytes else block.view(dtype), offsets


def _read_lists(slot: _Slot, messages: Bytes, wanted: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    offsets = np.zeros(len(messages) + 1, np.int64)

    def run(counting: bool, block: NDArray[np.uint8]) -> NDArray[np.uint8]:
        row, _, kind, found = example.read_lists(
            messages.values, messages.starts, messages.stops, wanted, counting, offsets, block
        )
        if row != NOWHERE:
            raise DataError(_mismatch(slot, kind, found), row=row)
        return block

    run(True, _NO_BLOCK)
    return run(False, buffers.empty((int(offsets[-1]) * _VALUE_SIZES[wanted],), np.uint8)), offsets


def _stretches(messages: Bytes, planes: NDArray[np.uint8]) -> Bytes:
    starts, stops = planes.view(np.int64).reshape(2, -1)
    return Bytes(messages.values, starts, stops)


def _not_an_example(records: Bytes, row: int) -> str:
    record = records.values[records.starts[row] : records.stops[row]]
    return (
        f"the record is not a valid Example: it has {len(record):,} bytes, starting {record[:16].tobytes()!r}"
    )


def _mismatch(slot: _Slot, kind: int, count: int) -> str:
    feature = slot.feature
    if count == MALFORMED:
        problem = "is malformed: its bytes are not a valid list of values"
    elif kind == NO_KIND:
        problem = "is missing, and has no default_value"
    elif kind != _KINDS[feature.dtype]:
        problem = f"holds {_KIND_NAMES[kind]}, not {feature.dtype.__name__}"
    else:
        problem = f"has {_values(count)}, but shape {feature.shape} needs {math.prod(feature.shape):,}"
    return f"feature {slot.name!r} {problem}"


def _values(count: int) -> str:
    return "1 value" if count == 1 else f"{count:,} values"

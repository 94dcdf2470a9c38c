"""The quick way through ordinary rows of CSV. It gives what Arrow's reader would, or declines."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedline.core import buffers
from feedline.core.columns import Array, Bytes
from feedline.io import csv_layout, tables
from feedline.io.lines import Dialect
from feedline.kernels.cpu import cells, decimals, lines
from feedline.kernels.cpu.words import word_list

_FALSE, _TRUE = ("0", "false", "False", "FALSE"), ("1", "true", "True", "TRUE")
_FLOAT32_HALF = 1 << 28  # of a float32's last place, in a float64's bits
_FLOAT32_RANGE = np.finfo(np.float32).smallest_normal, np.finfo(np.float32).max
_TILE_BYTES = 1 << 14
_SLOTS = 1 << 12
_CELLS_FOR_A_HARD_ONE = 32  # at least, or Arrow is faster


class _Declined(Exception):
    pass


class CellParser:
    """For rows under one header. `wanted` has the type of each column to read."""

    def __init__(
        self,
        names: Sequence[str],
        wanted: Mapping[str, Any],
        dialect: Dialect,
        point: str,
        gaps: Sequence[str],
        nan_is_gap: set[str],
    ) -> None:
        """The gaps of the float columns in `nan_is_gap` come out as NaN, not as nulls."""
        self._wanted, self._point, self._nan_is_gap = wanted, point, nan_is_gap
        self._quote = ord(dialect.quote) if dialect.quote else lines.NO_BYTE
        self._layout = len(names), ord(dialect.delimiter or ","), self._quote, ord(point)
        positions = {name: at for at, name in reversed(list(enumerate(names)))}
        kinds = [_kind(kind) for kind in wanted.values()]
        self._words = word_list([word.encode() for word in (*_FALSE, *_TRUE, *gaps)])
        self._columns = None
        # A gap such as -999 would be read as the number.
        looks_like_value = re.compile("|".join([csv_layout.NUMBER, *_FALSE, *_TRUE])).fullmatch
        if kinds and None not in kinds and point in ".," and not any(map(looks_like_value, gaps)):
            self._columns = np.array([[positions[name], kind] for name, kind in zip(wanted, kinds)])

    def arrays(self, rows: Bytes) -> dict[str, Any] | None:
        if self._columns is None:
            return None
        shape = len(self._columns), len(rows)
        values, states = buffers.empty(shape, np.int64), buffers.empty(shape, np.uint8)
        counts = np.zeros((shape[0], cells.GAP + 1), np.int64)
        text = rows.values, rows.starts, rows.stops
        room = np.empty(max(_TILE_BYTES, 8 * (self._layout[0] + 1)), np.uint8)
        if not cells.parse_cells(
            *text, *self._layout, self._columns, self._words, room, values, states, counts
        ):
            return None
        if counts[:, decimals.HARD].sum() * _CELLS_FOR_A_HARD_ONE > values.size:
            return None
        kinds = self._columns[:, 1].tolist()
        columns = zip(self._wanted, self._wanted.values(), kinds, values, states, counts.tolist())
        try:
            return {column[0]: self._array(rows.values, *column) for column in columns}
        except (_Declined, pa.ArrowInvalid):
            return None

    def _array(
        self, text: Array, name: str, wanted: Any, kind: int, values: Array, states: Array, counts: list[int]
    ) -> Any:
        if kind == cells.TEXT:
            return self._texts(text, values, wanted)
        if kind == cells.EMPTY:
            return pa.nulls(len(values))
        if kind == cells.FLOAT:
            places, values = values, values.view(np.float64)
            for row in np.flatnonzero(states == decimals.HARD).tolist() if counts[decimals.HARD] else ():
                start, length = divmod(int(places[row]), 1 << cells.LENGTH_BITS)
                values[row] = float(text[start : start + length].tobytes().decode().replace(self._point, "."))
            values = _as_float32(values) if wanted == pa.float32() else values
        has_nulls = counts[cells.GAP] and not (kind == cells.FLOAT and name in self._nan_is_gap)
        present = pa.py_buffer(np.packbits(states != cells.GAP, bitorder="little")) if has_nulls else None
        stored = wanted if kind == cells.FLOAT else pa.int64()
        array = pa.Array.from_buffers(stored, len(values), [present, pa.py_buffer(values)])
        return array if stored == wanted else array.cast(wanted)

    def _texts(self, text: Array, places: Array, wanted: Any) -> Any:
        if wanted == tables.REPEATED_TEXT:
            numbers = np.empty(len(places), np.int32)
            count = cells.number_texts(text, places, np.zeros(_SLOTS, np.int32), numbers)
            distinct = self._texts(text, places[:count], pa.string())
            return pa.DictionaryArray.from_buffers(
                wanted, len(numbers), [None, pa.py_buffer(numbers)], distinct
            )
        size = int((places & (1 << cells.LENGTH_BITS) - 1).sum())
        if size >= 2**31:
            raise _Declined
        data, edges = buffers.empty((size,), np.uint8), np.empty(len(places) + 1, np.int32)
        cells.copy_texts(text, places, self._quote, data, edges)
        array = pa.Array.from_buffers(wanted, len(places), [None, pa.py_buffer(edges), pa.py_buffer(data)])
        array.validate(full=True)  # as UTF-8
        return array


def _kind(wanted: Any) -> int | None:
    if types.is_integer(wanted):
        return cells.INTEGER
    if tables.is_text(wanted):
        return cells.TEXT
    floats = dict.fromkeys([pa.float64(), pa.float32()], cells.FLOAT)
    return {**floats, pa.bool_(): cells.BOOLEAN, pa.null(): cells.EMPTY}.get(wanted)


def _as_float32(values: Array) -> Array:
    """Rounding twice gives what rounding once does, unless the first lands on a tie of the second."""
    sizes = np.abs(values)
    is_outside = ((sizes < _FLOAT32_RANGE[0]) & (sizes > 0)) | (sizes > _FLOAT32_RANGE[1])
    if is_outside.any() or (values.view(np.int64) & 2 * _FLOAT32_HALF - 1 == _FLOAT32_HALF).any():
        raise _Declined
    return values.astype(np.float32)

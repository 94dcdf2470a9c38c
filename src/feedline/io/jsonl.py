"""Parses lines of JSON into columns. Flat values go through Arrow; nested ones are Python's own."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedline.core import buffers, tree
from feedline.core.columns import Array, Bytes
from feedline.core.errors import DataError
from feedline.io import tables
from feedline.io.lines import NOT_UTF8, Dialect, excerpt, first_lines
from feedline.io.tables import Choices, Field
from feedline.kernels.cpu import json_values
from feedline.kernels.cpu.words import word_list

MOST_KEYS = 10_000


@dataclass(frozen=True)
class JsonFormat:
    fields: tuple[Field, ...] = ()
    takes_all: bool = True

    def parse(self, rows: Bytes) -> dict[str, tree.Tree]:
        """Raises DataError unless all the rows are good, and for one row says why."""
        try:
            return self._columns(self._in_bulk(rows))
        except (ValueError, RecursionError, pa.ArrowException):
            if len(rows) > 1:
                raise DataError("some line is unusual") from None
            line = self._checked(_load(rows.rows()[0]))
            return self._columns({field.name: _single(line.get(field.name), field) for field in self.fields})

    def _columns(self, values: dict[str, Any]) -> dict[str, tree.Tree]:
        return {field.name: _column(values[field.name], field) for field in self.fields}

    def _in_bulk(self, rows: Bytes) -> dict[str, Any]:
        """For each field, an Arrow array, or a list of Python's values."""
        found = np.zeros((len(self.fields), 2, len(rows)), np.int64)
        key_room = np.empty(int(rows.lengths.max()), np.uint8)
        if not json_values.find_values(
            rows.values, rows.starts, rows.stops, self._name_list, self.takes_all, key_room, found
        ):
            raise ValueError
        values = {}
        for field, (starts, stops) in zip(self.fields, found):
            texts = Bytes(rows.values, starts, stops)
            if field.type is None:
                values[field.name] = json.loads(
                    f"[{b','.join(text or b'null' for text in texts.rows()).decode()}]"
                )
            else:
                values[field.name] = _arrow_array(
                    texts, _parsed_type(field.type, field.widened_from), field.type == pa.string()
                )
        return values

    @cached_property
    def _name_list(self) -> Array:
        return word_list([field.name.encode(errors="surrogatepass") for field in self.fields])

    @cached_property
    def _names(self) -> set[str]:
        return {field.name for field in self.fields}

    def _checked(self, values: dict[str, Any]) -> dict[str, Any]:
        if self.takes_all and not self._names.issuperset(values):
            new = [name for name in values if name not in self._names]
            raise DataError(
                f"the keys {new} were not at the start of the first file; name them in dtypes=, "
                "or choose columns="
            )
        return values


def settle(paths: Sequence[str], dialect: Dialect, choices: Choices) -> JsonFormat:
    """The types, from the first file that has lines."""
    for path in paths:
        with tables.blaming(path):
            lines = first_lines(path, 0, dialect, size=tables.SAMPLED_BYTES)[0].rows()
            if not lines:
                continue
            if lines[0].lstrip().startswith(b"["):
                raise DataError(
                    f"the file starts with an array, {excerpt(lines[0])}, not with one object on each line"
                )
            if not (objects := _good_objects(lines)):
                _load(lines[0])
            present = dict.fromkeys([*(name for each in objects for name in each), *choices.dtypes])
            if len(present) > MOST_KEYS and choices.columns is None:
                raise DataError(f"the lines have over {MOST_KEYS:,} different keys; choose columns=")
            fields = [
                _field(name, [each.get(name) for each in objects], choices)
                for name in choices.names(present, path)
            ]
            if not fields:
                raise DataError("the objects at the start of the file are empty; name the keys in dtypes=")
            return JsonFormat(tuple(fields), choices.columns is None)
    return JsonFormat()


def _good_objects(lines: list[bytes]) -> list[dict[str, Any]]:
    """A bad line is left out here, and raises in its own place in the stream."""
    with contextlib.suppress(ValueError, RecursionError):  # one call is several times as fast
        objects: list[dict[str, Any]] = json.loads(b"[" + b",".join(lines) + b"]")
        if len(objects) == len(lines) and set(map(type, objects)) == {dict}:
            return objects
    objects = []
    for line in lines:
        with contextlib.suppress(DataError):
            objects.append(_load(line))
    return objects


def _load(line: bytes) -> dict[str, Any]:
    try:
        value = json.loads(line.decode())
    except UnicodeDecodeError:
        raise DataError(NOT_UTF8) from None
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise DataError(f"the line is not one whole JSON object ({cause}): {excerpt(line)}") from None
    if not isinstance(value, dict):
        raise DataError(f"each line must hold one JSON object, not {excerpt(line)}")
    return value


def _arrow_array(texts: Bytes, kind: Any, as_str: bool = False) -> Any:
    """The values that these stretches of JSON spell. Python will check text that is to end `as_str`."""
    lengths = texts.lengths
    size, present = int(lengths.sum()), pa.py_buffer(np.packbits(lengths > 0, bitorder="little"))
    if tables.is_list(kind):
        edges, items = np.empty(len(texts) + 1, np.int32), buffers.empty((2, size // 2), np.int64)
        if size >= 2**32 or not json_values.find_items(texts.values, texts.starts, texts.stops, edges, items):
            raise ValueError
        values = _arrow_array(Bytes(texts.values, *items[:, : edges[-1]]), kind.value_type)
        return pa.Array.from_buffers(kind, len(texts), [present, pa.py_buffer(edges)], children=[values])
    spelling = {pa.string(): json_values.TEXT, pa.bool_(): json_values.BOOLEAN}.get(kind, json_values.NUMBER)
    offsets, data = np.empty(len(texts) + 1, np.int64), buffers.empty((size,), np.uint8)
    if not json_values.copy_values(texts.values, texts.starts, texts.stops, spelling, data, offsets):
        raise ValueError
    parts = [present, pa.py_buffer(offsets), pa.py_buffer(data)]
    if as_str and size < 2**31:
        parts[1] = pa.py_buffer(offsets.astype(np.int32))
        return pa.Array.from_buffers(kind, len(texts), parts)
    # The cast checks that text is UTF-8, and that numbers are well formed and fit.
    return pa.Array.from_buffers(pa.large_binary(), len(texts), parts).cast(kind)


def _column(values: Any, field: Field) -> tree.Tree:
    return tables.objects(values, field) if field.type is None else tables.to_column(values, field)


def _field(name: str, values: list[Any], choices: Choices) -> Field:
    lists = [value for value in values if type(value) is list]
    is_list = bool(lists) and len(lists) + values.count(None) == len(values)
    kind = _type_of([item for value in lists for item in value] if is_list else values)
    if name in choices.dtypes:
        return choices.field(name, pa.array([], pa.list_(pa.null()) if is_list else pa.null()))
    if kind is not None:
        with contextlib.suppress(pa.ArrowInvalid, UnicodeError):  # an integer that no float holds, say
            return choices.field(name, pa.array(values, pa.list_(kind) if is_list else kind))
    return choices.field(name, None)


def _type_of(values: list[Any]) -> Any:
    """None if no one type of Arrow's holds them exactly."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        numbers = [value for value in values if value is not None]
        low, high = min(numbers), max(numbers)
        return (
            pa.int64()
            if -(2**63) <= low <= high < 2**63
            else pa.uint64()
            if 0 <= low <= high < 2**64
            else None
        )
    if kinds in ({float}, {int, float}):
        return pa.float64()
    return pa.string() if kinds == {str} else pa.bool_() if kinds == {bool} else None


def _parsed_type(kind: Any, widened_from: Any) -> Any:
    if tables.is_list(kind):
        return pa.list_(_parsed_type(kind.value_type, widened_from and widened_from.value_type))
    if widened_from == pa.bool_():
        return pa.bool_()
    if types.is_floating(kind):
        return pa.float64()
    return kind if types.is_integer(kind) or types.is_boolean(kind) else pa.string()


def _single(value: Any, field: Field) -> Any:
    """What `_in_bulk` would give for this one value."""
    if field.type is None:
        return [value]
    kind = _parsed_type(field.type, field.widened_from)
    if not _fits(value, kind):
        raise tables.misfit(field, excerpt(value))
    try:
        return pa.array([_rounded(value) if _has_floats(kind) else value], kind)
    except (OverflowError, UnicodeError) as error:
        raise tables.misfit(field, f"this value ({error})") from None


def _has_floats(kind: Any) -> bool:
    return bool(types.is_floating(kind.value_type if tables.is_list(kind) else kind))


def _rounded(value: Any) -> Any:
    return None if value is None else list(map(_rounded, value)) if type(value) is list else float(value)


def _fits(value: Any, kind: Any) -> bool:
    if value is None:
        return True
    if tables.is_list(kind):
        return type(value) is list and all(_fits(item, kind.value_type) for item in value)
    if types.is_integer(kind):
        limits = np.iinfo(str(kind))
        return type(value) is int and limits.min <= value <= limits.max
    return type(value) in (
        (int, float) if types.is_floating(kind) else (bool,) if types.is_boolean(kind) else (str,)
    )

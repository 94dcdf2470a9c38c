"""Serializes dicts as `tf.train.Example` and `tf.train.SequenceExample`, with no protobuf library."""

from __future__ import annotations

import functools
import reprlib
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.columns import Array

# The tags of length-delimited fields. In a Feature, fields 1 to 3 hold bytes, floats and integers.
_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"

_TEXT = (bytes, str, bytearray, memoryview)
_SINGLE_BYTES = [bytes([value]) for value in range(0x80)]
_INT64_LIMIT = 1 << 63
_FLOAT32_LIMIT = float(np.finfo(np.float32).max)
_pack_float = struct.Struct("<f").pack


def encode_example(features: Mapping[str, Any]) -> bytes:
    """A serialized Example. Each value is a scalar, a list or an array, which is flattened.

    Integers and bools are stored as int64, floats as float32, and text as UTF-8 bytes. None and `[]` have
    no type, so they read as missing.
    """
    return _field(_FIELD_1, _map(features, _feature))


def encode_sequence_example(context: Mapping[str, Any], sequences: Mapping[str, Iterable[Any]]) -> bytes:
    """A serialized SequenceExample. Each sequence holds a value for each step, as in `encode_example`."""
    return encode_example(context) + _field(_FIELD_2, _map(sequences, _feature_list))


def _map(values: Mapping[str, Any], encode: Callable[[Any], bytes]) -> bytes:
    parts: list[bytes] = []
    for name, value in values.items():
        try:
            message = encode(value)
        except (TypeError, ValueError, OverflowError) as error:
            error.add_note(f"in feature {name!r}")
            raise
        parts += _entry_head(name, len(message)), message
    return b"".join(parts)


@functools.lru_cache(maxsize=4096)
def _entry_head(name: str, size: int) -> bytes:
    """A map entry up to its message of `size` bytes."""
    if not isinstance(name, str):
        raise TypeError(f"a feature's name is a str, not {name!r}")
    head = _field(_FIELD_1, name.encode()) + _FIELD_2 + _varint(size)
    return _FIELD_1 + _varint(len(head) + size) + head


def _feature_list(steps: Iterable[Any]) -> bytes:
    if isinstance(steps, bytes | str):
        raise TypeError(f"a sequence is a list or an array of steps, not {type(steps).__name__}")
    if type(steps) is np.ndarray and steps.dtype == np.float32 and steps.ndim and steps.size:
        # Floats have one size, so all steps start alike.
        data, size = steps.astype("<f4", copy=False).tobytes(), steps[0].nbytes
        head = _field(_FIELD_1, _feature(steps[0]))[:-size]
        return head + head.join([data[at : at + size] for at in range(0, len(data), size)])
    return b"".join([_field(_FIELD_1, _feature(step)) for step in steps])


def _feature(value: Any) -> bytes:
    kind = type(value)
    if (kind is int or kind is np.int64) and -_INT64_LIMIT <= value < _INT64_LIMIT:
        return _packed(_FIELD_3, _varint(int(value) % (1 << 64)))
    if kind is np.float32 or (kind is float and abs(value) <= _FLOAT32_LIMIT):
        return _packed(_FIELD_2, _pack_float(value))
    if isinstance(value, _TEXT):
        return _bytes_list([value])
    if kind is list or kind is tuple:
        if not value:
            return b""
        if isinstance(value[0], _TEXT):
            return _bytes_list(value)
    return b"" if value is None else _array_feature(value)


def _array_feature(value: Any) -> bytes:
    array = np.asarray(value)
    kind = array.dtype.kind
    if kind == "f":
        # NumPy makes floats of a list of integers that no one integer type holds.
        if isinstance(value, list | tuple) and all(isinstance(item, int) for item in value):
            raise OverflowError("an integer does not fit int64")
        return _packed(_FIELD_2, array.astype("<f4", copy=False).tobytes())
    if kind in "biu":
        if array.dtype == np.uint64 and array.max(initial=0) >= _INT64_LIMIT:
            raise OverflowError("an integer does not fit int64")
        return _packed(_FIELD_3, _varints(array))
    if kind in "OSUT":
        # From `value`, since NumPy's bytes and text types drop trailing zeros.
        return _bytes_list(np.asarray(value, object).ravel().tolist())
    raise TypeError(f"an Example cannot hold {array.dtype}")


def _bytes_list(items: Iterable[Any]) -> bytes:
    parts: list[bytes] = []
    for item in items:
        if type(item) is not bytes:
            if not isinstance(item, _TEXT):
                raise TypeError(
                    "a feature holds only bytes and text, only floats, or only integers that fit int64; "
                    f"found {reprlib.repr(item)}"
                )
            item = item.encode() if isinstance(item, str) else bytes(item)
        parts += _FIELD_1, _varint(len(item)), item
    return b"".join([_FIELD_1, _varint(sum(map(len, parts))), *parts])


def _packed(tag: bytes, payload: bytes) -> bytes:
    return _packed_head(tag, len(payload)) + payload


@functools.lru_cache(maxsize=1024)
def _packed_head(tag: bytes, size: int) -> bytes:
    """A Feature up to its `size` bytes of packed numbers."""
    head = _FIELD_1 + _varint(size) if size else b""
    return tag + _varint(len(head) + size) + head


def _field(tag: bytes, payload: bytes) -> bytes:
    return tag + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    if value < 0x80:
        return _SINGLE_BYTES[value]
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def _varints(array: Array) -> bytes:
    from feedline.kernels.cpu import wire

    out = np.empty(wire.LONGEST_VARINT * array.size, np.uint8)
    return out[
        : wire.write_varints(buffers.contiguous(array.astype(np.int64, copy=False)).ravel(), out)
    ].tobytes()

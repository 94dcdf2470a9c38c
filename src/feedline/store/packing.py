"""One value as bytes and back, for the values that no column holds: MessagePack with a few extensions.

Unpacking makes only the types named here, so reading a file never runs code from it.
"""

from __future__ import annotations

import ast
import contextlib
import datetime
import decimal
import enum
import functools
import pathlib
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from feedline.core import ownership, tree
from feedline.core.columns import Array, object_array

_NATIVE = frozenset({type(None), bool, int, float, str, bytes})


class Unstorable(TypeError):
    """A value that only pickle could write."""


class Code(enum.IntEnum):
    """MessagePack extension codes. The numbers are part of the file format."""

    HELD = 0
    SIMPLE = 1
    NAMED_TUPLE = 2
    ARRAY = 3
    SCALAR = 4
    OBJECT_ARRAY = 5
    TENSOR = 6
    PICTURE = 7


def _with_fixed_offset(value: Any) -> str:
    if value.tzinfo is not None and type(value.tzinfo) is not datetime.timezone:
        return str(value.replace(tzinfo=datetime.timezone(value.utcoffset() or datetime.timedelta())))
    return str(value)


# A type, how it becomes something simpler, and how it comes back.
_CONVERSIONS: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (tuple, list, tuple),
    (set, list, set),
    (frozenset, list, frozenset),
    (OrderedDict, dict, OrderedDict),
    (bytearray, bytes, bytearray),
    (int, hex, lambda text: int(text, 16)),
    (complex, lambda value: [value.real, value.imag], lambda parts: complex(*parts)),
    (np.str_, str, np.str_),
    (np.bytes_, bytes, np.bytes_),
    (pathlib.PosixPath, str, pathlib.PosixPath),
    (decimal.Decimal, str, decimal.Decimal),
    (datetime.date, str, datetime.date.fromisoformat),
    (datetime.time, _with_fixed_offset, datetime.time.fromisoformat),
    (datetime.datetime, _with_fixed_offset, datetime.datetime.fromisoformat),
    (datetime.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: datetime.timedelta(*t)),
]
_SIMPLE = {conversion[0].__name__: conversion for conversion in _CONVERSIONS}
_PLAIN = (tuple, OrderedDict, bytearray, int, complex, np.str_, np.bytes_)


class Packer:
    """With `held`, the bytes stay in this process: what cannot be packed goes in that list instead."""

    def __init__(self, held: list[Any] | None) -> None:
        self.held = held
        self.plain = True  # see `ownership.is_plain`
        # MessagePack calls `default` only for integers past 64 bits; `_native` has dealt with the rest.
        self._pack = functools.partial(msgpack.packb, default=self._simple, unicode_errors="surrogatepass")

    def pack(self, value: Any) -> bytes:
        return self._pack(self._native(value))  # type: ignore[no-any-return]

    def name_class(self, kind: Any) -> Any:
        """A named tuple's class, for `find_class`."""
        if self.held is None:
            return [kind.__module__, kind.__name__, list(kind._fields)]
        known = next((index for index, each in enumerate(self.held[:16]) if each is kind), None)
        return self._hold(kind) if known is None else known

    def _native(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NATIVE:
            return value
        if kind is list:
            return value if _NATIVE.issuperset(map(type, value)) else [self._native(item) for item in value]
        if kind is dict:
            return {self._native(key): self._native(item) for key, item in value.items()}
        try:
            return self._extended(value)
        except Unstorable:
            if self.held is None:
                raise
        self.plain = False
        return self._extension(Code.HELD, self._hold(ownership.independent(value)))

    def _extended(self, value: Any) -> Any:
        kind = type(value)
        if _SIMPLE.get(kind.__name__, (None,))[0] is kind:
            if self.held is not None and getattr(value, "tzinfo", None) is not None:
                raise Unstorable  # held, it keeps its time zone's name
            return self._simple(value)
        if tree.is_branch(value):
            return self._extension(Code.NAMED_TUPLE, [self.name_class(kind), list(value)])
        if kind is np.ndarray and (value.dtype == object or value.dtype.kind == "T"):
            items = value.reshape(-1).tolist()
            return self._extension(Code.OBJECT_ARRAY, [value.dtype.kind, list(value.shape), items])
        if kind is np.ndarray or isinstance(value, np.generic):
            parts = [name_dtype(value.dtype), list(value.shape), value.tobytes()]
            return self._extension(Code.ARRAY if kind is np.ndarray else Code.SCALAR, parts)
        if _is_ordinary_tensor(value):
            self.plain = False
            flat = value.resolve_conj().resolve_neg().reshape(-1).contiguous()
            raw = flat.view(sys.modules["torch"].uint8).numpy().tobytes() if len(flat) else b""
            dtype = str(value.dtype).removeprefix("torch.")
            return self._extension(Code.TENSOR, [dtype, list(value.shape), raw])
        if kind is getattr(sys.modules.get("PIL.Image"), "Image", None):
            self.plain = False
            palette = value.palette and [value.getpalette(None), value.palette.mode]
            return self._extension(
                Code.PICTURE, [value.mode, value.size, value.tobytes(), palette, value.info]
            )
        raise Unstorable(f"an object of the class {kind.__name__}")

    def _simple(self, value: Any) -> Any:
        kind, simplify, _ = _SIMPLE[type(value).__name__]
        self.plain &= kind in _PLAIN
        return self._extension(Code.SIMPLE, [kind.__name__, simplify(value)])

    def _extension(self, code: Code, content: Any) -> Any:
        return msgpack.ExtType(int(code), self.pack(content))

    def _hold(self, value: Any) -> int:
        assert self.held is not None
        self.held.append(value)
        return len(self.held) - 1


def unpacker(held: list[Any]) -> Callable[[Any], Any]:
    """Gives new, writable values each time."""

    def extended(code: int, data: bytes) -> Any:
        content = unpack(data)
        if code == Code.HELD:
            return ownership.writable(ownership.independent(held[content]))
        if code == Code.SIMPLE:
            return _SIMPLE[content[0]][2](content[1])
        if code == Code.NAMED_TUPLE:
            return find_class(content[0], held)._make(content[1])
        if code == Code.PICTURE:
            return _picture(*content)
        dtype, shape, items = content
        if code == Code.OBJECT_ARRAY:
            return (np.array(items, "T") if dtype == "T" else object_array(items)).reshape(shape)
        if code == Code.TENSOR:
            return _tensor(dtype, shape, items)
        array: Array = np.ndarray(shape, find_dtype(dtype), items).copy()
        return array if code == Code.ARRAY else array[()]

    unpack = functools.partial(
        msgpack.unpackb, ext_hook=extended, strict_map_key=False, unicode_errors="surrogatepass"
    )
    return unpack


@functools.lru_cache(maxsize=256)
def name_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.type.__module__ == "ml_dtypes":  # JAX's bfloat16 and its kin, which NumPy would write as void
        return f"ml_dtypes.{dtype.name}"
    name = repr(dtype.str if dtype.names is None else np.lib.format.dtype_to_descr(dtype))
    with contextlib.suppress(TypeError, ValueError):
        if not dtype.hasobject and find_dtype(name) == dtype:
            return name
    raise Unstorable(f"an array of {dtype}")


@functools.lru_cache(maxsize=256)
def find_dtype(name: str) -> np.dtype[Any]:
    if name.startswith("ml_dtypes."):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name.partition(".")[2]))  # type: ignore[no-any-return]
    dtype = np.lib.format.descr_to_dtype(ast.literal_eval(name))
    if dtype.hasobject:
        raise ValueError("a stored array cannot hold pointers")
    return dtype


def find_class(name: Any, held: list[Any]) -> Any:
    """The program's own named tuple if it has one of that name and those fields, else a new one."""
    if isinstance(name, int):
        return held[name]
    module, title, fields = name[0], name[1], tuple(name[2])
    found = getattr(sys.modules.get(module), title, None)
    if isinstance(found, type) and issubclass(found, tuple) and getattr(found, "_fields", None) == fields:
        return found
    return _named_tuple(title, fields)


@functools.cache
def _named_tuple(title: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(title, fields, rename=True)


def _is_ordinary_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return False
    if not value.is_cpu or value.requires_grad or value.is_quantized or value.layout != torch.strided:
        raise Unstorable("a tensor that is on a device, is sparse or quantised, or needs a gradient")
    return True


def _picture(mode: str, size: tuple[int, int], pixels: bytes, palette: Any, info: dict[Any, Any]) -> Any:
    from PIL import Image

    picture = Image.frombytes(mode, size, pixels)
    if palette:
        picture.putpalette(*palette)
    picture.info = info
    return picture


def _tensor(dtype: str, shape: list[int], raw: bytes) -> Any:
    import torch

    tensor = torch.empty(shape, dtype=getattr(torch, dtype))
    if raw:
        tensor.reshape(-1).view(torch.uint8).numpy()[:] = np.frombuffer(raw, np.uint8)
    return tensor

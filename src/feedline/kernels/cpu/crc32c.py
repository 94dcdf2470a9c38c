"""CRC-32C (Castagnoli), by the CPU's own instruction where the compile target has one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core.registry import cpu_target
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import inline
from feedline.kernels.cpu.spans import I8, I32, I64, INT, Span, call, instruction, load8, load64

_POLYNOMIAL = 0x82F63B78
_PIECE = 128


def _tables(zeros: int) -> NDArray[np.uint32]:
    """Row k holds the CRC of each byte followed by k zero bytes."""
    row = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        row = (row >> 1) ^ ((row & 1) * np.uint32(_POLYNOMIAL))
    rows = [row]
    for _ in range(zeros - 1):
        rows.append((rows[-1] >> 8) ^ row[rows[-1] & 0xFF])
    return np.stack(rows)


_TABLES = _tables(_PIECE)


def _emit_lookups(builder: Any, value: Any, count: int, distance: int) -> Any:
    """The CRC of `distance` bytes: the low `count` of `value`, then zeros."""
    rows = _TABLES[distance - count : distance][::-1]
    table = cpu_target.target_context.insert_const_bytes(builder.module, rows.tobytes(), f".crc{distance}")
    table = builder.bitcast(table, I8.as_pointer())
    crc = I32(0)
    for index in range(count):
        byte = builder.and_(builder.lshr(value, I64(8 * index)), I64(0xFF))
        entry = builder.gep(table, [builder.shl(builder.add(byte, I64(256 * index)), I64(2))])
        crc = builder.xor(crc, builder.load(builder.bitcast(entry, I32.as_pointer()), align=1))
    return builder.zext(crc, I64)


def emit_step(builder: Any, crc: Any, value: Any, size: int, triple: str, features: str) -> Any:
    """Emits the CRC after `size` more bytes, 1 or 8, for this target."""
    available = features.split(",")
    if triple.startswith("x86_64") and "+crc32" in available:
        if size == 8:
            return call(builder, "llvm.x86.sse42.crc32.64.64", I64, crc, value)
        name, operand = "llvm.x86.sse42.crc32.32.8", I8
    elif triple.startswith(("aarch64", "arm64")) and "+crc" in available:
        name, operand = ("llvm.aarch64.crc32cx", I64) if size == 8 else ("llvm.aarch64.crc32cb", I32)
    else:
        looked_up = _emit_lookups(builder, builder.xor(crc, value), size, size)
        return looked_up if size == 8 else builder.xor(looked_up, builder.lshr(crc, I64(8)))
    return builder.zext(call(builder, name, I32, builder.trunc(crc, I32), builder.trunc(value, operand)), I64)


def _stepper(size: int) -> Any:
    @instruction(INT, INT, INT)
    def step(builder: Any, crc: Any, value: Any) -> Any:
        triple, _, features = cpu_target.target_context.codegen().magic_tuple()
        return emit_step(builder, crc, value, size, triple, features)

    return step


_add_byte, _add_word = _stepper(1), _stepper(8)


@instruction(INT, INT)
def _add_piece_of_zeros(builder: Any, crc: Any) -> Any:
    return _emit_lookups(builder, crc, 4, _PIECE)


@inline
def crc32c_of_word(word: int) -> int:
    crc: int = _add_word(0xFFFFFFFF, word)
    return crc ^ 0xFFFFFFFF


@inline
def crc32c(data: Span, at: int, stop: int) -> int:
    crc = 0xFFFFFFFF
    # A step waits three cycles for the one before. A CRC is linear, so each piece can start from zero
    # and be added in afterwards, which lets the CPU work on several pieces at once.
    while stop - at >= _PIECE:
        piece = 0
        for offset in range(0, _PIECE, 8):
            piece = _add_word(piece, load64(data, at + offset))
        crc = _add_piece_of_zeros(crc) ^ piece
        at += _PIECE
    while stop - at >= 8:
        crc = _add_word(crc, load64(data, at))
        at += 8
    while at < stop:
        crc = _add_byte(crc, load8(data, at))
        at += 1
    return crc ^ 0xFFFFFFFF

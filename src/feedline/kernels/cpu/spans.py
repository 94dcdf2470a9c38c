"""Loads and stores at any byte offset, for kernels that read file formats.

A span is the address and size of a uint8 array. Unlike an array it has no reference count, so passing it
to a helper is free, and it is valid only while the kernel's caller holds the array. Kernels check their
own bounds. Under NUMBA_BOUNDSCHECK=1 every access here is checked too, and raises IndexError.

All values are int64, because Numba turns a mix of signed and unsigned integers into floats. Numba runs
on little-endian machines only.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from feedline.kernels.cpu.jit import reads

Span = tuple[int, int]

INT = numba.int64
SPAN = numba.types.UniTuple(INT, 2)

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


def instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes `emit(builder, *values)`, which writes LLVM IR, callable from kernels as `emit(*values)`."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if value is None else value

        @functools.wraps(emit)
        def declare(*_: Any) -> Any:
            return result(*arguments), generate

        return intrinsic(declare)

    return decorate


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emits a call to an LLVM intrinsic or a function of the C library."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _pointer(builder: Any, span: Any, at: Any, size: Any, kind: Any = I8) -> Any:
    address, limit = cgutils.unpack_tuple(builder, span)
    if numba.config.BOUNDSCHECK:
        outside = builder.or_(
            builder.icmp_unsigned(">", at, limit), builder.icmp_unsigned(">", size, builder.sub(limit, at))
        )
        with builder.if_then(outside, likely=False):
            cpu_target.target_context.call_conv.return_user_exc(builder, IndexError, ("outside the span",))
    return builder.inttoptr(builder.add(address, at), kind.as_pointer())


def _load_padded(builder: Any, span: Any, at: Any, size: int, kind: Any) -> Any:
    """Loads `size` bytes, with zeros in place of those past the span's end."""
    left = builder.sub(builder.extract_value(span, 1), at)
    spare = cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", left, I64(size)), likely=True) as (inside, at_the_end):
        with inside:
            whole = builder.load(_pointer(builder, span, at, I64(size), kind), align=1)
            whole_block = builder.block
        with at_the_end:
            builder.store(kind(None), spare)
            target = builder.bitcast(spare, I8.as_pointer())
            cgutils.raw_memcpy(builder, target, _pointer(builder, span, at, left), left, 1)
            padded = builder.load(spare)
            padded_block = builder.block
    value = builder.phi(kind)
    value.add_incoming(whole, whole_block)
    value.add_incoming(padded, padded_block)
    return value


@instruction(SPAN, reads(np.uint8))
def span_of(builder: Any, array: Any) -> Any:
    context = cpu_target.target_context
    fields = context.make_array(reads(np.uint8))(context, builder, array)
    return cgutils.pack_array(builder, [builder.ptrtoint(fields.data, I64), fields.nitems])


def _loader(kind: Any) -> Callable[[Span, int], int]:
    @instruction(INT, SPAN, INT)
    def load(builder: Any, span: Any, at: Any) -> Any:
        pointer = _pointer(builder, span, at, I64(kind.width // 8), kind)
        return builder.zext(builder.load(pointer, align=1), I64)

    return load


def _storer(kind: Any) -> Callable[[Span, int, int], None]:
    @instruction(numba.void, SPAN, INT, INT)
    def store(builder: Any, span: Any, at: Any, value: Any) -> None:
        pointer = _pointer(builder, span, at, I64(kind.width // 8), kind)
        builder.store(builder.trunc(value, kind), pointer, align=1)

    return store


load8, load32, load64 = _loader(I8), _loader(I32), _loader(I64)
store8, store32, store64 = _storer(I8), _storer(I32), _storer(I64)


@instruction(INT, SPAN, INT)
def peek64(builder: Any, span: Any, at: Any) -> Any:
    """Like `load64`, but it may start anywhere up to the span's end."""
    return _load_padded(builder, span, at, 8, I64)


@instruction(INT, SPAN, INT)
def peek_top_bits(builder: Any, span: Any, at: Any) -> Any:
    """The top bit of each of the next 64 bytes. It may start anywhere up to the span's end."""
    vector = ir.VectorType(I8, 64)
    values = _load_padded(builder, span, at, 64, vector)
    return builder.bitcast(builder.icmp_signed("<", values, vector(None)), I64)


@instruction(INT, SPAN, INT, INT)
def peek_matches(builder: Any, span: Any, at: Any, byte: Any) -> Any:
    """A bit for each of the next 64 bytes that is `byte`, not 0. They may reach past the span's end."""
    vector = ir.VectorType(I8, 64)
    single = builder.insert_element(vector(None), builder.trunc(byte, I8), I32(0))
    wanted = builder.shuffle_vector(single, single, ir.VectorType(I32, 64)(None))
    return builder.bitcast(
        builder.icmp_unsigned("==", _load_padded(builder, span, at, 64, vector), wanted), I64
    )


@instruction(INT, SPAN, INT, SPAN, INT)
def peek_differences(builder: Any, first: Any, first_at: Any, second: Any, second_at: Any) -> Any:
    """A bit for each of the next 32 bytes that differ. Each may start anywhere up to its span's end."""
    vector = ir.VectorType(I8, 32)
    left = _load_padded(builder, first, first_at, 32, vector)
    right = _load_padded(builder, second, second_at, 32, vector)
    return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", left, right), I32), I64)


@instruction(numba.void, SPAN, INT, SPAN, INT, INT)
def copy_bytes(builder: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> None:
    pointers = _pointer(builder, target, to, size), _pointer(builder, source, at, size)
    cgutils.raw_memcpy(builder, *pointers, size, 1)


@instruction(INT, INT, INT, SPAN, INT, INT)
def read_at(builder: Any, descriptor: Any, offset: Any, target: Any, to: Any, size: Any) -> Any:
    """POSIX `pread`: the number of bytes read, or -1."""
    pointer = _pointer(builder, target, to, size)
    return call(builder, "pread", I64, builder.trunc(descriptor, I32), pointer, size, offset)


@instruction(INT, INT)
def trailing_zeros(builder: Any, value: Any) -> Any:
    return builder.cttz(value, I1(0))


@instruction(INT, INT)
def count_ones(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@instruction(INT, INT, INT)
def low_bits(builder: Any, value: Any, count: Any) -> Any:
    """The low `count` bits of `value`: all of them if `count` is 64 or more."""
    mask = builder.not_(builder.shl(I64(-1), count))
    return builder.select(builder.icmp_unsigned("<", count, I64(64)), builder.and_(value, mask), value)

"""Fixed-width vectors for kernels, as LLVM's own vector instructions, which it lowers for any CPU.

Numba's loop vectoriser gives up on short rows and on shuffles, and its scalar tails are slow. Here every
value goes through the same instructions wherever it lies, so its bits never depend on its position.

Vectors take `+ - * / & | << >>`, with each other or with a number, which is cast to the vector's dtype.
Indices count elements of the flattened array, are never negative, and are checked under NUMBA_BOUNDSCHECK.
Lane counts and dtypes must be constants.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

Vector = Any
STREAMED = 16  # lanes

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_MULTIPLY_HIGH = ("+avx512bw", 32, "llvm.x86.avx512.pmulhu.w.512"), ("+avx2", 16, "llvm.x86.avx2.pmulhu.w")
_FLOATS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = not self.is_float and dtype.signed
        self.llvm = ir.VectorType(_FLOATS.get(dtype) or ir.IntType(dtype.bitwidth), lanes)
        self.suffix = f"v{lanes}{'f' if self.is_float else 'i'}{dtype.bitwidth}"
        super().__init__(f"Vector({dtype}, {lanes})")


register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


class _Emitter:
    """Writes the instructions of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type

    @property
    def features(self) -> list[str]:
        """Of the CPU that the code is for."""
        return str(self.context.codegen().magic_tuple()[2]).split(",")

    def index(self, position: int) -> Any:
        return self.context.cast(self.builder, self.values[position], self.kinds[position], types.int64)

    def vector(self, position: int) -> Any:
        """An argument as a vector of the result's type."""
        value, kind = self.values[position], self.kinds[position]
        if isinstance(kind, _VectorType):
            return value
        return self.spread(self.context.cast(self.builder, value, kind, self.result.dtype), self.result.lanes)

    def spread(self, number: Any, lanes: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(number.type, 1)(None), number, _INT32(0))
        return self.shuffle(single, [0] * lanes)

    def shuffle(self, vector: Any, lanes: Iterable[int], second: Any = None) -> Any:
        order = list(lanes)
        return self.builder.shuffle_vector(vector, second or vector, ir.VectorType(_INT32, len(order))(order))

    def joined(self, parts: list[Any]) -> Any:
        """A power of two of vectors, end to end."""
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [self.shuffle(low, both, high) for low, high in zip(parts[::2], parts[1::2])]
        return parts[0]

    def transposed(self, vectors: list[Any]) -> list[Any]:
        """n vectors, read as squares of n × n lanes side by side, with each square transposed."""
        side = len(vectors)
        half, lanes = side // 2, vectors[0].type.count
        low = [at + i + second for at in range(0, lanes, side) for i in range(half) for second in (0, lanes)]
        orders = low, [lane + half for lane in low]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:])
            vectors = [self.shuffle(first, order, second) for first, second in pairs for order in orders]
        return vectors

    def stepped(self, start: int, count: Any, pitch: int) -> Any:
        """One index argument plus `count` times another."""
        return self.builder.add(self.index(start), self.builder.mul(count, self.index(pitch)))

    def write(self, position: int, index: Any, vector: Any) -> Any:
        self.builder.store(vector, self.pointer(position, index, vector.type.count, vector.type), align=1)
        return self.context.get_dummy_value()

    def stream(self, position: int, index: Any, vector: Any, itemsize: int) -> None:
        for first in range(0, vector.type.count - STREAMED + 1, STREAMED):
            group = self.shuffle(vector, range(first, first + STREAMED))
            pointer = self.pointer(position, self.builder.add(index, _INT64(first)), STREAMED, group.type)
            store = self.builder.store(group, pointer, align=STREAMED * itemsize)
            store.set_metadata("nontemporal", self.builder.module.add_metadata([_INT32(1)]))

    def array(self, position: int) -> Any:
        return self.context.make_array(self.kinds[position])(
            self.context, self.builder, self.values[position]
        )

    def pointer(self, position: int, index: Any, count: int, pointee: Any) -> Any:
        """The address of `count` elements of an array argument."""
        array = self.array(position)
        if config.BOUNDSCHECK:
            for end in (index, self.builder.add(index, _INT64(count - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, array.nitems)
        return self.builder.bitcast(self.builder.gep(array.data, [index]), pointee.as_pointer())

    def read(self, position: int, index: Any, count: int, pointee: Any) -> Any:
        return self.builder.load(self.pointer(position, index, count, pointee), align=1)

    def call(self, name: str, returns: Any, *values: Any) -> Any:
        kind = ir.FunctionType(returns, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)


# An operation is called with its arguments' types. It returns its result's type and how to compute it.
_Plan = tuple[Any, Callable[[_Emitter], Any]]


def _define(function: Any, plan: Callable[..., _Plan | None], *accepted: tuple[Any, ...]) -> None:
    """Teaches Numba a function. An `overload` would compile a function of its own for every use."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function
        prefer_literal = True

        def generic(self, kinds: Any, keywords: Any) -> Any:
            planned = plan(*kinds)
            return planned and planned[0](*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        planned = plan(*signature.args)
        return planned and planned[1](_Emitter(context, builder, signature, values))

    infer_global(function, types.Function(Template))
    for kinds in accepted:
        lower_builtin(function, *kinds)(lower)


def _operation(plan: Callable[..., _Plan]) -> Callable[..., Any]:
    _define(plan, plan, (types.VarArg(types.Any),))
    return plan


def _constant(kind: Any) -> int:
    if not isinstance(kind, types.IntegerLiteral):
        raise TypingError("lanes must be counted by a constant")
    return int(kind.literal_value)


def _define_operator(
    functions: tuple[Any, ...], on_integers: str, on_floats: str = "", on_signed: str = ""
) -> None:
    def plan(*kinds: Any) -> _Plan | None:
        vectors = {kind for kind in kinds if isinstance(kind, _VectorType)}
        if len(kinds) != 2 or len(vectors) != 1:
            return None
        kind = vectors.pop()
        name = on_floats if kind.is_float else (kind.is_signed and on_signed) or on_integers
        return kind, lambda emit: getattr(emit.builder, name)(emit.vector(0), emit.vector(1))

    for function in functions:
        pairs = (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)
        _define(function, plan, *pairs)


_define_operator((operator.add, operator.iadd), "add", "fadd")
_define_operator((operator.sub,), "sub", "fsub")
_define_operator((operator.mul,), "mul", "fmul")
_define_operator((operator.truediv,), "", "fdiv")
_define_operator((operator.and_,), "and_")
_define_operator((operator.or_,), "or_")
_define_operator((operator.lshift,), "shl")
_define_operator((operator.rshift,), "lshr", on_signed="ashr")


@_operation
def item(array: Any, index: Any) -> _Plan:
    """One element. That of a read-only array may stay in a register, whatever the kernel stores."""

    def generate(emit: _Emitter) -> Any:
        value = emit.read(0, emit.index(1), 1, emit.context.get_data_type(array.dtype))
        if not array.mutable:
            value.set_metadata("invariant.load", emit.builder.module.add_metadata([]))
        return value

    return array.dtype, generate


@_operation
def put(array: Any, index: Any, number: Any) -> _Plan:
    """`array[index] = number`, without Numba's test for a negative index."""

    def generate(emit: _Emitter) -> Any:
        value = emit.context.cast(emit.builder, emit.values[2], emit.kinds[2], array.dtype)
        emit.builder.store(value, emit.pointer(0, emit.index(1), 1, value.type))
        return emit.context.get_dummy_value()

    return types.none, generate


@_operation
def big_endian(array: Any, index: Any) -> _Plan:
    """Eight bytes as an int64, the first of them highest."""
    return types.int64, lambda emit: emit.builder.bswap(emit.read(0, emit.index(1), 8, _INT64))


@_operation
def array_at(address: Any, count: Any, dtype: Any) -> _Plan:
    """The `count` elements at an address. The kernel's caller must keep that memory alive."""
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(emit: _Emitter) -> Any:
        array = emit.context.make_array(kind)(emit.context, emit.builder)
        data, size = emit.builder.inttoptr(emit.index(0), array.data.type), _INT64(dtype.dtype.bitwidth // 8)
        emit.context.populate_array(
            array, data=data, shape=[emit.index(1)], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind, generate


@_operation
def prefetch(array: Any, index: Any) -> _Plan:
    """Starts to bring an element into the second-level cache. The index may lie beyond the array."""

    def generate(emit: _Emitter) -> Any:
        element = emit.builder.gep(emit.array(0).data, [emit.index(1)])
        pointer = emit.builder.bitcast(element, ir.IntType(8).as_pointer())
        emit.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))
        return emit.context.get_dummy_value()

    return types.none, generate


@_operation
def load(array: Any, index: Any, lanes: Any) -> _Plan:
    kind = _VectorType(array.dtype, _constant(lanes))
    return kind, lambda emit: emit.read(0, emit.index(1), kind.lanes, kind.llvm)


@_operation
def gather(array: Any, start: Any, offsets: Any, first: Any, count: Any, run: Any) -> _Plan:
    """`count` runs of `run` elements, from `start + offsets[first]`, `start + offsets[first + 1]` and so on.

    Both are powers of two. Plain loads are used: a CPU's gather instruction is seldom as fast.
    """
    runs, length = _constant(count), _constant(run)
    kind = _VectorType(array.dtype, runs * length)
    bits = length * array.dtype.bitwidth
    piece = ir.VectorType(ir.IntType(bits), 1) if bits <= 64 else _VectorType(array.dtype, length).llvm

    def generate(emit: _Emitter) -> Any:
        builder, parts = emit.builder, []
        for number in range(runs):
            place = builder.add(emit.index(3), _INT64(number))
            offset = emit.read(2, place, 1, emit.context.get_data_type(offsets.dtype))
            parts.append(
                emit.read(0, builder.add(emit.index(1), builder.sext(offset, _INT64)), length, piece)
            )
        return builder.bitcast(emit.joined(parts), kind.llvm)

    return kind, generate


def _check_storable(array: Any, vector: Any) -> None:
    if array.dtype != vector.dtype or not array.mutable:
        raise TypingError(f"cannot store {vector} in {array}")


def _store(emit: _Emitter) -> Any:
    return emit.write(0, emit.index(1), emit.values[2])


@_operation
def store(array: Any, index: Any, vector: Any) -> _Plan:
    _check_storable(array, vector)
    return types.none, _store


@_operation
def store_clipped(array: Any, index: Any, vector: Any) -> _Plan:
    """Like `store`, but drops the lanes that would lie past the array's end."""
    _check_storable(array, vector)

    def generate(emit: _Emitter) -> Any:
        builder, index = emit.builder, emit.index(1)
        room = builder.sub(emit.array(0).nitems, index)
        fits = builder.icmp_signed(">=", room, _INT64(vector.lanes))
        with builder.if_else(fits, likely=True) as (all_, some):
            with all_:
                _store(emit)
            with some:
                copy = cgutils.alloca_once(builder, vector.llvm)
                builder.store(emit.values[2], copy)
                target = emit.pointer(0, index, 1, vector.llvm)
                cgutils.raw_memcpy(builder, target, copy, room, vector.dtype.bitwidth // 8)
        return emit.context.get_dummy_value()

    return types.none, generate


@_operation
def load_planes(array: Any, index: Any, lanes: Any, count: Any) -> _Plan:
    """`count` interleaved channels of `lanes` pixels, as a tuple with a vector for each."""
    channels, kind = _constant(count), _VectorType(array.dtype, _constant(lanes))
    whole, result = _VectorType(array.dtype, kind.lanes * channels), types.UniTuple(kind, channels)

    def generate(emit: _Emitter) -> Any:
        pixels = emit.read(0, emit.index(1), whole.lanes, whole.llvm)
        planes = [emit.shuffle(pixels, range(first, whole.lanes, channels)) for first in range(channels)]
        return emit.context.make_tuple(emit.builder, result, planes)

    return result, generate


@_operation
def store_planes(array: Any, index: Any, pitch: Any, vector: Any, count: Any, streams: Any) -> _Plan:
    """Stores each of the vector's `count` interleaved channels by itself, `pitch` after the one before.

    If it `streams`, it passes the caches by, and so does not read the memory first. Each plane must then
    be whole groups of STREAMED lanes, aligned to their size, and the kernel must end with a `fence`.
    """
    _check_storable(array, vector)
    channels = _constant(count)

    def generate(emit: _Emitter) -> Any:
        builder = emit.builder
        planes = [
            (emit.stepped(1, _INT64(at), 2), emit.shuffle(emit.values[3], range(at, vector.lanes, channels)))
            for at in range(channels)
        ]
        with builder.if_else(emit.values[5]) as (streamed, cached):
            with streamed:
                for place, plane in planes:
                    emit.stream(0, place, plane, vector.dtype.bitwidth // 8)
            with cached:
                for place, plane in planes:
                    emit.write(0, place, plane)
        return emit.context.get_dummy_value()

    return types.none, generate


@_operation
def fence() -> _Plan:
    """Makes streamed stores visible to other threads."""

    def generate(emit: _Emitter) -> Any:
        emit.builder.fence("seq_cst")
        return emit.context.get_dummy_value()

    return types.none, generate


@_operation
def transpose_tile(
    source: Any, start: Any, pitch: Any, last_row: Any, target: Any, place: Any, target_pitch: Any
) -> _Plan:
    """Turns 4 n rows of n elements into n rows of 4 n, where n elements are 16 bytes.

    Rows after `last_row` repeat it.
    """
    piece = _VectorType(source.dtype, 128 // source.dtype.bitwidth)
    _check_storable(target, piece)
    side = piece.lanes

    def generate(emit: _Emitter) -> Any:
        def row(number: int) -> Any:
            last = emit.index(3)
            clamped = emit.builder.select(
                emit.builder.icmp_signed("<", last, _INT64(number)), last, _INT64(number)
            )
            return emit.read(0, emit.stepped(1, clamped, 2), side, piece.llvm)

        # As many squares at once as one register holds, or most of the work would go into spilling.
        together = 4 if "+avx512bw" in emit.features else 2
        for begin in range(0, 4 * side, together * side):
            starts = range(begin, begin + together * side, side)
            vectors = [emit.joined([row(start + first) for start in starts]) for first in range(side)]
            for number, vector in enumerate(emit.transposed(vectors)):
                emit.write(4, emit.builder.add(emit.stepped(5, _INT64(number), 6), _INT64(begin)), vector)
        return emit.context.get_dummy_value()

    return types.none, generate


@_operation
def transposed(vectors: Any) -> _Plan:
    """A tuple of n vectors, read as squares of n × n lanes side by side, with each square transposed."""

    def generate(emit: _Emitter) -> Any:
        parts = cgutils.unpack_tuple(emit.builder, emit.values[0])
        return emit.context.make_tuple(emit.builder, vectors, emit.transposed(parts))

    return vectors, generate


@_operation
def interleave(vectors: Any) -> _Plan:
    """A tuple of up to four vectors as one: the first lane of each, then the second of each, and so on."""
    count, lanes = len(vectors), vectors.dtype.lanes

    def generate(emit: _Emitter) -> Any:
        parts = cgutils.unpack_tuple(emit.builder, emit.values[0])
        order = [part * lanes + lane for lane in range(lanes) for part in range(count)]
        return emit.shuffle(emit.joined(parts + parts[:1] * (count == 3)), order)

    return _VectorType(vectors.dtype.dtype, count * lanes), generate


@_operation
def find(vector: Any, number: Any) -> _Plan:
    """The first lane that equals an integer, or the count of lanes."""

    def generate(emit: _Emitter) -> Any:
        builder = emit.builder
        wanted = emit.context.cast(builder, emit.values[1], emit.kinds[1], vector.dtype)
        equal = builder.icmp_unsigned("==", emit.values[0], emit.spread(wanted, vector.lanes))
        first = builder.cttz(builder.bitcast(equal, ir.IntType(vector.lanes)), ir.IntType(1)(0))
        return builder.zext(first, _INT64)

    return types.int64, generate


@_operation
def total(floats: Any) -> _Plan:
    """The sum of the lanes, from the first to the last."""

    def generate(emit: _Emitter) -> Any:
        lanes = [emit.builder.extract_element(emit.values[0], _INT32(lane)) for lane in range(floats.lanes)]
        return functools.reduce(emit.builder.fadd, lanes)

    return floats.dtype, generate


@_operation
def splat(number: Any, lanes: Any) -> _Plan:
    return _VectorType(types.unliteral(number), _constant(lanes)), lambda emit: emit.vector(0)


@_operation
def arange(dtype: Any, lanes: Any) -> _Plan:
    kind = _VectorType(dtype.dtype, _constant(lanes))
    return kind, lambda emit: kind.llvm(list(range(kind.lanes)))


@_operation
def convert(vector: Any, dtype: Any) -> _Plan:
    """Like `astype`, to a dtype or an array's. Floats must fit in an int32, unless they become int64."""
    kind = _VectorType(dtype.dtype, vector.lanes)

    def generate(emit: _Emitter) -> Any:
        builder, value = emit.builder, emit.values[0]
        widens = kind.dtype.bitwidth > vector.dtype.bitwidth
        if kind == vector:
            return value
        if kind.is_float and vector.is_float:
            return (builder.fpext if widens else builder.fptrunc)(value, kind.llvm)
        if kind.is_float:
            return (builder.sitofp if vector.is_signed else builder.uitofp)(value, kind.llvm)
        if vector.is_float:
            whole = ir.VectorType(_INT64 if kind.dtype.bitwidth == 64 else _INT32, kind.lanes)
            return builder.trunc(builder.fptosi(value, whole), kind.llvm)
        extend = builder.sext if vector.is_signed else builder.zext
        return (extend if widens else builder.trunc)(value, kind.llvm)

    return kind, generate


@_operation
def unpacked(vector: Any) -> _Plan:
    """uint8 as int32, in an order that takes no shuffle and that `packed` undoes. Floats stay as they are."""
    if vector.is_float:
        return vector, lambda emit: emit.values[0]
    words = ir.VectorType(_INT32, vector.lanes // 4)

    def generate(emit: _Emitter) -> Any:
        builder, whole = emit.builder, emit.builder.bitcast(emit.values[0], words)
        return emit.joined([builder.and_(builder.lshr(whole, words(8 * at)), words(255)) for at in range(4)])

    return _VectorType(types.int32, vector.lanes), generate


@_operation
def packed(vector: Any) -> _Plan:
    """The uint8 of `unpacked` values from 0 to 255."""
    kind, count = _VectorType(types.uint8, vector.lanes), vector.lanes // 4

    def generate(emit: _Emitter) -> Any:
        parts = [emit.shuffle(emit.values[0], range(at * count, (at + 1) * count)) for at in range(4)]
        shifted = [emit.builder.shl(part, part.type(8 * at)) for at, part in enumerate(parts)]
        return emit.builder.bitcast(functools.reduce(emit.builder.or_, shifted), kind.llvm)

    return kind, generate


@_operation
def narrowed(floats: Any, array: Any) -> _Plan:
    """float32 as an array stores it: unchanged, or for uint16 as the bits of the nearest float16.

    LLVM's own conversion calls a library that may be missing where the CPU has no instruction for it.
    """
    if array.dtype == floats.dtype:
        return floats, lambda emit: emit.values[0]
    kind, words = _VectorType(array.dtype, floats.lanes), ir.VectorType(_INT32, floats.lanes)

    def generate(emit: _Emitter) -> Any:
        builder = emit.builder
        bits = builder.bitcast(emit.values[0], words)
        size = builder.and_(bits, words(0x7FFFFFFF))
        # Moves the exponent's bias from 127 to 15, and rounds the 13 spare bits to even.
        odd = builder.and_(builder.lshr(size, words(13)), words(1))
        result = builder.lshr(builder.add(builder.sub(size, words((112 << 23) - 0xFFF)), odd), words(13))
        # Next to 0.5, floats lie as far apart as subnormal float16 do.
        small = builder.bitcast(builder.fadd(builder.bitcast(size, floats.llvm), floats.llvm(0.5)), words)
        exceptions = [
            ("<", 113 << 23, builder.sub(small, words(126 << 23))),
            (">=", 143 << 23, words(0x7C00)),
            (">", 255 << 23, words(0x7E00)),
        ]
        for comparison, bound, value in exceptions:
            result = builder.select(builder.icmp_signed(comparison, size, words(bound)), value, result)
        sign = builder.and_(builder.lshr(bits, words(16)), words(0x8000))
        return builder.trunc(builder.or_(result, sign), kind.llvm)

    return kind, generate


@_operation
def bitcast(vector: Any, dtype: Any) -> _Plan:
    """The same bits as lanes of another dtype."""
    kind = _VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return kind, lambda emit: emit.builder.bitcast(emit.values[0], kind.llvm)


def _rearranged(vector: Any, order: list[int]) -> _Plan:
    return _VectorType(vector.dtype, len(order)), lambda emit: emit.shuffle(emit.values[0], order)


@_operation
def pick(vector: Any, group: Any, first: Any, count: Any) -> _Plan:
    """From each group of `group` lanes, `count` lanes from its `first` on, wrapping round within it."""
    size = _constant(group)
    within = [(_constant(first) + lane) % size for lane in range(_constant(count))]
    return _rearranged(vector, [start + lane for start in range(0, vector.lanes, size) for lane in within])


@_operation
def squeezed(vector: Any, group: Any, count: Any) -> _Plan:
    """The first `count` lanes of each `group`, followed by lanes of no meaning.

    Without AVX-512, LLVM makes a vector whose length is no power of two byte by byte.
    """
    size, kept = _constant(group), _constant(count)
    order = [start + lane for start in range(0, vector.lanes, size) for lane in range(kept)]
    return _rearranged(vector, order + order[-1:] * (vector.lanes - len(order)))


@_operation
def reverse(vector: Any, group: Any) -> _Plan:
    """The groups of `group` lanes in the opposite order."""
    size = _constant(group)
    starts = reversed(range(0, vector.lanes, size))
    return _rearranged(vector, [start + lane for start in starts for lane in range(size)])


def _extreme(vector: Any, comparison: str) -> _Plan:
    def generate(emit: _Emitter) -> Any:
        builder, first, second = emit.builder, emit.vector(0), emit.vector(1)
        on_integers = builder.icmp_signed if vector.is_signed else builder.icmp_unsigned
        compare = builder.fcmp_ordered if vector.is_float else on_integers
        return builder.select(compare(comparison, first, second), first, second)

    return vector, generate


@_operation
def minimum(vector: Any, other: Any) -> _Plan:
    """Gives `other` where either is NaN."""
    return _extreme(vector, "<")


@_operation
def maximum(vector: Any, other: Any) -> _Plan:
    """Gives `other` where either is NaN."""
    return _extreme(vector, ">")


@_operation
def where_positive(vector: Any, chosen: Any, other: Any) -> _Plan:
    def generate(emit: _Emitter) -> Any:
        compare = emit.builder.fcmp_ordered if vector.is_float else emit.builder.icmp_signed
        positive = compare(">", emit.values[0], vector.llvm(None))
        return emit.builder.select(positive, emit.vector(1), emit.vector(2))

    return vector, generate


@_operation
def absolute(vector: Any) -> _Plan:
    return vector, lambda emit: emit.call(f"llvm.fabs.{vector.suffix}", vector.llvm, emit.values[0])


@_operation
def multiply_add(vector: Any, factor: Any, addend: Any) -> _Plan:
    """`vector * factor + addend` in floats, in one instruction where the CPU has it."""
    name = f"llvm.fmuladd.{vector.suffix}"
    return vector, lambda emit: emit.call(name, vector.llvm, *map(emit.vector, range(3)))


@_operation
def multiply_high(vector: Any, factor: Any) -> _Plan:
    """`vector * factor // 65536` in uint16."""

    def generate(emit: _Emitter) -> Any:
        # LLVM knows the portable form below only if no part of it was moved out of a loop.
        for feature, lanes, name in _MULTIPLY_HIGH:
            if feature in emit.features and vector.lanes % lanes == 0:
                part, operands = ir.VectorType(vector.llvm.element, lanes), (emit.vector(0), emit.vector(1))
                spans = [range(first, first + lanes) for first in range(0, vector.lanes, lanes)]
                return emit.joined(
                    [
                        emit.call(name, part, *[emit.shuffle(each, span) for each in operands])
                        for span in spans
                    ]
                )
        builder, wide = emit.builder, ir.VectorType(_INT32, vector.lanes)
        product = builder.mul(builder.zext(emit.vector(0), wide), builder.zext(emit.vector(1), wide))
        return builder.trunc(builder.lshr(product, wide([16] * vector.lanes)), vector.llvm)

    return vector, generate

"""Decimal numbers from their text, exactly or not at all."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from feedline.kernels.cpu.jit import inline
from feedline.kernels.cpu.spans import I1, I64, INT, Span, instruction, load8, peek64

# What a text turned out to be. A HARD one is a well-formed float whose last bit is not known here.
PARSED, HARD, OTHER = range(3)

_ZERO, _MINUS, _PLUS, _E = b"0-+e"
_MOST_DIGITS = 19  # that always fit 64 bits
_REACH = 250  # of exponents, so that no result is subnormal or infinite
_EACH_BYTE = 0x0101010101010101
_SCALES = 10 ** np.arange(9)
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


def _power_of_ten(power: int) -> tuple[int, int]:
    """Its top 64 bits, rounded down, and the power of two that scales them."""
    fixed = (10 ** max(power, 0) << 1024) // 10 ** max(-power, 0)
    spare = fixed.bit_length() - 64
    return (fixed >> spare) - (1 << 64), spare - 1024


_POWERS = np.array([_power_of_ten(power) for power in range(-_REACH, _REACH + 1)], np.int64)


@instruction(INT, INT, INT)
def _high_product(builder: Any, first: Any, second: Any) -> Any:
    """The top half of an unsigned product."""
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(first, wide), builder.zext(second, wide))
    return builder.trunc(builder.lshr(product, wide(64)), I64)


@instruction(INT, INT)
def _leading_zeros(builder: Any, value: Any) -> Any:
    return builder.ctlz(value, I1(0))


@instruction(INT, numba.float64)
def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, I64)


# These wrap round. Numba's own arithmetic lets the compiler assume that it never does.


@instruction(INT, INT)
def _digit_count(builder: Any, values: Any) -> Any:
    """How many of eight bytes, from the lowest on, are under 10."""
    large = builder.or_(builder.add(values, I64(0x76 * _EACH_BYTE)), values)
    return builder.lshr(builder.cttz(builder.and_(large, I64(0x80 * _EACH_BYTE)), I1(0)), I64(3))


@instruction(INT, INT, INT, INT)
def _appended(builder: Any, value: Any, scale: Any, digits: Any) -> Any:
    """`value` times `scale`, plus the number in eight digits of a byte each, the lowest byte first."""
    for bits, mask in (8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF):
        pairs = builder.add(builder.mul(digits, I64(10 ** (bits // 8))), builder.lshr(digits, I64(bits)))
        digits = builder.and_(pairs, I64(mask))
    return builder.add(builder.mul(value, scale), digits)


@inline
def _digits(data: Span, at: int, stop: int, value: int) -> tuple[int, int]:
    """`value` with the digits from `at` after it, and where they end. A loop over bytes would mispredict."""
    while True:
        values = peek64(data, at) ^ _ZERO * _EACH_BYTE
        count = min(_digit_count(values), stop - at)
        # In two steps, since a shift by all 64 bits is undefined.
        value = _appended(value, _SCALES[count], values << 32 - 4 * count << 32 - 4 * count)
        at += count
        if count < 8:
            return value, at


@inline
def parse_integer(data: Span, at: int, stop: int) -> tuple[int, int]:
    """What the text is, which must not be empty, and its value."""
    first = at + (load8(data, at) == _MINUS)
    value, end = _digits(data, first, stop, 0)
    if end < stop or not 0 < end - first <= _MOST_DIGITS or value < (first > at):  # too large, or "-0"
        return OTHER, 0
    return PARSED, -value if first > at else value


@inline
def _scaled(digits: int, power: int) -> int:
    """The bits of the float that is nearest to the unsigned `digits` times ten to `power`, or -1."""
    if 0 <= digits < 2**53 and abs(power) < len(_EXACT_POWERS):
        # Both are exact floats, so the one rounding is the right one.
        return int(_bits(digits / _EXACT_POWERS[-power] if power < 0 else digits * _EXACT_POWERS[power]))
    if not digits or abs(power) > _REACH:
        return -1
    shift = _leading_zeros(digits)
    product = _high_product(digits << shift, _POWERS[power + _REACH, 0])
    dropped = 11 if product < 0 else 10
    rest, half = product & (1 << dropped) - 1, 1 << dropped - 1
    # The true product is less than 2 above this one, so only near the half is the rounding open.
    if half - 1 <= rest <= half:
        return -1
    exponent = _POWERS[power + _REACH, 1] - shift + 64 + dropped + 1075
    # A carry out of the fraction raises the exponent, as it should.
    return int((exponent << 52) + (product >> dropped & (1 << 52) - 1) + (rest > half))


@inline
def parse_float(data: Span, at: int, stop: int, point: int) -> tuple[int, int]:
    """What the text is, which must not be empty, and the bits of its float64."""
    first = at + (load8(data, at) == _MINUS)
    digits, end = _digits(data, first, stop, 0)
    count, power = end - first, 0
    if not count:
        return OTHER, 0
    if end < stop and load8(data, end) == point:
        fraction = end + 1
        digits, end = _digits(data, fraction, stop, digits)
        count, power = count + end - fraction, fraction - end
    if end + 1 < stop and load8(data, end) | 32 == _E:
        sign = load8(data, end + 1)
        start = end + 1 + (sign in (_MINUS, _PLUS))
        exponent, end = _digits(data, start, stop, 0)
        if not 0 < end - start < 5:
            return OTHER, 0
        power += -exponent if sign == _MINUS else exponent
    if end < stop:
        return OTHER, 0
    zero = first
    while count > _MOST_DIGITS and zero < stop and load8(data, zero) in (_ZERO, point):
        count, zero = count - (load8(data, zero) == _ZERO), zero + 1
    bits = _scaled(digits, power) if count <= _MOST_DIGITS else -1
    if bits < 0:
        return HARD, 0
    return PARSED, bits | -(2**63) if first > at else bits

"""Finds the values in lines of JSON, and copies them out by column.

Each kernel gives up at anything unusual, and leaves it to Python's parser to read the line or to say what is
wrong. A value is a stretch of the text. One that is null or missing is an empty stretch.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.spans import (
    INT,
    Span,
    copy_bytes,
    load8,
    load32,
    peek_matches,
    span_of,
    store8,
    trailing_zeros,
)
from feedline.kernels.cpu.words import find_word

TEXT, NUMBER, BOOLEAN = range(3)
GAVE_UP = -1

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _TAB, _U = b'"\\,: \tu'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_ZERO, _A, _F = b"0af"
_NULL, _TRUE, _ALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"alse"))
_NUMBER_STARTS = tuple(b"-NI")  # beside digits; Python writes NaN and Infinity
_ESCAPED = np.zeros(256, np.int64)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


@inline
def _past_spaces(data: Span, at: int, stop: int) -> int:
    while at < stop and load8(data, at) in (_SPACE, _TAB):
        at += 1
    return at


@inline
def _past(data: Span, at: int, stop: int, byte: int) -> int:
    """Where the next word starts, if `byte` is what comes first."""
    at = _past_spaces(data, at, stop)
    return _past_spaces(data, at + 1, stop) if at < stop and load8(data, at) == byte else GAVE_UP


@inline
def _text_end(data: Span, at: int, stop: int) -> int:
    at += 1
    while at < stop:
        marks = peek_matches(data, at, _QUOTE) | peek_matches(data, at, _BACKSLASH)
        if not marks:
            at += 64
            continue
        at += int(trailing_zeros(marks))
        if at < stop and load8(data, at) == _QUOTE:
            return at + 1
        at += 2
    return GAVE_UP


@inline
def _value_end(data: Span, at: int, stop: int) -> int:
    """Of a list or an object, only the quotes and the number of brackets are checked."""
    if 0 <= at < stop and load8(data, at) == _QUOTE:
        return _text_end(data, at, stop)
    start, depth = at, 0
    while 0 <= at < stop:
        byte = load8(data, at)
        if byte == _QUOTE:
            at = _text_end(data, at, stop)
            continue
        if byte in (_OPEN_OBJECT, _OPEN_LIST):
            depth += 1
        elif depth and byte in (_CLOSE_OBJECT, _CLOSE_LIST):
            depth -= 1
        elif not depth and byte in (_COMMA, _SPACE, _TAB, _CLOSE_OBJECT, _CLOSE_LIST):
            return at if at > start else GAVE_UP
        at += 1
    return GAVE_UP


@inline
def _stop_unless_null(data: Span, start: int, stop: int) -> int:
    return start if stop - start == 4 and load32(data, start) == _NULL else stop


@inline
def _code_unit(data: Span, at: int, stop: int) -> int:
    """The number in an escape such as \\u00e9."""
    if at + 6 > stop or load8(data, at) != _BACKSLASH or load8(data, at + 1) != _U:
        return GAVE_UP
    code = 0
    for place in range(at + 2, at + 6):
        digit, letter = load8(data, place) - _ZERO, (load8(data, place) | 32) - _A
        if not (0 <= digit < 10 or 0 <= letter < 6):
            return GAVE_UP
        code = 16 * code + (digit if digit < 10 else 10 + letter)
    return code


@inline
def _store_utf8(out: Span, to: int, code: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    store8(out, to, code >> 6 * more | (0xFF80 >> more if more else 0))
    for place in range(1, more + 1):
        store8(out, to + place, 0x80 | code >> 6 * (more - place) & 0x3F)
    return to + more + 1


@inline
def _copy_text(data: Span, at: int, stop: int, out: Span, to: int) -> int:
    """Writes the text between the quotes, which is never longer without its escapes. Returns its end."""
    if load8(data, at) != _QUOTE:
        return GAVE_UP
    at, stop = at + 1, stop - 1
    while at < stop:
        end, marks = at, peek_matches(data, at, _BACKSLASH)
        while not marks and end + 64 < stop:
            end += 64
            marks = peek_matches(data, end, _BACKSLASH)
        end = min(stop, end + trailing_zeros(marks))
        copy_bytes(out, to, data, at, end - at)
        at, to = end, to + end - at
        if at == stop:
            break
        code, size = _ESCAPED[load8(data, at + 1)], 2
        if not code:
            code, size = _code_unit(data, at, stop), 6
        low = _code_unit(data, at + 6, stop) if 0xD800 <= code < 0xDC00 else 0
        if 0xDC00 <= low < 0xE000:  # a surrogate pair
            code, size = 0x10000 + (code - 0xD800 << 10) + low - 0xDC00, 12
        if code < 0 or 0xD800 <= code < 0xE000:
            return GAVE_UP
        at, to = at + size, _store_utf8(out, to, code)
    return to


@kernel(
    reads(np.uint8), reads(np.int64), reads(np.int64), reads(np.uint8), INT,
    writes(np.uint8), writes(np.int64, 3),
)  # fmt: skip
def find_values(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    names: NDArray[np.uint8],
    refuses_others: int,
    key_room: NDArray[np.uint8],
    found: NDArray[np.int64],
) -> bool:
    """Writes `found[column, :, line]`, the start and stop of that value. `key_room` holds any line."""
    data, key = span_of(text), span_of(key_room)
    for line in range(len(starts)):
        stop, column = stops[line], -1
        at = _past(data, starts[line], stop, _OPEN_OBJECT)
        if at < 0:
            return False
        more = _past(data, at, stop, _CLOSE_OBJECT) != stop
        while more:
            end = _text_end(data, at, stop)
            if end < 0:
                return False
            length, at = _copy_text(data, at, end, key, 0), _past(data, end, stop, _COLON)
            end = _value_end(data, at, stop)
            if length < 0 or end < 0:
                return False
            # Keys mostly come in one order.
            named = find_word(key, 0, length, span_of(names), column + 1)
            if named >= 0:
                column = named
                found[column, 0, line], found[column, 1, line] = at, _stop_unless_null(data, at, end)
            elif refuses_others:
                return False
            at = _past(data, end, stop, _COMMA)
            more = at >= 0
            if not more and _past(data, end, stop, _CLOSE_OBJECT) != stop:
                return False
    return True


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), writes(np.int32), writes(np.int64, 2))
def find_items(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    edges: NDArray[np.int32],
    found: NDArray[np.int64],
) -> bool:
    """Writes the start and stop of the items of these lists, and which are each list's."""
    data = span_of(text)
    count = edges[0] = 0
    for row in range(len(starts)):
        stop = stops[row]
        if starts[row] < stop:
            at = _past(data, starts[row], stop, _OPEN_LIST)
            if at < 0:
                return False
            more = _past(data, at, stop, _CLOSE_LIST) != stop
            while more:
                end = _value_end(data, at, stop)
                if end < 0:
                    return False
                found[0, count], found[1, count] = at, _stop_unless_null(data, at, end)
                count += 1
                at = _past(data, end, stop, _COMMA)
                more = at >= 0
                if not more and _past(data, end, stop, _CLOSE_LIST) != stop:
                    return False
        edges[row + 1] = count
    return True


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), INT, writes(np.uint8), writes(np.int64))
def copy_values(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    kind: int,
    out: NDArray[np.uint8],
    edges: NDArray[np.int64],
) -> bool:
    """Writes the values end to end, if all are of this kind. The digits of numbers are not checked."""
    data, target = span_of(text), span_of(out)
    to = edges[0] = 0
    for row in range(len(starts)):
        at, size = starts[row], stops[row] - starts[row]
        if size and kind == TEXT:
            to = _copy_text(data, at, at + size, target, to)
        elif size:
            first = load8(data, at)
            if kind == NUMBER:
                fits = 0 <= first - _ZERO < 10 or first in _NUMBER_STARTS
            else:
                fits = size == 4 + (first == _F) and load32(data, at + size - 4) == (
                    _ALSE if first == _F else _TRUE
                )
            copy_bytes(target, to, data, at, size)
            to = to + size if fits else GAVE_UP
        if to < 0:
            return False
        edges[row + 1] = to
    return True

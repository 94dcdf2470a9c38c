"""Walks tar archives (ustar, GNU and pax), whose files form samples as in WebDataset.

A file's key is its name up to the first dot of its last part. Neighbours with one key are one sample.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import inline, kernel, reads, writes
from feedline.kernels.cpu.spans import Span, copy_bytes, load8, load64, span_of, store8

BLOCK = 512
LONGEST_NAME = 1 << 16

# What an entry can be. A LINK stands for a file whose data is not stored as one stretch after its header.
FILE, LINK, OTHER, ZEROS, SHORT, BAD = range(6)

_DOT, _SLASH, _SPACE, _UNDERSCORE, _ZERO = b"./ _0"
_PAX, _PAX_GLOBAL, _LONG_NAME, _LONG_LINK = b"xgLK"
_FILE_FLAGS, _LINK_FLAGS = tuple(b"\x0007"), tuple(b"12S")
_USTAR, _PATH, _SIZE, _SPARSE = (
    int.from_bytes(word, "little") for word in (b"ustar\x0000", b"path=", b"size=", b"GNU.spar")
)
_HUGE = 1 << 60


@inline
def _number(data: Span, at: int, stop: int, base: int) -> tuple[int, int]:
    """The number, and where its digits end."""
    while at < stop and load8(data, at) == _SPACE:
        at += 1
    value = 0
    while at < stop and 0 <= load8(data, at) - _ZERO < base:
        value = min(value, _HUGE // base) * base + load8(data, at) - _ZERO
        at += 1
    return value, at


@inline
def _text_length(data: Span, at: int, most: int) -> int:
    length = 0
    while length < most and load8(data, at + length):
        length += 1
    return length


@inline
def _header_sum(data: Span, at: int) -> int:
    lanes = 0
    for offset in range(0, BLOCK, 8):
        word = load64(data, at + offset)
        lanes += (word & 0x00FF00FF00FF00FF) + (word >> 8 & 0x00FF00FF00FF00FF)
    return (lanes & 0xFFFF) + (lanes >> 16 & 0xFFFF) + (lanes >> 32 & 0xFFFF) + (lanes >> 48 & 0xFFFF)


@inline
def _entry(data: Span, at: int, stop: int, name: Span) -> tuple[int, int, int, int, int]:
    """What stands at `at`, its name's length, its data's start and stop, and where the next entry starts.

    The name is written to `name`. The data may lie past `stop`.
    """
    length, pax_size, sparse = -1, -1, False
    while True:
        if stop - at < BLOCK:
            return SHORT, 0, 0, 0, at + BLOCK
        total = _header_sum(data, at)
        if total == 0:
            return ZEROS, 0, 0, 0, at + BLOCK
        for offset in range(148, 156):
            total += _SPACE - load8(data, at + offset)
        if total != _number(data, at + 148, at + 156, 8)[0]:
            return BAD, 0, 0, 0, at
        flag, start = load8(data, at + 156), at + BLOCK
        # Only sizes of 8 GiB and more are stored in binary.
        size = _HUGE if load8(data, at + 124) & 0x80 else _number(data, at + 124, at + 136, 8)[0]
        if flag not in (_PAX, _PAX_GLOBAL, _LONG_NAME, _LONG_LINK):
            break
        at, end = start + (size + BLOCK - 1) // BLOCK * BLOCK, start + size
        if at + BLOCK > stop:
            return SHORT, 0, 0, 0, at + BLOCK
        if flag == _LONG_NAME:
            length = _text_length(data, start, size)
            copy_bytes(name, 0, data, start, min(length, LONGEST_NAME))
        while flag == _PAX and start < end:
            # Each record is "<its length> <word>=<value>\n".
            record, word = _number(data, start, end, 10)
            if not word + 2 - start < record <= end - start:
                return BAD, 0, 0, 0, at
            start += record
            letters = load64(data, word + 1)
            if letters & 0xFFFFFFFFFF == _PATH:
                length = _text_length(data, word + 6, start - word - 7)
                copy_bytes(name, 0, data, word + 6, min(length, LONGEST_NAME))
            elif letters & 0xFFFFFFFFFF == _SIZE:
                pax_size = _number(data, word + 6, start, 10)[0]
            sparse |= letters == _SPARSE
    if length > LONGEST_NAME:
        return BAD, 0, 0, 0, at
    if length < 0:
        length = _text_length(data, at + 345, 155) if load64(data, at + 257) == _USTAR else 0
        if length:
            copy_bytes(name, 0, data, at + 345, length)
            store8(name, length, _SLASH)
            length += 1
        rest = _text_length(data, at, 100)
        copy_bytes(name, length, data, at, rest)
        length += rest
    size = size if pax_size < 0 else pax_size
    kind = LINK if sparse or flag in _LINK_FLAGS else FILE if flag in _FILE_FLAGS else OTHER
    return kind, length, start, start + size, start + (size + BLOCK - 1) // BLOCK * BLOCK


@inline
def _key_length(name: Span, length: int) -> int:
    """-1 for a file that is no part of a sample: hidden, without an extension, or in a `__folder__`."""
    dot, last_part = -1, 0
    for at in range(length):
        byte = load8(name, at)
        if byte == _SLASH:
            if last_part == 0 and at >= 4:
                ends = load8(name, 0), load8(name, 1), load8(name, at - 2), load8(name, at - 1)
                if ends == (_UNDERSCORE, _UNDERSCORE, _UNDERSCORE, _UNDERSCORE):
                    return -1
            dot, last_part = -1, at + 1
        elif byte == _DOT and dot < 0:
            dot = at
    return dot if dot > last_part else -1


@inline
def _same(first: Span, second: Span, length: int) -> bool:
    at = 0
    while at < length and load8(first, at) == load8(second, at):
        at += 1
    return at == length


@kernel(reads(np.uint8), writes(np.uint8), writes(np.uint8), writes(np.int64), writes(np.int64))
def find_samples(
    block: NDArray[np.uint8],
    name_room: NDArray[np.uint8],
    key_room: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
) -> tuple[int, int, int, int]:
    """Writes the stretch of each sample that is known to be whole. There is room for one in each BLOCK.

    Returns their number; where to go on; ZEROS, SHORT or BAD for what follows; and how far the block
    would have to reach to go on.
    """
    data, name, key = span_of(block), span_of(name_room), span_of(key_room)
    count = at = 0
    key_length, after_zeros = -1, False
    while True:
        kind, length, _, _, following = _entry(data, at, len(block), name)
        dot = _key_length(name, length) if kind in (FILE, LINK) else -1
        if key_length >= 0 and (
            kind == ZEROS or (dot >= 0 and not (dot == key_length and _same(name, key, dot)))
        ):
            count, key_length = count + 1, -1
        if kind == BAD or following > len(block):
            if after_zeros and len(block) - at < BLOCK:
                # The end mark stays in view, in case nothing follows. Archives may stand end to end.
                return count, at - BLOCK, ZEROS, following
            return count, at if key_length < 0 else starts[count], BAD if kind == BAD else SHORT, following
        if dot >= 0:
            if key_length < 0:
                copy_bytes(key, 0, name, 0, dot)
                starts[count], key_length = at, dot
            stops[count] = following
        at, after_zeros = following, kind == ZEROS


@kernel(
    reads(np.uint8), reads(np.int64), reads(np.int64), writes(np.uint8),
    writes(np.uint8), writes(np.uint8), writes(np.int64), writes(np.int64, 2),
)  # fmt: skip
def list_files(
    values: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    name_room: NDArray[np.uint8],
    keys: NDArray[np.uint8],
    extensions: NDArray[np.uint8],
    counts: NDArray[np.int64],
    stretches: NDArray[np.int64],
) -> tuple[int, int, int]:
    """Writes each sample's key and number of files, and each file's extension, start and stop.

    Texts end in NUL, and a link stops at -1. A stretch that holds no whole sample has no files. Returns the
    number of files, and the bytes written to `keys` and to `extensions`.
    """
    data, name = span_of(values), span_of(name_room)
    key_data, extension_data = span_of(keys), span_of(extensions)
    files = key_end = extension_end = 0
    for row in range(len(starts)):
        at, before = starts[row], (files, extension_end)
        while at < stops[row]:
            kind, length, start, stop, at = _entry(data, at, stops[row], name)
            if kind > OTHER or at > stops[row]:
                files, extension_end = before
                break
            dot = _key_length(name, length)
            if kind == OTHER or dot < 0:
                continue
            if files == before[0]:
                copy_bytes(key_data, key_end, name, 0, dot)
                key_end += dot
            copy_bytes(extension_data, extension_end, name, dot + 1, length - dot - 1)
            extension_end += length - dot
            store8(extension_data, extension_end - 1, 0)
            stretches[0, files], stretches[1, files] = start, stop if kind == FILE else -1
            files += 1
        store8(key_data, key_end, 0)
        key_end += 1
        counts[row] = files - before[0]
    return files, key_end, extension_end

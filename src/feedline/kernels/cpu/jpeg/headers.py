"""Reads the segments of JPEG files, and checks all that the decoder relies on."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.columns import Array, Ragged
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline
from feedline.kernels.cpu.jit import kernel, reads, writes

# What a file is: one for this decoder, one whose scan it can check but whose colours it does not know, a
# whole JPEG of another kind (progressive, say), or no JPEG. The rest are faults.
DECODABLE, CHECKABLE, OTHER_JPEG, NOT_JPEG, TRUNCATED, DAMAGED, NOT_8_BIT = range(7)

# The columns of a header. Places are indices into the array that holds the file, and 0 where there is none.
STATUS, HEIGHT, WIDTH, ORIENTATION, COMPONENTS, RESTART_INTERVAL, SCAN, END, MOST_ACROSS, MOST_DOWN = range(
    10
)
# These have four columns each, by component. ACROSS and DOWN count its blocks in an MCU.
IDS, ACROSS, DOWN, QUANTISER, DC_TABLE, AC_TABLE, _FINISHED = range(10, 38, 4)
# The places of four quantisers, four DC tables and four AC tables, at the byte that names each.
QUANTISERS, TABLES = 38, 42
_COLUMNS = 50

MOST_BLOCKS_IN_MCU = 10
RST0, EOI = 0xD0, 0xD9
_SOF0, _SOF1, _DHT, _DAC, _SOF15, _SOI, _SOS, _DQT, _DRI = (
    0xC0,
    0xC1,
    0xC4,
    0xCC,
    0xCF,
    0xD8,
    0xDA,
    0xDB,
    0xDD,
)
_APP0, _APP1, _APP14 = 0xE0, 0xE1, 0xEE
_JFIF, _EXIF, _ADOBE, _RGB = (int.from_bytes(name) for name in (b"JFIF\0", b"Exif\0\0", b"Adobe", b"RGB"))
_ORIENTATION_TAG = 0x0112
_SEARCHED = 32


def read(files: Ragged) -> Array:
    """A header for each file."""
    headers = np.zeros((len(files), _COLUMNS), np.int64)
    _read_headers(files.values, files.starts, files.stops, headers)
    return headers


@kernel(reads(np.uint8), reads(np.int64), reads(np.int64), writes(np.int64, 2))
def _read_headers(data: Array, starts: Array, stops: Array, headers: Array) -> None:
    for file in range(len(starts)):
        start, end, header = starts[file], stops[file], headers[file]
        if end - start < 3 or _number(data, start, 3) != 0xFFD8FF:
            header[STATUS] = NOT_JPEG
        else:
            header[END] = end
            header[STATUS] = _walk(data, start + 2, end, header)
        header[ORIENTATION] = max(1, header[ORIENTATION])


@inline
def _number(data: Array, at: int, size: int, little_endian: bool = False) -> int:
    value = 0
    for byte in range(size):
        value = value << 8 | np.int64(data[at + (size - 1 - byte if little_endian else byte)])  # type: ignore[assignment]
    return value


@inline
def next_marker(data: Array, at: int, end: int) -> int:
    """The place of the next marker's code, or `end`."""
    while at + 1 < end:
        if data[at] == 0xFF and 0 < data[at + 1] < 0xFF:
            return at + 1
        at += 1
        if at + _SEARCHED <= end:
            at += simd.find(simd.load(data, at, _SEARCHED), 0xFF)
    return end


@inline
def _walk(data: Array, at: int, end: int, header: Array) -> int:
    frame, is_jfif, adobe_transform = 0, False, -1
    while True:
        at = next_marker(data, at, end) + 1
        if at > end:
            return TRUNCATED
        marker = np.int64(data[at - 1])
        if marker == EOI:
            for component in range(header[COMPONENTS]):
                if header[_FINISHED + component] != -1:
                    return TRUNCATED
            return OTHER_JPEG if frame else DAMAGED
        if marker == 1 or RST0 <= marker <= _SOI:
            continue
        if at + 2 > end or at + _number(data, at, 2) > end:
            return TRUNCATED
        body, size = at + 2, max(0, _number(data, at, 2) - 2)
        at, is_valid = body + size, True
        if marker == _DHT:
            is_valid = _note_tables(data, body, at, header)
        elif marker == _DQT:
            is_valid = _note_quantisers(data, body, at, header)
        elif marker == _DRI and size >= 2:
            header[RESTART_INTERVAL] = _number(data, body, 2)
        elif _SOF0 <= marker <= _SOF15 and marker != _DAC:
            if size and data[body] != 8:
                return NOT_8_BIT
            is_valid, frame = not frame and _note_frame(data, body, size, header), marker  # type: ignore[assignment]
        elif marker == _APP0 and size >= 14 and _number(data, body, 5) == _JFIF:
            is_jfif = True
        elif marker == _APP14 and size >= 12 and _number(data, body, 5) == _ADOBE:
            adobe_transform = _number(data, body + 11, 1)
        elif marker == _APP1 and size >= 14 and _number(data, body, 6) == _EXIF:
            header[ORIENTATION] = header[ORIENTATION] or _orientation(data, body + 6, at)
        elif marker == _SOS:
            if not frame or size < 6 or size != 4 + 2 * data[body]:
                return DAMAGED
            if frame <= _SOF1 and not header[SCAN] and _note_only_scan(data, body, header):
                header[SCAN] = at
                return _judge(header, is_jfif, adobe_transform)
            header[SCAN] = at
            _note_progress(data, body, frame & 3 == 2, header)
        if not is_valid:
            return DAMAGED


@inline
def _note_tables(data: Array, at: int, end: int, header: Array) -> bool:
    while at + 17 <= end:
        name, symbols = np.int64(data[at]), np.int64(data[at + 1 : at + 17].sum())
        if name & ~0x13 or symbols > 256:
            return False
        header[TABLES + (name >> 2 | name & 3)] = at
        at += 17 + symbols  # type: ignore[assignment]
    return at == end


@inline
def _note_quantisers(data: Array, at: int, end: int, header: Array) -> bool:
    while at < end:
        name = np.int64(data[at])
        if name & ~0x13:
            return False
        header[QUANTISERS + (name & 3)] = at
        at += 129 if name >> 4 else 65
    return at == end


@inline
def _note_frame(data: Array, body: int, size: int, header: Array) -> bool:
    if size < 9 or size != 6 + 3 * data[body + 5] or data[body + 5] > 4:
        return False
    header[HEIGHT], header[WIDTH] = _number(data, body + 1, 2), _number(data, body + 3, 2)
    header[COMPONENTS] = data[body + 5]
    for component in range(header[COMPONENTS]):
        at = body + 6 + 3 * component
        across, down = np.int64(data[at + 1]) >> 4, np.int64(data[at + 1]) & 15
        if not (1 <= across <= 4 and 1 <= down <= 4 and data[at + 2] < 4):
            return False
        if header[COMPONENTS] == 1:
            across = down = np.int64(1)  # A lone component's MCU is one block, whatever it declares.
        header[IDS + component], header[QUANTISER + component] = data[at], data[at + 2]
        header[ACROSS + component], header[DOWN + component] = across, down
        header[MOST_ACROSS], header[MOST_DOWN] = (
            max(header[MOST_ACROSS], across),
            max(header[MOST_DOWN], down),
        )
    return bool(header[HEIGHT] and header[WIDTH])


@inline
def _note_only_scan(data: Array, body: int, header: Array) -> bool:
    """Whether the scan holds every component, in order, with tables that the file has defined."""
    if data[body] != header[COMPONENTS]:
        return False
    for component in range(header[COMPONENTS]):
        tables = np.int64(data[body + 2 + 2 * component])
        if data[body + 1 + 2 * component] != header[IDS + component] or tables & ~0x33:
            return False
        dc, ac = tables >> 4, 4 + (tables & 3)
        if not (header[TABLES + dc] and header[TABLES + ac]):
            return False
        header[DC_TABLE + component], header[AC_TABLE + component] = dc, ac
    return True


@inline
def _note_progress(data: Array, body: int, is_progressive: bool, header: Array) -> None:
    """Sets a bit for each coefficient that the scan completes. A file cut off and closed lacks some."""
    count = np.int64(data[body])
    first, last, low_bit = (
        data[body + 1 + 2 * count],
        data[body + 2 + 2 * count],
        data[body + 3 + 2 * count] & 15,
    )
    finished: Any = -1
    if is_progressive:
        finished = 0 if low_bit else (2 << np.int64(last & 63)) - (1 << np.int64(first & 63))
    for member in range(count):
        for component in range(header[COMPONENTS]):
            if header[IDS + component] == data[body + 1 + 2 * member]:
                header[_FINISHED + component] |= finished


@inline
def _judge(header: Array, is_jfif: bool, adobe_transform: int) -> int:
    blocks, divides = 0, True
    for component in range(header[COMPONENTS]):
        across, down = header[ACROSS + component], header[DOWN + component]
        blocks += across * down
        divides = divides and header[MOST_ACROSS] % across == 0 and header[MOST_DOWN] % down == 0
        if not header[QUANTISERS + header[QUANTISER + component]]:
            return DAMAGED
    if blocks > MOST_BLOCKS_IN_MCU:
        return DAMAGED
    # A block takes two bits or more. Without this, a few bytes could ask for the memory of a huge picture.
    mcus = header[HEIGHT] * header[WIDTH] // (64 * header[MOST_ACROSS] * header[MOST_DOWN])
    if mcus * blocks > 4 * (header[END] - header[SCAN]):
        return TRUNCATED
    names = header[IDS] << 16 | header[IDS + 1] << 8 | header[IDS + 2]
    is_ycc = is_jfif or adobe_transform > 0 or (adobe_transform < 0 and names != _RGB)
    return (
        DECODABLE
        if header[COMPONENTS] == 1 or (header[COMPONENTS] == 3 and is_ycc and divides)
        else CHECKABLE
    )


@inline
def _orientation(data: Array, tiff: int, end: int) -> int:
    """EXIF's orientation from 1 to 8, or 0. Damaged EXIF does not spoil the picture."""
    little_endian = data[tiff] == ord("I")
    directory = tiff + _number(data, tiff + 4, 4, little_endian)
    if directory + 2 > end:
        return 0
    for number in range(min(_number(data, directory, 2, little_endian), (end - directory - 2) // 12)):
        entry = directory + 2 + 12 * number
        if _number(data, entry, 2, little_endian) == _ORIENTATION_TAG:
            is_long = _number(data, entry + 2, 2, little_endian) == 4
            value = _number(data, entry + 8, 4 if is_long else 2, little_endian)
            return value if value <= 8 else 0
    return 0

"""The quick way through plain PNG files: 8 bits a sample, not interlaced, upright, with no colour key.

It declines all others, and any that is damaged. Pillow then reads them, or says what is wrong.
"""

from __future__ import annotations

import struct

import numpy as np
from zlib_ng import zlib_ng

from feedline.core.columns import Array
from feedline.image import checks
from feedline.kernels.cpu.png import unfiltered

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_FIRST_CHUNK = 8
_CHUNK, _HEADER = struct.Struct(">I4s"), struct.Struct(">IIBBBBB")
_GREY, _RGB, _PALETTE, _RGBA = 0, 2, 3, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _RGBA: 4}
_WITHOUT_EFFECT = {b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"pHYs", b"tIME", b"bKGD", b"sBIT"}
_TEXTS = b"tEXt", b"zTXt", b"iTXt"
_TEXTS_THAT_TURN = b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp"


def read_plain(data: bytes, indices: bool) -> Array | None:
    """Grey, RGB or RGBA pixels, or with `indices` the values of a grey or palette file."""
    if not data.startswith(_START) or len(data) < len(_START) + _HEADER.size:
        return None
    width, height, depth, colours, *methods = _HEADER.unpack_from(data, len(_START))
    channels = _CHANNELS.get(colours)
    if not channels or depth != 8 or any(methods) or not 0 < height * width <= checks.MOST_PIXELS:
        return None
    if (indices and channels > 1) or (chunks := _chunks(data)) is None:
        return None
    palette, packed = chunks
    if colours == _PALETTE and (not 0 < len(palette) <= 768 or len(palette) % 3):
        return None
    size, inflater = height * (width * channels + 1), zlib_ng.decompressobj()
    try:
        rows = inflater.decompress(packed, size + 1)
    except zlib_ng.error:  # type: ignore[misc]
        return None
    if len(rows) != size or not inflater.eof:
        return None
    pixels = unfiltered(rows, height, width, channels)
    if pixels is None or colours != _PALETTE or indices:
        return pixels
    table = np.frombuffer(palette, np.uint8).reshape(-1, 3)
    return table.take(pixels[..., 0], axis=0) if pixels.max() < len(table) else None


def _chunks(data: bytes) -> tuple[bytes, bytes] | None:
    """The palette and the compressed rows."""
    view, at, palette, is_past_pixels = memoryview(data), _FIRST_CHUNK, b"", False
    parts: list[memoryview] = []
    while at + 12 <= len(data):
        length, name = _CHUNK.unpack_from(data, at)
        start, end = at + 8, at + 8 + length
        if end + 4 > len(data) or zlib_ng.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4]):
            return None
        if name == b"IEND":
            return palette, b"".join(parts)
        if name == b"IDAT" and not is_past_pixels:
            parts.append(view[start:end])
        elif name == b"PLTE" and not parts:
            palette = data[start:end]
        elif name in _TEXTS:
            if data.startswith(_TEXTS_THAT_TURN, start):
                return None
        elif name not in _WITHOUT_EFFECT and at != _FIRST_CHUNK:
            return None
        is_past_pixels, at = bool(parts) and name != b"IDAT", end + 4
    return None

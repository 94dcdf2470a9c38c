"""Compressed streams, in bounded memory."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO, Literal, cast

from zlib_ng import zlib_ng

from feedline.core.errors import DataError
from feedline.io.files import is_outage, open_file, peek

Compression = Literal["gzip", "zlib", "bz2", "xz", "zstd", "zip"]
Declared = Compression | Literal["detect"] | None

_MARKS: dict[Compression, bytes] = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04",
}
_ANY_MARK = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), mark) for name, mark in _MARKS.items()))
_MARK_ROOM = 64  # far more than any mark takes
_HEAD = 1 << 12
_WINDOW_BITS: dict[Compression, int] = {"gzip": 31, "zlib": 15}
_INPUT_STEP = 1 << 16
_OUTPUT_STEP = 1 << 18
# The package's type stubs declare this class as an instance.
_CORRUPT = cast(type[Exception], zlib_ng.error)


def compression_named(name: str | None) -> Compression | None:
    """Takes our spelling or TensorFlow's."""
    if name is None or name == "":
        return None
    for compression in _WINDOW_BITS:
        if name in (compression, compression.upper()):
            return compression
    raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {name!r}")


def declared(name: str | None) -> Declared:
    """A reader's `compression_type`: None leaves it to the content, and "" means none."""
    if not name:
        return "detect" if name is None else None
    for compression in (*_WINDOW_BITS, *_MARKS):
        if name.lower() == compression:
            return compression
    raise ValueError(
        f"compression_type must be None, '', 'GZIP', 'ZLIB', 'BZ2', 'XZ', 'ZSTD' or 'ZIP', not {name!r}"
    )


@contextlib.contextmanager
def open_contents(path: str, compression: Declared) -> Iterator[Any]:
    """The file as a stream of its bytes after decompression."""
    with open_file(path) as file:
        yield decompressed(file, _detect(file) if compression == "detect" else compression)


def is_compressed(path: str, compression: Declared) -> bool:
    if compression != "detect":
        return compression is not None
    with open_file(path) as file:
        return _detect(file) is not None


def decompressed(file: BinaryIO, compression: Compression | None) -> Any:
    return file if compression is None else Decompressed(file, compression)


def _detect(file: BinaryIO) -> Compression | None:
    head = peek(file, _HEAD)
    compression = compression_of(head)
    if compression == "gzip" and head[2:3] not in (b"", b"\x08"):
        return None
    if compression != "zlib":
        return compression
    # Text such as "x^2" or "HK" starts with ZLIB's mark too, so the rest of the head has to agree.
    inflater: Any = zlib_ng.decompressobj()
    try:
        inflater.decompress(head)
    except _CORRUPT:
        return None
    return "zlib" if inflater.eof or len(head) == _HEAD or not head.isascii() else None


def may_be_compressed(contents: memoryview) -> bool:
    return compression_of(contents[:_MARK_ROOM].tobytes()) is not None


def compression_of(head: bytes) -> Compression | None:
    """What a file's first bytes suggest. ZLIB's mark is weak: about one random file in 2,000 has it."""
    if found := _ANY_MARK.match(head):
        return cast(Compression, found.lastgroup)
    # Deflate with a window of at most 32 KB, no preset dictionary, and a valid check value (RFC 1950).
    mark = int.from_bytes(head[:2], "big")
    return "zlib" if mark & 0x8F20 == 0x0800 and mark % 31 == 0 else None


class Compressed:
    """Compresses what is written to it into `target`, and closes that in the end."""

    def __init__(self, target: BinaryIO, compression: Compression) -> None:
        self._target = target
        self._deflater = zlib_ng.compressobj(wbits=_WINDOW_BITS[compression])

    def write(self, data: bytes | memoryview) -> None:
        self._target.write(self._deflater.compress(data))

    def flush(self) -> None:
        self._target.write(self._deflater.flush(zlib_ng.Z_SYNC_FLUSH))
        self._target.flush()

    def close(self) -> None:
        with self._target:
            self._target.write(self._deflater.flush())


class Decompressed(io.RawIOBase):
    """The contents of a compressed stream, which the caller still has to close.

    If the stream is cut off or corrupt, reads give all that precedes the damage and then raise DataError.
    """

    def __init__(self, source: BinaryIO, compression: Compression) -> None:
        self._pieces = (_inflate if compression in _WINDOW_BITS else _unpack)(source, compression)
        self._piece = memoryview(b"")
        self._failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            self._piece = memoryview(self._next_piece())
        target = memoryview(buffer).cast("B")
        count = min(len(target), len(self._piece))
        target[:count] = self._piece[:count]
        self._piece = self._piece[count:]
        return count

    def _next_piece(self) -> bytes:
        # A generator that has raised would look like a clean end from then on.
        if self._failure is not None:
            raise self._failure
        try:
            return next(filter(None, self._pieces), b"")
        except BaseException as failure:
            self._failure = failure
            raise


def _unpack(source: BinaryIO, compression: Compression) -> Iterator[bytes]:
    import bz2
    import lzma
    import zipfile
    import zlib

    try:
        if compression in ("bz2", "xz"):
            yield from _each_stream(
                source, bz2.BZ2Decompressor if compression == "bz2" else lzma.LZMADecompressor
            )
            return
        if compression == "zstd":
            import pyarrow

            read = pyarrow.CompressedInputStream(source, "zstd").read
        else:
            read = _only_member(zipfile.ZipFile(source)).read1
        while piece := read(_OUTPUT_STEP):
            yield piece
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        if is_outage(error):
            raise
        raise DataError(f"the {compression.upper()} stream is cut off or corrupt ({error})") from None


def _each_stream(source: BinaryIO, make_unpacker: Callable[[], Any]) -> Iterator[bytes]:
    """`BZ2File` and `LZMAFile` take padding, or damage at the start of a later stream, for a clean end."""
    pending = b""
    while True:
        unpacker = make_unpacker()
        while not unpacker.eof:
            if unpacker.needs_input and not (pending := pending or source.read(_INPUT_STEP)):
                raise EOFError("it has no end")
            yield unpacker.decompress(pending, _OUTPUT_STEP)
            pending = b""
        if not (pending := _past_padding(source, unpacker.unused_data)):
            return


def _past_padding(source: BinaryIO, pending: bytes) -> bytes:
    """The start of the next stream, if there is one. Zeros may come first, as the gzip and xz tools allow."""
    while not (pending := pending.lstrip(b"\0")) and (pending := source.read(_INPUT_STEP)):
        pass
    return pending


def _only_member(archive: Any) -> Any:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]
    if "xl/workbook.xml" in names:
        raise DataError("the file is an Excel workbook; save it as CSV")
    if len(names) != 1:
        raise DataError(
            f"the ZIP archive holds {len(names):,} files; choose among them, as in 'zip://*.csv::a.zip'"
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise DataError(f"the ZIP archive cannot be read: {error}") from None


def _inflate(source: BinaryIO, compression: Compression) -> Iterator[bytes]:
    pending = source.read(_INPUT_STEP)
    while pending:
        pending = yield from _inflate_member(source, compression, pending)
        pending = _past_padding(source, pending)


def _inflate_member(
    source: BinaryIO, compression: Compression, pending: bytes
) -> Generator[bytes, None, bytes]:
    """Yields one member's contents, and returns the input that was read past its end."""
    inflater: Any = zlib_ng.decompressobj(_WINDOW_BITS[compression])
    while not inflater.eof:
        pending = pending or source.read(_INPUT_STEP)
        before = inflater.copy()
        try:
            piece = inflater.decompress(pending, _OUTPUT_STEP)
        except _CORRUPT as error:
            yield _salvage(before, pending)
            detail = str(error).rpartition(": ")[2]
            raise DataError(f"the {compression.upper()} stream is corrupt ({detail})") from None
        if not (pending or piece or inflater.eof):
            raise DataError(f"the file is cut off: its {compression.upper()} stream has no end")
        yield piece
        pending = inflater.unconsumed_tail
    return bytes(inflater.unused_data)


def _salvage(inflater: Any, damaged: bytes) -> bytes:
    """A call that fails loses all its output, so this repeats one a byte at a time."""
    pieces = []
    with contextlib.suppress(_CORRUPT):
        for at in range(len(damaged)):
            pieces.append(inflater.decompress(damaged[at : at + 1]))
    return b"".join(pieces)

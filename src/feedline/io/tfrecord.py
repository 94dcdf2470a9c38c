"""Reads TFRecord files, as a stream or by offset."""

from __future__ import annotations

import array
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core import buffers
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.compression import Compression, Decompressed, compression_of
from feedline.io.files import file_size, is_url, open_file, read_into

DAMAGED = "the record is damaged: its checksum (CRC) is wrong"

# Protocol buffers end here too.
LARGEST_RECORD = (1 << 31) - 1

_FIRST_BLOCK = 1 << 16
_LARGEST_BLOCK = 1 << 22
_GROWTH = 4
_INDEX_BLOCK = 1 << 19
# Above this size, seeking past a record is quicker than reading it.
_WORTH_SEEKING = 1 << 15


class RecordBlock(NamedTuple):
    """Consecutive records, pointing into the block of the file that holds them."""

    records: Bytes
    # Where the first record's header lies in the file, after decompression.
    offset: int
    # The rows whose data does not match its CRC.
    damaged: NDArray[np.intp]


def read_blocks(path: str, offset: int = 0) -> Iterator[RecordBlock]:
    """The file's records from `offset` on, in blocks that are never empty.

    Where the rest of the file is lost, this raises DataError after yielding the records before.
    """
    from feedline.kernels.cpu import framing

    with open_file(path) as file:
        compression = _compression(file)
        stream = file if compression is None else Decompressed(file, compression)
        if offset:
            _go_to(stream, offset)
        block_size, frame_size = _FIRST_BLOCK, 0
        rest: NDArray[np.uint8] = np.empty(0, np.uint8)
        while True:
            # A compressed file does not say how long it is, so room for a record grows as its data arrives.
            room = frame_size if compression is None else min(frame_size, _GROWTH * len(rest))
            size = max(block_size, room + framing.HEADER)
            block, failure = _read_block(stream, rest, size)
            frames = _find_frames(block, offset)
            if len(frames.offsets) > 1:
                records, damaged = _checked_records(block, frames.offsets)
                yield RecordBlock(records, offset, damaged)
            end = int(frames.offsets[-1])
            rest, offset, frame_size = block[end:], offset + end, frames.next_size
            if failure and compression == "zlib" and offset == 0:
                # Other files can start with ZLIB's mark by chance.
                raise DataError(f"not a TFRecord file, or {failure.cause}")
            if failure:
                raise failure
            if frames.lost:
                raise DataError(frames.lost)
            if len(block) < size:
                if len(rest):
                    raise DataError(_cut_off(offset, frame_size, len(rest)))
                return
            if compression is None and frame_size > block_size:
                left = file_size(path) - offset
                if frame_size > left:
                    raise DataError(_cut_off(offset, frame_size, left))
            block_size = min(_GROWTH * block_size, _LARGEST_BLOCK)


def is_compressed(path: str) -> bool:
    with open_file(path) as file:
        return _compression(file) is not None


def record_offsets(path: str) -> tuple[NDArray[np.int64], str | None]:
    """Where each record of a plain file starts, then where the last whole one ends.

    Also gives the cause if the rest of the file is lost. The records' data is not checked.
    """
    from feedline.kernels.cpu import framing

    size = file_size(path)
    block = np.empty(_INDEX_BLOCK, np.uint8)
    offsets = array.array("q", [0])
    step, lost = _WORTH_SEEKING, None
    with open_file(path) as file:
        if _compression(file) is not None:
            raise ValueError(f"{path} is compressed, so its records cannot be reached by offset")
        while lost is None and (start := offsets[-1]) < size:
            file.seek(start)
            wanted = min(step, size - start)
            filled = read_into(file, block.data[:wanted])
            if filled < wanted:
                size = start + filled
            frames = _find_frames(block[:filled], start)
            if len(frames.offsets) > 1:
                offsets.frombytes((frames.offsets[1:] + start).tobytes())
            end, lost = offsets[-1], frames.lost
            if lost is None and end < size:
                if size - end < max(frames.next_size, framing.HEADER):
                    lost = _cut_off(end, frames.next_size, size - end)
                elif frames.next_size:
                    offsets.append(end + frames.next_size)
            step = framing.HEADER if frames.next_size > _WORTH_SEEKING else _INDEX_BLOCK
    return np.frombuffer(offsets, np.int64), lost


def read_records(path: str, starts: ArrayLike, stops: ArrayLike) -> tuple[Bytes, NDArray[np.intp]]:
    """The records between these offsets of a plain file, in the order given, and the damaged rows.

    A record that the file no longer holds is damaged.
    """
    from feedline.kernels.cpu import framing

    positions = np.ascontiguousarray(starts, np.int64)
    sizes = np.asarray(stops, np.int64) - positions
    if ((positions < 0) | (sizes < framing.OVERHEAD) | (sizes > LARGEST_RECORD + framing.OVERHEAD)).any():
        raise ValueError(f"these are not the offsets of records in {path}")
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    block = buffers.empty((int(offsets[-1]),), np.uint8)
    with open_file(path) as file:
        done = 0 if is_url(path) else framing.read_frames(file.fileno(), positions, offsets, block)
        # Reading again in Python tells an interruption, the file's end and an OSError apart.
        for row in range(done, len(sizes)):
            frame = block[offsets[row] : offsets[row + 1]]
            file.seek(int(positions[row]))
            if read_into(file, frame.data) < len(frame):
                frame[:] = 0
    return _checked_records(block, offsets)


class _Frames(NamedTuple):
    # Of each whole frame in a block, then of the last one's end.
    offsets: NDArray[np.int64]
    # The size of the frame after them, or 0 if its header is not in the block.
    next_size: int = 0
    # Why nothing after them can be read.
    lost: str | None = None


def _find_frames(block: NDArray[np.uint8], offset: int) -> _Frames:
    from feedline.kernels.cpu import framing

    offsets = buffers.empty((len(block) // framing.OVERHEAD + 1,), np.int64)
    count, ending, length = framing.find_frames(block, offsets)
    offsets = offsets[: count + 1]
    if ending == framing.SHORT_HEADER:
        return _Frames(offsets)
    if ending == framing.SHORT_DATA and 0 <= length <= LARGEST_RECORD:
        return _Frames(offsets, length + framing.OVERHEAD)
    if ending == framing.SHORT_DATA:
        cause = f"the record claims a length of {length % (1 << 64):,} bytes, and the limit is 2 GiB"
    elif offset == count == 0:
        cause = (
            f"not a TFRecord file, or its first header is damaged: it starts with {block[:12].tobytes()!r}"
        )
    else:
        cause = "the record's length is damaged (its CRC is wrong), so the rest of the file is lost"
    return _Frames(offsets, lost=cause)


def _checked_records(block: NDArray[np.uint8], offsets: NDArray[np.int64]) -> tuple[Bytes, NDArray[np.intp]]:
    from feedline.kernels.cpu import framing

    damaged = np.empty(len(offsets) - 1, np.bool_)
    framing.check_frames(block, offsets, damaged)
    return Bytes(block, offsets[:-1] + framing.HEADER, offsets[1:] - framing.FOOTER), damaged.nonzero()[0]


def _cut_off(offset: int, frame_size: int, left: int) -> str:
    if frame_size:
        return f"the file is cut off: the record needs {frame_size:,} bytes and only {left:,} are left"
    if offset == 0:
        return f"not a TFRecord file, or it is cut off: its {left} bytes are too few for a header"
    return "the file is cut off in the record's header"


def _compression(file: BinaryIO) -> Compression | None:
    from feedline.kernels.cpu import framing

    head = file.read(framing.HEADER)
    file.seek(0)
    compression = compression_of(head)
    if compression is None:
        return None
    # A plain file starts with a length, which may look like either mark. Its CRC settles that.
    _, ending, _ = framing.find_frames(np.frombuffer(head, np.uint8), np.empty(1, np.int64))
    return None if ending == framing.SHORT_DATA else compression


def _go_to(stream: BinaryIO | Decompressed, offset: int) -> None:
    left = offset
    if stream.seekable():
        # Seeking past the end is no error, so the last byte is read.
        left -= stream.seek(offset - 1)
    discarded = memoryview(bytearray(min(left, _FIRST_BLOCK)))
    while left:
        count = read_into(stream, discarded[:left])
        if not count:
            raise DataError(
                f"the file is cut off: it ends before byte {offset:,}, where reading should go on"
            )
        left -= count


def _read_block(
    stream: Any, rest: NDArray[np.uint8], size: int
) -> tuple[NDArray[np.uint8], DataError | None]:
    """`rest` and what follows it in the stream, up to `size` bytes or the damage that is returned."""
    block = buffers.empty((size,), np.uint8)
    filled = len(rest)
    block[:filled] = rest
    try:
        while filled < size and (count := stream.readinto(block.data[filled:])):
            filled += count
    except DataError as failure:
        return block[:filled], failure
    return block[:filled], None

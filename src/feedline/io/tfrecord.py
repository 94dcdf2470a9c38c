"""Reads TFRecord files, as a stream or by offset."""

from __future__ import annotations

import array
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.core.spread import in_shares
from feedline.io.compression import Compression, compression_of, decompressed
from feedline.io.files import file_size, is_url, open_file, peek, read_into
from feedline.io.window import LARGEST_RECORD, Cut, Window

DAMAGED = "the record is damaged: its checksum (CRC) is wrong"

_INDEX_BLOCK = 1 << 19
# Above this size, seeking past a record is quicker than reading it.
_WORTH_SEEKING = 1 << 15
# Above this size, a record is read only if the file is long enough to hold it.
_WORTH_MEASURING = 1 << 24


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
        window = Window(decompressed(file, compression))
        window.go_to(offset)
        frame_size = 0
        while True:
            window.fill(frame_size + framing.HEADER)
            offsets, frame_size, lost = _find_frames(window.data, window.offset)
            if (count := window.portion(offsets[1:])) < len(offsets) - 1:
                offsets, frame_size, lost = _Frames(offsets[: count + 1])
            if len(offsets) > 1:
                records, damaged = checked_records(Bytes(window.data, offsets[:-1], offsets[1:]))
                yield RecordBlock(records, window.offset, damaged)
            window.go_to(window.offset + int(offsets[-1]))
            if window.failure and compression == "zlib" and window.offset == 0:
                # Other files can start with ZLIB's mark by chance.
                raise DataError(f"not a TFRecord file, or {window.failure.cause}")
            if window.failure:
                raise window.failure
            if lost:
                raise DataError(lost)
            if window.ended:
                if len(window.data):
                    raise DataError(_cut_off(window.offset, frame_size, len(window.data)))
                return
            if compression is None and frame_size > _WORTH_MEASURING:
                left = file_size(path) - window.offset
                if frame_size > left:
                    raise DataError(_cut_off(window.offset, frame_size, left))


def cut_whole(contents: NDArray[np.uint8]) -> Cut | None:
    offsets = _find_frames(contents, 0).offsets
    return (offsets[:-1], offsets[1:]) if offsets[-1] == len(contents) else None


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
            seeks = frames.next_size > _WORTH_SEEKING and not is_url(path)
            step = framing.HEADER if seeks else _INDEX_BLOCK
    return np.frombuffer(offsets, np.int64), lost


def checked_records(frames: Bytes) -> tuple[Bytes, NDArray[np.intp]]:
    """The data in these frames, and the rows that are damaged."""
    from feedline.kernels.cpu import framing

    damaged = np.empty(len(frames), np.bool_)

    def check(rows: slice) -> None:
        framing.check_frames(frames.values, frames.starts[rows], frames.stops[rows], damaged[rows])

    in_shares(check, len(frames), frames.nbytes)
    return Bytes(
        frames.values, frames.starts + framing.HEADER, frames.stops - framing.FOOTER
    ), damaged.nonzero()[0]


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


def _cut_off(offset: int, frame_size: int, left: int) -> str:
    if frame_size:
        return f"the file is cut off: the record needs {frame_size:,} bytes and only {left:,} are left"
    if offset == 0:
        return f"not a TFRecord file, or it is cut off: its {left} bytes are too few for a header"
    return "the file is cut off in the record's header"


def _compression(file: BinaryIO) -> Compression | None:
    from feedline.kernels.cpu import framing

    head = peek(file, framing.HEADER)
    compression = compression_of(head)
    if compression is None:
        return None
    # A plain file starts with a length, which may look like either mark. Its CRC settles that.
    _, ending, _ = framing.find_frames(np.frombuffer(head, np.uint8), np.empty(1, np.int64))
    return None if ending == framing.SHORT_DATA else compression

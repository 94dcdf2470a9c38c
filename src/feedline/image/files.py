"""Opens a column of image files. Sequential JPEGs go to our own decoder, and all others one by one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.columns import Array, Bytes, Column
from feedline.core.errors import DataError
from feedline.image import checks, formats, orientation
from feedline.image.pictures import Arrays, Pictures, address
from feedline.image.steps import Chain, Decoding
from feedline.kernels.cpu import colour
from feedline.kernels.cpu.jpeg import decoder, headers
from feedline.kernels.cpu.scratch import scratch
from feedline.kernels.frames import EXTENT, LENGTH, OFFSET, RESIZED, START

# Files are decoded about this many bytes of pixels at a time, so that those are still in the CPU's cache when
# they are read, and a chunk of large photos does not fill the memory.
_GROUP_BYTES = 2 << 20
_FAULTS = {
    headers.TRUNCATED: "the JPEG file is truncated",
    headers.DAMAGED: "the JPEG file is damaged",
    headers.NOT_8_BIT: "the JPEG file has more than 8 bits a sample, which is not supported",
}


def opened(column: Column, options: Decoding) -> Iterator[tuple[Array, Pictures]]:
    """The files in groups that are alike, each with its rows in the column."""
    if not len(column):
        return
    files = column if isinstance(column, Bytes) else Bytes.pack([as_bytes(value) for value in column.rows()])
    table = headers.read(files)
    statuses = table[:, headers.STATUS]
    _raise_fault(int(statuses.max()))
    largest = table[(table[:, headers.HEIGHT] * table[:, headers.WIDTH]).argmax()]
    checks.pixels(largest[headers.HEIGHT].item(), largest[headers.WIDTH].item(), DataError)
    if not options.orient:
        table[:, headers.ORIENTATION] = 1
    is_ours = (statuses == headers.DECODABLE) & (_wants_rgb(options) or _wants_grey(options))
    if is_ours.any():
        yield np.flatnonzero(is_ours), _Jpegs(files.values, table[is_ours], options.channels or 3)
    if not is_ours.all():
        yield from _one_by_one(files, table, np.flatnonzero(~is_ours), options)


def plain_jpegs(data: list[bytes], options: Decoding) -> list[int]:
    """The files that another decoder would read alike: whole, sequential, upright and of known colours."""
    if not data or not _wants_rgb(options):
        return []
    table = headers.read(Bytes.pack(data))
    fits = table[:, headers.HEIGHT] * table[:, headers.WIDTH] <= checks.MOST_PIXELS
    upright = (table[:, headers.ORIENTATION] == 1) | (not options.orient)
    rows = np.flatnonzero((table[:, headers.STATUS] == headers.DECODABLE) & fits & upright)
    return [row for row in rows.tolist() if data[row].endswith(bytes([0xFF, headers.EOI]))]


def _wants_rgb(options: Decoding) -> bool:
    return options.channels == 3 and options.depth != 16 and not options.indices


def _wants_grey(options: Decoding) -> bool:
    return options.channels == 1 and _wants_rgb(options._replace(channels=3))


def as_bytes(value: Any) -> bytes:
    is_array = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1
    if is_array or isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    hint = (
        "; read a path with fl.io.read_file" if isinstance(value, str) or hasattr(value, "__fspath__") else ""
    )
    raise TypeError(f"decode takes the bytes of an image file, not {type(value).__name__}{hint}")


def _raise_fault(status: int) -> None:
    if status in _FAULTS:
        raise DataError(_FAULTS[status])


def _one_by_one(files: Bytes, table: Array, rows: Array, options: Decoding) -> Iterator[tuple[Array, Arrays]]:
    # libjpeg would fill what a scan lacks with grey, and only warn.
    checkable = table[rows[table[rows, headers.STATUS] <= headers.CHECKABLE]]
    if len(checkable):
        nothing = np.zeros((len(checkable), 4), np.int64)
        _raise_fault(decoder.decode(files.values, checkable, nothing, nothing[:, 0].copy()))
    group: list[Array] = []
    first = size = 0
    statuses, turns = table[:, (headers.STATUS, headers.ORIENTATION)][rows].T.tolist()
    spans = zip(files.starts[rows].tolist(), files.stops[rows].tolist())
    for number, (start, stop) in enumerate(spans):
        turn = None if statuses[number] == headers.NOT_JPEG else turns[number]
        image = formats.read(files.values[start:stop].tobytes(), options, turn)
        if group and (
            size > _GROUP_BYTES or (image.dtype, image.shape[2]) != (group[0].dtype, group[0].shape[2])
        ):
            yield rows[first:number], Arrays(group)
            group, first, size = [], number, 0
        group.append(image)
        size += image.nbytes
    yield rows[first:], Arrays(group)


class _Jpegs(Pictures):
    dtype = np.dtype(np.uint8)

    def __init__(self, data: Array, table: Array, channels: int) -> None:
        self.channels = channels
        self._decoded_channels = channels if (table[:, headers.COMPONENTS] == 1).all() else 3
        self._data, self._table, self._turns = data, table, table[:, headers.ORIENTATION]
        stored = table[:, headers.HEIGHT : headers.WIDTH + 1]
        self.sizes = np.where(orientation.swaps_axes(self._turns)[:, None], stored[:, ::-1], stored)

    def decode_to(self, targets: Array) -> bool:
        if self.channels != self._decoded_channels:
            return False
        self._decode(slice(None), np.concatenate([np.zeros_like(self.sizes), self.sizes], axis=1), targets)
        return True

    def sources(self, frames: Array, chain: Chain) -> Iterator[tuple[slice, Array, Array]]:
        boxes, moved = _needed_boxes(frames, chain), frames.copy()
        moved[:, :, START] -= boxes[:, :2]
        sizes = self._decoded_channels * boxes[:, 2] * boxes[:, 3]
        starts, sources = sizes.cumsum() - sizes, boxes[:, 1:].copy()
        first = 0
        while first < len(frames):
            last = int(starts.searchsorted(starts[first] + _GROUP_BYTES))
            some = slice(first, last)
            pixels = scratch("decoded", int(starts[last - 1] + sizes[last - 1] - starts[first]))
            sources[some, 0] = addresses = starts[some] + (address(pixels) - starts[first])
            self._decode(some, boxes[some], addresses)
            if self.channels != self._decoded_channels:
                greys = scratch("greys", len(pixels) // 3)
                colour.to_one_channel(pixels.reshape(1, 1, -1, 3), greys)
                sources[some, 0] = address(greys) + (starts[some] - starts[first]) // 3
            yield some, sources[some], moved[some]
            first = last

    def _decode(self, some: slice, boxes: Array, addresses: Array) -> None:
        """Writes each upright `(top, left, height, width)` to its address."""
        table, turns, channels = self._table[some], self._turns[some], self._decoded_channels
        if turns.max() == 1:
            _raise_fault(decoder.decode(self._data, table, boxes, addresses, channels))
            return
        from feedline.kernels.cpu.cut import gather

        for row, (turn, size) in enumerate(zip(turns.tolist(), self.sizes[some].tolist())):
            box = orientation.stored_box(boxes[row].tolist(), size, turn)
            stored = scratch("unturned", channels * box[2] * box[3]).reshape(box[2], box[3], channels)
            target = np.array([address(stored) if turn > 1 else addresses[row]])
            _raise_fault(decoder.decode(self._data, table[row : row + 1], np.array([box]), target, channels))
            if turn > 1:
                gather(orientation.upright(stored, turn), addresses[row])


def _needed_boxes(frames: Array, chain: Chain) -> Array:
    """A `(top, left, height, width)` around all that each frame reads of its image."""
    length, first = frames[:, :, LENGTH], frames[:, :, OFFSET]
    last = first + frames[:, :, EXTENT]
    if chain.padding:
        first, last = np.zeros_like(length), length
    elif chain.resizing:
        scale = length / frames[:, :, RESIZED]
        reach = 2 * np.maximum(scale, 1) + 1  # That of the widest filter, and a pixel for rounding.
        first = np.maximum(0, first * scale - reach).astype(np.int64)
        last = np.minimum(length, last * scale + reach + 1).astype(np.int64)
    return np.concatenate([frames[:, :, START] + first, last - first], axis=1)

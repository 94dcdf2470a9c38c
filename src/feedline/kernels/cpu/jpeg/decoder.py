"""Decodes a box of each file: the MCUs that cover it become planes of samples, and those become RGB."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numba import int64

from feedline.core.columns import Array
from feedline.kernels.cpu import simd
from feedline.kernels.cpu.helpers import inline, routine
from feedline.kernels.cpu.jit import kernel, reads, writes
from feedline.kernels.cpu.jpeg import headers as h
from feedline.kernels.cpu.jpeg import huffman, pixels
from feedline.kernels.cpu.jpeg.pixels import PAIR_SIZE, PAIR_WIDTH, ROW_SLACK
from feedline.kernels.cpu.scratch import scratch

# The columns of a component's layout: the first of its blocks and of its samples, how many pairs of blocks
# and how many samples lie between one row and the next, and its last DC value.
_BLOCKS, _PLANE, _PAIRS, _PITCH, _DC = range(5)
_LARGEST_MCU = 32
# The planes are this much larger than the box, at most: an MCU on each side, and rounding up to pairs.
_MARGIN = 2 * _LARGEST_MCU + PAIR_WIDTH

_kept = threading.local()


def decode(data: Array, headers: Array, boxes: Array, addresses: Array, channels: int = 3) -> int:
    """Writes the RGB pixels in each `(top, left, height, width)` to its address. An empty box only checks.

    Every file must be DECODABLE or CHECKABLE. Gives DECODABLE, or the first fault. If all the files are
    grey, `channels` may be 1.
    """
    if not hasattr(_kept, "tables"):
        # Most files have the standard's tables, which are then built once.
        _kept.tables = np.full(8 * huffman.TABLE_SIZE, -1, np.int32)
    longest, widest, largest = _needs(headers, boxes)
    stream, planes = scratch("stream", longest + huffman.STREAM_SLACK), scratch("planes", 3 * largest)
    blocks = scratch("blocks", 3 * _LARGEST_MCU * widest, np.int16)
    return int(_decode(data, headers, boxes, addresses, channels, _kept.tables, stream, blocks, planes))


def _needs(headers: Array, boxes: Array) -> tuple[int, int, int]:
    sizes = boxes[:, 2:].tolist()
    longest = max(end - scan for scan, end in headers[:, h.SCAN : h.END + 1].tolist())
    largest = max((height + _MARGIN) * (width + _MARGIN + ROW_SLACK) for height, width in sizes)
    return longest, max(width for _, width in sizes) + _MARGIN, largest


@kernel(
    reads(np.uint8),
    reads(np.int64, 2),
    reads(np.int64, 2),
    reads(np.int64),
    int64,
    writes(np.int32),
    writes(np.uint8),
    writes(np.int16),
    writes(np.uint8),
)
def _decode(
    data: Array,
    headers: Array,
    boxes: Array,
    addresses: Array,
    channels: int,
    tables: Array,
    stream: Array,
    blocks: Array,
    planes: Array,
) -> int:
    layout, steps = np.zeros((4, 5), np.int64), np.zeros(4 * PAIR_SIZE, np.int16)
    members = np.zeros((h.MOST_BLOCKS_IN_MCU, 6), np.int64)
    for file in range(len(headers)):
        header, box = headers[file], (boxes[file, 0], boxes[file, 1], boxes[file, 2], boxes[file, 3])
        if not _prepare_tables(data, header, tables, steps):
            return h.DAMAGED
        mcus = _covering(header, box)
        lines = _lay_out(header, mcus, layout, blocks)
        status = _read_scan(data, header, mcus, tables, steps, stream, blocks, planes, layout, members)
        if status != h.DECODABLE:
            return status
        if box[2]:
            target = simd.array_at(addresses[file], channels * box[2] * box[3], np.uint8)
            _write_pixels(header, box, mcus, planes, layout, lines, target)
    return h.DECODABLE


@inline
def _ceiling(count: int, unit: int) -> int:
    return (count + unit - 1) // unit


@routine
def _prepare_tables(data: Array, header: Array, tables: Array, steps: Array) -> bool:
    for component in range(header[h.COMPONENTS]):
        for number in (header[h.DC_TABLE + component], header[h.AC_TABLE + component]):
            at = header[h.TABLES + number] + 1
            if not huffman.build(data, at, tables, number * huffman.TABLE_SIZE, number >= 4):
                return False
        at = header[h.QUANTISERS + header[h.QUANTISER + component]]
        is_wide = data[at] > 15
        for index in range(64):
            step = (
                data[at + 1 + 2 * index] * 256 + data[at + 2 + 2 * index]
                if is_wide
                else data[at + 1 + index] * 1
            )
            place = component * PAIR_SIZE + huffman.PLACES[index]
            steps[place] = steps[place + 8] = step
    return True


@inline
def _covering(header: Array, box: Any) -> tuple[int, int, int, int]:
    """The first row and column of MCUs that the box needs, and those after its last."""
    top, left, height, width = box
    if not height:
        return 0, 0, 0, 0
    down, across = header[h.MOST_DOWN], header[h.MOST_ACROSS]
    # Subsampled colour is interpolated from the neighbours.
    above, beside = min(1, down - 1), min(1, across - 1)
    return (
        max(0, top - above) // (8 * down),
        max(0, left - beside) // (8 * across),
        _ceiling(min(header[h.HEIGHT], top + height + above), 8 * down),
        _ceiling(min(header[h.WIDTH], left + width + beside), 8 * across),
    )


@routine
def _lay_out(header: Array, mcus: Any, layout: Array, blocks: Array) -> int:
    """Gives each component its blocks and its plane. Returns the place after the planes."""
    block, plane = 0, PAIR_WIDTH
    for component in range(header[h.COMPONENTS]):
        down = header[h.DOWN + component]
        pairs = _ceiling((mcus[3] - mcus[1]) * header[h.ACROSS + component], 2)
        # The spare pair holds the samples that stand beyond a row's ends.
        pitch = (pairs + 1) * PAIR_WIDTH
        layout[component, _BLOCKS], layout[component, _PLANE] = block, plane
        layout[component, _PAIRS], layout[component, _PITCH] = pairs, pitch
        block += down * pairs * PAIR_SIZE
        plane += (mcus[2] - mcus[0]) * down * 8 * pitch
    for index in range(block):
        simd.put(blocks, index, 0)
    return plane + ROW_SLACK


@routine
def _read_scan(
    data: Array,
    header: Array,
    mcus: Any,
    tables: Array,
    steps: Array,
    stream: Array,
    blocks: Array,
    planes: Array,
    layout: Array,
    members: Array,
) -> int:
    count = _list_members(header, layout, members)
    rows = _ceiling(header[h.HEIGHT], 8 * header[h.MOST_DOWN])
    columns = _ceiling(header[h.WIDTH], 8 * header[h.MOST_ACROSS])
    interval, end = header[h.RESTART_INTERVAL] or rows * columns, header[h.END]
    marker, restarts, remaining, length, reader = header[h.SCAN] - 1, -1, 0, 0, (0, 0, 0)
    for row in range(rows):
        first, last = (mcus[1], mcus[3]) if mcus[0] <= row < mcus[2] else (0, 0)
        column = 0
        while column < columns:
            if not remaining:
                if restarts >= 0 and data[marker] != h.RST0 + restarts % 8:
                    return h.TRUNCATED if data[marker] == h.EOI else h.DAMAGED
                length, marker = huffman.unstuff(data, marker + 1, end, stream)
                if marker == end:
                    return h.TRUNCATED
                restarts, remaining, reader = restarts + 1, interval, huffman.start(stream)
                for component in range(4):
                    layout[component, _DC] = 0
            stop = first if column < first else last if column < last else columns
            run = min(remaining, stop - column)
            state = stream, length, tables, blocks, layout, members, count
            if first <= column < last:
                reader, is_valid = _keep_mcus(state, reader, column - first, run)
            else:
                reader, is_valid = _skip_mcus(state, reader, run)
            if not is_valid:
                ran_out = huffman.bits_read(reader) + 16 > 8 * length and data[marker] == h.EOI
                return h.TRUNCATED if ran_out else h.DAMAGED
            column, remaining = column + run, remaining - run
        if last:
            _reconstruct_row(header, row - mcus[0], layout, blocks, steps, planes)
    return h.DECODABLE


@inline
def _list_members(header: Array, layout: Array, members: Array) -> int:
    """For each block of an MCU: its component, tables, row of blocks, column, and the columns in an MCU."""
    count = 0
    for component in range(header[h.COMPONENTS]):
        for y in range(header[h.DOWN + component]):
            for x in range(header[h.ACROSS + component]):
                members[count, 0] = component
                members[count, 1] = header[h.DC_TABLE + component] * huffman.TABLE_SIZE
                members[count, 2] = header[h.AC_TABLE + component] * huffman.TABLE_SIZE
                members[count, 3] = layout[component, _BLOCKS] + y * layout[component, _PAIRS] * PAIR_SIZE
                members[count, 4], members[count, 5] = x, header[h.ACROSS + component]
                count += 1
    return count


@inline
def _read_mcus(state: Any, reader: Any, keeps: bool, first: int, run: int) -> tuple[Any, bool]:
    stream, length, tables, blocks, layout, members, count = state
    for mcu in range(first, first + run):
        for member in range(0, 6 * count, 6):
            reader, difference, is_valid = huffman.read_dc(
                stream, reader, tables, simd.item(members, member + 1)
            )
            last_dc = 5 * simd.item(members, member) + _DC
            dc = simd.item(layout, last_dc) + difference
            simd.put(layout, last_dc, dc)
            column = mcu * simd.item(members, member + 5) + simd.item(members, member + 4)
            block = simd.item(members, member + 3) + (column >> 1) * PAIR_SIZE + (column & 1) * 8
            if keeps:
                simd.put(blocks, block, dc)
            table = simd.item(members, member + 2)
            reader, are_valid = huffman.read_ac(stream, reader, tables, table, keeps, blocks, block)
            if not (is_valid and are_valid):
                return reader, False
        if huffman.bits_read(reader) > 8 * length:
            return reader, False
    return reader, True


@routine
def _keep_mcus(state: Any, reader: Any, first: int, run: int) -> tuple[Any, bool]:
    return _read_mcus(state, reader, True, first, run)


@routine
def _skip_mcus(state: Any, reader: Any, run: int) -> tuple[Any, bool]:
    return _read_mcus(state, reader, False, 0, run)


@routine
def _reconstruct_row(
    header: Array, row: int, layout: Array, blocks: Array, steps: Array, planes: Array
) -> None:
    for component in range(header[h.COMPONENTS]):
        down, pairs, pitch = header[h.DOWN + component], layout[component, _PAIRS], layout[component, _PITCH]
        block, quantiser = layout[component, _BLOCKS], component * PAIR_SIZE
        for y in range(down):
            start = layout[component, _PLANE] + (row * down + y) * 8 * pitch
            for pair in range(pairs):
                pixels.reconstruct(blocks, block, steps, quantiser, planes, start + pair * PAIR_WIDTH, pitch)
                block += PAIR_SIZE


@routine
def _write_pixels(
    header: Array, box: Any, mcus: Any, planes: Array, layout: Array, lines: int, target: Array
) -> None:
    top, left, height, width = box
    origin = mcus[0] * 8 * header[h.MOST_DOWN], mcus[1] * 8 * header[h.MOST_ACROSS]
    span = min(header[h.WIDTH], mcus[3] * 8 * header[h.MOST_ACROSS]) - origin[1]
    skipped, line = left - origin[1], span + ROW_SLACK
    luma = _sampling(header, 0, origin, span, layout, planes)
    if header[h.COMPONENTS] == 1:
        for y in range(height):
            start = _full_row(planes, luma, top + y - origin[0], lines)
            if len(target) == height * width:
                for x in range(width):
                    simd.put(target, y * width + x, simd.item(planes, start + skipped + x))
            else:
                pixels.grey_row(planes, start + skipped, width, target, 3 * y * width)
        return
    blue, red = (
        _sampling(header, 1, origin, span, layout, planes),
        _sampling(header, 2, origin, span, layout, planes),
    )
    for y in range(height):
        row = top + y - origin[0]
        luma_row = _full_row(planes, luma, row, lines) + skipped
        blue_row = _full_row(planes, blue, row, lines + line) + skipped
        red_row = _full_row(planes, red, row, lines + 2 * line) + skipped
        pixels.colour_row(planes, luma_row, blue_row, red_row, width, target, 3 * y * width)


@routine
def _sampling(header: Array, component: int, origin: Any, span: int, layout: Array, planes: Array) -> Any:
    """How a component's plane is brought to full size."""
    taller = header[h.MOST_DOWN] // header[h.DOWN + component]
    wider = header[h.MOST_ACROSS] // header[h.ACROSS + component]
    plane, pitch, count = layout[component, _PLANE], layout[component, _PITCH], _ceiling(span, wider)
    last_row = _ceiling(header[h.HEIGHT] - origin[0], taller) - 1
    # libjpeg interpolates only where it doubles, and not in rows of one or two samples.
    interpolates = taller <= 2 and (wider == 1 or (wider == 2 and header[h.WIDTH] > 4))
    return plane, pitch, count, last_row, taller, wider, interpolates


@inline
def _full_row(planes: Array, sampling: Any, row: int, line: int) -> int:
    """The place of a row of full-size samples: in the plane itself, or made at `line`."""
    plane, pitch, count, last_row, taller, wider, interpolates = sampling
    if taller == 1 and wider == 1:
        return plane + row * pitch  # type: ignore[no-any-return]
    if not interpolates:
        pixels.repeat_samples(planes, plane + row // taller * pitch, count, line, wider)
        return line
    near = far = plane + (row >> taller - 1) * pitch
    if taller == 2:
        far = plane + min(last_row, max(0, (row >> 1) + 2 * (row & 1) - 1)) * pitch
    if wider == 1:
        pixels.between_rows(planes, near, far, count, line, 1 + (row & 1))
        return line
    for start in (near, far):
        simd.put(planes, start - 1, simd.item(planes, start))
        simd.put(planes, start + count, simd.item(planes, start + count - 1))
    pixels.double_width(planes, near, far, count, line, (8, 7) if taller == 2 else (4, 8))
    return line

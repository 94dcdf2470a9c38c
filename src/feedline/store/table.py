"""A table: the elements of one whole pass, as blocks in one array of bytes. Any rows can be read from it.

docs/caches.md describes the file that holds one.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedline.core import origins
from feedline.core.chunk import KEY, ORIGIN, Chunk, concatenate, make_tags, scatter
from feedline.core.columns import Column, Dense, Objects
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.node import Positions
from feedline.ops.rows import as_selection
from feedline.store.layouts import Decoder, Integers, Layout

MAGIC, VERSION = b"FEEDLINE", 1
HEAD = struct.Struct("<8sQ")  # magic, version
TAIL = struct.Struct("<QQQ8s")  # where the index starts, where the summary starts, their checksum, magic
BLOCK = np.dtype([(name, "<i8") for name in ("rows", "layout", "slot", "stop")] + [("checksum", "<u8")])


class NotOurs(DataError):
    """The file is something else, so it must not be replaced."""


@dataclass(eq=False)
class Table:
    data: NDArray[np.uint8]  # read-only
    blocks: NDArray[np.void]
    slots: Integers
    layouts: list[Layout]
    plain: bool
    about: dict[str, Any] = field(default_factory=dict)  # whatever its writer wants to know later
    held: list[Any] = field(default_factory=list)  # objects that the bytes refer to
    failed: dict[int, Chunk] = field(default_factory=dict)  # blocks whose rows are all errors
    path: str | None = None
    status: os.stat_result | None = None  # of a finished file
    is_mapped: bool = True

    def __post_init__(self) -> None:
        self.starts = np.concatenate([[0], np.cumsum(self.blocks["rows"])])
        self.count = int(self.starts[-1])
        self._first_slots = self.blocks["slot"].copy()
        # Blocks of one group are read together. Each failed block is a group of its own, below zero.
        self._groups = self.blocks["layout"].copy()
        self._groups[list(self.failed)] = [~block for block in self.failed]
        self._unchecked = np.full(len(self.blocks), self.status is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is not None and os.path.exists(self.path) and self.is_file(os.stat(self.path)):
            return _reopen, (self.path, self.about["id"])
        if self.is_mapped:
            raise TypeError("stored elements whose file has no name, or has lost it, stay in their process")
        fields = self.blocks, self.slots, self.layouts, self.plain, self.about, self.held, self.failed
        return _from_copy, (self.data, *fields)

    def is_file(self, status: os.stat_result) -> bool:
        """Whether that is the file that it was read from, unchanged."""
        own, names = self.status, ("st_ino", "st_size", "st_mtime_ns")
        return own is not None and all(getattr(own, name) == getattr(status, name) for name in names)

    def block_end(self, position: int) -> int:
        return int(self.starts[self.starts.searchsorted(position, "right")])

    def between(self, start: int, stop: int) -> Chunk:
        """Consecutive rows. Within one block, nothing is copied."""
        first, last = (self.starts.searchsorted([start, stop - 1], "right") - 1).tolist()
        blocks = np.arange(first, last + 1)
        self._check(blocks)
        bounds = self.starts[first : last + 2].copy()
        bounds[0], bounds[-1] = start, stop
        rows, counts = bounds[:-1] - self.starts[blocks], (bounds[1:] - bounds[:-1]).tolist()
        groups = self._groups[blocks].tolist()
        cuts = [
            0,
            *[index for index in range(1, len(groups)) if groups[index] != groups[index - 1]],
            len(groups),
        ]
        parts = [
            self._read(blocks[a:b], rows[a:b], counts[a:b], np.arange(bounds[a], bounds[b]))
            for a, b in zip(cuts, cuts[1:])  # noqa: RUF007
        ]
        return concatenate(parts)

    def at(self, positions: Positions) -> Chunk:
        if isinstance(selection := as_selection(positions), slice):
            return self.between(selection.start, selection.stop)
        blocks = self.starts.searchsorted(positions, "right") - 1
        self._check(blocks)
        rows, groups = positions - self.starts[blocks], self._groups[blocks]
        if (groups == groups[0]).all():
            return self._read(blocks, rows, None, positions)
        order = np.argsort(groups, kind="stable")
        places = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        return scatter([self._read(blocks[at], rows[at], None, positions[at]) for at in places], places)

    def _read(self, blocks: Positions, rows: Positions, counts: Sequence[int] | None, at: Positions) -> Chunk:
        if (group := int(self._groups[blocks[0]])) < 0:
            return self.failed[~group].take(at - self.starts[~group])
        decoder = Decoder(self.data, self.slots, self.held, self._first_slots[blocks], rows, counts)
        data, keys, sources, members = [part and decoder.read(part) for part in self.layouts[group]]
        if sources is not None:
            return Chunk(data, make_tags(keys.array, sources.array), members)
        # Origins mean nothing in another process, so errors further down name this file.
        tags = make_tags(keys.array, at + origins.first_record(str(self.path)))
        return Chunk(data, tags, None if members is None else _with_origins(members, tags[:, ORIGIN]))

    def _check(self, blocks: Positions) -> None:
        """Compares each block with its checksum, the first time it is read."""
        if not (unchecked := self._unchecked[blocks]).any():
            return
        for block in np.unique(blocks[unchecked]).tolist():
            start = self.blocks["stop"][block - 1] if block else HEAD.size
            *_, stop, checksum = self.blocks[block].tolist()
            if xxhash.xxh3_64_intdigest(self.data[start:stop].data) != checksum:
                self._lose(block)
            self._unchecked[block] = False

    def _lose(self, block: int) -> None:
        assert self.path is not None
        cause = "the file is damaged: a block does not match its checksum"
        if "fingerprint" in self.about:
            cause += ". The next pass writes the cache again"
            with contextlib.suppress(OSError):
                if self.is_file(os.stat(self.path)):
                    os.unlink(self.path)
        positions = np.arange(self.starts[block], self.starts[block + 1])
        sources = positions + origins.first_record(self.path)
        failures = [Failure(DataError(cause), "reading stored elements", each) for each in sources.tolist()]
        self.failed[block] = Chunk.of_rows(failures, make_tags(positions, sources))
        self._groups[block] = ~block


def _with_origins(keys: Column, sources: NDArray[np.uint64]) -> Column:
    if isinstance(keys, Dense):
        tags = np.empty((*keys.array.shape, 2), np.uint64)
        tags[..., KEY], tags[..., ORIGIN] = keys.array, sources[:, None]
        return Dense(tags)
    return Objects([row if row is None else make_tags(row, own) for row, own in zip(keys.rows(), sources)])


def map_file(file: BinaryIO) -> NDArray[np.uint8]:
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def open_table(path: str) -> Table:
    with open(path, "rb") as file:
        head = file.read(HEAD.size)
        if head[: len(MAGIC)] != MAGIC[: len(head)]:
            raise NotOurs("this is not a file that Feedline wrote", path)
        status = os.fstat(file.fileno())
        if status.st_size < HEAD.size + TAIL.size:
            raise DataError("the file is cut off", path)
        if (version := HEAD.unpack(head)[1]) != VERSION:
            raise DataError(f"the file has format version {version}; this Feedline reads {VERSION}", path)
        data = map_file(file)
    index_at, summary_at, checksum, magic = TAIL.unpack(data[-TAIL.size :].data)
    if magic != MAGIC:
        raise DataError("the file is cut off", path)
    index, summary_bytes = data[index_at:summary_at], data[summary_at : -TAIL.size]
    if footer_checksum(index.data, summary_bytes.data) != checksum:
        raise DataError("the file is damaged: its index does not match its checksum", path)
    summary = json.loads(summary_bytes.tobytes())
    size = summary["blocks"] * BLOCK.itemsize
    blocks, slots = index[:size].view(BLOCK), index[size:].view("<i8")
    return Table(
        data, blocks, slots, summary["layouts"], summary["plain"], summary["about"], [], {}, path, status
    )


def footer_checksum(index: Any, summary: Any) -> int:
    return xxhash.xxh3_64_intdigest(summary, xxhash.xxh3_64_intdigest(index) ^ len(index))


def _reopen(path: str, identity: str) -> Table:
    table = open_table(path)
    if table.about["id"] != identity:
        raise DataError("the file was replaced while it was being read", path)
    return table


def _from_copy(data: NDArray[np.uint8], *fields: Any) -> Table:
    data.setflags(write=False)
    table = Table(data, *fields)
    table.is_mapped = False
    return table

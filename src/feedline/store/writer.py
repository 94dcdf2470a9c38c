"""Turns a stream of chunks into a table."""

from __future__ import annotations

import itertools
import json
import os
from typing import Any

import numpy as np
import xxhash

from feedline.core import tree
from feedline.core.chunk import KEY, ORIGIN, Chunk, concatenate
from feedline.core.columns import Array, Column, Dense, Objects
from feedline.core.node import MOST_ROWS
from feedline.ops.rows import guarded
from feedline.store.layouts import ALIGNMENT, Encoder, Layout
from feedline.store.packing import Packer, Unstorable
from feedline.store.sinks import Draft, Memory, as_bytes
from feedline.store.table import BLOCK, MAGIC, TAIL, Table, footer_checksum

# Small chunks are joined up to the first size, and those for a file are cut down to the second.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 1 << 19, 1 << 22
_MOST_WAITING = 2048  # chunks


class Writer:
    def __init__(self, sink: Memory | Draft, title: str) -> None:
        self.sink, self.title, self.count = sink, title, 0
        self._is_file = isinstance(sink, Draft)
        self._packer = Packer(None if self._is_file else [])
        self._waiting: list[Chunk] = []
        self._waiting_rows = self._waiting_bytes = 0
        self._blocks: list[tuple[int, ...]] = []
        self._slots: list[int] = []
        self._layouts: dict[str, int] = {}
        self._failed: dict[int, Chunk] = {}
        self._checksum = xxhash.xxh3_64()

    def add(self, chunk: Chunk) -> Chunk:
        """Gives the chunk back in a form that can be edited without reaching the table."""
        if chunk.failed:
            self._add_with_failures(chunk)
            return chunk
        self._waiting.append(chunk)
        self._waiting_rows += len(chunk)
        self._waiting_bytes += chunk.nbytes
        self.count += len(chunk)
        is_full = self._waiting_bytes >= _SMALLEST_BLOCK or len(self._waiting) >= _MOST_WAITING
        # The first element is written at once, so that one that cannot be stored is refused at once.
        if is_full or self._waiting_rows >= MOST_ROWS or (self._is_file and not self._blocks):
            self._flush()
            return chunk
        return chunk.with_data(tree.map_leaves(guarded, chunk.data))

    def table(self, about: dict[str, Any]) -> Table:
        """All that was added, for this process only."""
        self._flush()
        sink = self.sink
        return Table(
            sink.contents(),
            np.array(self._blocks, BLOCK),
            np.array(self._slots, np.int64),
            self._layout_list(),
            self._packer.plain,
            about,
            self._packer.held or [],
            self._failed,
            sink.path if isinstance(sink, Draft) else None,
            is_mapped=isinstance(sink, Draft) or sink.spill is not None,
        )

    def commit(self, about: dict[str, Any]) -> Table:
        """Finishes the file, and gives it its name."""
        assert isinstance(self.sink, Draft) and not self._failed
        about = {**about, "id": os.urandom(16).hex()}
        table = self.table(about)
        summary = {
            "blocks": len(table.blocks),
            "layouts": table.layouts,
            "plain": table.plain,
            "about": about,
        }
        index, text = (
            table.blocks.tobytes() + table.slots.astype("<i8").tobytes(),
            json.dumps(summary).encode(),
        )
        index_at = self._put(np.frombuffer(index + text, np.uint8), ALIGNMENT)
        tail = TAIL.pack(index_at, index_at + len(index), footer_checksum(index, text), MAGIC)
        self.sink.write(np.frombuffer(tail, np.uint8))
        table.status = self.sink.commit()
        return table

    def _add_with_failures(self, chunk: Chunk) -> None:
        start = 0
        for failed, rows in itertools.groupby(chunk.failures().tolist()):
            part = chunk.take(slice(start, start := start + len(list(rows))))
            if failed:
                self._flush()
                self._failed[len(self._blocks)] = part
                self._blocks.append((len(part), 0, 0, self.sink.size, 0))
                self.count += len(part)
            else:
                self.add(part)
        self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        # A file's block is checked whole when any row of it is first read. Memory needs no check.
        pieces = -(-self._waiting_bytes // _LARGEST_BLOCK) if self._is_file else 1
        whole = concatenate(self._waiting)
        self._waiting, self._waiting_rows, self._waiting_bytes = [], 0, 0
        rows = -(-len(whole) // pieces)
        try:
            for start in range(0, len(whole), rows):
                self._write_block(
                    (whole if pieces == 1 else whole.take(slice(start, start + rows))).columnar()
                )
        except Unstorable as error:
            raise TypeError(
                f"{self.title} cannot store {error}, since its file holds no pickles. Map it to arrays, "
                "numbers, bytes or text first, or use cache() with no path"
            ) from None

    def _write_block(self, chunk: Chunk) -> None:
        encoder, members = Encoder(self._put, self._packer), chunk.members
        self._checksum.reset()
        layout = [
            encoder.nested(chunk.data),
            encoder.counters(chunk.tags[:, KEY]),
            None if self._is_file else encoder.counters(chunk.tags[:, ORIGIN]),
            None if members is None else encoder.column(_keys_of(members) if self._is_file else members),
        ]
        number = self._layouts.setdefault(json.dumps(layout), len(self._layouts))
        self._blocks.append(
            (len(chunk), number, len(self._slots), self.sink.size, self._checksum.intdigest())
        )
        self._slots += encoder.slots

    def _put(self, array: Array, alignment: int) -> int:
        if gap := -self.sink.size % alignment:
            self._write(np.zeros(gap, np.uint8))
        address = self.sink.size
        self._write(array)
        return address

    def _write(self, array: Array) -> None:
        if self._is_file:
            array = np.frombuffer(as_bytes(array), np.uint8)
            self._checksum.update(array.data)
        self.sink.write(array)

    def _layout_list(self) -> list[Layout]:
        return [json.loads(layout) for layout in self._layouts]


def _keys_of(members: Column) -> Column:
    if isinstance(members, Dense):
        return Dense(members.array[..., KEY])
    return Objects([tags if tags is None else tags[:, KEY] for tags in members.rows()])

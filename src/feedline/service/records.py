"""The workers' half of reading files: they turn pointers into the records that those point at.

A pointer is an element `(holder, [a, b])`. In a `File` it stands for the bytes from a to b, in a `Piece` for
its row a, and in a `WholeFile` for all of it, with the label a.
"""

from __future__ import annotations

import functools
import itertools
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from feedline.core import tree
from feedline.core.chunk import ORIGIN, Chunk, Tags, scatter
from feedline.core.columns import Array, Dense, Objects
from feedline.core.counters import Meter
from feedline.core.failure import Failure
from feedline.core.node import Notes, Place, Transform, node_class
from feedline.core.options import Options
from feedline.io.files import file_size
from feedline.io.stretches import read_whole
from feedline.ops.rows import guarded
from feedline.runtime.cursor import NodeCursor
from feedline.runtime.pickling import Pickled, dump, load
from feedline.runtime.session import Session
from feedline.service.errors import ServiceError
from feedline.service.worker import Recent, for_ray
from feedline.sources.catalogue import FileIndex
from feedline.sources.files import FileSource, chunk_of, with_errors
from feedline.sources.indexed import SpanSource


@dataclass(slots=True, eq=False)
class Format:
    """How the files of one source are read in one pass."""

    source: FileSource  # with no paths, of which there may be very many
    title: str
    ticket: str

    def __str__(self) -> str:
        return self.title

    def on(self, paths: Sequence[str]) -> Any:
        source = self.source.changed(paths=tuple(paths), notes=Notes())
        return (
            source.changed(this_pass=_passes.get(self.ticket, Notes))
            if hasattr(source, "this_pass")
            else source
        )


@dataclass(slots=True, eq=False)
class File:
    form: Format
    path: str
    size: int  # as the trainer sees it

    def check(self) -> None:
        _check_visible(self.path, self.size)


@dataclass(slots=True, eq=False)
class WholeFile:
    form: Format
    path: str


@dataclass(slots=True, eq=False)
class Piece:
    """Records that one worker has read ahead from a file that has to be read in order."""

    file: File
    place: Place
    count: int
    stored: Any = field(default=None)  # Ray's reference to them. It travels apart, since Ray has to see it.

    @property
    def key(self) -> tuple[str, str, int, int]:
        return self.file.form.ticket, self.file.path, self.place[0], self.count

    def __reduce__(self) -> tuple[Any, ...]:
        return Piece, (self.file, self.place, self.count)


_HOLDERS = frozenset({File, WholeFile, Piece})
_passes: Recent[Notes] = Recent(256)
_readers: Recent[NodeCursor] = Recent(64, NodeCursor.close)
# The pieces that the call in progress needs, as far as Ray could deliver them.
delivered: dict[Any, Pickled] = {}
_loaded: Recent[Chunk] = Recent(8)


def pointers(holders: list[Any], pairs: Array) -> tuple[Objects, Dense]:
    return Objects(holders), Dense(pairs)


def holders_in(chunk: Chunk) -> set[Any]:
    data = chunk.data
    if isinstance(data, Objects):
        holders = [row[0] for row in data.values if _is_pointer(row)]
    else:
        holders = data[0].values if type(data) is tuple and data and isinstance(data[0], Objects) else []
    return {holder for holder in holders if type(holder) in _HOLDERS}


@node_class
class ReadRecords(Transform):
    """Elements that are no pointers, such as errors, pass as they are."""

    title: str
    gives_plain: bool = True

    keeps_rows = True

    def label(self) -> str:
        return f"read {self.title}"

    @property
    def skippable(self) -> bool:
        return True

    @cached_property
    def plain(self) -> bool:
        return self.gives_plain

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        data = chunk.columnar().data
        if (
            type(data) is tuple
            and data
            and isinstance(data[0], Objects)
            and set(map(type, data[0].values)) <= _HOLDERS
        ):
            return _read(data[0].values, data[1].array, chunk.tags).with_mark(chunk.mark)
        is_pointer = np.array([_is_pointer(row) for row in chunk.rows()])
        if not is_pointer.any():
            return chunk
        places = [np.flatnonzero(is_pointer), np.flatnonzero(~is_pointer)]
        return scatter([self.apply(chunk.take(places[0]), turn), chunk.take(places[1])], places)


def _is_pointer(row: Any) -> bool:
    return type(row) is tuple and len(row) == 2 and type(row[0]) in _HOLDERS


def _read(holders: list[Any], pairs: Array, tags: Tags) -> Chunk:
    numbers = dict(zip(dict.fromkeys(holders), itertools.count()))
    distinct, held_by = list(numbers), np.fromiter(map(numbers.__getitem__, holders), np.int64, len(holders))
    # All files of a format are read in one call, and each piece by itself.
    groups: dict[Any, int] = {}
    group_of = np.array([groups.setdefault(h if type(h) is Piece else h.form, len(groups)) for h in distinct])
    order = np.lexsort((pairs[:, 0], held_by, group_of[held_by]))
    places = np.split(order, np.flatnonzero(np.diff(group_of[held_by[order]])) + 1)
    parts = []
    for rows in places:
        used, files = np.unique(held_by[rows], return_inverse=True)
        own = [distinct[number] for number in used.tolist()]
        read = {File: _read_spans, WholeFile: _read_whole, Piece: _read_rows}[type(own[0])]
        parts.append(read(own, files, pairs[rows], tags[rows]))
    return scatter(parts, places)


def _read_spans(own: list[Any], files: Array, pairs: Array, tags: Tags) -> Chunk:
    for file in own:
        file.check()
    source: SpanSource = own[0].form.on([file.path for file in own])
    return chunk_of(source.read_spans(files, pairs[:, 0], pairs[:, 1]), tags, own[0].form)


def _read_whole(own: list[Any], files: Array, pairs: Array, tags: Tags) -> Chunk:
    contents, errors = read_whole([own[number].path for number in files.tolist()])
    return with_errors(Chunk((contents, Dense(pairs[:, 0].copy())), tags), errors, own[0].form)


def _read_rows(own: list[Any], files: Array, pairs: Array, tags: Tags) -> Chunk:
    piece: Piece = own[0]
    taken = _loaded.get(piece.key, lambda: _records_of(piece)).take(pairs[:, 0].copy())
    if not taken.failed:
        return Chunk(tree.map_leaves(guarded, taken.data), tags)
    chunk = Chunk(taken.data, tags, None, True)
    return chunk.with_rows(list(_as_the_trainer_numbers(chunk, piece.file.form.title)))


def _as_the_trainer_numbers(chunk: Chunk, title: str) -> Iterator[Any]:
    for row, origin in zip(chunk.rows(), chunk.tags[:, ORIGIN].tolist()):
        yield replace(row, stage=title, origin=origin) if type(row) is Failure else row


def _records_of(piece: Piece) -> Chunk:
    if piece.key in delivered:
        return cast(Chunk, load(delivered[piece.key]))
    # The machine that had read it is gone, or does not answer.
    chunk, _ = _read_on(piece.file, piece.place, piece.count)
    if chunk is None or len(chunk) != piece.count:
        raise ServiceError(f"{piece.file.path} gave other records when {socket.gethostname()} read it again")
    return chunk


def _read_on(file: File, place: Place, count: int | None) -> tuple[Chunk | None, Place]:
    """With the reader that stands at `place`, or a new one that skips ahead to there."""
    file.check()
    key = file.form.ticket, file.path
    reader = _readers.take((key, place[0]))
    if reader is None:
        reader = NodeCursor(Session(Options(), Meter()), file.form.on([file.path]).one_file(file.path), place)
    chunk = reader.pull() if count is None else reader.gather(count)
    if chunk is not None:
        _readers.put((key, reader.position), reader)
    return chunk, reader.place()


def read_piece(file: Pickled, place: Place) -> tuple[int, Place, Any]:
    """How many records come next, where they end, and a reference to them. They stay on this machine."""
    import ray

    chunk, following = _read_on(load(file), place, None)
    return (
        len(chunk or ()),
        following,
        None if chunk is None else ray.put(for_ray(dump(chunk, from_worker=True))),
    )


def index_file(pickled: Pickled) -> FileIndex:
    file: File = load(pickled)
    file.check()
    return cast(FileIndex, file.form.on([file.path]).index(file.path))


@functools.lru_cache(maxsize=1 << 16)
def _check_visible(path: str, size: int) -> None:
    try:
        found = file_size(path)
    except OSError as error:
        raise unseen_file(path, socket.gethostname(), error) from None
    if found != size:
        raise unseen_file(
            path, socket.gethostname(), f"it has {found:,} bytes there, and {size:,} on the trainer"
        )


def unseen_file(path: str, host: str, cause: object) -> ServiceError:
    return ServiceError(
        f"a worker on {host} cannot see {path} as the trainer does ({cause}). Workers read the data "
        "themselves: put it on storage that all machines have under the same path, or give URLs."
    )

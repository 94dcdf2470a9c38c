"""What all sources that read files share: names, order, read-ahead, errors in place, and resuming."""

from __future__ import annotations

import itertools
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from feedline.core import origins, tree, witness
from feedline.core.arguments import in_fixed_order, tunable
from feedline.core.chunk import KEY, ORIGIN, Chunk, Tags, concatenate, join_data, make_tags, source_tags
from feedline.core.columns import Column, Objects, Ragged
from feedline.core.dice import Dice
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.node import START, Calling, Cursor, Node, Notes, Pipeline, Resume, Run, node_class
from feedline.core.options import AUTOTUNE, Options
from feedline.io import window
from feedline.io.files import (
    expand,
    expand_braces,
    file_size,
    is_url,
    map_over_files,
    open_file,
    regular_size,
)
from feedline.ops.interleave import Interleave
from feedline.ops.rows import Rows

FILES_AHEAD = 4
# Each file on a server starts with a wait, so where they are small, as many are open as hold so many bytes.
_MOST_URLS_AHEAD, _BYTES_AHEAD = 32, 1 << 27
# In bytes for each column, since a chunk's fixed cost is paid for each.
JOINED_FILE_BYTES, JOINED_BYTES = 1 << 17, 1 << 20
_MOST_COLUMNS_COUNTED = 16
_FIRST_JOINED_FILES, _MOST_JOINED_FILES = 16, 1024
_CHEAP_TO_READ = 1 << 20  # bytes on disk
_SAMPLED_FILES, _SAMPLED_BYTES = 16, 4096
_MEASURED_FILES, _MEASURED_URLS = 20_000, 4096


class Block(NamedTuple):
    """Records that are read or decoded together."""

    data: tree.Tree  # nested columns
    size: int
    offset: Any = None  # a JSON value from which `read` gives this block again
    errors: Mapping[int, Exception] = {}  # by row, for single bad records


class SmallFiles(NamedTuple):
    """All records of some consecutive files."""

    blocks: Iterable[Block]
    counts: list[int]  # of records in each file


@node_class
class FileSource(Node):
    """The records of some files, one file after another. A format only has to say how to `read` one."""

    paths: tuple[str, ...]
    read_ahead: bool = False

    resume = Resume.MARK

    def read(self, path: str, offset: Any) -> Iterator[Block]:
        """The file's records, from its start if `offset` is None. An exception loses the rest."""
        raise NotImplementedError

    @property
    def has_origins(self) -> bool:
        return True

    @property
    def files(self) -> tuple[str, ...]:
        return self.paths

    @property
    def waits_on_io(self) -> bool:
        return bool(self.paths) and is_url(self.paths[0])

    @cached_property
    def file_numbers(self) -> dict[str, int]:
        return {path: number for number, path in enumerate(self.paths)}

    def label(self) -> str:
        files = repr(self.paths[0]) if len(self.paths) == 1 else f"{len(self.paths)} files"
        return f"{self.name}({files})"

    def identity(self) -> str:
        return f"{self.name}({self.arguments()}) of {describe_files(self.paths)}"

    def bound(self, options: Options) -> Node:
        remote = len(self.paths) > 1 and is_url(self.paths[0])
        return self.changed(read_ahead=(self.read_ahead or remote) and not options.debug)

    def one_file(self, path: str) -> Node:
        return _File(self, path, site=self.site, notes=self.notes)

    def stream(self, run: Run) -> Iterator[Chunk]:
        number, place = run.mark or (0, START)
        position, following, are_small = run.start, number, False
        ahead, largest, reach = FILES_AHEAD, 1, _FIRST_JOINED_FILES
        opened: deque[Cursor] = deque()
        while number < len(self.paths):
            if are_small and (small := self.read_small(range(number, number + reach), run.want)):
                joined = self._chunk_of_small(small, number, position)
                yield joined.with_mark((number, START))
                position += len(joined)
                number = following = number + len(small.counts)
                # What is read beyond the file at which it stops is read in vain.
                reach = min(2 * len(small.counts), _MOST_JOINED_FILES)
                continue
            reach = 1 if are_small else reach
            while following < min(len(self.paths), number + (ahead if self.read_ahead else 1)):
                file = self.one_file(self.paths[following])
                opened.append(run.open_ahead(file, place) if self.read_ahead else run.open(file, place))
                following, place = following + 1, START
            source, first, size, is_small = opened.popleft(), position, 0, True
            while (chunk := source.pull(want=None if self.read_ahead else run.want)) is not None:
                # A file of several blocks would be read twice.
                is_small = position == first and chunk.nbytes < JOINED_FILE_BYTES * _width(chunk.data)
                chunk.tags[:, KEY] = np.arange(position, position + len(chunk))
                position, size = position + len(chunk), size + chunk.nbytes
                yield chunk.with_mark((number, (source.position - len(chunk), chunk.mark)))
            source.close()
            number, are_small = number + 1, not self.read_ahead and is_small
            if self.waits_on_io:
                largest = max(largest, size)
                # The next files may turn out to be large, and then each holds up to half of those bytes.
                most = min(_BYTES_AHEAD // largest, run.memory_budget // _BYTES_AHEAD, _MOST_URLS_AHEAD)
                ahead = max(FILES_AHEAD, min(most, ahead + 1))

    def read_small(self, numbers: range, wanted: int) -> SmallFiles | None:
        """The first of these files, since a cursor and a chunk for each would cost more than reading it.

        It may stop at any file, and has to at one that is large or cannot be read to its end. `wanted`
        counts records.
        """
        blocks: list[Block] = []
        size = 0
        paths = self.paths[numbers.start : numbers.stop]
        for block in leading_pieces(paths, lambda path: self.read(path, None)):
            if block.errors:
                break
            blocks.append(block)
            wanted, size = wanted - block.size, size + _memory_of(block)
            if wanted <= 0 or size >= JOINED_BYTES * _width(block.data):
                break
        if not blocks:
            return None
        counts = [block.size for block in blocks]
        return SmallFiles([Block(join_data([block.data for block in blocks], counts), sum(counts))], counts)

    def _chunk_of_small(self, files: SmallFiles, first: int, position: int) -> Chunk:
        counts = np.array(files.counts)
        starts = np.array([origins.first_record(path) for path in self.paths[first : first + len(counts)]])
        records = np.arange(counts.sum())
        tags = make_tags(position + records, records + np.repeat(starts - (counts.cumsum() - counts), counts))
        return chunk_of(files.blocks, tags, self)


@node_class
class _File(Node):
    source: FileSource
    path: str

    resume = Resume.MARK

    def label(self) -> str:
        return f"each file of {self.source.name}"

    def stream(self, run: Run) -> Iterator[Chunk]:
        record, origin = run.start, origins.first_record(self.path)
        try:
            for block in window.sized_for(lambda: run.want, self.source.read(self.path, run.mark)):
                chunk = Chunk(block.data, source_tags(record, block.size, origin + record), mark=block.offset)
                record += block.size
                yield with_errors(chunk, block.errors, self.source)
        except (DataError, OSError) as error:
            yield Chunk.of_failure(Failure(error, str(self.source), origin + record, lost_tail=True))


def leading_pieces[Piece](paths: Sequence[str], read: Callable[[str], Iterator[Piece]]) -> Iterator[Piece]:
    """The first files, for as long as each is small and `read` gives it in one piece."""
    for path in paths:
        try:
            # A file that turns out to be of no use here is read again, which a pipe cannot be.
            if (on_disk := regular_size(path)) is None or on_disk >= _CHEAP_TO_READ:
                return
            [piece] = itertools.islice(read(path), 2)
        except (ValueError, OSError):  # its own cursor will find out why
            return
        yield piece


def counted_width(columns: int) -> int:
    return min(max(1, columns), _MOST_COLUMNS_COUNTED)


def _width(data: tree.Tree) -> int:
    return counted_width(len(tree.leaves(data)))


def _memory_of(block: Block) -> int:
    """A ragged column's `nbytes` takes longer than a small file does."""
    return sum([c.values.nbytes if isinstance(c, Ragged) else c.nbytes for c in tree.leaves(block.data)])


def with_errors(chunk: Chunk, errors: Mapping[int, Exception], source: Node) -> Chunk:
    if not errors:
        return chunk
    rows = list(chunk.rows())
    for row, error in errors.items():
        rows[row] = Failure(error, str(source), int(chunk.tags[row, ORIGIN]))
    return chunk.with_rows(rows)


def chunk_of(blocks: Iterable[Block], tags: Tags, source: Node) -> Chunk:
    chunks, done = [], 0
    for block in blocks:
        chunks.append(with_errors(Chunk(block.data, tags[done : done + block.size]), block.errors, source))
        done += block.size
    return concatenate(chunks)


class _Expanded(tuple[str, ...]):
    """Names of files that are known to exist."""


def file_names(files: Any) -> tuple[str, ...]:
    """A name or a glob, or a list of them, as file names. Each glob's matches are sorted."""
    if isinstance(files, _Expanded):
        return files
    given = [files] if isinstance(files, str | bytes | os.PathLike) else in_fixed_order(files)
    patterns = [each for pattern in given for each in expand_braces(os.fsdecode(pattern))]
    if not patterns:
        raise ValueError("the list of files is empty")
    witness.saw_files(patterns)  # a cache below has to notice a new match
    matches = map_over_files(expand, patterns)
    return _Expanded(name for names in matches for name in names)


def listed_names(names: Node) -> list[str]:
    """The list that a dataset of names picks from, if it only picks or reorders."""
    while len(names.inputs) == 1 and not isinstance(names, Calling):
        names = names.inputs[0]
    rows = names.data.rows() if isinstance(names, Rows) and isinstance(names.data, Column) else []
    return [os.fsdecode(row) for row in rows if isinstance(row, str | bytes | os.PathLike)]


def over_files(files: Any, source: FileSource, parallel_reads: int | None) -> Node:
    """`source` on these files, which may be a dataset of names, `parallel_reads` of them interleaved."""
    parallel_reads = tunable("num_parallel_reads", parallel_reads)
    if isinstance(files, Pipeline):
        names = files._node
        # Each file on a server starts with a wait, which opening the next ones early hides.
        if parallel_reads is None and names.pure and any(map(is_url, listed_names(names)[:1])):
            parallel_reads = AUTOTUNE
    else:
        paths = file_names(files)
        if parallel_reads in (None, 1, AUTOTUNE):
            return source.changed(paths=tuple(paths), read_ahead=parallel_reads == AUTOTUNE)
        names = FileNames(Objects(list(paths)), len(paths), "list_files")
    cycle = 1 if parallel_reads in (None, AUTOTUNE) else parallel_reads
    dice = Dice("interleave", decides_order=False, own_seed=0)
    return ReadFiles(names, _OneFile(source), cycle or 1, 1, parallel_reads, deterministic=True, dice=dice)


class _OneFile:
    def __init__(self, source: FileSource) -> None:
        self.source = source
        self.__name__ = source.name

    def __call__(self, name: Any) -> Node:
        return self.source.changed(paths=(os.fsdecode(name),), notes=Notes())


@node_class
class ReadFiles(Interleave):
    built_in = True

    @property
    def source(self) -> FileSource:
        """The format, with no paths."""
        return cast(_OneFile, self.function).source

    @property
    def has_origins(self) -> bool:
        return True

    def why_not_indexable(self) -> str:
        return "reads a dataset of names or interleaves its files; with only a glob or a list, it would not"


@node_class
class FileNames(Rows):
    def identity(self) -> str:
        return f"{self.title} of {describe_files(self.data.values)}"


def describe_files(paths: Sequence[str]) -> str:
    """Files by name, size and sampled content, so that a copy in another folder is the same data."""
    names = "/".join(os.path.basename(path).partition("?")[0] for path in paths)
    # Asking for the size of each of very many files would take longer than a checkpoint may.
    measured = len(paths) <= (_MEASURED_URLS if is_url(paths[0]) else _MEASURED_FILES)
    sizes = list(map_over_files(file_size, paths)) if measured else []
    samples = map_over_files(_sample, some_of(paths))
    digest = zlib.crc32(os.fsencode(f"{names}{sizes}{list(samples)}"))
    return f"{len(paths)} files with contents {digest:08x}"


def some_of(paths: Sequence[str]) -> Sequence[str]:
    return paths[:: max(1, len(paths) // _SAMPLED_FILES)]


def _sample(path: str) -> tuple[int, int]:
    with open_file(path) as file:
        size, digest = file.seek(0, os.SEEK_END), 0
        for start in (0, size // 2, max(0, size - _SAMPLED_BYTES)):
            file.seek(start)
            digest = zlib.crc32(file.read(_SAMPLED_BYTES), digest)
    return size, digest

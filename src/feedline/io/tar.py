"""Reads tar archives of samples, as WebDataset lays them out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.compression import Declared, open_contents
from feedline.io.window import LARGEST_RECORD, Cut, Spans, Window


def read_samples(path: str, offset: int, compression: Declared) -> Iterator[Spans]:
    """The stretch of the archive that each sample takes, headers included."""
    from feedline.kernels.cpu import tar

    name_room, key_room = np.empty((2, tar.LONGEST_NAME), np.uint8)
    with open_contents(path, compression) as stream:
        window, needed = Window(stream), 0
        window.go_to(offset)
        while True:
            window.fill(2 * needed)
            data = window.data
            starts, stops = np.empty((2, len(data) // tar.BLOCK + 1), np.int64)
            count, end, follows, reach = tar.find_samples(data, name_room, key_room, starts, stops)
            if given := window.portion(stops[:count]):
                yield Spans(Bytes(data, starts[:given], stops[:given]), window.offset)
            if given < count:
                window.go_to(window.offset + int(starts[given]))
                needed = 0
                continue
            at_start, needed = window.offset == 0 and reach <= tar.BLOCK, reach - end
            if follows == tar.BAD and at_start:
                raise DataError(f"not a tar file: it starts with {data[:12].tobytes()!r}")
            if follows == tar.BAD:
                where = window.offset + reach
                raise DataError(f"the header at byte {where:,} is damaged, so the rest of the file is lost")
            if needed > LARGEST_RECORD:
                raise DataError("the sample is larger than the limit of 2 GiB")
            if window.failure:
                raise window.failure
            if window.ended and follows == tar.ZEROS:
                return
            if window.ended:
                raise DataError(
                    f"{'not a tar file, or ' if at_start else ''}the file is cut off: it has no end mark"
                )
            window.go_to(window.offset + end)


def cut_whole(contents: NDArray[np.uint8]) -> Cut | None:
    from feedline.kernels.cpu import tar

    names = np.empty((2, tar.LONGEST_NAME), np.uint8)
    edges = np.empty((2, len(contents) // tar.BLOCK + 1), np.int64)
    count, _, follows, _ = tar.find_samples(contents, names[0], names[1], edges[0], edges[1])
    return (edges[0, :count], edges[1, :count]) if follows == tar.ZEROS else None


class Samples(NamedTuple):
    keys: list[str]
    counts: NDArray[np.int64]  # of files in each
    # For each file. A link has a negative length.
    extensions: list[str]
    contents: Bytes


def unpack(spans: Bytes) -> Samples:
    from feedline.kernels.cpu import tar

    size = int(spans.lengths.sum())
    # Only the pages that are written to cost anything.
    keys, extensions = np.empty(size, np.uint8), np.empty(size, np.uint8)
    counts, stretches = np.empty(len(spans), np.int64), np.empty((2, size // tar.BLOCK), np.int64)
    name_room = np.empty(tar.LONGEST_NAME, np.uint8)
    files, key_end, extension_end = tar.list_files(
        spans.values, spans.starts, spans.stops, name_room, keys, extensions, counts, stretches
    )
    return Samples(
        _text(keys[:key_end]).split("\0")[:-1],
        counts,
        _text(extensions[:extension_end]).lower().split("\0")[:-1],
        Bytes(spans.values, *stretches[:, :files].copy()),
    )


def _text(names: NDArray[np.uint8]) -> str:
    return str(names.data, "utf-8", "surrogateescape")

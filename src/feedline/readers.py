"""Datasets that read files.

`filenames` is a name, a glob (whose matches are sorted), a `Path`, an fsspec URL, a list of any of these,
or a dataset of names. `num_parallel_reads=n` interleaves n files as tf.data does; `fl.AUTOTUNE` keeps the
files in order and only reads ahead. Compression is told from each file's content.
"""

from __future__ import annotations

from typing import Any

from feedline.core.arguments import optional_number, tunable, whole_number
from feedline.dataset import Dataset
from feedline.io.compression import declared
from feedline.io.fixed import Layout
from feedline.io.lines import Dialect, encoding_named
from feedline.io.window import LARGEST_RECORD
from feedline.sources.files import FileSource, over_files
from feedline.sources.fixed import FixedLengthRecords
from feedline.sources.text import TextLines
from feedline.sources.tfrecord import TFRecords


class _FileDataset(Dataset):
    def __init__(self, filenames: Any, source: FileSource, num_parallel_reads: int | None) -> None:
        super().__init__(over_files(filenames, source, tunable("num_parallel_reads", num_parallel_reads)))


class TFRecordDataset(_FileDataset):
    """The records of TFRecord files, as bytes, with both checksums verified.

    `compression_type`, `buffer_size` and `name` are accepted for tf.data's sake, and change nothing.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        declared(compression_type)
        super().__init__(filenames, TFRecords(()), num_parallel_reads)


class TextLineDataset(_FileDataset):
    """The lines of text files, without their ends: bytes, or with an `encoding`, str.

    `compression_type` overrides what the content suggests; "" means none.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        encoding: str | None = None,
    ) -> None:
        source = TextLines(
            (),
            compression=declared(compression_type),
            dialect=Dialect(encoding_named(encoding or "utf-8")),
            gives_text=encoding is not None,
        )
        super().__init__(filenames, source, num_parallel_reads)


class FixedLengthRecordDataset(_FileDataset):
    """Records of `record_bytes` each, as bytes, between each file's header and footer.

    `compression_type` overrides what the content suggests; "" means none.
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        layout = Layout(
            whole_number("record_bytes", record_bytes, 1),
            optional_number("header_bytes", header_bytes, 0) or 0,
            optional_number("footer_bytes", footer_bytes, 0) or 0,
        )
        if layout.record > LARGEST_RECORD:
            raise ValueError(f"record_bytes is {layout.record:,}, and the limit is 2 GiB")
        source = FixedLengthRecords((), compression=declared(compression_type), layout=layout)
        super().__init__(filenames, source, num_parallel_reads)

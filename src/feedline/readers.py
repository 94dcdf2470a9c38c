"""Datasets that read files.

`filenames` is a name, a glob (whose matches are sorted), a pattern with braces, a `Path`, an fsspec URL, a
list of any of these, or a dataset of names.
`num_parallel_reads=n` interleaves n files as tf.data does; `fl.AUTOTUNE` keeps the
files in order and only reads ahead. Compression is told from each file's content.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from feedline.core.arguments import in_fixed_order, optional_number, whole_number
from feedline.dataset import Dataset
from feedline.io.compression import declared
from feedline.io.fixed import Layout
from feedline.io.lines import Dialect, encoding_named
from feedline.io.window import LARGEST_RECORD
from feedline.sources.files import file_names, listed_names, over_files
from feedline.sources.fixed import FixedLengthRecords
from feedline.sources.folder import image_files
from feedline.sources.tar import TarSamples
from feedline.sources.text import TextLines
from feedline.sources.tfrecord import TFRecords


class TFRecordDataset(Dataset):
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
        super().__init__(over_files(filenames, TFRecords(()), num_parallel_reads))


class TextLineDataset(Dataset):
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
        super().__init__(over_files(filenames, source, num_parallel_reads))


class FixedLengthRecordDataset(Dataset):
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
        super().__init__(over_files(filenames, source, num_parallel_reads))


class ImageFolderDataset(Dataset):
    """(encoded bytes, label) for each image under `root/<class>/`, at any depth.

    Labels number the sorted folder names, which are kept as `.classes`. Pass one split's as `classes=` to
    another, so that they agree even if a folder is missing. Hidden files, and files with none of the
    `extensions` (by default, those of pictures), are left out.
    """

    classes: list[str]

    def __init__(
        self,
        root: str | os.PathLike[str],
        classes: Sequence[str] | None = None,
        extensions: Sequence[str] | None = None,
    ) -> None:
        for name, value in (("classes", classes), ("extensions", extensions)):
            if isinstance(value, str):
                raise TypeError(f"{name} must be a list of names, not one str")
        source, self.classes = image_files(os.path.expanduser(os.fsdecode(root)), classes, extensions)
        super().__init__(source)


class TarDataset(Dataset):
    """A dict for each sample of WebDataset shards: `__key__`, `__url__`, and bytes by extension."""

    def __init__(self, filenames: Any, *, num_parallel_reads: int | None = None) -> None:
        super().__init__(over_files(filenames, TarSamples(()), num_parallel_reads))


class ParquetDataset(Dataset):
    """A dict for each row of Parquet files.

    columns: the ones to read, in this order. Default: all.
    dtypes: by column, a NumPy type, `str`, `bytes` or `object`. Default: as the first file has it.
    defaults: by column, the value for its gaps.
    """

    def __init__(
        self,
        filenames: Any,
        columns: Sequence[str] | None = None,
        *,
        dtypes: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        num_parallel_reads: int | None = None,
    ) -> None:
        from feedline.io import parquet, tables
        from feedline.sources.parquet import ParquetRows

        filenames, first = _with_first_files(filenames)
        fields = parquet.settle(first, tables.Choices.of(columns, dtypes, defaults))
        source = ParquetRows((), fields=fields, takes_all=columns is None)
        super().__init__(over_files(filenames, source, num_parallel_reads))


class CsvDataset(Dataset):
    """A dict for each row of CSV files. `columns`, `dtypes` and `defaults` are as for `ParquetDataset`.

    delimiter: default: a comma, semicolon, tab or bar, whichever the first file uses.
    names: the columns' names, for files with no header.
    skip_rows: rows before the header, or with `names` before the data; blank ones do not count. Default:
        the title, if there evidently is one.
    na_values: marks of a gap, beside the usual ones such as an empty cell and "NA".
    decimal: "." or ",". Default: a point, unless a file with semicolons evidently has commas.
    quote: None if quotes mean nothing.
    """

    def __init__(
        self,
        filenames: Any,
        columns: Sequence[str] | None = None,
        *,
        dtypes: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        names: Sequence[str] | None = None,
        skip_rows: int | None = None,
        na_values: Sequence[str] = (),
        decimal: str | None = None,
        quote: str | None = '"',
        encoding: str = "utf-8",
        num_parallel_reads: int | None = None,
    ) -> None:
        from feedline.io import csv, tables
        from feedline.sources.tables import CsvRows, ParseCsv

        for name, mark in (("delimiter", delimiter), ("decimal", decimal), ("quote", quote)):
            if mark is not None and not (len(mark) == 1 and mark.isascii() and mark not in "\0\r\n"):
                raise ValueError(f"{name} must be one ASCII character, not {mark!r}")
        if isinstance(names, set | frozenset):
            raise TypeError("names must be a list in the order of the columns, not a set")
        filenames, first = _with_first_files(filenames)
        form = csv.CsvFormat(
            Dialect(encoding_named(encoding), True, delimiter, quote),
            None if names is None else tuple(names),
            optional_number("skip_rows", skip_rows, 0),
            (na_values,) if isinstance(na_values, str) else tuple(map(str, in_fixed_order(na_values))),
            decimal,
        ).settled(first, tables.Choices.of(columns, dtypes, defaults))
        rows = over_files(filenames, CsvRows((), dialect=form.dialect, form=form), num_parallel_reads)
        super().__init__(ParseCsv(rows, form))


class JsonlDataset(Dataset):
    """A dict for each line of JSON. `columns`, `dtypes` and `defaults` are as for `ParquetDataset`."""

    def __init__(
        self,
        filenames: Any,
        columns: Sequence[str] | None = None,
        *,
        dtypes: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
        num_parallel_reads: int | None = None,
    ) -> None:
        from feedline.io import jsonl, tables
        from feedline.sources.tables import JsonLines, ParseJson

        filenames, first = _with_first_files(filenames)
        dialect = Dialect(encoding_named(encoding), is_table=True)
        form = jsonl.settle(first, dialect, tables.Choices.of(columns, dtypes, defaults))
        super().__init__(
            ParseJson(over_files(filenames, JsonLines((), dialect=dialect), num_parallel_reads), form)
        )


def _with_first_files(filenames: Any) -> tuple[Any, Sequence[str]]:
    """`filenames` with its globs expanded, and the files that settle the types, whatever a shuffle does."""
    if not isinstance(filenames, Dataset):
        names = file_names(filenames)
        return names, names
    listed = listed_names(filenames._node)
    return filenames, listed or [os.fsdecode(name) for name in filenames.take(1)]

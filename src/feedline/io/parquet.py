"""Reads Parquet files through Arrow, in batches of bounded size."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet

from feedline.core.errors import DataError
from feedline.io import tables
from feedline.io.files import is_outage, is_url, open_file
from feedline.io.tables import Choices, Field

_BATCH_BYTES = 1 << 22
_READ_BYTES = 1 << 18
_WORTH_THREADS = 1 << 20  # bytes in a row group


@contextlib.contextmanager
def open_parquet(
    path: str, fields: Sequence[Field] = (), groups: slice = slice(0), dictionaries: bool = False
) -> Iterator[Any]:
    """Whatever Arrow finds wrong with the data while the file is open becomes a DataError.

    A server is asked ahead for these `fields` of these row `groups`. With `dictionaries`, repeated text
    stays encoded, which is quicker to convert and slower to join.
    """
    with open_file(path) if is_url(path) else pa.OSFile(path) as source:
        try:
            repeated = {field.name for field in fields if dictionaries and field.type == tables.REPEATED_TEXT}
            metadata: Any = pyarrow.parquet.read_metadata(source) if repeated or is_url(path) else None
            if is_url(path):
                names = [field.name for field in fields]
                row_groups = map(metadata.row_group, range(metadata.num_row_groups)[groups])
                cast(Any, source).expect(
                    _stretch(chunk) for each in row_groups for chunk in _chunks(each, names)
                )
            yield pyarrow.parquet.ParquetFile(
                source,
                metadata=metadata,
                read_dictionary=_as_dictionaries(metadata, repeated) if repeated else None,
                # A server is asked for a whole column of a row group at once.
                buffer_size=0 if is_url(path) else _READ_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError) as error:
            if is_outage(error):
                raise
            raise DataError(f"the Parquet file cannot be read: {str(error).strip()}") from None


def _chunks(row_group: Any, names: Sequence[str]) -> list[Any]:
    """What the file says about the data of these columns."""
    wanted = set(names)
    return [
        chunk
        for chunk in map(row_group.column, range(row_group.num_columns))
        if chunk.path_in_schema in wanted or chunk.path_in_schema.partition(".")[0] in wanted
    ]


def _stretch(chunk: Any) -> tuple[int, int]:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _as_dictionaries(metadata: Any, repeated: set[str]) -> list[int]:
    """The columns of repeated text, except those in the delta encodings, which Arrow cannot read so."""
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    return [
        at
        for at in range(metadata.num_columns)
        if metadata.schema.column(at).path in repeated
        and not any("DELTA" in encoding for group in groups for encoding in group.column(at).encodings)
    ]


def read_group(file: Any, group: int, names: Sequence[str], threads: bool = False) -> Iterator[Any]:
    """One row group, as Arrow batches. With `threads`, Arrow decodes the columns side by side."""
    about = file.metadata.row_group(group)
    wanted = set(names)
    # Encoded values may be far smaller than decoded ones, but those take at least some bytes each.
    size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in _chunks(about, names))
    rows = min(max(1, _BATCH_BYTES * about.num_rows // max(1, size)), 1 << 16)
    rows = 1 << rows.bit_length() - 1  # so that batches of the usual sizes need no joining
    present = [name for name in file.schema_arrow.names if name in wanted]
    count = 0
    for batch in file.iter_batches(rows, [group], present, use_threads=threads and size > _WORTH_THREADS):
        count += len(batch)
        yield batch
    if count != about.num_rows:
        raise DataError(f"row group {group} should have {about.num_rows:,} rows, but has {count:,}")


def without_views(batch: Any) -> Any:
    """Arrow cannot pick rows out of text or bytes that are laid out as views."""
    schema = pa.schema([field.with_type(_without_views(field.type)) for field in batch.schema])
    return batch if schema == batch.schema else batch.cast(schema)


def _without_views(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([child.with_type(_without_views(child.type)) for child in kind])
    if pa.types.is_map(kind):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if tables.is_list(kind) and (items := _without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(items)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def joined(batches: list[Any]) -> list[Any]:
    """Batches of one schema as one, if Arrow can hold that."""
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except pa.ArrowInvalid:  # each file's categories may fit their 8-bit codes, and all together not
        return batches


def settle(paths: Sequence[str], choices: Choices) -> tuple[Field, ...]:
    """The types, from the schema and the first rows of the first file that has any."""
    for path in paths:
        with tables.blaming(path), open_parquet(path) as file:
            schema = file.schema_arrow
            if not file.metadata.num_rows and path != paths[-1]:
                continue
            if len(set(schema.names)) < len(schema.names):
                raise DataError("two of its columns have the same name")
            names = choices.names(schema.names, path)
            batches: list[Any] = []
            for group in range(file.num_row_groups):
                if sum(batch.nbytes for batch in batches) >= tables.SAMPLED_BYTES:
                    break
                batches.extend(itertools.islice(read_group(file, group, names), 1))
            start = pa.Table.from_batches(batches) if batches else schema.empty_table()
            return tuple(choices.field(name, _sample(start[name])) for name in names)
    return ()


def _sample(column: Any) -> Any:
    return None if pa.types.is_null(column.type) else column.combine_chunks()

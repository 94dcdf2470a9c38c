import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import feedline as fl


def zipped(data, names=("data",)):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return stream.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
}


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def plain(value):
    """Python values that compare with ==. NaN becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value != value else value


def rows(dataset):
    return [plain(row) for row in dataset]


def outcomes(dataset):
    """Each element, or the error that is raised in its place."""
    iterator, found = iter(dataset), []
    while True:
        try:
            found.append(plain(next(iterator)))
        except StopIteration:
            return found
        except (fl.DataError, OSError) as error:
            found.append(error)


def tar_of(files, format=tarfile.PAX_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for name, content in files:
            member = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


WIDTH = 300


def _text(number):
    return str(number).ljust(WIDTH, "_")


def _write_tfrecord(path, numbers):
    with fl.io.TFRecordWriter(path) as writer:
        for number in numbers:
            writer.write(_text(number).encode())


def _write_parquet(path, numbers):
    table = pa.table({"n": np.array(numbers, np.int64), "t": pa.array(map(_text, numbers), pa.string())})
    pyarrow.parquet.write_table(table, path, row_group_size=170, compression="none")


def _writer(content):
    return lambda path, numbers: saved(path, content(numbers))


# For each format: how to write a file of numbered records, and how to read such files.
FORMATS = {
    "tfrecord": (_write_tfrecord, fl.TFRecordDataset),
    "text": (_writer(lambda numbers: "".join(f"{_text(n)}\n" for n in numbers)), fl.TextLineDataset),
    "fixed": (
        _writer(lambda numbers: "head" + "".join(map(_text, numbers)) + "end"),
        lambda files, **options: fl.FixedLengthRecordDataset(files, WIDTH, 4, 3, **options),
    ),
    "tar": (_writer(lambda numbers: tar_of((f"{n}.t", _text(n).encode()) for n in numbers)), fl.TarDataset),
    "csv": (_writer(lambda numbers: "n,t\n" + "".join(f"{n},{_text(n)}\n" for n in numbers)), fl.CsvDataset),
    "jsonl": (
        _writer(lambda numbers: "".join(json.dumps({"n": n, "t": _text(n)}) + "\n" for n in numbers)),
        fl.JsonlDataset,
    ),
    "parquet": (_write_parquet, fl.ParquetDataset),
}


def write_numbered(folder, format, counts):
    """Files whose records are numbered from 0 throughout."""
    folder.mkdir(parents=True, exist_ok=True)
    paths, edges = [], np.cumsum([0, *counts]).tolist()
    for at in range(len(counts)):
        paths.append(folder / f"part-{at:02}.{format}")
        FORMATS[format][0](paths[-1], range(edges[at], edges[at + 1]))
    return paths


def number_of(element):
    text = element["t"] if isinstance(element, dict) else element
    text = text.decode() if isinstance(text, bytes) else text
    number = int(text.rstrip("_"))
    assert text == _text(number)
    return number


def numbers(dataset):
    return [number_of(element) for element in dataset]

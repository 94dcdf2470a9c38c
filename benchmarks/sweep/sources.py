"""The sweep's rows for sources that read files. Each file holds lines of a book."""

import functools
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

import feedline as fl
from benchmarks import inputs
from benchmarks.jobs import readers
from benchmarks.sweep.ways import PASSES, Case, cycled, peer_pass, whole_pass

TINY, LONG, SHORT = "10,000 tiny files", "16×500 kB records", "65,536 records"
# Files, records in each, and bytes in a record.
LAYOUTS = {
    TINY: (10_000, 1, 64),
    "200 tiny files": (200, 1, 64),
    LONG: (16, 1, 500_000),
    "200 records": (1, 200, 64),
    SHORT: (1, 65_536, 64),
}
BATCHES = {"200 records": 1, SHORT: 65_536}
FEW = 500  # files or samples, for the peers that would take seconds over all
SOURCES = {
    "text": "TextLineDataset",
    "fixed": "FixedLengthRecordDataset",
    "tfrecord": "TFRecordDataset",
    "tar": "TarDataset",
    "csv": "CsvDataset",
    "jsonl": "JsonlDataset",
    "parquet": "ParquetDataset",
    "png": "ImageFolderDataset",
}


@functools.cache
def book():
    return (inputs.public_data("text") / "moby_dick.txt").read_text("utf-8-sig").encode()


def write_file(path, records):
    table, ending = (
        pa.table({"number": range(len(records)), "text": pa.array(records, pa.string())}),
        path.suffix[1:],
    )
    if ending == "tfrecord":
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in records:
                writer.write(record)
    elif ending == "tar":
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, record in enumerate(records):
                member = tarfile.TarInfo(f"{number}.txt")
                member.size = len(record)
                archive.addfile(member, io.BytesIO(record))
    elif ending in ("csv", "parquet"):
        (pyarrow.csv.write_csv if ending == "csv" else pyarrow.parquet.write_table)(table, path)
    elif ending == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        path.write_bytes(b"".join(record + b"\n" * (ending == "text") for record in records))


def write_inputs(root):
    text = b" ".join(book().decode().encode("ascii", "ignore").split())
    for number, (files, count, size) in enumerate(LAYOUTS.values()):
        records = cycled([text[at : at + size] for at in range(0, len(text) - size, size)], files * count)
        for ending in SOURCES:
            (folder := root / f"{number}-{ending}" / "class").mkdir(parents=True)
            for file in range(files):
                write_file(folder / f"{file:05}.{ending}", records[file * count : (file + 1) * count])


def folder(ending, shape):
    return inputs.made_once("sweep", write_inputs) / f"{list(LAYOUTS).index(shape)}-{ending}"


def files(ending, shape):
    return [f"{folder(ending, shape)}/class/{file:05}.{ending}" for file in range(LAYOUTS[shape][0])]


def our_source(ending, shape):
    paths = files(ending, shape)
    if ending == "png":
        return fl.ImageFolderDataset(folder(ending, shape))
    if ending == "fixed":
        return fl.FixedLengthRecordDataset(paths, LAYOUTS[shape][2])
    return getattr(fl, SOURCES[ending])(paths)


class CutBatches(readers.PyArrowBatches):
    """Arrow's own batches, cut where they are too long. Those that are too short are not joined."""

    def __init__(self, kind, paths, size):
        super().__init__(kind, paths)
        self.size = size

    def __iter__(self):
        for batch in super().__iter__():
            for start in range(0, len(batch["text"]), self.size):
                yield {name: values[start : start + self.size] for name, values in batch.items()}


def peer_source(ending, shape, batch):
    """Its name, its batches, and how many records those hold."""
    paths, (_, each, size) = files(ending, shape), LAYOUTS[shape]
    if ending in ("csv", "jsonl", "parquet"):
        return "PyArrow", CutBatches(ending, paths[:FEW], batch), len(paths[:FEW]) * each
    if ending == "tar":
        import webdataset

        samples = min(FEW, len(paths) * each)
        return (
            "webdataset",
            webdataset.WebDataset(paths[:FEW], shardshuffle=False).slice(samples).batched(batch),
            samples,
        )
    paths = paths[: 4 * FEW]
    if ending == "png":
        source = tf.data.Dataset.from_tensor_slices((paths, [0] * len(paths))).map(
            lambda path, label: (tf.io.read_file(path), label)
        )
    else:
        source = getattr(tf.data, SOURCES[ending])(paths, *[size] * (ending == "fixed"))
    return "tf.data", source.batch(batch), len(paths) * each


def reading(way, ending, shape):
    (count, each, _), batch = LAYOUTS[shape], BATCHES.get(shape, 64)
    name, batches, records = peer_source(ending, shape, batch)
    return whole_pass(way, our_source(ending, shape).batch(batch), count * each), {
        name: peer_pass(way, batches, records)
    }


def cases():
    for shape, (_, each, _) in LAYOUTS.items():
        label = f"{shape} by {BATCHES[shape]:,}" if shape in BATCHES else shape
        for ending, name in SOURCES.items():
            if ending != "png" or each == 1:
                yield Case(name, label, functools.partial(reading, ending=ending, shape=shape), PASSES)

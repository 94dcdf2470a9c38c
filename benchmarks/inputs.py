"""Finds the public data, and keeps what jobs make from it outside the checkout."""

import os
import tempfile
from pathlib import Path

import numpy as np
import platformdirs


def public_data(name):
    folder = Path(os.environ.get("FEEDLINE_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not (folder / name).exists():
        raise FileNotFoundError(f"set FEEDLINE_TEST_DATA to the public test data: no {name} in {folder}")
    return folder / name


def photo_paths():
    return sorted(public_data("photos").glob("*.jpg"))


def made_once(name, write):
    """The folder that `write(folder)` fills. It gets its name only when complete."""
    root = Path(os.environ.get("FEEDLINE_BENCH_DIR") or platformdirs.user_cache_dir("feedline-benchmarks"))
    if not (root / name).exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            write(draft)
            draft.rename(root / name)
    return root / name


def record_files(folder):
    return sorted(map(str, folder.glob("*.tfrecord")))


def write_shards(folder, examples, shards):
    """Write dicts of bytes, floats and integers as TFRecords, in order, each file with its DALI index.

    TensorFlow writes them, so that the inputs owe nothing to the library under test.
    """
    import tensorflow as tf

    def encode(example):
        message = tf.train.Example()
        for name, value in example.items():
            kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(value)]
            getattr(message.features.feature[name], kind).value.append(value)
        return message.SerializeToString()

    records = [encode(example) for example in examples]
    for shard, positions in enumerate(np.array_split(range(len(records)), shards)):
        path = folder / f"{shard:03}.tfrecord"
        with tf.io.TFRecordWriter(str(path)) as writer:
            for position in positions:
                writer.write(records[position])
        write_index(path, [records[position] for position in positions])


def write_index(path, records):
    """DALI's index of a TFRecord file."""
    framing_bytes = 16
    sizes = np.array([len(record) + framing_bytes for record in records])
    np.savetxt(f"{path}.index", np.column_stack([sizes.cumsum() - sizes, sizes]), fmt="%d")

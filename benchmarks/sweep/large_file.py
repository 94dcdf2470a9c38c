"""One pass over a 5 GB TFRecord file, through each way in. CPU time and memory are this process's alone."""

import functools
import math
import os
import tempfile
import time

import numpy as np
import psutil

import feedline as fl
from benchmarks.harness import units
from benchmarks.sweep.ways import PASSES, mapped, through

LARGE_FILE_BYTES, LARGE_FILE_RECORD_BYTES = 5 * 10**9, 110_000


def large_file():
    import tensorflow as tf

    record = np.random.default_rng(0).bytes(LARGE_FILE_RECORD_BYTES)
    count = math.ceil(LARGE_FILE_BYTES / len(record))

    def write(path):
        with fl.io.TFRecordWriter(path) as writer:
            for number in range(count):
                writer.write(number.to_bytes(8) + record)
                if number % 1024 == 0:
                    yield
        yield

    def batches(way, path):
        records = fl.TFRecordDataset(path)
        if way in ("processes", "service"):
            records = mapped(way, records, lambda record: record)
        return through(way, records.batch(64))

    def peer_batches(path):
        return tf.data.TFRecordDataset(path).batch(64)

    def read(batches_of, path):
        seen = 0
        for batch in batches_of(path):
            first = batch[0]
            assert (first if isinstance(first, bytes) else first.numpy())[:8] == seen.to_bytes(8)
            seen += len(batch)
            yield
        assert seen == count

    def bare_read(path):
        block = bytearray(1 << 20)
        with open(path, "rb", buffering=0) as file:
            while file.readinto(block):
                pass
        yield

    ours = {way: functools.partial(read, functools.partial(batches, way)) for way in PASSES}
    steps = {
        "Feedline writes": write,
        "Feedline reads": ours["pipeline"],
        "tf.data reads": functools.partial(read, peer_batches),
        "Feedline again": ours.pop("pipeline"),
        "tf.data again": functools.partial(read, peer_batches),
        "bare read()": bare_read,
    } | ours
    process = psutil.Process()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "large.tfrecord")
        for name, step in steps.items():
            before, wall, cpu = process.memory_info().rss, time.perf_counter(), time.process_time()
            peak = max(process.memory_info().rss for _ in step(path))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            size = os.path.getsize(path) / 1e9
            print(
                f"{name:16}{size / wall:6.2f} GB/s{size / cpu:6.2f} GB a CPU second, "
                f"peak memory +{units.megabytes(max(0, peak - before))}"
            )

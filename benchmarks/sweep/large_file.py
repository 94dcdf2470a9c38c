"""Passes over a 5 GB TFRecord file, through each way in. CPU time and memory are the trainer's alone."""

import math
import os
import statistics
import tempfile
import time

import numpy as np
import psutil

import feedline as fl
from benchmarks.harness import units
from benchmarks.sweep.timing import in_a_new_process
from benchmarks.sweep.ways import PASSES, WORKERS, mapped, through

FILE_BYTES, RECORD_BYTES, ROUNDS = 5 * 10**9, 110_000, 3
RECORDS = math.ceil(FILE_BYTES / RECORD_BYTES)


def write(path):
    record = np.random.default_rng(0).bytes(RECORD_BYTES)
    with fl.io.TFRecordWriter(path) as writer:
        for number in range(RECORDS):
            writer.write(number.to_bytes(8) + record)
            if number % 1024 == 0:
                yield


def bare_read(path):
    block = bytearray(1 << 20)
    with open(path, "rb", buffering=0) as file:
        yield
        while file.readinto(block):
            pass


def read(way, path):
    if way == "tf.data":
        import tensorflow as tf

        batches = tf.data.TFRecordDataset(path).batch(64)
    else:
        records = fl.TFRecordDataset(path)
        records = mapped(way, records, lambda record: record) if way in WORKERS else records
        batches = through(way, records.batch(64))
    seen = 0
    for batch in batches:
        first = batch[0]
        assert (first if isinstance(first, bytes) else first.numpy())[:8] == seen.to_bytes(8)
        seen += len(batch)
        yield
    assert seen == RECORDS


def timed(work, *arguments):
    """Seconds to the first step; and from there wall and CPU seconds, and the peak rise in memory."""
    process, steps, started = psutil.Process(), work(*arguments), time.perf_counter()
    next(steps)
    before, wall, cpu = process.memory_info().rss, time.perf_counter(), time.process_time()
    peak = max((process.memory_info().rss for _ in steps), default=before)
    return wall - started, time.perf_counter() - wall, time.process_time() - cpu, max(0, peak - before)


def large_file():
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "large.tfrecord")
        readings = {"TFRecordWriter": [in_a_new_process(timed, write, path)]}
        os.sync()  # or the first readers would share the machine with the writing back
        readers = {"bare read()": (bare_read,)} | {way: (read, way) for way in ("tf.data", *PASSES)}
        for _ in range(ROUNDS):
            for name, work in readers.items():
                readings.setdefault(name, []).append(in_a_new_process(timed, *work, path))
    for name, own in readings.items():
        first, wall, cpu, memory = map(statistics.median, zip(*own))
        rates = [FILE_BYTES / 1e9 / reading[1] for reading in own]
        print(
            f"{name:16}{FILE_BYTES / 1e9 / wall:6.2f} GB/s ({min(rates):.2f}–{max(rates):.2f})"
            f"{FILE_BYTES / 1e9 / cpu:6.2f} GB a CPU second, first batch after {units.duration(first)}, "
            f"then +{units.megabytes(memory)}"
        )

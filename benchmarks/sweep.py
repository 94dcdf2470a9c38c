"""Times every `fl.image` and `fl.io` function beside its best peer, on shapes that nothing was tuned to.

    python -m benchmarks.sweep [WORD ...]    the rows whose names hold all the words, worst first
    python -m benchmarks.sweep --large-file  one pass over a 5 GB TFRecord file

All times are CPU time for one element. The peers run on one thread, in a bare loop.
"""

import argparse
import functools
import itertools
import math
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import feedline as fl
from benchmarks import sweep_images, sweep_records
from benchmarks.harness import units

WAYS = ("one", "batch", "pipeline"), ("to_torch", "to_jax", "to_tf", "processes", "service")
PAIRS = 3
TURN_SECONDS = 0.004
# The system counts another process's time in hundredths of a second.
TURN_SECONDS_WITH_WORKERS = 0.2
LARGE_FILE_BYTES, LARGE_FILE_RECORD_BYTES = 5 * 10**9, 110_000


def cpu_with_workers():
    workers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


def seconds_each(work, clock=time.process_time, least=TURN_SECONDS):
    """`work()` returns how many elements it made."""
    started, elements, calls = clock(), 0, 1
    while True:
        elements += sum(work() for _ in range(calls))
        if (spent := clock() - started) >= least:
            return spent / elements
        calls *= 2


def compare(case):
    """Our time, the best peer's name and time, and the median of the peer's time over ours."""
    for work in (case.ours, *case.peers.values()):
        work()
    peer, *others = case.peers
    if others:
        peer = min(case.peers, key=lambda name: seconds_each(case.peers[name]))
    timing = (cpu_with_workers, TURN_SECONDS_WITH_WORKERS) if case.way in ("processes", "service") else ()
    pairs = [(seconds_each(case.ours, *timing), seconds_each(case.peers[peer])) for _ in range(PAIRS)]
    ours, theirs = map(statistics.median, zip(*pairs))
    return statistics.median(other / own for own, other in pairs), ours, peer, theirs


def sweep(words):
    started, rows = time.perf_counter(), []
    with tempfile.TemporaryDirectory() as folder:
        # Once JAX and Ray have run in this process, large allocations are slow, and with them the peers.
        for ways in WAYS:
            for case in itertools.chain(sweep_images.cases(), sweep_records.cases(Path(folder))):
                name = f"{case.function} {case.shape} {case.way}"
                if case.way in ways and all(word in name for word in words):
                    rows.append((*compare(case), case.function, case.shape, case.way))
    print(f"{'speed-up':>8}  {'function':24}{'input':26}{'way':10}{'Feedline':>10}{'peer':>10}")
    for ratio, ours, peer, theirs, function, shape, way in sorted(rows):
        times = f"{units.duration(ours):>10}{units.duration(theirs):>10}"
        print(f"{ratio:8.2f}  {function:24}{shape:26}{way:10}{times}  {peer}")
    for way in sorted({row[-1] for row in rows}):
        ratios = [row[0] for row in rows if row[-1] == way]
        slower, middle = sum(ratio < 1 for ratio in ratios), statistics.median(ratios)
        print(f"{way}: {slower} of {len(ratios)} slower than the peer, median speed-up {middle:.2f}")
    print(f"{time.perf_counter() - started:.0f} s")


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

    def read(reader, path):
        seen = 0
        for batch in reader(path).batch(64):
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

    steps = {
        "Feedline writes": write,
        "Feedline reads": functools.partial(read, fl.TFRecordDataset),
        "tf.data reads": functools.partial(read, tf.data.TFRecordDataset),
        "Feedline again": functools.partial(read, fl.TFRecordDataset),
        "tf.data again": functools.partial(read, tf.data.TFRecordDataset),
        "bare read()": bare_read,
    }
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--large-file", action="store_true")
    arguments = parser.parse_args()
    large_file() if arguments.large_file else sweep(arguments.words)

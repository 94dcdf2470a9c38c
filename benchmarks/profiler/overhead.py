"""What counting and tracing cost on `cifar`.

A few percent is below the noise of a timing, so each is the cost of one event, times the events, over the
pipeline's CPU time.
"""

import itertools
import time
import tracemalloc
from collections import deque

import feedline as fl
from benchmarks.harness.meter import consume
from benchmarks.jobs import cifar
from feedline.core.chunk import Chunk, source_tags
from feedline.core.columns import Dense
from feedline.core.counters import Meter
from feedline.profiler.system import Monitor

BATCHES, REPEATS = 100, 20_000


def cpu_seconds_for(event):
    start = time.thread_time()
    for _ in range(REPEATS):
        event()
    return (time.thread_time() - start) / REPEATS


def shares_of_cpu():
    """Of the counters, and of all that tracing adds: the spans, and the threads that sample the machine."""

    def chunks_counted():
        return sum(counters._chunks for counters in list(batches.meter.counters.values()))

    with iter(cifar.feedline()) as batches:
        consume(itertools.islice(batches, 20))
        spans = batches.meter.spans = deque()
        start, cpu, chunks = time.perf_counter(), time.process_time(), chunks_counted()
        consume(itertools.islice(batches, BATCHES))
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        timings, chunks = len(spans), chunks_counted() - chunks
    node, plain, traced = batches.root, Meter(), Meter(spans=deque(maxlen=1000))
    chunk = Chunk(tuple(Dense(part[:256]) for part in cifar.pictures()), source_tags(0, 256))
    counting = cpu_seconds_for(lambda: plain.of(node).count(chunk))
    timing = cpu_seconds_for(lambda: plain.stop(plain.start(), node))
    tracing = cpu_seconds_for(lambda: traced.stop(traced.start(), node)) - timing
    with Monitor().running():
        idle = time.process_time()
        time.sleep(1)
        sampling = time.process_time() - idle
    return (timings * timing + chunks * counting) / cpu, (timings * tracing + seconds * sampling) / cpu


def memory_held(*step_counts):
    """Bytes that a watch holds after each number of steps, with several spans in every step."""
    watch = fl.watch(fl.Dataset.from_generator(itertools.count).map(lambda number: -number))
    elements, taken = iter(watch), 0
    tracemalloc.start()
    for count in step_counts:
        consume(itertools.islice(elements, count - taken))
        taken = count
        yield tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

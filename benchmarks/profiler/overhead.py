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


def seconds_for_event(meter, node):
    """An operator's stopwatch, and the counting of a chunk of images and labels."""
    images, labels = (part[:256] for part in cifar.pictures())
    chunk, start = Chunk((Dense(images), Dense(labels)), source_tags(0, 256)), time.thread_time()
    for _ in range(REPEATS):
        meter.stop(meter.start(), node).count(chunk)
    return (time.thread_time() - start) / REPEATS


def shares_of_cpu():
    """Of the counters, and of all that tracing adds: the spans, and the threads that sample the machine."""
    with iter(cifar.feedline()) as batches:
        consume(itertools.islice(batches, 20))
        events = batches.meter.spans = deque()
        start, cpu = time.perf_counter(), time.process_time()
        consume(itertools.islice(batches, BATCHES))
        seconds, cpu, count = time.perf_counter() - start, time.process_time() - cpu, len(events)
    counting = seconds_for_event(Meter(), batches.root)
    tracing = seconds_for_event(Meter(spans=deque(maxlen=1000)), batches.root) - counting
    with Monitor().running():
        idle = time.process_time()
        time.sleep(1)
        sampling = time.process_time() - idle
    return count * counting / cpu, (count * tracing + sampling * seconds) / cpu


def memory_held(*step_counts):
    """Bytes that a watch holds after each number of steps, with several spans in every step."""

    def numbers():
        yield from itertools.count()

    watch = fl.watch(fl.Dataset.from_generator(numbers).map(lambda number: time.time()))
    elements, taken = iter(watch), 0
    tracemalloc.start()
    for count in step_counts:
        consume(itertools.islice(elements, count - taken))
        taken = count
        yield tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

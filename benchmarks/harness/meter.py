"""Ways to take a reading inside a system's own process."""

import contextlib
import itertools
import os
import resource
import statistics
import sys
import time

import psutil

from benchmarks.harness.job import Reading, Trial

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
FEWEST_BATCHES = 8


def stream_trial(system, build, check, batch_size, note="", warm_seconds=1.5, warm_batches=4):
    """A trial of the endless stream of batches that `build()` returns."""

    def measure(seconds):
        started = time.perf_counter()
        batches = iter(build())
        next(batches)
        first_batch = time.perf_counter() - started
        # A consumer that never pauses empties the prefetch buffers, and lets tuners settle.
        consume(itertools.islice(batches, warm_batches))
        drain(batches, warm_seconds, fewest=1)
        cpu_before = tree_cpu_seconds()
        count, elapsed = drain(batches, seconds, FEWEST_BATCHES)
        cpu = tree_cpu_seconds() - cpu_before
        samples = count * batch_size
        return Reading(elapsed / samples, cpu / samples, tree_peak_bytes(), first_batch)

    return Trial(system, measure, lambda: check(iter(build())), note=note)


def time_runs(build, run, seconds, fewest=3):
    """The median time of `run(build())`. Building is not timed, and each run gets a new pipeline."""
    walls, cpus = [], []
    deadline = time.perf_counter() + seconds
    while len(walls) < fewest or time.perf_counter() < deadline:
        built = build()
        cpu_before, started = time.process_time(), time.perf_counter()
        run(built)
        walls.append(time.perf_counter() - started)
        cpus.append(time.process_time() - cpu_before)
    return Reading(statistics.median(walls), statistics.median(cpus), tree_peak_bytes())


def consume(elements):
    for _ in elements:
        pass


def drain(batches, seconds, fewest):
    started = time.perf_counter()
    for count, _ in enumerate(batches, 1):
        elapsed = time.perf_counter() - started
        if elapsed >= seconds and count >= fewest:
            return count, elapsed
    raise RuntimeError("the stream ended")


def tree_cpu_seconds():
    """CPU time of this process and of its descendants, living or ended."""
    ended = os.times()
    living = _sum_over_workers(lambda worker: sum(worker.cpu_times()[:4]))
    return time.process_time() + ended.children_user + ended.children_system + living


def tree_peak_bytes():
    """This process's resident peak plus its workers' private memory now, so shared pages count once."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak + _sum_over_workers(lambda worker: worker.memory_full_info().uss)


def _sum_over_workers(read):
    total = 0
    for worker in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += read(worker)
    return total

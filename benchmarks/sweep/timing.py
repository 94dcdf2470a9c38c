"""CPU time for one element. A piece of work is a function that returns how many elements it made."""

import contextlib
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import psutil

PAIRS = 3
TURN_SECONDS = 0.004


def in_a_new_process(work, *arguments):
    """What ran earlier in a process, JAX and Ray most of all, changes how fast large allocations are."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def cpu_seconds(workers):
    total = time.process_time()
    for worker in workers:
        with contextlib.suppress(OSError):
            total += time.clock_gettime(~worker.pid << 3 | 2)  # Linux's clock of that process's CPU time
    return total


def seconds_each(work, workers=()):
    started, elements, calls = cpu_seconds(workers), 0, 1
    while True:
        elements += sum(work() for _ in range(calls))
        if (spent := cpu_seconds(workers) - started) >= TURN_SECONDS:
            return spent / elements
        calls *= 2


def fastest(peers):
    for work in peers.values():
        work()
    return min(peers, key=lambda name: len(peers) > 1 and seconds_each(peers[name]))


def compare(ours, peers, has_workers):
    """The median of the best peer's time over ours, our time, and that peer's name and time."""
    ours()
    peer = fastest(peers)
    workers = psutil.Process().children(recursive=True) if has_workers else ()
    pairs = [(seconds_each(ours, workers), seconds_each(peers[peer], workers)) for _ in range(PAIRS)]
    own_time, peer_time = map(statistics.median, zip(*pairs))
    return statistics.median(other / own for own, other in pairs), own_time, peer, peer_time

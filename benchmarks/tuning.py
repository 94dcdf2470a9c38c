"""AUTOTUNE beside the winner of a grid search, and what limits one iterator on many cores.

python -m benchmarks.tuning [CASE ...]
"""

import itertools
import statistics
import sys
import time
import zlib
from unittest import mock

import numpy as np

import feedline as fl
from benchmarks import inputs
from benchmarks.harness.meter import CORES, consume, tree_cpu_seconds

SETTLING_SECONDS, PAIRS = 2.0, 3
TEXT = np.random.default_rng(0).integers(97, 105, 30_000, np.uint8).tobytes()
THREADS = [("thread", count) for count in sorted({1, CORES, 2 * CORES})]
MANY_THREADS = [("thread", count) for count in (8, 32, 128, 256)]
PROCESSES = [("process", count) for count in (CORES, 2 * CORES, 4 * CORES)]
started = 0.0


def waits(number):
    time.sleep(0.05)
    return number


def holds_gil(number):
    return sum(value * value for value in range(10_000)) + int(number)


def photos():
    decoded = (fl.image.decode(path.read_bytes()) for path in inputs.photo_paths()[:32])
    return fl.Dataset.from_tensor_slices(
        np.stack([fl.image.resize(each, (256, 256)) for each in decoded])
    ).repeat()


def kernel(photo):
    return fl.image.random_affine(fl.image.gaussian_blur(photo, 9, sigma=2), degrees=30)


def mixed(number):
    time.sleep(0.01)
    return len(zlib.compress(TEXT))


def heavy_tailed(number):
    time.sleep(0)
    return sum(len(zlib.compress(TEXT)) for _ in range(60 if zlib.crc32(number.tobytes()) % 60 == 0 else 1))


def huge(number):
    time.sleep(0.01)
    return np.full(30_000_000, number % 200, np.uint8)


def shifts(number):
    """It computes for its first half second, and then waits."""
    return len(zlib.compress(TEXT)) if time.perf_counter() < started + 0.5 else time.sleep(0.02)


# The function, the grid, and the consumer's step.
CASES = {
    "I/O-bound": (waits, MANY_THREADS, 0),
    "GIL-bound": (holds_gil, THREADS + PROCESSES, 0),
    "kernel-bound": (kernel, THREADS + PROCESSES[:1], 0),
    "mixed": (mixed, MANY_THREADS + PROCESSES[2:], 0),
    "heavy-tailed": (heavy_tailed, THREADS + MANY_THREADS[:2], 0),
    "huge-elements": (huge, THREADS + MANY_THREADS[:1], 0),
    "cost-shifts": (shifts, MANY_THREADS, 0),
    "slow-consumer": (mixed, THREADS + MANY_THREADS[:1], 0.005),
}


def rate(dataset, step, warm_seconds, seconds):
    global started
    with iter(dataset) as elements:
        next(elements)
        started = time.perf_counter()
        for duration in (warm_seconds, seconds):
            start = time.perf_counter()
            for count, _ in enumerate(elements, 1):  # noqa: B007
                if step:
                    time.sleep(step)
                if (elapsed := time.perf_counter() - start) > duration:
                    break
        [stage] = [counters for counters in elements.meter.counters.values() if counters.workers][-1:]
    return count / elapsed, f"{stage.workers} {stage.executor}"


def compare(name):
    function, grid, step = CASES[name]
    source = photos() if function is kernel else fl.Dataset.counter()

    def measure(executor, workers, warm_seconds, seconds):
        return rate(source.map(function, workers, executor=executor), step, warm_seconds, seconds)

    winner = max(grid, key=lambda setting: measure(*setting, 0.6, 0.6)[0])
    pairs = [
        (measure("auto", fl.AUTOTUNE, SETTLING_SECONDS, 1.5), measure(*winner, 0.7, 1.5))
        for _ in range(PAIRS)
    ]
    shares = sorted(tuned[0] / fixed[0] for tuned, fixed in pairs)
    share, (tuned, fixed) = statistics.median(shares), pairs[-1]
    print(
        f"{name:14} {share:4.0%} ({shares[0]:.0%}–{shares[-1]:.0%}) of the grid's best"
        f"{' MISSED' * (share < 0.9)}: "
        f"{tuned[0]:.0f}/s with {tuned[1]}, against {fixed[0]:.0f}/s with {fixed[1]}",
        flush=True,
    )


def idle_cpu():
    with iter(fl.Dataset.counter().map(mixed, fl.AUTOTUNE).batch(4)) as batches:
        next(batches)
        time.sleep(2)
        before = tree_cpu_seconds()
        time.sleep(2)
        print(f"idle: {(tree_cpu_seconds() - before) / 2:.2%} of a core while the consumer is away")


def cpu_for_each(dataset, count):
    """CPU seconds for each element, and each operator's share of them."""
    with iter(dataset.with_options(fl.Options(cpu_budget=1))) as elements:
        consume(itertools.islice(elements, count // 10))
        start = time.process_time()
        consume(itertools.islice(elements, count))
        seconds = (time.process_time() - start) / count
        used = {counters.label: counters.cpu for counters in elements.meter.counters.values()}
    return seconds, {label: cpu / sum(used.values()) for label, cpu in used.items()}


def ceilings():
    """The serial parts, and from them how many cores one iterator can keep busy on `cifar`."""
    from benchmarks.jobs import cifar

    # An explicit prefetch makes every element a chunk of its own.
    chunk, _ = cpu_for_each(fl.Dataset.counter().map(lambda n: (time.time(), n)[1]).prefetch(8), 20_000)
    print(f"coordinator: {1 / chunk:,.0f} chunks a second")
    batch, shares = cpu_for_each(cifar.feedline(), 400)
    reading = batch * sum(
        share for label, share in shares.items() if "TFRecord" in label or "repeat" in label
    )
    # On one record the kernels take next to nothing, and Python's part is left.
    cifar.BATCH = 1
    with mock.patch("feedline.runtime.tuner.MOST_ROWS", 1):
        python = cpu_for_each(cifar.feedline(), 2000)[0]
    print(
        f"cifar, for each batch: {batch * 1e3:.2f} ms in all, {reading * 1e3:.2f} ms reading in turn, "
        f"{python * 1e3:.2f} ms under the GIL: up to {batch / max(reading, python):.0f} cores"
    )


if __name__ == "__main__":
    for case in sys.argv[1:] or [*CASES, "idle", "ceilings"]:
        {"idle": idle_cpu, "ceilings": ceilings}.get(case, lambda: compare(case))()  # noqa: B023

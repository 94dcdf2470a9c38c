"""How `distribute` scales, with a sleep standing in for the workers' CPU, and the most a trainer takes."""

import itertools
import time

import numpy as np

from benchmarks.cluster import cluster
from benchmarks.harness.job import FEEDLINE, Job, Reading, Trial
from benchmarks.harness.targets import Ceiling

SLEEP, BATCH = 0.020, 4
STEP = SLEEP * BATCH  # so that a serial pipeline keeps the trainer waiting half of its time
LARGE_BYTES = 4 << 20
MOST_WARM_SECONDS = 30


def sleep(number):
    time.sleep(SLEEP)
    return number


def large(number):
    return np.full(LARGE_BYTES, number % 256, np.uint8)


def trial(case, cpus, build, samples=1, step=0.0, note="", warm_seconds=2, awaits_all=False):
    def elements():
        import feedline as fl

        return iter(build(fl, cluster().grown_to(cpus)))

    def run(iterator, seconds):
        started, cpu, count = time.perf_counter(), time.process_time(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            next(iterator)
            count += samples
            if step:
                time.sleep(step)
        return Reading(elapsed / count, (time.process_time() - cpu) / count)

    def measure(seconds):
        with elements() as iterator:
            next(iterator)
            deadline = time.perf_counter() + MOST_WARM_SECONDS
            while awaits_all and time.perf_counter() < deadline and calls_in_flight(iterator) < 2 * cpus:
                run(iterator, 0.2)
            run(iterator, warm_seconds)
            return run(iterator, seconds)

    def check():
        firsts = [np.ravel(element)[0] for element in itertools.islice(elements(), 5)]
        assert firsts == [number * samples for number in range(5)], "wrong elements or order"

    # The cases of a turn share a cluster that only grows, so one check stands for those of its pipeline.
    return Trial(FEEDLINE, measure, check if cpus <= 2 else lambda: None, case, note)


def calls_in_flight(iterator):
    return max(stage["workers"] for stage in iterator.stats()["stages"] if stage["executor"] == "cluster")


def sleeping(fl, address):
    return fl.Dataset.counter().map(sleep).distribute(address).batch(BATCH)


def one_by_one(function):
    # A budget this small leaves no room to join elements into larger chunks.
    def build(fl, address):
        budget = 8 * (np.asarray(function(0)).nbytes + 48)
        return (
            fl.Dataset.counter()
            .map(function)
            .distribute(address)
            .with_options(fl.Options(memory_budget=budget))
        )

    return build


def tiny(number):
    time.sleep(0)
    return number


JOB = Job(
    trials=[
        trial("1 worker", 1, sleeping, BATCH),
        trial("small chunks", 2, one_by_one(tiny), note="chunks a second, of one number each"),
        trial("large chunks", 2, one_by_one(large), note="chunks a second, of 4 MiB each"),
        trial("2 workers", 2, sleeping, BATCH, awaits_all=True),
        trial("4 workers", 4, sleeping, BATCH, awaits_all=True),
        trial("8 workers", 8, sleeping, BATCH, awaits_all=True),
        trial("fed trainer", 8, sleeping, BATCH, STEP, "waited half of its time without distribute"),
    ],
    targets=[
        *(Ceiling(SLEEP / count / 0.85, case=f"{count} worker{'s' * (count > 1)}") for count in (1, 2, 4, 8)),
        Ceiling(STEP / BATCH / 0.97, case="fed trainer"),
    ],
)

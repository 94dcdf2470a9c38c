"""What each framework's adapter adds to a batch of `cifar`, beside the pipeline's own CPU time.

A few percent is below the noise of a whole run. So the adapter is timed alone, on batches that the pipeline
made earlier, by the CPU time of all threads.
"""

import itertools
import time

import numpy as np

from benchmarks.harness import units
from benchmarks.harness.job import Job, Reading, Row, Trial
from benchmarks.harness.meter import consume
from benchmarks.harness.targets import judged
from benchmarks.jobs import cifar

MOST_SHARE = {"to_torch": 0.05, "to_jax": 0.05, "to_tf": None}
KEPT_BATCHES = 8  # more than the CPU's cache holds


def replaying(dataset):
    """The dataset, except that its passes give the same few batches at no cost."""
    import feedline as fl

    batches = list(itertools.islice(dataset, KEPT_BATCHES))

    class Pass(type(iter(dataset))):
        __next__ = itertools.cycle(batches).__next__

    class Replaying(fl.Dataset):
        def __iter__(self):
            return Pass(self._node, self._options)

        def to_host(self):
            return self

    return Replaying(dataset._node), batches


def cpu_per_batch(batches, seconds):
    consume(itertools.islice(batches, 2 * KEPT_BATCHES))
    count, deadline, before = 0, time.perf_counter() + seconds, time.process_time()
    while time.perf_counter() < deadline:
        for images, _ in itertools.islice(batches, KEPT_BATCHES):
            getattr(images, "block_until_ready", int)()
        count += KEPT_BATCHES
    return (time.process_time() - before) / count


def trial(method):
    def measure(seconds):
        """`wall` holds the adapter's CPU time, and `cpu` the pipeline's."""
        with iter(cifar.feedline()) as batches:
            pipeline = cpu_per_batch(batches, seconds / 2)
        converted = getattr(replaying(cifar.feedline())[0], method)()
        return Reading(cpu_per_batch(iter(converted), seconds / 2), pipeline)

    def check():
        dataset, batches = replaying(cifar.feedline())
        for found, wanted in zip(getattr(dataset, method)(), batches):
            assert not isinstance(found[0], np.ndarray), "nothing was converted"
            assert all(map(np.array_equal, found, wanted)), "the batch changed"

    return Trial(f"feedline {method}", measure, check)


def describe(outcomes):
    for method, most in MOST_SHARE.items():
        if (outcome := outcomes.get((f"feedline {method}", ""))) is None:
            continue
        if outcome.error:
            yield Row(method, "no result", remark=outcome.error)
            continue
        share = np.median([reading.wall / reading.cpu for reading in outcome.readings])
        remark = f"{share:.1%} of the pipeline's {units.duration(outcome.median('cpu'))} a batch"
        cpu = units.duration(outcome.median())
        if most is None:
            yield Row(method, remark=remark, cpu=cpu)
        else:
            yield judged(f"target: {method} under {most:.0%}", share < most, [outcome.trial], remark, cpu=cpu)


JOB = Job([trial(method) for method in MOST_SHARE], make_inputs=cifar.files, describe=describe)

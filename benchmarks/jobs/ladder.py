"""The pipelines of TensorFlow's guide to input performance, against their sleeps' critical path."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.harness.job import FEEDLINE, Job, Trial
from benchmarks.harness.meter import time_runs
from benchmarks.harness.targets import Ceiling

OPEN, READ, MAP, STEP = 0.030, 0.015, 0.030, 0.010
ELEMENTS = 3
TOLERANCE = 1.1


def read_slowly():
    time.sleep(OPEN)
    for position in range(ELEMENTS):
        time.sleep(READ)
        yield np.int64(position)


def slow(element):
    time.sleep(MAP)
    return element


class Feedline:
    def __init__(self):
        import feedline as fl

        self.range, self.auto, self.slow = fl.Dataset.range, fl.AUTOTUNE, slow
        self.source = lambda *_: fl.Dataset.from_generator(read_slowly)


class TfData:
    def __init__(self):
        import tensorflow as tf

        spec = tf.TensorSpec([], tf.int64)
        self.range, self.auto = tf.data.Dataset.range, tf.data.AUTOTUNE
        self.slow = lambda element: tf.numpy_function(slow, [element], tf.int64)
        self.source = lambda *_: tf.data.Dataset.from_generator(read_slowly, output_signature=spec)


@dataclass(frozen=True)
class Rung:
    name: str
    limit: float
    build: Callable
    autotuned_limit: float | None = None
    epochs: int = 2
    sources: int = 1


RUNGS = [
    Rung("source", 0.210, lambda api: api.source(), autotuned_limit=0.170),
    Rung("prefetch", 0.170, lambda api: api.source().prefetch(api.auto)),
    Rung("interleave", 0.420, lambda api: api.range(2).interleave(api.source), 0.210, sources=2),
    Rung(
        "parallel interleave",
        0.210,
        lambda api: api.range(2).interleave(api.source, cycle_length=2, num_parallel_calls=api.auto),
        sources=2,
    ),
    Rung("map", 0.390, lambda api: api.source().map(api.slow), autotuned_limit=0.230),
    Rung("parallel map", 0.230, lambda api: api.source().map(api.slow, num_parallel_calls=api.auto)),
    Rung("cache", 0.315, lambda api: api.source().map(api.slow).cache(), autotuned_limit=0.235, epochs=5),
]


def autotuned(rung):
    def build(api):
        return rung.build(api).autotune()

    return Rung(f"{rung.name}, autotune()", rung.autotuned_limit, build, None, rung.epochs, rung.sources)


def train(ds, epochs):
    for _ in range(epochs):
        for _ in ds:
            time.sleep(STEP)


def trial(system, api, rung):
    def build():
        return rung.build(api())

    def check():
        ds, expected = build(), np.repeat(range(ELEMENTS), rung.sources).tolist()
        for _ in range(rung.epochs):
            assert [int(element) for element in ds] == expected, "wrong elements or order"

    def measure(seconds):
        return time_runs(build, functools.partial(train, epochs=rung.epochs), seconds / len(RUNGS))

    return Trial(system, measure, check, case=rung.name)


AUTOTUNED = [autotuned(rung) for rung in RUNGS if rung.autotuned_limit]
JOB = Job(
    trials=[
        *(
            trial(system, api, rung)
            for rung in RUNGS
            for system, api in [(FEEDLINE, Feedline), ("tf.data", TfData)]
        ),
        *(trial(FEEDLINE, Feedline, rung) for rung in AUTOTUNED),
    ],
    targets=[Ceiling(rung.limit * TOLERANCE, case=rung.name) for rung in RUNGS + AUTOTUNED],
    is_stream=False,
)

"""`range(10000).map(lambda x: x + 1).batch(256)`, two epochs, building the iterators included."""

import numpy as np

from benchmarks.harness.job import FEEDLINE, Job, Trial
from benchmarks.harness.meter import consume, time_runs
from benchmarks.harness.targets import Speedup

COUNT, BATCH = 10_000, 256


def feedline():
    import feedline as fl

    return fl.Dataset.range(COUNT).map(lambda x: x + 1).batch(BATCH)


def tf_data():
    import tensorflow as tf

    return tf.data.Dataset.range(COUNT).map(lambda x: x + 1).batch(BATCH)


def tf_data_vectorised():
    import tensorflow as tf

    return tf.data.Dataset.range(COUNT).batch(BATCH).map(lambda x: x + 1)


def two_epochs(ds):
    consume(ds)
    consume(ds)


def trial(system, build):
    def check():
        batches = [np.asarray(batch) for batch in build()]
        assert len(batches[0]) == BATCH, "wrong batch size"
        np.testing.assert_array_equal(np.concatenate(batches), np.arange(COUNT) + 1, strict=True)

    return Trial(system, lambda seconds: time_runs(build, two_epochs, seconds), check)


JOB = Job(
    trials=[
        trial(FEEDLINE, feedline),
        trial("tf.data vectorised", tf_data_vectorised),
        trial("tf.data", tf_data),
    ],
    targets=[Speedup(10, "the hand-vectorised one", ["tf.data vectorised", "tf.data"])],
    is_stream=False,
)

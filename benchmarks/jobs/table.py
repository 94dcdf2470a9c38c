"""TFRecords of 13 float and 27 int64 features, CRCs checked → parse → batch."""

import numpy as np

from benchmarks import inputs, peers
from benchmarks.harness.job import FEEDLINE, Job
from benchmarks.harness.meter import stream_trial
from benchmarks.harness.targets import Speedup

BATCH, RECORDS = 4096, 100_000


def columns():
    """Shaped like a click log: skewed amounts, and ids from vocabularies of 2 to 2³² entries."""
    rng = np.random.default_rng(0)
    amounts = {f"amount_{i}": rng.lognormal(size=RECORDS).astype(np.float32) for i in range(13)}
    sizes = np.geomspace(2, 2**32, 27).astype(np.int64)
    return amounts | {f"id_{i}": rng.integers(size, size=RECORDS) for i, size in enumerate(sizes)}


def files():
    def write(folder):
        table = columns()
        rows = zip(*(column.tolist() for column in table.values()))
        inputs.write_shards(folder, (dict(zip(table, row)) for row in rows), shards=4)

    return inputs.record_files(inputs.made_once("table", write))


def features(io):
    return {name: io.FixedLenFeature([], column.dtype.type) for name, column in columns().items()}


def feedline(paths=None):
    import feedline as fl

    spec = features(fl.io)
    records = fl.TFRecordDataset(paths or files()).repeat()
    return records.map(lambda record: fl.io.parse_example(record, spec)).batch(BATCH)


def tf_data():
    import tensorflow as tf

    spec = features(tf.io)
    batches = peers.tf_records(tf, files()).batch(BATCH, drop_remainder=True)
    parsed = batches.map(lambda records: tf.io.parse_example(records, spec), tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE)


def tf_data_per_record():
    import tensorflow as tf

    spec, records = features(tf.io), peers.tf_records(tf, files())
    parsed = records.map(lambda record: tf.io.parse_single_example(record, spec), tf.data.AUTOTUNE)
    return parsed.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def check(batches):
    table = columns()
    for number in range(RECORDS // BATCH + 2):
        batch, positions = next(batches), peers.batch_positions(number, BATCH, RECORDS)
        for name, column in table.items():
            np.testing.assert_array_equal(peers.to_numpy(batch[name]), column[positions], name, strict=True)


PEERS = [
    stream_trial("tf.data", tf_data, check, BATCH, "batches first"),
    stream_trial("tf.data per record", tf_data_per_record, check, BATCH),
]
JOB = Job(
    trials=[stream_trial(FEEDLINE, feedline, check, BATCH), *PEERS],
    targets=[Speedup(5, "the best", [peer.system for peer in PEERS])],
    make_inputs=files,
)

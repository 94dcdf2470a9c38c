"""A tokeniser in pure Python over the paragraphs of Moby-Dick → batch."""

import concurrent.futures
import functools
import itertools
import re
import time
import zlib

import numpy as np

from benchmarks import inputs, peers
from benchmarks.harness.job import Job, Reading, Trial
from benchmarks.harness.meter import CORES, stream_trial, tree_peak_bytes
from benchmarks.harness.targets import Speedup

BATCH, LENGTH, VOCABULARY = 256, 128, 30_000
TOKEN = re.compile(r"\w+|[^\w\s]")
BARE = "bare processes"


@functools.cache
def paragraphs():
    text = inputs.public_data("text/moby_dick.txt").read_text(encoding="utf-8-sig")
    return [paragraph for paragraph in text.split("\n\n") if paragraph.strip()]


def tokenise(text):
    ids = [zlib.crc32(token.encode()) % VOCABULARY + 1 for token in TOKEN.findall(text.lower())][:LENGTH]
    return np.array(ids + [0] * (LENGTH - len(ids)), np.int32)


class Tokenised:
    def __init__(self, texts):
        self.texts = texts

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, position):
        return tokenise(self.texts[position])


def feedline_map():
    import feedline as fl

    texts = fl.Dataset.from_tensor_slices(np.array(paragraphs(), dtype=object))
    return texts.repeat().map(tokenise, num_parallel_calls=fl.AUTOTUNE).batch(BATCH)


def feedline_from_sequence():
    import feedline as fl

    tokens = fl.Dataset.from_sequence(Tokenised(paragraphs()), num_parallel_calls=fl.AUTOTUNE)
    return tokens.repeat().batch(BATCH)


def tokenised_batch(number):
    texts = paragraphs()
    return np.stack([tokenise(texts[i]) for i in peers.batch_positions(number, BATCH, len(texts))])


def tf_data():
    import tensorflow as tf

    def tokenise_all(texts):
        return np.stack([tokenise(text.decode()) for text in texts])

    batches = tf.data.Dataset.from_tensor_slices(paragraphs()).repeat().batch(BATCH)
    tokens = batches.map(lambda texts: tf.numpy_function(tokenise_all, [texts], tf.int32), tf.data.AUTOTUNE)
    return tokens.prefetch(tf.data.AUTOTUNE)


def _call_for(seconds):
    """The calls that one process makes in a second, and its CPU time for each."""
    texts = itertools.cycle(paragraphs())
    calls, cpu_before, started = 0, time.process_time(), time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        for text in itertools.islice(texts, BATCH):
            tokenise(text)
        calls += BATCH
    return calls / elapsed, (time.process_time() - cpu_before) / calls


def measure_bare_processes(seconds):
    with concurrent.futures.ProcessPoolExecutor(CORES) as pool:
        rates, cpus = zip(*pool.map(_call_for, [seconds] * CORES))
        return Reading(1 / sum(rates), float(np.mean(cpus)), tree_peak_bytes())


def check(batches):
    for number in range(len(paragraphs()) // BATCH + 2):
        np.testing.assert_array_equal(peers.to_numpy(next(batches)), tokenised_batch(number), strict=True)


def trial(system, build, note=""):
    # Tuners get the time to see that the function holds the GIL, and to start processes.
    return stream_trial(system, build, check, BATCH, note, warm_seconds=3)


OURS = [trial("feedline map", feedline_map), trial("feedline from_sequence", feedline_from_sequence)]
PEERS = [
    trial("dataloader", lambda: peers.dataloader(tokenised_batch)),
    trial("grain", lambda: peers.grain_loader(tokenised_batch)),
    trial("tf.data", tf_data, "batches first"),
]
JOB = Job(
    trials=[*OURS, *PEERS, Trial(BARE, measure_bare_processes, note="only call the function")],
    targets=[
        Speedup(times, title, rivals, ours.system)
        for ours in OURS
        for times, title, rivals in [(1, "the best", [peer.system for peer in PEERS]), (0.9, BARE, [BARE])]
    ],
    make_inputs=paragraphs,
)

"""Runs mixed pipelines for a long time, while their worker processes are killed at random.

    python -m benchmarks.soak --minutes 15 [--service]

Every batch is compared with the debug stream. Passes are resumed and abandoned at random steps. The exit
status is non-zero if a batch differs, or if memory, descriptors or threads grow.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import hashlib
import io
import json
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import feedline as fl
from benchmarks.cluster import cluster

EPOCHS = 3
ROWS = 1200
FEATURES = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}
# How far the last quarter's level may lie above the second quarter's. The first quarter is the warm-up.
ALLOWED_GROWTH = {"MB": 30, "worker MB": 30, "descriptors": 8, "threads": 4}


def write_inputs(folder):
    rng = np.random.default_rng(0)
    for shard, compression in enumerate([None, None, "gzip"]):
        with fl.io.TFRecordWriter(folder / f"{shard}.tfrecord", compression) as writer:
            for label in range(shard * ROWS, (shard + 1) * ROWS):
                writer.write(fl.io.encode_example({"image": rng.bytes(32 * 32 * 3), "label": label}))
    for number in range(120):
        noise = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
        path = folder / "photos" / f"class{number % 4}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise.resize(rng.integers(100, 300, 2).tolist()).save(path)
    lines = [json.dumps({"text": rng.bytes(rng.integers(1, 60)).hex()}) for _ in range(ROWS)]
    (folder / "text.jsonl").write_text("\n".join(lines))


def parse(record):
    example = fl.io.parse_example(record, FEATURES)
    return fl.io.decode_raw(example["image"], np.uint8).reshape(32, 32, 3), example["label"]


def clean(image, label):
    return fl.image.gaussian_blur(fl.image.dilate(image, 3), 5), label


def augment(images, labels):
    return fl.image.rescale(fl.image.random_affine(images, degrees=36, zoom=0.1, flip=True), 1 / 255), labels


def decode(data, label):
    return fl.image.decode(data), label


def crop(image, label):
    return fl.image.random_resized_crop(image, 64), label


def pillow_crop(data, label):
    angle = float(fl.random.uniform(-30, 30))
    return np.asarray(Image.open(io.BytesIO(data)).rotate(angle).resize((64, 64))), label


def tokenise(row):
    time.sleep(0.0005)
    return np.array([ord(letter) for letter in row["text"] if fl.random.bernoulli(0.9)] + [0])


def wait(image, label):
    time.sleep(0.001)
    return image, label


class Squares:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return np.full((64, 64), sum(number * number for number in range(3 * index)))


def pipelines(folder, caches, address):
    """For each name, a function that builds the dataset."""

    def records(pattern="[01].tfrecord", **options):
        return fl.TFRecordDataset(folder / pattern, **options).map(parse)

    def photos():
        return fl.ImageFolderDataset(folder / "photos")

    local = {
        "threads": lambda: records().shuffle().repeat(2).map(clean).batch(128).map(augment),
        "interleave": lambda: (
            records("*.tfrecord", num_parallel_reads=3)
            .filter(lambda image, label: label % 3 == 0)
            .shuffle(200)
            .map(wait, fl.AUTOTUNE)
            .batch(50)
        ),
        "processes": lambda: photos().shuffle().repeat(3).map(pillow_crop, 2, executor="process").batch(16),
        "buckets": lambda: (
            fl.JsonlDataset(folder / "text.jsonl")
            .shuffle()
            .map(tokenise, executor="process")
            .bucket_by_sequence_length(len, [30, 70], [32, 16, 8])
        ),
        "sequence": lambda: fl.Dataset.from_sequence(Squares(), 2).shuffle().batch(64).for_rank(1, 2),
        "memory cache": lambda: photos().map(decode).cache().shuffle().repeat(2).map(crop).batch(16),
        "file cache": lambda: (
            records()
            .map(clean, executor="process")
            .cache(caches / "clean")
            .shuffle(500)
            .batch(100)
            .map(augment)
        ),
        "autotune": lambda: photos().shuffle().repeat(2).map(decode).map(crop).batch(16).autotune(),
    }
    distributed = {
        "service": lambda: local["threads"]().distribute(address),
        "service, unproved": lambda: (
            photos().shuffle().repeat(3).map(pillow_crop).batch(16).distribute(address)
        ),
    }
    return local | distributed if address else local


def digest(batch):
    arrays = batch if isinstance(batch, tuple) else (batch,)
    return [(array.dtype, array.shape, hashlib.sha1(array.tobytes()).digest()) for array in arrays]


def debug_stream(build):
    dataset = build().with_options(fl.Options(seed=0, debug=True))
    return [[digest(batch) for batch in dataset] for _ in range(EPOCHS)]


def check_pass(dataset, epoch, expected, rng, counts):
    """The first step that differs, or None. The pass may be resumed twice, and may be abandoned."""
    resumes = rng.sample(range(len(expected)), rng.randint(0, 2))
    last = rng.randrange(len(expected)) if rng.random() < 0.2 else None
    dataset.set_epoch(epoch)
    batches, held = iter(dataset), None
    for step, wanted in enumerate(expected):
        if step in resumes:
            state = json.dumps(batches.state_dict())
            batches = iter(dataset.with_options(fl.Options(cpu_budget=rng.randint(1, 3))))
            batches.load_state_dict(json.loads(state))
            counts["resumes"] += 1
        batch = next(batches, None)
        # The batch before is checked again, since its memory must not have been reused.
        if batch is None or digest(batch) != wanted or (step and digest(held) != expected[step - 1]):
            return step
        held = batch
        counts["batches"] += 1
        if step == last:
            return None
    return None if next(batches, None) is None else len(expected)


def local_workers():
    return [child for child in psutil.Process().children() if child.pid not in node_ids()]


def node_ids():
    return cluster().node_ids if cluster.cache_info().currsize else set()


def service_workers():
    return cluster().workers() if node_ids() else []


def kill_workers(stop, rng, counts):
    # Three kills during one element are an error by design, so a replacement gets time to start.
    while not stop.wait(rng.uniform(3, 9)):
        if workers := local_workers() + service_workers():
            with contextlib.suppress(psutil.NoSuchProcess):
                rng.choice(workers).kill()
                counts["kills"] += 1


def resources():
    # glibc keeps freed memory, by amounts that swing more widely than a slow leak would.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    process, local, workers = psutil.Process(), local_workers(), []
    for worker in local + service_workers():
        with contextlib.suppress(psutil.Error):
            workers.append(worker.memory_info().rss)
    return {
        "MB": process.memory_info().rss / 1e6,
        "worker MB": max(workers, default=0) / 1e6,
        "descriptors": process.num_fds() - 2 * len(local),  # each has a socket and shared memory
        "threads": process.num_threads(),
        "workers": len(workers),
    }


def levels(samples):
    """The 90th percentiles: a median would miss a rise that each garbage collection takes back."""
    return {name: np.percentile([sample[name] for sample in samples], 90) for name in samples[0]}


@dataclasses.dataclass
class Soak:
    folder: Path
    rng: random.Random
    counts: Counter = dataclasses.field(default_factory=Counter)
    samples: list = dataclasses.field(default_factory=list)

    def run(self, seconds, address):
        write_inputs(self.folder)
        caches = self.folder / "caches"
        builders = pipelines(self.folder, caches, address)
        self.expected = {name: debug_stream(build) for name, build in builders.items()}
        self.datasets = {name: build() for name, build in builders.items()}
        stop = threading.Event()
        killer = threading.Thread(
            target=kill_workers, args=(stop, random.Random(self.rng.random()), self.counts), daemon=True
        )
        killer.start()
        started = time.monotonic()
        for part in range(1, 16):
            first = len(self.samples)
            while len(self.samples) == first or time.monotonic() - started < seconds * part / 15:
                name = self.rng.choice(list(builders))
                if self.rng.random() < 0.3:
                    shutil.rmtree(caches, ignore_errors=True)
                    self.datasets[name] = builders[name]()
                self.one_pass(name)
            figures = levels(self.samples[first:]) | self.counts
            line = ", ".join(f"{value:,.0f} {name}" for name, value in figures.items())
            print(f"{time.monotonic() - started:4.0f} s: {line}", flush=True)
        stop.set()
        killer.join()

    def one_pass(self, name):
        epoch = self.rng.randrange(EPOCHS)
        dataset = self.datasets[name].with_options(fl.Options(seed=0))
        step = check_pass(dataset, epoch, self.expected[name][epoch], self.rng, self.counts)
        if step is not None:
            print(f"WRONG: {name}, epoch {epoch}, step {step}", flush=True)
        self.counts.update({"passes": 1, "wrong": int(step is not None)})
        self.samples.append(resources())

    def is_flat(self):
        quarter = len(self.samples) // 4
        early, late = levels(self.samples[quarter : 2 * quarter]), levels(self.samples[-quarter:])
        grown = [name for name, allowed in ALLOWED_GROWTH.items() if late[name] - early[name] > allowed]
        for name in ALLOWED_GROWTH:
            print(f"{name}: {early[name]:,.0f} to {late[name]:,.0f}, {'GROWN' if name in grown else 'flat'}")
        return not grown


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--service", action="store_true", help="add pipelines on two Ray nodes on loopback")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), random.Random(options.seed))
        soak.run(60 * options.minutes, cluster().grown_to(2) if options.service else None)
        sys.exit(not soak.is_flat() or soak.counts["wrong"] > 0)


if __name__ == "__main__":
    main()

"""Pipelines with one planted bottleneck each.

A builder takes the kind of advice to follow, or "", and raises KeyError for one that it cannot follow.
"""

import atexit
import contextlib
import functools
import random
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import feedline as fl
from benchmarks import inputs
from benchmarks.jobs import cifar
from tests.sources import servers

AUTOTUNE = fl.AUTOTUNE
PLANTED = []


@dataclass(frozen=True)
class Planted:
    name: str
    build: Callable
    step: Callable | float
    culprit: str  # in the bottleneck's label
    computes: bool  # the planted work is real, not a sleep
    epoch: int = 0  # steps that fill a cache


def planted(step, culprit, computes, epoch=0):
    def register(build):
        PLANTED.append(Planted(build.__name__.replace("_", " "), build, step, culprit, computes, epoch))
        return build

    return register


def choose(fix, unfixed, **fixes):
    return {kind.replace("_", " "): value for kind, value in fixes.items()}[fix] if fix else unfixed


def cached_if(fix, dataset):
    return dataset.cache() if choose(fix, False, cache=True) else dataset


def pictures(count=4096):
    return fl.Dataset.from_tensor_slices(np.resize(cifar.pictures()[0], (count, 32, 32, 3)))


@functools.cache
def photos(side):
    decoded = [fl.image.decode(path.read_bytes(), channels=3) for path in inputs.photo_paths()[:64]]
    return np.stack([fl.image.resize(photo, (side, side)) for photo in decoded])


@functools.cache
def passages():
    text = inputs.public_data("text/moby_dick.txt").read_text(encoding="utf-8")
    return [text[start : start + 4000] for start in range(0, 1_000_000, 4000)]


def texts():
    return fl.Dataset.from_tensor_slices(np.array(passages(), object)).repeat()


# Bottlenecks that wait.


def slow_to_open(number):
    time.sleep(0.03)
    yield from range(number, number + 8)


@planted(0.004, "slow_to_open", computes=False)
def slow_open(fix):
    def open_part(number):
        return fl.Dataset.from_generator(slow_to_open, args=(number,))

    parallel = choose(fix, None, interleave=AUTOTUNE)
    return fl.Dataset.range(10**6).interleave(open_part, 2, num_parallel_calls=parallel).batch(8)


class SlowDisk:
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.002)
        return np.full(64, index)


@planted(0.01, "SlowDisk", computes=False)
def slow_read(fix):
    parallel = choose(fix, None, parallelise=AUTOTUNE)
    return fl.Dataset.from_sequence(SlowDisk(), parallel).shuffle(seed=0).batch(16)


def look_up(number):
    time.sleep(0.005)
    return number


@planted(0.01, "look_up", computes=False)
def too_few_workers(fix):
    return fl.Dataset.range(10**6).map(look_up, choose(fix, 2, parallelise=AUTOTUNE)).batch(16)


_servers = contextlib.ExitStack()
atexit.register(_servers.close)


@functools.cache
def remote_files():
    def write(folder):
        for number, images in enumerate(np.resize(cifar.pictures()[0], (32, 64, 32, 32, 3))):
            with fl.io.TFRecordWriter(folder / f"{number:02}.tfrecord") as writer:
                for image in images:
                    writer.write(image.tobytes())

    folder = inputs.made_once("planted-link", write)
    address = _servers.enter_context(servers.web_server(folder, servers.Conduct(latency=0.04, rate=4e6)))
    return [f"{address}/{path.name}" for path in sorted(folder.glob("*.tfrecord"))]


@planted(0.008, "TFRecordDataset", computes=False, epoch=32)
def slow_remote_link(fix):
    def unpack(record):
        return fl.io.decode_raw(record, np.uint8).reshape(32, 32, 3)

    records = cached_if(fix, fl.TFRecordDataset(remote_files()))
    return records.repeat().map(unpack).batch(64).map(fl.image.random_flip)


# Bottlenecks that compute.


def tokenise(text):
    numbers = [zlib.crc32(word.lower().encode()) for word in text.split() if random.random() > 0.1]
    return np.array(numbers[:256], np.int64)


@planted(0.004, "tokenise", computes=True)
def serial_python_map(fix):
    return texts().map(tokenise, choose(fix, None, parallelise=AUTOTUNE)).batch(128)


@planted(0.004, "tokenise", computes=True)
def gil_bound_threads(fix):
    return texts().map(tokenise, AUTOTUNE, executor=choose(fix, "thread", parallelise="process")).batch(128)


def squeeze(photo):
    return len(zlib.compress(photo.tobytes(), random.choice([5, 6])))


@planted(0.004, "squeeze", computes=True)
def serial_native_map(fix):
    source = fl.Dataset.from_tensor_slices(photos(128)).repeat()
    return source.map(squeeze, choose(fix, None, parallelise=AUTOTUNE)).batch(16)


def compressed_batches():
    while True:
        for part in np.split(photos(128), 8):
            yield len(zlib.compress(part.tobytes()))


@planted(0.015, "compressed_batches", computes=True)
def no_prefetch(fix):
    batches = fl.Dataset.from_generator(compressed_batches)
    return batches.prefetch(AUTOTUNE) if choose(fix, False, prefetch=True) else batches


def smooth(photo):
    return fl.image.gaussian_blur(photo, 31, sigma=6.0)


@planted(0.004, "smooth", computes=True, epoch=4)
def heavy_kernel(fix):
    smoothed = fl.Dataset.from_tensor_slices(np.tile(photos(224), (4, 1, 1, 1))).map(smooth)
    return cached_if(fix, smoothed).repeat().batch(64).map(fl.image.random_flip)


def load(jpeg):
    return fl.image.resize(fl.image.decode(jpeg, channels=3), (96, 96))


@planted(0.005, "load", computes=True, epoch=4)
def jpeg_in_every_epoch(fix):
    files = np.array([path.read_bytes() for path in inputs.photo_paths()], object)
    return cached_if(fix, fl.Dataset.from_tensor_slices(files).map(load)).shuffle(seed=0).repeat().batch(32)


def warp_thrice(images):
    images = fl.image.random_zoom(fl.image.random_rotation(images, degrees=20), 0.2)
    return fl.image.random_affine(images, translate=0.1)


def warp_once(images):
    return fl.image.random_affine(images, degrees=20, zoom=0.2, translate=0.1)


@planted(0.001, "warp_thrice", computes=True)
def three_warps(fix):
    return pictures().repeat().batch(2048).map(choose(fix, warp_thrice, merge_warps=warp_once))


@planted(0.001, "warp_once", computes=True)
def one_core_allowed(fix):
    options = fl.Options(cpu_budget=choose(fix, 1, parallelise=None))
    return pictures().repeat().batch(2048).map(warp_once).with_options(options)


def to_float(images):
    return fl.image.rescale(images, 1 / 255)


def thicken(image):
    return fl.image.erode(fl.image.dilate(fl.image.random_flip(image), 9), 9)


@planted(0.001, "thicken", computes=True)
def early_cast(fix):
    source = fl.Dataset.from_tensor_slices(photos(128)).repeat().map(fl.image.random_flip)
    if choose(fix, False, cast_later=True):
        return source.map(thicken).batch(128).map(to_float)
    return source.map(to_float).map(thicken).batch(128)


def invert_with_a_branch(row):
    if fl.random.uniform() < 0.5:
        return 255 - row
    return row


def invert_with_where(row):
    return np.where(fl.random.uniform() < 0.5, 255 - row, row)


@planted(0.003, "invert_with_a_branch", computes=True)
def branch_on_data(fix):
    rows = fl.Dataset.from_tensor_slices(cifar.pictures()[0].reshape(-1, 96)[:100_000]).repeat()
    return rows.map(choose(fix, invert_with_a_branch, compile=invert_with_where)).batch(1024)


def train(images):
    return len(zlib.compress(images.tobytes()))


@planted(train, "train", computes=True)
def slow_model(fix):
    choose(fix, None, none=None)
    return pictures().repeat().batch(128).map(warp_once)

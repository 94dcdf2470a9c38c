"""Random pipelines give the debug mode's stream, whatever the chunk size and thread count."""

import random

import numpy as np
import pytest
from engine.support import assert_same_stream

import feedline as fl
from feedline.runtime import tuner, window

IMAGES = np.random.default_rng(0).integers(0, 256, (150, 8, 8, 3), np.uint8)
WEIGHTS = np.array([1, 0, 1], np.uint8)


def fails_sometimes(image, label):
    if label % 29 == 28:
        raise ValueError(f"label {label}")
    return image, label


def unproved(image, label):
    random.random()
    return image, label + fl.random.integers(3)


# Each takes an image and a label, or a batch of them.
MAPS = [
    lambda image, label: (image // 2 + 3, label + 1),
    lambda image, label: (image[..., ::-1], label * 3),
    lambda image, label: (image * WEIGHTS, label),
    lambda image, label: (np.where(image > 99, image, 255 - image), label % 50),
    lambda image, label: (image, label + fl.random.integers(100)),
    lambda image, label: (fl.image.dilate(image, 3), label),
    lambda image, label: (fl.image.random_flip(image), label),
    lambda image, label: (fl.image.random_affine(image, degrees=20), label),
    lambda image, label: (image, label) if image.max() > 254 else (image + 1, label),
    unproved,
]
ON_ELEMENTS = [
    lambda ds, rng: ds.map(fails_sometimes),
    lambda ds, rng: ds.map(lambda image, label: (image + image[label % 9], label)),  # fails on 8
    lambda ds, rng: ds.filter(lambda image, label: label % 3 > 0),
    lambda ds, rng: ds.filter(lambda image, label: fl.random.bernoulli(0.8)),
    lambda ds, rng: ds.batch(rng.randint(1, 9)).unbatch(),
    lambda ds, rng: ds.interleave(
        lambda *pair: fl.Dataset.from_tensors(pair).repeat(2), 3, num_parallel_calls=rng.choice([None, 2])
    ),
]
ANYWHERE = [
    *[lambda ds, rng: ds.map(rng.choice(MAPS))] * 6,
    lambda ds, rng: ds.map(rng.choice(MAPS), rng.choice([1, 3, fl.AUTOTUNE]), executor="thread"),
    lambda ds, rng: ds.shuffle(rng.randint(1, 60)),
    lambda ds, rng: ds.shuffle() if ds._node.indexable else ds,
    lambda ds, rng: ds.repeat(2),
    lambda ds, rng: ds.take(rng.randint(1, 140)),
    lambda ds, rng: ds.skip(rng.randint(0, 5)),
    lambda ds, rng: ds.shard(2, rng.randint(0, 1)),
    lambda ds, rng: ds.prefetch(rng.choice([1, 4, fl.AUTOTUNE])),
    lambda ds, rng: ds.ignore_errors(),
    lambda ds, rng: ds.autotune(),
]


def random_pipeline(rng):
    pairs = IMAGES, np.arange(len(IMAGES))
    dataset = fl.Dataset.from_tensor_slices(pairs)
    if rng.random() < 0.2:
        dataset = fl.Dataset.from_generator(lambda: zip(*pairs))
    for _ in range(rng.randint(1, 6)):
        dataset = rng.choice(ANYWHERE + ON_ELEMENTS)(dataset, rng)
    if rng.random() < 0.7:
        dataset = dataset.batch(rng.choice([1, 4, 7, 32]), drop_remainder=rng.random() < 0.3)
        for _ in range(rng.randint(0, 3)):
            dataset = rng.choice(ANYWHERE)(dataset, rng)
    return dataset.with_options(fl.Options(seed=rng.randint(1, 99), cpu_budget=rng.choice([1, 2, 5])))


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_random_pipelines_give_the_reference_stream(first_seed, monkeypatch):
    vectorised = 0
    for seed in range(first_seed, first_seed + 50):
        rng, sizes = random.Random(seed), random.Random(seed)
        most = rng.choice([1, 3, 40, 1000])

        def choose_rows(self, done, sizes=sizes, most=most):
            self.rows = sizes.randint(1, most)

        monkeypatch.setattr(tuner.Tuner, "_choose_rows", choose_rows)
        monkeypatch.setattr(window, "_INLINE_SECONDS", rng.choice([-1, 1e9]))
        monkeypatch.setattr("feedline.compiler.program._TILE_BYTES", rng.choice([600, 1 << 20]))
        dataset = random_pipeline(rng)
        print("seed", seed)
        assert_same_stream(dataset)
        vectorised += "vectorised" in dataset.explain()
    assert vectorised >= 25

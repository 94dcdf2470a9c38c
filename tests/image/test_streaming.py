"""Large results are stored past the caches, by instructions that fault on an address that is not aligned."""

import numpy as np
import pytest
from image.support import assert_same, noise, on_columns

import feedline as fl
from feedline.core.columns import Dense
from feedline.kernels.cpu import pointwise

MARGIN = 64


def normalized(image, **settings):
    return fl.image.normalize(image, 0.5, 0.25, **settings)


FUNCTIONS = {
    "rescale": lambda image: fl.image.rescale(image, 1 / 127.5, -1),
    "normalize": normalized,
    "planes": lambda image: normalized(image, layout="CHW"),
    "float16": lambda image: normalized(image, dtype=np.float16),
    "float16 planes": lambda image: normalized(image, layout="CHW", dtype=np.float16),
    "resize": lambda image: normalized(fl.image.resize(image, (5, 32))),
    "resize to planes": lambda image: normalized(fl.image.resize(image, (5, 32)), layout="CHW"),
    "resize to odd planes": lambda image: normalized(fl.image.resize(image, (16, 17)), layout="CHW"),
}


@pytest.mark.parametrize(
    ("name", "channels"),
    [(name, channels) for name in FUNCTIONS for channels in ([3] if "resize" in name else [1, 3, 4])],
)
def test_results_are_the_same_at_any_address(name, channels, monkeypatch):
    for size in (4, 16), (5, 7), (3, 12), (1, 3):
        images = noise((3, *size, channels))
        expected = FUNCTIONS[name](images)
        with monkeypatch.context() as patch:
            patch.setattr(pointwise, "_LARGE_BYTES", 0)
            memory = np.empty(expected.size + 2 * MARGIN, expected.dtype)
            for start in range(MARGIN - 32, MARGIN):
                memory[:] = 77
                out = memory[start : start + expected.size].reshape(expected.shape)
                on_columns(FUNCTIONS[name], Dense(images), fuse=True, out=out)
                assert_same(out, expected)
                assert set(memory[:start]) == set(memory[start + expected.size :]) == {77}


def test_large_batches_in_a_pipeline_equal_numpy():
    images = noise((128, 96, 96, 3))
    batches = fl.Dataset.from_tensors(images).repeat(4).map(lambda images: fl.image.rescale(images, 1 / 255))
    for batch in batches:
        assert_same(batch, images.astype(np.float32) * np.float32(1 / 255))

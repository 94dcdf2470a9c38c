import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from image.support import (
    DTYPES,
    SIZES,
    as_tensor,
    assert_alike,
    assert_close,
    assert_same,
    from_tensor,
    noise,
    photo,
)
from PIL import Image
from torchvision.transforms import v2

import feedline as fl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_each_jitter_is_within_a_level_of_torchvision(name, dtype, channels):
    for size in SIZES:
        image = noise((*size, channels), dtype)
        for amount in [-0.5, -0.1, 0.03, 0.4] if name == "hue" else [0, 0.6, 1.3, 1.9]:
            expected = getattr(v2.functional, f"adjust_{name}")(as_tensor(image), amount)
            assert_close(fl.image.color_jitter(image, **{name: (amount, amount)}), from_tensor(expected))


def test_jitter_comes_in_every_order():
    image, factor = photo(20, 30), (1.75, 1.75)
    results = fl.image.color_jitter(np.stack([image] * 300), factor, factor, factor, seed=0)
    counts = []
    for order in itertools.permutations(["brightness", "contrast", "saturation"]):
        expected = image
        for name in order:
            expected = fl.image.color_jitter(expected, **{name: factor})
        counts.append((results == expected).all(axis=(1, 2, 3)).sum())
    assert sum(counts) == 300 and min(counts) > 30


def test_jitter_draws_as_torchvision_does():
    torch.manual_seed(0)
    theirs = [[v2.ColorJitter(1.5).make_params([])["brightness_factor"]] for _ in range(1000)]
    results = fl.image.color_jitter(np.full((1000, 1, 1, 1), 0.25, np.float32), 1.5, seed=0)
    assert_alike(results[:, 0, 0] * 4, theirs)


def test_grayscale_equals_pillow():
    image = noise((33, 47, 3))
    expected = np.atleast_3d(Image.fromarray(image).convert("L"))
    assert_same(fl.image.grayscale(image, channels=1), expected)
    assert_same(fl.image.grayscale(image), expected.repeat(3, axis=2))


@pytest.mark.parametrize("channels", [None, 1])
def test_grayscale_does_not_clip_floats(channels):
    image = noise((9, 7, 3)).astype(np.float32) - 100
    expected = (image @ [0.299, 0.587, 0.114])[..., None].repeat(channels or 3, axis=2)
    np.testing.assert_allclose(fl.image.grayscale(image, channels=channels), expected, atol=0.01)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, **options: fl.image.color_jitter(x, (0.3, 0.5), 0.4, 0.4, 0.1, **options),
        fl.image.grayscale,
        fl.image.random_erasing,
        lambda x, **options: fl.image.random_rotation(x, degrees=(20, 40), **options),
    ],
)
def test_p_is_the_share_that_changes(function):
    images = noise((1000, 12, 12, 3))
    assert 250 < (function(images, p=0.3, seed=0) != images).any(axis=(1, 2, 3)).sum() < 350
    assert_same(function(images, p=0), images)


def test_alpha_is_left_alone():
    images = noise((3, 9, 9, 4))
    result = fl.image.color_jitter(images, 0.5, 0.5, 0.5, 0.2, seed=0)
    expected = fl.image.color_jitter(images[..., :3], 0.5, 0.5, 0.5, 0.2, seed=0)
    assert_same(result, np.concatenate([expected, images[..., 3:]], axis=3))


@pytest.mark.parametrize("dtype", DTYPES)
def test_trivial_augment_makes_torchvisions_changes_equally_often(dtype):
    image, bins = photo(40, 48) // 2 + 40, 4
    image = image if dtype == np.uint8 else (image / 255).astype(dtype)
    transform, chances, candidates = v2.TrivialAugmentWide(bins), [], []
    for name, (magnitudes, is_signed) in transform._AUGMENTATION_SPACE.items():
        amounts = magnitudes(bins, 40, 48)
        amounts = [0] if amounts is None else amounts.tolist()
        for amount in amounts + [-amount for amount in amounts] * is_signed:
            how = name, amount, v2.InterpolationMode.BILINEAR, {"others": None}
            candidates.append(from_tensor(transform._apply_image_or_video_transform(as_tensor(image), *how)))
            chances.append(1 / 14 / len(amounts) / (1 + is_signed))
    results = fl.image.trivial_augment(np.stack([image] * 1400), bins=bins, seed=0)
    unique, counts = np.unique(results.reshape(1400, -1).view(f"V{image.nbytes}"), return_counts=True)
    candidates, drawn = np.array(candidates, float).reshape(len(chances), -1), Counter()
    for result, count in zip(unique, counts):
        distances = np.abs(candidates - np.frombuffer(result, dtype)).max(axis=1)
        same = np.flatnonzero(distances <= (1 if dtype == np.uint8 else 2e-4))
        drawn[tuple(same)] += count
    assert set().union(*drawn) == set(range(len(chances)))
    for same, count in drawn.items():
        expected = 1400 * sum(chances[candidate] for candidate in same)
        assert abs(count - expected) < 4 * expected**0.5


def test_trivial_augment_warps_the_mask_only_with_the_image():
    images = np.full((300, 40, 40, 1), 200, np.uint8)
    results, masks = fl.image.trivial_augment(
        images, mask=np.ones((300, 40, 40), np.int64), mask_fill=7, seed=0
    )
    moved = (masks == 7).any(axis=(1, 2))
    assert 70 < moved.sum() < 130
    assert ((results[moved, ..., 0] < 100) != (masks[moved] == 7)).mean() < 0.005


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("dtype", [*DTYPES, np.uint16])
def test_normalize_equals_torchvision(dtype, layout):
    for size in SIZES:
        image = noise((2, *size, 3)) * np.uint16(257) if dtype == np.uint16 else noise((2, *size, 3), dtype)
        floats = v2.functional.to_dtype(as_tensor(image), torch.float32, scale=True)
        expected = v2.functional.normalize(floats, MEAN, STD)
        result = fl.image.normalize(image, MEAN, STD, layout=layout)
        np.testing.assert_allclose(result, expected if layout == "CHW" else from_tensor(expected), atol=1e-6)


def test_float16_is_the_rounded_float32():
    values = np.random.default_rng(0).integers(0, 2**32, (50, 50, 3), np.uint32).view(np.float32)
    values = np.where(np.isnan(values), np.float32(1), values)
    for image in (values, noise((50, 50, 3), np.float32) * np.float32(1e-4)):
        with np.errstate(over="ignore"):
            assert_same(fl.image.normalize(image, 0, 1, dtype=np.float16), image.astype(np.float16))


def test_rescale_equals_numpy():
    image = noise((17, 5, 3))
    assert_same(fl.image.rescale(image, 1 / 127.5, -1), image.astype(np.float32) * (1 / 127.5) + -1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 5, 4), (4, 4, 3), (3, 7, 5, 4), (2, 9, 11, 3), (5, 7, 1)])
def test_one_grey_channel_is_the_first_of_several(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    images = (values * 256 if dtype == np.uint8 else values * 2 - 0.5).astype(dtype)
    assert_same(fl.image.grayscale(images, channels=1), fl.image.grayscale(images)[..., :1])

import cv2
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
)
from PIL import Image
from torchvision.transforms import v2

import feedline as fl

PILLOW_FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "nearest": Image.NEAREST}


def with_pillow(image, size, interpolation):
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, 2, 0)]
    return np.dstack([plane.resize(size[::-1], PILLOW_FILTERS[interpolation]) for plane in planes])


def places(count, height, width):
    """Images whose pixels hold their own row and column."""
    rows, columns = np.indices((height, width), np.uint8)
    return np.broadcast_to(np.dstack([rows, columns, rows]), (count, height, width, 3))


@pytest.mark.parametrize(
    ("dtype", "channels"), [(np.uint8, 1), (np.uint8, 3), (np.uint8, 4), (np.float32, 3)]
)
@pytest.mark.parametrize("interpolation", PILLOW_FILTERS)
def test_resize_is_within_a_level_of_pillow(interpolation, dtype, channels):
    for size in [*SIZES, (300, 500)]:
        image = noise((*size, channels), dtype)
        for target in [*SIZES, (224, 224)]:
            result = fl.image.resize(image, target, interpolation=interpolation)
            assert (result.shape, result.dtype) == ((*target, channels), dtype)
            assert_close(result, with_pillow(image, target, interpolation), levels=interpolation != "nearest")


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resize_keeps_flat_colours_and_unchanged_sizes(interpolation):
    flat = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1) + np.zeros((3, 700, 3), np.uint8)
    for width in (1, 5, 333, 800):
        assert (fl.image.resize(flat, (7, width), interpolation=interpolation) == flat[:, :1, :1]).all()
    image = noise((33, 47, 3))
    assert_same(fl.image.resize(image, (33, 47), interpolation=interpolation), image)


def test_resize_without_antialiasing_is_within_a_level_of_opencv():
    image = noise((70, 131, 3))
    assert_close(
        fl.image.resize(image, (20, 30), antialias=False), cv2.resize(image.astype(float), (30, 20)).round()
    )


@pytest.mark.parametrize("max_size", [None, 40])
def test_the_shorter_side_gives_torchvisions_size(max_size):
    for size in [(33, 47), (131, 70), (32, 32), (17, 5), (100, 301)]:
        image = noise((*size, 3))
        expected = v2.functional.resize(as_tensor(image), 24, max_size=max_size)
        assert fl.image.resize(image, 24, max_size=max_size).shape == from_tensor(expected).shape


@pytest.mark.parametrize("dtype", [*DTYPES, np.uint16])
def test_crops_and_flips_equal_slices(dtype):
    for channels in (1, 3, 4):
        image = noise((33, 47, channels)).astype(dtype)
        assert_same(fl.image.crop(image, 3, 4, 30, 40), image[3:, 4:44])
        assert_same(fl.image.crop(image[::-1], 0, 46, 2, 1), image[:-3:-1, 46:])
        assert_same(fl.image.flip(image), image[:, ::-1])
        assert_same(fl.image.flip(image[:, :5], "both"), image[::-1, 4::-1])


def test_center_crop_equals_torchvision():
    for size in SIZES:
        image = noise((*size, 3))
        for target in SIZES:
            expected = from_tensor(v2.functional.center_crop(as_tensor(image), target))
            assert_same(fl.image.center_crop(image, target, pad_if_needed=True), expected)


@pytest.mark.parametrize("fill", ["constant", "edge", "reflect", "symmetric"])
def test_pad_equals_numpy(fill):
    for size in SIZES:
        image, mask, margins = noise((*size, 3)), noise(size).astype(np.int64), ((1, 20), (13, 0))
        expected = np.pad(image, (*margins, (0, 0)), fill)
        assert_same(
            fl.image.pad(image, margins, fill=fill, mask=mask), (expected, np.pad(mask, margins, fill))
        )
        _, padded = fl.image.pad(image, (2, 3), fill=fill, mask=mask, mask_fill=-1)
        assert_same(padded, np.pad(mask, ((2, 2), (3, 3)), constant_values=-1))


def test_pad_takes_a_colour():
    assert fl.image.pad(noise((4, 4, 3)), 1, fill_value=(1, 2, 3))[0, 0].tolist() == [1, 2, 3]


def test_random_crop_draws_every_place_in_the_padded_image():
    image = noise((6, 7, 3))
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    crops = fl.image.random_crop(np.stack([image] * 3000), 6, padding=2, fill="reflect", seed=0)
    counts = [
        (crops == padded[y : y + 6, x : x + 6]).all(axis=(1, 2, 3)).sum() for y in range(5) for x in range(6)
    ]
    assert sum(counts) == 3000 and min(counts) > 65


def test_random_crop_puts_a_small_image_anywhere():
    crops = fl.image.random_crop(np.ones((200, 1, 9, 1), np.uint8), (4, 5), pad_if_needed=True, seed=0)
    assert (crops.sum(axis=(1, 2, 3)) == 5).all() and crops.any(axis=0).all()


@pytest.mark.parametrize("size", [(60, 80), (120, 12), (5, 100)])
def test_random_resized_crop_draws_as_torchvision_does(size):
    crops = fl.image.random_resized_crop(places(1500, *size), 128, interpolation="nearest", seed=0)
    corners = crops[:, 0, 0, :2]
    torch.manual_seed(0)
    transform, image = v2.RandomResizedCrop(128), torch.zeros(3, *size)
    theirs = [list(transform.make_params([image]).values()) for _ in range(1500)]
    assert_alike(np.hstack([corners, crops[:, -1, -1, :2] - corners + 1]), theirs)


def test_random_resized_crop_resizes_its_box():
    image, where = noise((60, 80, 3)), places(1, 60, 80)[0]
    for seed in range(10):
        result, moved = fl.image.random_resized_crop(image, (64, 96), mask=where, seed=seed)
        (top, left, _), (bottom, right, _) = moved[0, 0], moved[-1, -1] + 1
        assert_close(result, with_pillow(image[top:bottom, left:right], (64, 96), "bilinear"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, **mask: fl.image.resize(x, 11, interpolation="nearest", **mask),
        lambda x, **mask: fl.image.random_resized_crop(x, 9, interpolation="nearest", seed=0, **mask),
        lambda x, **mask: fl.image.crop(x, 1, 2, 3, 4, **mask),
        lambda x, **mask: fl.image.center_crop(x, 25, pad_if_needed=True, **mask),
        lambda x, **mask: fl.image.random_crop(x, 9, padding=3, seed=0, **mask),
        lambda x, **mask: fl.image.random_flip(x, "both", seed=0, **mask),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_masks_move_with_their_images(function, dtype):
    images = noise((8, 20, 30, 3))
    moved, masks = function(images, mask=images[..., 0].astype(dtype), mask_fill=0)
    assert_same((moved, masks), (function(images), moved[..., 0].astype(dtype)))


def test_random_flip_flips_that_share():
    images = noise((1000, 3, 20, 3))
    result = fl.image.random_flip(images, p=0.2, seed=0)
    kept = (result == images).all(axis=(1, 2, 3))
    assert 750 < kept.sum() < 850
    assert_same(result[~kept], images[~kept, :, ::-1])

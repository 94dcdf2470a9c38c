"""Each image function on tensors, against the Numba kernels."""

import numpy as np
import torch
from device.support import assert_matches, noise, raises, tensor

import feedline as fl

im = fl.image
MEAN, STD = 0.45, 0.25
COLOUR = (7, 19, 23, 3)

GEOMETRIC = {
    "affine": lambda x, **k: im.affine(x, degrees=33, zoom=1.3, shear=7, translate=(2.2, -1.1), **k),
    "affine_by_matrix": lambda x, **k: im.affine(x, [[0.9, 0.21, 1.3], [0.13, 1.1, -2]], fill="edge", **k),
    "random_affine": lambda x, **k: im.random_affine(x, degrees=90, zoom=0.6, flip=True, p=0.7, seed=1, **k),
    "random_rotation": lambda x, **k: im.random_rotation(
        x, degrees=45, fill="constant", fill_value=1, seed=2, **k
    ),
    "random_zoom": lambda x, **k: im.random_zoom(x, (0.2, 0.5), seed=3, **k),
    "flip": lambda x, **k: im.flip(x, "vertical", **k),
    "random_flip": lambda x, **k: im.random_flip(x, "both", seed=4, **k),
    "crop": lambda x, **k: im.crop(x, 0, 0, 1, 1, **k),
    "center_crop": lambda x, **k: im.center_crop(x, (8, 11), pad_if_needed=True, fill_value=1, **k),
    "random_crop": lambda x, **k: im.random_crop(x, 6, padding=4, fill="reflect", seed=5, **k),
    "pad": lambda x, **k: im.pad(x, ((1, 30), (9, 0)), fill="symmetric", **k),
    "pad_edge": lambda x, **k: im.pad(x, 2, fill="edge", **k),
    "resize": lambda x, **k: im.resize(x, (7, 29), **k),
    "resize_shorter_side": lambda x, **k: im.resize(x, 5, antialias=False, **k),
    "resize_bicubic": lambda x, **k: im.resize(x, (3, 22), interpolation="bicubic", **k),
    "resize_nearest": lambda x, **k: im.resize(x, (13, 5), interpolation="nearest", **k),
    "random_resized_crop": lambda x, **k: im.random_resized_crop(x, (9, 8), seed=6, **k),
}
OTHERS = {
    "dilate": lambda x: im.dilate(x, 3),
    "erode": lambda x: im.erode(x, (2, 6)),
    "gaussian_blur": lambda x: im.gaussian_blur(x, 11, 0.8),
    "random_blur": lambda x: im.gaussian_blur(x, (3, 9), (0.1, 2), p=0.7, seed=7),
    "rescale": lambda x: im.rescale(x, 1 / 255, -0.5),
    "normalize": lambda x: im.normalize(x, MEAN, STD),
    "normalize_planar": lambda x: im.normalize(x, MEAN, STD, layout="CHW", dtype=np.float16),
    "color_jitter": lambda x: im.color_jitter(x, 0.4, 0.4, 0.4, 0.2, p=0.8, seed=8),
    "grayscale": lambda x: im.grayscale(x, channels=1),
    "random_grayscale": lambda x: im.grayscale(x, p=0.5, seed=9),
    "random_erasing": lambda x: im.random_erasing(x, p=0.8, value=1, seed=10),
    "random_erasing_noise": lambda x: im.random_erasing(x, p=0.8, value="random", seed=11),
    "trivial_augment": lambda x: im.trivial_augment(x, seed=12),
}
MIXING = {"mixup": im.mixup, "cutmix": im.cutmix}


def check_batches_and_single_images(device, shapes, dtype=np.uint8):
    for name, function in (GEOMETRIC | OTHERS).items():
        for shape in shapes:
            images = noise(shape, dtype)
            for given in images, images[0], images[:0]:
                on_device = tensor(given, device)
                assert_matches(function(on_device), function(given), device, what=f"{name} {given.shape}")
                assert_matches(on_device, given, device, 0, 0, f"{name} edited its input")


def test_colour(device):
    check_batches_and_single_images(device, [COLOUR, (2, 1, 6, 3), (3, 5, 1, 3)])


def test_floats(device):
    check_batches_and_single_images(device, [COLOUR], np.float32)


def test_grey(device):
    check_batches_and_single_images(device, [(3, 9, 14, 1)])


def test_grayscale_of_floats_in_any_range(device):
    images = noise(COLOUR, np.float32) * 8 - 4
    assert_matches(im.grayscale(tensor(images, device)), im.grayscale(images), device)


def test_alpha(device):
    check_batches_and_single_images(device, [(3, 12, 7, 4)])


def test_every_function_is_listed(device):
    assert set(im.__all__) - {"decode"} <= {*GEOMETRIC, *OTHERS, *MIXING}


def test_no_kernel_reads_a_value_back_or_mixes_devices(device):
    """Either is an error on the meta device, which holds no values."""
    images, masks = torch.empty((60, 9, 8, 3), dtype=torch.uint8, device="meta"), np.zeros((60, 9, 8), int)
    for function in OTHERS.values():
        assert function(images).is_meta
    for function in GEOMETRIC.values():
        assert all(result.is_meta for result in function(images, mask=masks, mask_fill=3))
    for function in MIXING.values():
        assert all(result.is_meta for result in function(images, np.arange(60), num_classes=60))


def test_images_of_different_sizes_and_strides(device):
    images = [noise(shape) for shape in [(9, 7, 3), (31, 12, 3), (5, 40, 3)]]
    planar = [tensor(image.transpose(2, 0, 1).copy(), device).permute(1, 2, 0) for image in images]
    for name, function in (GEOMETRIC | OTHERS).items():
        assert_matches(function(planar), function(images), device, what=name)


def test_masks_share_their_images_draws(device):
    images = noise(COLOUR)
    for name, function in GEOMETRIC.items():
        for masks, fill in (noise(images.shape[:3], np.int64), None), (noise((7, 19, 23, 2), np.uint16), 7):
            found = function(tensor(images, device), mask=tensor(masks, device), mask_fill=fill)
            assert_matches(found, function(images, mask=masks, mask_fill=fill), device, what=name)
    mask = noise((19, 23), bool)
    found = im.flip(tensor(images[0], device), mask=mask)
    assert_matches(found, im.flip(images[0], mask=mask), device)


def test_every_choice_of_trivial_augment(device):
    for dtype in np.uint8, np.float32:
        images = noise((200, 21, 17, 3), dtype)
        images = images // 2 + 20 if dtype == np.uint8 else images / 2 + 0.1
        found = im.trivial_augment(tensor(images, device), seed=0)
        assert_matches(found, im.trivial_augment(images, seed=0), device)


def test_mixing(device):
    labels = np.array([0, 3, 2, 1, 1, 0, 3])
    for name, function in MIXING.items():
        for dtype in np.uint8, np.float32:
            images = noise(COLOUR, dtype)
            found = function(tensor(images, device), tensor(labels, device), num_classes=4, p=0.8, seed=0)
            assert_matches(found, function(images, labels, num_classes=4, p=0.8, seed=0), device, what=name)


def test_a_long_side_keeps_its_precision(device):
    images = noise((1, 3, 5000, 3))
    assert_matches(im.affine(tensor(images, device), zoom=1.01), im.affine(images, zoom=1.01), device)


def test_a_whole_chain_in_a_pipeline(device):
    rng = np.random.default_rng(0)
    images = [noise((*rng.integers(8, 70, 2), 3), seed=seed) for seed in range(10)]
    batches = fl.Dataset.from_sequence(images).ragged_batch(4).with_options(fl.Options(seed=0))
    for interpolation, layout in ("bilinear", "CHW"), ("bicubic", "HWC"):

        def prepare(images, interpolation=interpolation, layout=layout):
            crops = im.random_resized_crop(images, (17, 15), interpolation=interpolation)
            return im.normalize(im.random_flip(crops, "both"), (0.4, 0.5, 0.6), STD, layout=layout)

        on_device = batches.to_device(device).map(prepare)
        assert_matches(list(on_device), list(batches.map(prepare)), device)
        assert "random_resized_crop+random_flip+normalize" in on_device.explain()


def test_bad_tensors_get_the_hosts_errors(device):
    with raises(ValueError, "channels come first"):
        im.dilate(torch.zeros((2, 3, 8, 8), device=device), 3)
    with raises(TypeError, "uint8 or float32, not int64"):
        im.resize(torch.zeros((8, 8, 3), dtype=torch.int64, device=device), 4)
    with raises(TypeError, "bfloat16"):
        im.flip(torch.zeros((8, 8, 3), dtype=torch.bfloat16, device=device))
    with raises(ValueError, "the mask of an image"):
        im.resize(torch.zeros((2, 8, 8, 3), device=device), 4, mask=torch.zeros((2, 8, 7), device=device))
    with raises(ValueError, "a batch of 2 masks"):
        im.flip(torch.zeros((2, 8, 8, 3), device=device), mask=torch.zeros((3, 8, 8), device=device))

import numpy as np
import pytest
import torch
from image.support import DTYPES, assert_alike, assert_close, assert_same, noise
from scipy import stats
from torchvision.transforms import v2

import feedline as fl


def boxes_of(changed):
    """The top, left, height and width of each image's changed pixels, which must fill that box."""
    rows, columns = changed.any(axis=2), changed.any(axis=1)
    assert (changed == rows[:, :, None] & columns[:, None]).all()
    return np.stack([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)], axis=1)


def test_random_erasing_draws_as_torchvision_does():
    erased = fl.image.random_erasing(np.zeros((1500, 30, 50, 3), np.uint8), p=1, value=(1, 2, 3), seed=0)
    assert_same(erased, erased[..., :1] * np.uint8([1, 2, 3]))
    torch.manual_seed(0)
    drawn = [v2.RandomErasing().make_params([torch.zeros(3, 30, 50)]) for _ in range(1500)]
    assert_alike(boxes_of(erased[..., 0] > 0), [[box[name] for name in "ijhw"] for box in drawn])


def test_random_erasing_fills_floats_with_normal_noise():
    erased = fl.image.random_erasing(np.full((20, 30, 50, 3), 99, np.float32), p=1, value="random", seed=0)
    assert stats.kstest(erased[erased != 99], "norm").pvalue > 0.001


@pytest.mark.parametrize("dtype", DTYPES)
def test_mixup_blends_images_as_it_does_labels(dtype):
    images = noise((800, 5, 7, 3), dtype)
    mixed, labels = fl.image.mixup(images, np.arange(800), num_classes=800, alpha=0.7, seed=0)
    assert (mixed.dtype, labels.dtype) == (dtype, np.float32)
    assert_close(mixed, np.tensordot(labels, images, 1), levels=0.51)
    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
    assert stats.kstest(labels.diagonal(), stats.beta(0.7, 0.7).cdf).pvalue > 0.001


def test_cutmix_draws_as_torchvision_does_and_weighs_by_area():
    classes = np.arange(1500) % 2
    images = classes.astype(np.uint8).reshape(-1, 1, 1, 1) + np.zeros((30, 50, 3), np.uint8)
    mixed, labels = fl.image.cutmix(images, classes, num_classes=2, seed=0)
    np.testing.assert_allclose(labels[:, 1], mixed.mean(axis=(1, 2, 3)), atol=1e-6)
    torch.manual_seed(0)
    drawn = np.array([v2.CutMix().make_params([torch.zeros(1, 3, 30, 50)])["box"] for _ in range(1500)])
    ours, theirs = boxes_of((mixed != images)[..., 0]), np.hstack([drawn[:, :2], drawn[:, 2:] - drawn[:, :2]])
    assert_alike(ours[ours[:, 2] > 0], theirs[theirs[:, 2:].all(axis=1)][:, [1, 0, 3, 2]])


@pytest.mark.parametrize("mix", [fl.image.mixup, fl.image.cutmix])
def test_labels_may_be_numbers_a_column_or_soft(mix):
    images, classes = noise((6, 8, 8, 3)), np.array([0, 2, 1, 1, 2, 0])
    expected = mix(images, classes, num_classes=3, seed=0)
    assert_same(mix(images, classes[:, None], num_classes=3, seed=0), expected)
    assert_same(mix(images, np.eye(3)[classes], seed=0), expected)
    assert_same(mix(images, classes, num_classes=3, p=0), (images, np.eye(3, dtype=np.float32)[classes]))


@pytest.mark.parametrize("mix", [fl.image.mixup, fl.image.cutmix])
def test_a_column_of_class_numbers_is_not_blended_as_numbers(mix):
    images = noise((2, 8, 8, 3))
    with pytest.raises(ValueError, match="need num_classes="):
        mix(images, np.array([[3], [7]]))
    assert_same(mix(images, np.array([[0], [1]]), p=0), (images, np.float32([[0], [1]])))

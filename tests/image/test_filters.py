import cv2
import numpy as np
import pytest
from image.support import DTYPES, SIZES, assert_close, assert_same, noise
from scipy import ndimage, stats

import feedline as fl


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("window", [(3, 3), (1, 1), (2, 5), (9, 4), (41, 41)])
def test_dilate_and_erode_equal_opencv(dtype, window):
    element = np.ones(window, np.uint8)
    for size in SIZES:
        for channels in (1, 3, 4):
            image = noise((*size, channels), dtype)
            assert_same(fl.image.dilate(image, window), cv2.dilate(image, element).reshape(image.shape))
            assert_same(fl.image.erode(image, window), cv2.erode(image, element).reshape(image.shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("window", "sigma"), [((11, 11), 0.8), ((5, 5), None), ((1, 7), 2), ((23, 15), None), ((61, 61), 12)]
)
def test_blur_is_within_a_level_of_opencv(dtype, window, sigma):
    for size in SIZES:
        for channels in (1, 3, 4):
            image = noise((*size, channels), dtype)
            expected = cv2.GaussianBlur(image.astype(np.float32), window[::-1], sigma or 0)
            assert_close(fl.image.gaussian_blur(image, window, sigma), expected)


def test_blur_is_within_a_level_of_scipy():
    image = noise((40, 50, 3))
    expected = ndimage.gaussian_filter(image.astype(float), 1.5, mode="mirror", radius=4, axes=(0, 1))
    assert_close(fl.image.gaussian_blur(image, 9, 1.5), expected)


@pytest.mark.parametrize(("window", "sigma"), [(11, 0.8), (23, 4), (47, 9), (11, 1e-9)])
def test_blur_leaves_every_flat_colour_as_it_is(window, sigma):
    images = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1) + np.zeros((9, 9, 3), np.uint8)
    assert_same(fl.image.gaussian_blur(images, window, sigma), images)


def test_blur_with_p_blurs_that_share_and_leaves_the_rest():
    images = noise((1000, 6, 6, 3))
    result = fl.image.gaussian_blur(images, 11, 0.8, p=0.3, seed=0)
    blurred = (result == fl.image.gaussian_blur(images, 11, 0.8)).all(axis=(1, 2, 3))
    assert 250 < blurred.sum() < 350
    assert_same(result[~blurred], images[~blurred])


@pytest.mark.parametrize("dtype", DTYPES)
def test_blur_draws_a_sigma_for_each_image(dtype):
    images = noise((300, 15, 15, 3), dtype)
    dots = np.zeros((300, 23, 23, 1), np.float32)
    dots[:, 11, 11] = 1
    taps = fl.image.gaussian_blur(dots, 11, (0.2, 2), seed=0)[:, 11, 11:13, 0].astype(float)
    sigmas = np.sqrt(-0.5 / np.log(taps[:, 1] / taps[:, 0]))
    assert stats.kstest(sigmas, stats.uniform(0.2, 1.8).cdf).pvalue > 0.01
    for image, result, sigma in zip(images, fl.image.gaussian_blur(images, 11, (0.2, 2), seed=0), sigmas):
        assert_close(result, cv2.GaussianBlur(image.astype(np.float32), (11, 11), sigma))

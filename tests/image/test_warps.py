import cv2
import numpy as np
import pytest
from image.support import DTYPES, SIZES, assert_close, assert_same, noise
from scipy import ndimage, stats

import feedline as fl

SCIPY_MODES = {"reflect": "reflect", "edge": "nearest", "constant": "grid-constant"}


def with_scipy(image, matrix, fill, value=0, order=1):
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))
    rows, columns = np.indices(image.shape[:2])
    x, y = np.tensordot(inverse[:2], [columns, rows, np.ones_like(rows)], 1)
    planes = np.moveaxis(image.astype(float), 2, 0)
    mode = SCIPY_MODES[fill]
    return np.dstack([ndimage.map_coordinates(p, [y, x], order=order, mode=mode, cval=value) for p in planes])


def about_centre(size, degrees, zoom):
    return cv2.getRotationMatrix2D(((size[1] - 1) / 2, (size[0] - 1) / 2), degrees, zoom)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fill", SCIPY_MODES)
def test_affine_is_within_a_level_of_scipy(fill, dtype, channels):
    rng = np.random.default_rng(0)
    value = {np.uint8: 200, np.float32: 0.75}[dtype]
    options = {"fill_value": value} if fill == "constant" else {}
    for size in SIZES:
        image, degrees, zoom = noise((*size, channels), dtype), rng.uniform(-180, 180), rng.uniform(0.3, 2)
        result = fl.image.affine(image, degrees=degrees, zoom=zoom, translate=(1.5, -2), fill=fill, **options)
        matrix = about_centre(size, degrees, zoom) + np.array([[0, 0, 1.5], [0, 0, -2]])
        assert_close(result, with_scipy(image, matrix, fill, value))


@pytest.mark.parametrize("size", [(40, 2048), (3, 5000)])
def test_long_sides_stay_within_a_level(size):
    image, matrix = noise((*size, 3)), about_centre(size, 0.3, 0.9)
    assert_close(fl.image.affine(image, matrix), with_scipy(image, matrix, "reflect"))


def test_a_matrix_means_what_it_does_to_opencv():
    image, matrix = cv2.blur(noise((40, 60, 3)), (5, 5)), np.array([[0.9, 0.2, 3], [-0.1, 1.1, -2]])
    expected = cv2.warpAffine(image, matrix, (60, 40), borderMode=cv2.BORDER_REFLECT)
    assert_close(fl.image.affine(image, matrix), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fill", SCIPY_MODES)
def test_whole_pixel_moves_are_exact(fill, dtype):
    image = noise((33, 33, 3), dtype)
    assert_same(fl.image.affine(image, fill=fill), image)
    assert_same(fl.image.affine(image, translate=(2, 3), fill=fill)[3:, 2:], image[:-3, :-2])
    assert_close(fl.image.affine(image, degrees=90, fill=fill), np.rot90(image), levels=0.01)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
@pytest.mark.parametrize("fill", SCIPY_MODES)
def test_masks_are_sampled_at_the_nearest_pixel(fill, dtype):
    size = 37, 52
    image, mask, matrix = noise((*size, 3)), noise(size, seed=1).astype(dtype), about_centre(size, 31, 0.77)
    _, moved = fl.image.affine(image, matrix, fill=fill, mask=mask)
    assert moved.dtype == dtype
    assert (moved != with_scipy(mask[..., None], matrix, fill, order=0)[..., 0]).mean() < 0.002
    _, moved = fl.image.affine(image, matrix, fill=fill, mask=mask, mask_fill=255)
    assert (moved != with_scipy(mask[..., None], matrix, "constant", 255, order=0)[..., 0]).mean() < 0.002


def test_random_affine_draws_uniformly_for_each_image():
    rows, columns = np.indices((9, 9), np.float32) - 4
    ramps = np.broadcast_to(np.dstack([columns, rows, rows]), (2000, 9, 9, 3))
    warped = fl.image.random_affine(ramps, degrees=36, zoom=0.1, flip=True, seed=0)
    (a, c, _), (b, d, _) = warped[:, 4, 5].T, warped[:, 5, 4].T
    assert stats.kstest(np.degrees(np.arctan2(c, d)), stats.uniform(-36, 72).cdf).pvalue > 0.01
    assert stats.kstest(1 / np.hypot(c, d), stats.uniform(0.9, 0.2).cdf).pvalue > 0.01
    assert 900 < (a * d - b * c < 0).sum() < 1100


def test_rotation_and_zoom_with_one_value_equal_affine():
    image = noise((20, 30, 3))
    assert_same(fl.image.random_rotation(image, degrees=(25, 25)), fl.image.affine(image, degrees=25))
    assert_same(fl.image.random_zoom(image, (1.5, 1.5)), fl.image.affine(image, zoom=1.5))

import numpy as np
import pytest
from image.support import noise

import feedline as fl

im, IMAGE, BATCH = fl.image, noise((8, 10, 3)), noise((2, 8, 10, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: im.resize(IMAGE[..., 0], 4), "channel axis"),
        (lambda: im.dilate(IMAGE[..., 0], 3), "channel axis"),
        (lambda: im.resize(IMAGE.transpose(2, 0, 1), 4), "channels come first"),
        (lambda: im.resize(IMAGE[0, 0], 4), "must be HWC"),
        (lambda: im.resize(np.uint8(3), 4), "must be a NumPy array"),
        (lambda: im.resize(IMAGE.astype(float), 4), "uint8 or float32, not float64"),
        (lambda: im.resize(b"\xff\xd8", 4), "decode it first"),
        (lambda: im.flip(b"\xff\xd8"), "decode it first"),
        (lambda: im.resize(IMAGE[:0], 4), "no pixels"),
        (lambda: im.resize(IMAGE, 0), "at least 1"),
        (lambda: im.resize(IMAGE, (10**5, 10**5)), "limit"),
        (lambda: im.resize(noise((1, 5000, 3)), 5000), "limit"),
        (lambda: im.resize(IMAGE, 4, interpolation="area"), "one of 'bilinear'"),
        (lambda: im.resize(IMAGE, (4, 4), max_size=9), "shorter side"),
        (lambda: im.resize(IMAGE, 4, mask=np.zeros((8, 9))), "mask of an image"),
        (lambda: im.resize(BATCH, 4, mask=np.zeros((3, 8, 10))), "batch of 2 masks"),
        (lambda: im.flip(BATCH, mask=np.zeros((2, 8, 9))), "mask of an image"),
        (lambda: im.crop(IMAGE, 5, 0, 4, 4), "does not fit in an image of 8×10"),
        (lambda: im.crop(IMAGE, -1, 0, 4, 4), "top must be at least 0"),
        (lambda: im.crop(IMAGE, 2**63 - 1, 0, 20, 4), "limit"),
        (lambda: im.center_crop(IMAGE, 9), "pad_if_needed"),
        (lambda: im.random_crop(IMAGE, 11, padding=1), "pad_if_needed"),
        (lambda: im.pad(IMAGE, (1, 2, 3, 4)), r"\(top, bottom\)"),
        (lambda: im.pad(IMAGE, 1, fill_value=256), "does not fit in uint8"),
        (lambda: im.pad(IMAGE, 1, fill="edge", fill_value=1), 'needs fill="constant"'),
        (lambda: im.pad(IMAGE, 1, mask=IMAGE, mask_fill=-1), "mask_fill=-1 does not fit"),
        (lambda: im.random_resized_crop(IMAGE, 4, scale=(1, 0.5)), "in order"),
        (lambda: im.normalize(IMAGE, (124, 116, 104), (58, 57, 57)), "divide mean"),
        (lambda: im.normalize(IMAGE, (0.5, 0.5), 1), "2 values"),
        (lambda: im.normalize(IMAGE, 0.5, 0), "std must be positive"),
        (lambda: im.color_jitter(IMAGE, hue=18), "turns"),
        (lambda: im.color_jitter(IMAGE, 0.1, p=50), "between 0 and 1"),
        (lambda: im.grayscale(IMAGE, channels=1, p=0.5), "needs p=1"),
        (lambda: im.gaussian_blur(IMAGE, 4), "odd"),
        (lambda: im.mixup(IMAGE, 1, num_classes=2), "after `batch`"),
        (lambda: im.mixup(BATCH, [0, 1]), "num_classes="),
        (lambda: im.cutmix(BATCH, [0, 2], num_classes=2), "a label is 2"),
        (lambda: im.cutmix(BATCH, [0], num_classes=2), "2 images need labels"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

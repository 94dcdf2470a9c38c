"""Image functions. Each takes an HWC image or an NHWC batch, alone or in `map`, and draws per image."""

from feedline.image.blur import gaussian_blur
from feedline.image.colours import color_jitter, grayscale
from feedline.image.crops import center_crop, crop, pad, random_crop
from feedline.image.decoding import decode
from feedline.image.erasing import random_erasing
from feedline.image.flips import flip, random_flip
from feedline.image.mixing import cutmix, mixup
from feedline.image.morphology import dilate, erode
from feedline.image.resizes import random_resized_crop, resize
from feedline.image.trivial import trivial_augment
from feedline.image.values import normalize, rescale
from feedline.image.warps import affine, random_affine, random_rotation, random_zoom

__all__ = [
    "affine",
    "center_crop",
    "color_jitter",
    "crop",
    "cutmix",
    "decode",
    "dilate",
    "erode",
    "flip",
    "gaussian_blur",
    "grayscale",
    "mixup",
    "normalize",
    "pad",
    "random_affine",
    "random_crop",
    "random_erasing",
    "random_flip",
    "random_resized_crop",
    "random_rotation",
    "random_zoom",
    "rescale",
    "resize",
    "trivial_augment",
]

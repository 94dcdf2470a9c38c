"""Image functions. Each takes an HWC image or an NHWC batch, on its own or inside `map`, and draws per image."""

from feedline.image.blur import gaussian_blur
from feedline.image.flips import flip, random_flip
from feedline.image.morphology import dilate, erode
from feedline.image.values import rescale
from feedline.image.warps import affine, random_affine, random_rotation, random_zoom

__all__ = [
    "affine",
    "dilate",
    "erode",
    "flip",
    "gaussian_blur",
    "random_affine",
    "random_flip",
    "random_rotation",
    "random_zoom",
    "rescale",
]

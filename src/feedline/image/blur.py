"""Gaussian blur."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.image import checks
from feedline.image.batches import Batch, Operation
from feedline.image.checks import Range, Size
from feedline.kernels.backends import kernels

# With no sigma, OpenCV blurs small windows with these weights, from the centre outwards.
_DEFAULT_WEIGHTS = {3: (2, 1), 5: (6, 4, 1), 7: (18, 14, 7, 2), 9: (60, 51, 30, 13, 4)}


def gaussian_blur(
    image: Any, size: Size, sigma: Range | None = None, *, p: float = 1.0, seed: int | None = None
) -> Any:
    """Blurs each image, with probability `p`, by a Gaussian cut to an odd `size` or `(height, width)`.

    `sigma` is in pixels, or `(low, high)` to draw one for each image. With none it follows from the size, as
    in OpenCV.
    """
    window, p = checks.window(size), checks.probability(p)
    if window[0] % 2 == 0 or window[1] % 2 == 0:
        raise ValueError(f"size must be odd, not {size!r}")
    if checks.is_sequence(sigma):
        least, most = checks.bounds("sigma", sigma, above=0)
        return _RANDOM_BLUR(image, window=window, sigma=most, least_sigma=least, p=p, seed=seed)
    if sigma is not None:
        sigma = checks.number("sigma", sigma)
        if sigma <= 0:
            raise ValueError(f"sigma must be positive, or None to follow from the size, not {sigma}")
    if p == 1:
        return _BLUR(image, window=window, sigma=sigma)
    return _RANDOM_BLUR(image, window=window, sigma=sigma, p=p, seed=seed)


def _gaussians(size: int, sigmas: Array) -> Array:
    """A row of weights for each sigma, from the centre outwards."""
    # Any narrower Gaussian has the same taps, and its exponents could overflow.
    return np.asarray(np.exp(-0.5 * np.square(np.arange(size // 2 + 1) / np.maximum(0.01, sigmas[:, None]))))


@functools.lru_cache(maxsize=256)
def _taps(size: int, sigma: float | None) -> tuple[float, ...]:
    if sigma is None and size in _DEFAULT_WEIGHTS:
        weights = np.array(_DEFAULT_WEIGHTS[size], np.float64)
    else:
        weights = _gaussians(size, np.array([sigma or 0.15 * size + 0.35]))[0]
    return tuple((weights / (2 * weights.sum() - weights[0])).tolist())


def _blur(
    batch: Batch, window: tuple[int, int], sigma: float | None, least_sigma: float = 0, p: float = 1
) -> None:
    filter = kernels("filter", batch.images)

    def smooth(part: Batch) -> None:
        own = None
        if least_sigma and sigma:
            # The first draw has decided on `p`.
            sigmas = part.uniform(2)[1] * (sigma - least_sigma) + least_sigma
            own = [_gaussians(size, sigmas) for size in window]
        filter.smooth(part.images, part.out, _taps(window[0], sigma), _taps(window[1], sigma), own)

    batch.apply_with_probability(p, smooth)


_BLUR = Operation("gaussian_blur", _blur)
_RANDOM_BLUR = Operation("gaussian_blur", _blur, random=True)

"""Gaussian blur."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from feedline.image import checks
from feedline.image.batches import Batch, Operation
from feedline.image.checks import Size

# With no sigma, OpenCV blurs small windows with these weights, from the centre outwards.
_DEFAULT_WEIGHTS = {3: (2, 1), 5: (6, 4, 1), 7: (18, 14, 7, 2), 9: (60, 51, 30, 13, 4)}


def gaussian_blur(
    image: Any, size: Size, sigma: float | None = None, *, p: float = 1.0, seed: int | None = None
) -> Any:
    """Blurs with a Gaussian of `sigma` pixels, cut to an odd `size` or `(height, width)`.

    With no `sigma`, it follows from the size as in OpenCV. Each image is blurred with probability `p`.
    """
    window, p = checks.window(size), checks.probability(p)
    if window[0] % 2 == 0 or window[1] % 2 == 0:
        raise ValueError(f"size must be odd, not {size!r}")
    if sigma is not None:
        sigma = checks.number("sigma", sigma)
        if sigma <= 0:
            raise ValueError(f"sigma must be positive, or None to follow from the size, not {sigma}")
    if p == 1:
        return _BLUR(image, window=window, sigma=sigma)
    return _RANDOM_BLUR(image, window=window, sigma=sigma, p=p, seed=seed)


@functools.lru_cache(maxsize=256)
def _taps(size: int, sigma: float | None) -> tuple[float, ...]:
    if sigma is None and size in _DEFAULT_WEIGHTS:
        weights = np.array(_DEFAULT_WEIGHTS[size], np.float64)
    else:
        # Any narrower Gaussian has the same taps, and its exponents could overflow.
        width = max(0.01, sigma or 0.15 * size + 0.35)
        weights = np.exp(-0.5 * np.square(np.arange(size // 2 + 1) / width))
    return tuple((weights / (2 * weights.sum() - weights[0])).tolist())


def _blur(batch: Batch, window: tuple[int, int], sigma: float | None, p: float = 1) -> None:
    from feedline.kernels.cpu import filter

    down, across = _taps(window[0], sigma), _taps(window[1], sigma)
    batch.apply_with_probability(p, lambda part: filter.smooth(part.images, part.out, down, across))


_BLUR = Operation("gaussian_blur", _blur)
_RANDOM_BLUR = Operation("gaussian_blur", _blur, random=True)

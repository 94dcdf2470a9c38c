"""Random erasing, with torchvision's boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.image import boxes, checks
from feedline.image.batches import Batch, Operation
from feedline.kernels.backends import beside, kernels


def random_erasing(
    image: Any,
    *,
    p: float = 0.5,
    scale: tuple[float, float] = (0.02, 0.33),
    ratio: tuple[float, float] = (0.3, 3.3),
    value: Any = 0,
    seed: int | None = None,
) -> Any:
    """Fills a random box of each image, with probability `p`, with a `value` or one for each channel.

    `scale` bounds the box's share of the area and `ratio` its height over its width. `value="random"` is
    noise: standard normal in floats, and uniform in integers.
    """
    if isinstance(value, str):
        checks.choice("value", value, ("random",))
    flattest, tallest = checks.bounds("ratio", ratio, above=0)
    return _RANDOM_ERASING(
        image,
        p=checks.probability(p),
        scale=checks.bounds("scale", scale, above=0, most=1),
        ratio=(1 / tallest, 1 / flattest),
        value=None if isinstance(value, str) else checks.by_channel("value", value),
        seed=seed,
    )


def _erase(
    batch: Batch,
    p: float,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    value: tuple[float, ...] | None,
) -> None:
    patches = kernels("patches", batch.images)
    count, height, width, channels = batch.images.shape
    draws, whole = batch.uniform(1 + boxes.DRAW_COUNT), np.full((count, 2), (height, width))
    corners, sizes, found = boxes.draw(draws[1:], whole, scale, ratio, whole - 1)
    chosen = found & (draws[0] < p)
    erased, dtype = np.concatenate([corners, sizes], axis=1) * chosen[:, None], batch.dtype
    batch.copy()
    if value is not None:
        patches.fill(batch.out, erased, checks.pixel("value", value, channels, dtype))
        return
    assert batch.keys is not None
    for row in np.flatnonzero(chosen).tolist():
        top, left, rows, columns = erased[row].tolist()
        noise, shape = np.random.default_rng(batch.keys[row]), (rows, columns, channels)
        batch.out[row, top : top + rows, left : left + columns] = beside(
            batch.out,
            noise.standard_normal(shape, np.float32)
            if dtype.kind == "f"
            else noise.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True),
        )


_RANDOM_ERASING = Operation("random_erasing", _erase, random=True, dtypes=checks.MOVED)

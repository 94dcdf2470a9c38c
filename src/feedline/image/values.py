"""Functions that change each value by itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.image.batches import Batch, Operation


def rescale(image: Any, scale: float, offset: float = 0.0) -> Any:
    """`image * scale + offset` in float32."""
    return _RESCALE(image, numbers={"scale": scale, "offset": offset})


def _rescale(batch: Batch) -> None:
    from feedline.kernels.cpu import pointwise

    scales, offsets = batch.numbers["scale"].astype(np.float32), batch.numbers["offset"].astype(np.float32)
    pointwise.scale_and_shift(batch.images, batch.out, scales, offsets)


_RESCALE = Operation("rescale", _rescale, dtype=np.float32)

"""Separable filters whose taps are symmetric, are not negative and sum to one."""

from __future__ import annotations

import functools

import numpy as np
import torch

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.common import padded, store_rounded, uses_triton
from feedline.kernels.device.transfer import upload_array, upload_constant

# An outer tap below this is lost in float32's rounding.
_SMALLEST_TAP = 1e-8


def smooth(
    images: Tensor,
    out: Tensor,
    down: tuple[float, ...],
    across: tuple[float, ...],
    own: list[Array] | None = None,
) -> None:
    """Taps go from the centre outwards. `own` holds others for both directions, with a row for each image."""
    if own:
        tables = [upload_array(_weights(taps), images.device) for taps in own]
    else:
        tables = [upload_constant(_fixed_weights(taps), images.device) for taps in (down, across)]
    if uses_triton(images):
        from feedline.kernels.device import triton_filter

        halfway = images.new_empty(images.shape, dtype=torch.float32)
        triton_filter.weigh(images, halfway, 1, tables[0])
        triton_filter.weigh(halfway, out, 2, tables[1])
        return
    values = images.float()
    for axis, table in enumerate(tables, 1):
        weights = table.T[..., None, None, None]
        reach, side = len(weights) - 1, images.shape[axis]
        wide = padded(values, axis, reach, reach, "reflect")
        values = values * weights[0]
        for tap in range(1, reach + 1):
            pair = wide.narrow(axis, reach - tap, side) + wide.narrow(axis, reach + tap, side)
            values = values.addcmul(pair, weights[tap])
    store_rounded(out, values)


def _weights(taps: Array) -> Array:
    taps = taps / (2 * taps.sum(axis=1, keepdims=True) - taps[:, :1])
    return np.ascontiguousarray(taps[:, taps.max(axis=0) > _SMALLEST_TAP], np.float32)


@functools.lru_cache(maxsize=256)
def _fixed_weights(taps: tuple[float, ...]) -> Array:
    return _weights(np.array([taps]))

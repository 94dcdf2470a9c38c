"""Separable filters whose taps are symmetric, are not negative and sum to one."""

from __future__ import annotations

import numpy as np

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.common import padded, store_rounded
from feedline.kernels.device.transfer import upload_array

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
    values = images.float()
    for axis, taps in enumerate(own or [np.array([down]), np.array([across])], 1):
        taps = taps / (2 * taps.sum(axis=1, keepdims=True) - taps[:, :1])
        taps = taps[:, taps.max(axis=0) > _SMALLEST_TAP]
        weights = upload_array(taps.T.astype(np.float32), images.device)[..., None, None, None]
        reach, side = len(weights) - 1, images.shape[axis]
        wide = padded(values, axis, reach, reach, "reflect")
        values = values * weights[0]
        for tap in range(1, reach + 1):
            pair = wide.narrow(axis, reach - tap, side) + wide.narrow(axis, reach + tap, side)
            values = values.addcmul(pair, weights[tap])
    store_rounded(out, values)

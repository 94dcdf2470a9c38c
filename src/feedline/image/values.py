"""Functions that change each value by itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from feedline.core.primitive import Params, Primitive
from feedline.image import chain, checks
from feedline.image.batches import Batch, Form, Operation, Shape
from feedline.image.steps import Chain, Scaling, Step
from feedline.kernels.backends import kernels

Layout = Literal["HWC", "CHW"]

_FLOAT32 = np.dtype(np.float32)


def rescale(image: Any, scale: float, offset: float = 0.0) -> Any:
    """`image * scale + offset` in float32."""
    return _RESCALE(image, numbers={"scale": scale, "offset": offset})


def normalize(
    image: Any, mean: Any, std: Any, *, layout: Layout = "HWC", dtype: DTypeLike = np.float32
) -> Any:
    """`(image - mean) / std` by channel, in float32 or float16. Integers are scaled to 0–1 first."""
    step = _Normalize(
        checks.by_channel("mean", mean),
        checks.by_channel("std", std),
        np.dtype(dtype),
        checks.choice("layout", layout, get_args(Layout)) == "CHW",
    )
    if step.dtype not in (np.float32, np.float16):
        raise ValueError(f"dtype must be float32 or float16, not {step.dtype}")
    if min(step.std, default=0) <= 0:
        raise ValueError(f"std must be positive, not {std!r}")
    return _NORMALIZE(image, step=step)


class _Scale(Step):
    @property
    def scales(self) -> bool:
        return True

    def can_follow(self, earlier: Chain) -> bool:
        return earlier.interpolates


@dataclass(frozen=True)
class _Rescale(_Scale):
    scale: float
    offset: float

    def scaling(self, channels: int, dtype: np.dtype[Any]) -> Scaling:
        return Scaling(
            np.array([[self.scale], [self.offset]], np.float32).repeat(channels, 1), _FLOAT32, False
        )


@dataclass(frozen=True)
class _Normalize(_Scale):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: np.dtype[Any]
    planar: bool

    def scaling(self, channels: int, dtype: np.dtype[Any]) -> Scaling:
        mean = np.array(checks.for_channels("mean", self.mean, channels))
        std = np.array(checks.for_channels("std", self.std, channels))
        white = 1 if dtype.kind == "f" else np.iinfo(dtype).max
        if white > 1 and max(*self.mean, *self.std) > 1:
            raise ValueError(
                f"normalize scales {dtype} to 0–1 first, so mean and std must be on that scale: "
                f"divide mean={self.mean} and std={self.std} by {white}"
            )
        return Scaling(np.array([1 / (white * std), -mean / std], np.float32), self.dtype, self.planar)


def _rescale(batch: Batch) -> None:
    pointwise = kernels("pointwise", batch.images)
    scales, offsets = batch.numbers["scale"].astype(np.float32), batch.numbers["offset"].astype(np.float32)
    pointwise.scale_and_shift(batch.images, batch.out, scales, offsets)


def _fuse_rescale(
    earlier: Primitive, earlier_params: Params, params: Params
) -> tuple[Primitive, Params] | None:
    if params["traced"]:
        return None
    return chain.fusing("rescale")(earlier, earlier_params, {"step": _Rescale(**dict(params["constants"]))})


def _normalize(batch: Batch, step: _Normalize) -> None:
    pointwise = kernels("pointwise", batch.images)
    scaling = step.scaling(batch.images.shape[3], batch.dtype)
    pointwise.normalise(batch.images, batch.out, scaling.factors, scaling.planar)


def _normalized(shape: Shape, dtype: np.dtype[Any], step: _Normalize) -> Form:
    return ((shape[2], *shape[:2]) if step.planar else shape), step.dtype


_RESCALE = Operation(
    "rescale",
    _rescale,
    scales=True,
    dtypes=checks.SCALED,
    result=lambda shape, dtype: (shape, _FLOAT32),
    fuse=_fuse_rescale,
)
_NORMALIZE = Operation(
    "normalize",
    _normalize,
    scales=True,
    dtypes=checks.SCALED,
    result=_normalized,
    fuse=chain.fusing("normalize"),
)

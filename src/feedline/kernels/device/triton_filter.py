"""Blur, dilation and erosion along one axis as one Triton kernel. Each lane makes one value."""

# Triton reads the annotations of a kernel's arguments, and only constants may have one.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import math

import torch
import triton
import triton.language as tl

from feedline.core.tensors import Tensor

_BLOCK = 1024


def weigh(images: Tensor, out: Tensor, axis: int, weights: Tensor) -> None:
    """`weights` go from the centre outwards, in one row or in a row for each image."""
    reach = weights.shape[1] - 1
    _launch(images, out, axis, reach, reach, weights, weights.stride(0) * (len(weights) > 1), "sum")


def extreme(images: Tensor, out: Tensor, axis: int, before: int, after: int, largest: bool) -> None:
    _launch(images, out, axis, before, after, out, 0, "max" if largest else "min")


def _launch(
    images: Tensor, out: Tensor, axis: int, before: int, after: int, weights: Tensor, row: int, how: str
) -> None:
    size = math.prod(images.shape[1:])
    blocks = -(-size // _BLOCK)
    side, stride = images.shape[axis], math.prod(images.shape[axis + 1 :])
    with torch.cuda.device_of(images):
        along_axis[(len(images) * blocks,)](
            *(images, out, weights, row, size, blocks, side, stride, before, after),
            HOW=how,
            ROUNDS=how == "sum" and out.dtype == torch.uint8,
            BLOCK=_BLOCK,
            enable_fp_fusion=True,
        )


@triton.jit
def _reflected(position, side):
    """About the first and the last pixel, as often as it takes."""
    period = tl.maximum(2 * side - 2, 1)
    position = tl.abs(position) % period
    return tl.minimum(position, period - position)


@triton.jit(do_not_specialize=["row", "size", "blocks", "side", "stride", "before", "after"])
def along_axis(
    images,
    out,
    weights,
    row,
    size,
    blocks,
    side,
    stride,
    before,
    after,
    HOW: tl.constexpr,
    ROUNDS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    image = (tl.program_id(0) // blocks).to(tl.int64)
    lane = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    # Every lane reads within the image, so loads need no mask.
    value = tl.minimum(lane, size - 1)
    position = value // stride % side
    line = images + image * size + (value - position * stride)
    result = tl.load(line + position * stride).to(tl.float32)
    if HOW == "sum":
        result *= tl.load(weights + image * row)
        tap = tl.full((), 1, tl.int32)
        while tap <= after:
            pair = tl.load(line + _reflected(position - tap, side) * stride).to(tl.float32)
            pair += tl.load(line + _reflected(position + tap, side) * stride).to(tl.float32)
            result += pair * tl.load(weights + image * row + tap)
            tap += 1
    else:
        tap = -before
        while tap <= after:
            other = tl.load(line + tl.minimum(tl.maximum(position + tap, 0), side - 1) * stride).to(
                tl.float32
            )
            if HOW == "max":
                result = tl.maximum(result, other, propagate_nan=tl.PropagateNan.ALL)
            else:
                result = tl.minimum(result, other, propagate_nan=tl.PropagateNan.ALL)
            tap += 1
    if ROUNDS:
        result += 0.5
    tl.store(out + image * size + lane, result.to(out.dtype.element_ty), mask=lane < size)

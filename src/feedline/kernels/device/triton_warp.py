"""The bilinear warp as one Triton kernel. Each lane makes one pixel."""

# Triton reads the annotations of a kernel's arguments, and only constants may have one.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import numpy as np
import torch
import triton
import triton.language as tl

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels.device.transfer import upload_array

_BLOCK = 256


def bilinear(images: Tensor, out: Tensor, matrices: Array, fill: str, fill_value: float, large: bool) -> None:
    count, height, width, channels = images.shape
    table = upload_array(np.ascontiguousarray(matrices.T, np.float64), images.device)
    blocks = triton.cdiv(height * width, _BLOCK)
    with torch.cuda.device_of(images):
        warp[(count * blocks,)](
            images,
            out,
            table,
            height,
            width,
            blocks,
            fill_value,
            CHANNELS=channels,
            REFLECTS=fill == "reflect",
            FILLS=fill == "constant",
            ROUNDS=out.dtype == torch.uint8,
            REAL=tl.float64 if large else tl.float32,
            BLOCK=_BLOCK,
            enable_fp_fusion=True,
        )


@triton.jit
def _position(row, x, y, REAL: tl.constexpr):
    start = tl.load(row + 1) * y.to(tl.float64) + tl.load(row + 2)
    return tl.load(row).to(REAL) * x.to(REAL) + start.to(REAL)


@triton.jit
def _inside(position, side, REFLECTS: tl.constexpr):
    size = side.to(position.dtype)
    if REFLECTS:
        from_edge = position + 0.5
        position = tl.abs(from_edge - tl.floor(from_edge / (2 * size) + 0.5) * (2 * size)) - 0.5
    return tl.minimum(tl.maximum(position, 0.0), size - 1)


@triton.jit
def _mix(first, second, share):
    return share * second.to(tl.float32) + (1 - share) * first.to(tl.float32)


# Triton would otherwise compile anew for sizes of one, and for multiples of 16.
@triton.jit(do_not_specialize=["height", "width", "blocks"])
def warp(
    images,
    out,
    matrices,
    height,
    width,
    blocks,
    fill_value,
    CHANNELS: tl.constexpr,
    REFLECTS: tl.constexpr,
    FILLS: tl.constexpr,
    ROUNDS: tl.constexpr,
    REAL: tl.constexpr,
    BLOCK: tl.constexpr,
):
    image = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    first = image * height * width * CHANNELS
    wanted_x = _position(matrices + 6 * image, pixel % width, pixel // width, REAL)
    wanted_y = _position(matrices + 6 * image + 3, pixel % width, pixel // width, REAL)
    x, y = _inside(wanted_x, width, REFLECTS), _inside(wanted_y, height, REFLECTS)
    # Every lane reads within the image, so loads need no mask.
    left, top = tl.minimum(x.to(tl.int32), width - 1), tl.minimum(y.to(tl.int32), height - 1)
    rightward, downward = (x - left.to(REAL)).to(tl.float32), (y - top.to(REAL)).to(tl.float32)
    above = images + first + (top * width + left) * CHANNELS
    below = above + tl.where(top < height - 1, width * CHANNELS, 0)
    right = tl.where(left < width - 1, CHANNELS, 0)
    cover = tl.maximum(1 - tl.abs(wanted_x - x), 0.0) * tl.maximum(1 - tl.abs(wanted_y - y), 0.0)
    cover = cover.to(tl.float32)
    for channel in tl.static_range(CHANNELS):
        upper = _mix(tl.load(above + channel), tl.load(above + right + channel), rightward)
        lower = _mix(tl.load(below + channel), tl.load(below + right + channel), rightward)
        value = _mix(upper, lower, downward)
        if FILLS:
            value = tl.where(cover > 0, cover * value, 0.0) + tl.where(
                cover < 1, (1 - cover) * fill_value, 0.0
            )
        if ROUNDS:
            value += 0.5
        target = out + first + pixel * CHANNELS + channel
        tl.store(target, value.to(out.dtype.element_ty), mask=pixel < height * width)

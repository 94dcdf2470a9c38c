"""Crops, resizes, flips and normalises a batch of images of any sizes in one Triton launch.

Each lane makes one pixel. It works out its own weights and rounds between the two directions as the CPU
kernel does, so uint8 gives the same levels.
"""

# Triton reads the annotations of a kernel's arguments, and only constants may have one.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl

from feedline.core.columns import Array
from feedline.core.tensors import Tensor
from feedline.kernels import frames as field
from feedline.kernels.device.transfer import upload_array, upload_constant

_BLOCK = 256

# A row of the table: the image's frame, then these. Strides are for rows, columns and channels.
_FIELDS = tl.constexpr(field.FIELDS)
_ADDRESS, _TARGET, _DOWN_FIRST, _STRIDES = (tl.constexpr(2 * field.FIELDS + at) for at in range(4))
_ROW = tl.constexpr(2 * field.FIELDS + 6)
_START, _LENGTH, _RESIZED, _OFFSET, _EXTENT, _FLIPPED = map(
    tl.constexpr, (field.START, field.LENGTH, field.RESIZED, field.OFFSET, field.EXTENT, field.FLIPPED)
)
_FRACTION = tl.constexpr(field.FRACTION_BITS)
_ONE, _HALF = tl.constexpr(1 << field.FRACTION_BITS), tl.constexpr(1 << field.FRACTION_BITS - 1)


def resample(
    images: Tensor | Sequence[Tensor],
    frames: Array,
    down_first: Array,
    out: Tensor,
    is_cubic: bool,
    antialias: bool,
    factors: Array | None,
    planar: bool,
) -> None:
    """The results lie end to end in `out`. The images may have any strides."""
    first, count = images[0], len(frames)
    if torch.is_tensor(images):
        addresses = first.data_ptr() + images.stride(0) * first.element_size() * np.arange(count)  # type: ignore[union-attr]
        strides = np.broadcast_to(first.stride(), (count, 3))
    else:
        addresses = np.array([image.data_ptr() for image in images])
        strides = np.array([image.stride() for image in images])
    pixels, channels = frames[:, :, field.EXTENT].prod(axis=1), first.shape[2]
    targets = (pixels.cumsum() - pixels) * channels
    table = np.column_stack([frames.reshape(count, -1), addresses, targets, down_first, strides])
    blocks = triton.cdiv(int(pixels.max()), _BLOCK)
    with torch.cuda.device_of(out):
        resample_batch[(count * blocks,)](
            upload_array(table, out.device),
            out if factors is None else upload_constant(factors, out.device),
            out,
            blocks,
            CHANNELS=channels,
            IN_BYTES=first.dtype == torch.uint8,
            CUBIC=is_cubic,
            ANTIALIAS=antialias,
            NORMALISES=factors is not None,
            PLANAR=planar,
            BLOCK=_BLOCK,
            enable_fp_fusion=False,  # a fused multiply-add could move the edge of a filter by a pixel
        )


@triton.jit
def _filter(distance, CUBIC: tl.constexpr):
    x = tl.abs(distance)
    if CUBIC:
        far = tl.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0.0)
        weight = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    else:
        weight = tl.maximum(1 - x, 0.0)
    return weight


@triton.jit
def _taps(axis, index, CUBIC: tl.constexpr, ANTIALIAS: tl.constexpr):
    """For each result along an axis: its first source, how many it has, and what `_weight` needs."""
    length, resized = tl.load(axis + _LENGTH), tl.load(axis + _RESIZED)
    reversed_index = tl.load(axis + _EXTENT) - 1 - index
    position = tl.load(axis + _OFFSET) + tl.where(tl.load(axis + _FLIPPED) != 0, reversed_index, index)
    scale = length.to(tl.float64) / resized.to(tl.float64)
    stretch = tl.maximum(scale * ANTIALIAS, 1.0)
    reach, centre = stretch * (1 + CUBIC), (position.to(tl.float64) + 0.5) * scale
    first = tl.maximum((centre - reach + 0.5).to(tl.int64), 0)
    last = tl.minimum((centre + reach + 0.5).to(tl.int64), length)
    first = tl.where(length == resized, position, first)
    count = tl.where(length == resized, 1, last - first).to(tl.int32)
    distance, squeeze = first.to(tl.float64) - centre + 0.5, 1 / stretch
    total, tap, most = distance * 0, tl.full((), 0, tl.int32), tl.max(count)
    while tap < most:
        total += tl.where(tap < count, _filter((distance + tap) * squeeze, CUBIC), 0.0)
        tap += 1
    return tl.load(axis + _START) + first, count, distance, squeeze, 1 / total


@triton.jit
def _weight(distance, squeeze, share, CUBIC: tl.constexpr, IN_BYTES: tl.constexpr):
    exact = _filter(distance * squeeze, CUBIC) * share
    if IN_BYTES:
        weight = (exact * _ONE + tl.where(exact >= 0, 0.5, -0.5)).to(tl.int32)
    else:
        weight = exact.to(tl.float32)
    return weight


@triton.jit
def _narrow(total, IN_BYTES: tl.constexpr):
    if IN_BYTES:
        total = tl.minimum(tl.maximum((total + _HALF) >> _FRACTION, 0), 255)
    return total


@triton.jit(do_not_specialize=["blocks"])
def resample_batch(
    table,
    factors,
    out,
    blocks,
    CHANNELS: tl.constexpr,
    IN_BYTES: tl.constexpr,
    CUBIC: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    NORMALISES: tl.constexpr,
    PLANAR: tl.constexpr,
    BLOCK: tl.constexpr,
):
    STORED: tl.constexpr = tl.uint8 if IN_BYTES else tl.float32
    SUMMED: tl.constexpr = tl.int32 if IN_BYTES else tl.float32
    LANES: tl.constexpr = 1 if CHANNELS == 1 else 4
    row = table + (tl.program_id(0) // blocks) * _ROW
    width = tl.load(row + _FIELDS + _EXTENT).to(tl.int32)
    size = tl.load(row + _EXTENT).to(tl.int32) * width
    lane = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    pixel, channel = tl.minimum(lane, size - 1), tl.arange(0, LANES)[None, :]
    is_real = (lane < size)[:, None] & (channel < CHANNELS)

    # The inner axis is filtered first: 0 for down the columns, 1 for along the rows.
    outer = tl.load(row + _DOWN_FIRST)
    inner = 1 - outer
    y, x = pixel // width, pixel % width
    outer_first, outer_count, outer_distance, outer_squeeze, outer_share = _taps(
        row + outer * _FIELDS, tl.where(outer == 0, y, x), CUBIC, ANTIALIAS
    )
    inner_first, inner_count, inner_distance, inner_squeeze, inner_share = _taps(
        row + inner * _FIELDS, tl.where(outer == 0, x, y), CUBIC, ANTIALIAS
    )
    outer_stride, inner_stride = tl.load(row + _STRIDES + outer), tl.load(row + _STRIDES + inner)
    corner = (outer_first * outer_stride + inner_first * inner_stride)[:, None]
    source = (
        tl.load(row + _ADDRESS).to(tl.pointer_type(STORED)) + corner + channel * tl.load(row + _STRIDES + 2)
    )

    most_outer, most_inner = tl.max(outer_count), tl.max(inner_count)
    total, line = tl.zeros((BLOCK, LANES), SUMMED), tl.full((), 0, tl.int32)
    while line < most_outer:
        along, tap = tl.zeros((BLOCK, LANES), SUMMED), tl.full((), 0, tl.int32)
        while tap < most_inner:
            is_tap = is_real & ((line < outer_count) & (tap < inner_count))[:, None]
            values = tl.load(source + (line * outer_stride + tap * inner_stride), mask=is_tap, other=0)
            weight = _weight(inner_distance + tap, inner_squeeze, inner_share, CUBIC, IN_BYTES)
            along += values.to(SUMMED) * weight[:, None]
            tap += 1
        line_weight = _weight(outer_distance + line, outer_squeeze, outer_share, CUBIC, IN_BYTES)
        total += _narrow(along, IN_BYTES) * line_weight[:, None]
        line += 1

    result = _narrow(total, IN_BYTES)
    if NORMALISES:
        scale = tl.load(factors + channel, mask=channel < CHANNELS)
        result = result.to(tl.float32) * scale + tl.load(
            factors + CHANNELS + channel, mask=channel < CHANNELS
        )
    place = channel * size + pixel[:, None] if PLANAR else pixel[:, None] * CHANNELS + channel
    tl.store(out + tl.load(row + _TARGET) + place, result.to(out.dtype.element_ty), mask=is_real)

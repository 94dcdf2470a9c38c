"""The image primitives on torch tensors. Checks and draws are those of the host; only the kernels differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedline.core import tensors
from feedline.core.columns import Array, Column, Objects, object_array
from feedline.core.draws import Draws
from feedline.core.errors import DataError
from feedline.core.keys import Keys
from feedline.core.primitive import Params
from feedline.core.tensors import Tensor, numpy_dtype
from feedline.image import checks
from feedline.image.batches import Batch, Operation
from feedline.image.rows import check_mask_count, draws_of, is_batch
from feedline.image.steps import NO_PADDING, Chain, Decoding, Padding, Step
from feedline.kernels.backends import empty_like
from feedline.kernels.device.common import movable
from feedline.kernels.device.cut import cut
from feedline.kernels.device.resample import resample
from feedline.kernels.device.transfer import upload, upload_array

Images = Any  # a tensor with a row for each image, or a list of tensors that may differ in size
# Takes the images and perhaps their masks, keys for each random call, and numbers for each image.
Run = Callable[[list[Images], list[Keys], Mapping[str, Array]], list[Images]]


def run_operation(
    operation: Operation, params: Params, pictures: Sequence[Column], draws: Sequence[Draws], numbers: Any
) -> Any:
    def run(parts: list[Images], keys: list[Keys], numbers: Mapping[str, Array]) -> list[Images]:
        parts = [_stacked_if_alike(part) for part in parts]
        if not all(map(torch.is_tensor, parts)):
            return _one_by_one(run, parts, keys, numbers)
        return _transform(operation, params, parts, keys[0] if keys else None, numbers)

    return _each_element(run, pictures, draws, numbers)


def run_chain(chain: Chain, pictures: Sequence[Column], draws: Sequence[Draws]) -> Any:
    def run(parts: list[Images], keys: list[Keys], numbers: Mapping[str, Array]) -> list[Images]:
        if not len(parts[0]):
            return _on_no_images(run, parts, keys)
        if not all(len({(each.dtype, each.shape[2:]) for each in _distinct(part)}) == 1 for part in parts):
            return _one_by_one(run, parts, keys, numbers)
        return _follow_frames(chain, parts, keys)

    if chain.steps[0].decoding:
        pictures = [Objects([_decoded(value, chain.steps[0]) for value in pictures[0].rows()])]
    return _each_element(run, pictures, draws, {})


def _each_element(run: Run, pictures: Sequence[Column], draws: Sequence[Draws], numbers: Any) -> Any:
    results = []
    for row, values in enumerate(zip(*[column.rows() for column in pictures])):
        own = [draws_of(each, row) for each in draws]
        [device] = {tensor.device for tensor in tensors.tensors_in(values[0])} or {
            tensors.current_device.get()
        }
        values = tuple(_on_device(value, device) for value in values)
        if is_batch(values[0]):
            count = len(values[0])
            for masks in values[1:]:
                check_mask_count(count, masks)
            parts = [value if torch.is_tensor(value) else list(value) for value in values]
            keys = [each.per_row(count) for each in own]
            done = run(parts, keys, {name: each[row].repeat(count) for name, each in numbers.items()})
            results.append([_as_batch(images) for images in done])
        else:
            keys = [each.per_element() for each in own]
            done = run([value[None] for value in values], keys, {n: v[row, None] for n, v in numbers.items()})
            results.append([images[0] for images in done])
    columns = tuple(Objects(list(column)) for column in zip(*results))
    return columns[0] if len(columns) == 1 else columns


def _on_device(value: Any, device: Any) -> Any:
    """A mask may still be an array, or on another device."""

    def moved(leaf: Any) -> Tensor:
        return leaf.to(device) if torch.is_tensor(leaf) else upload_array(checks.array(leaf), device)

    return tensors.map_values(moved, value)


def _distinct(images: Images) -> Sequence[Tensor]:
    return images[:1] if torch.is_tensor(images) else images  # type: ignore[no-any-return]


def _stacked_if_alike(images: Images) -> Images:
    if isinstance(images, list) and len({(image.shape, image.dtype) for image in images}) == 1:
        return torch.stack(images)
    return images


def _as_batch(images: Images) -> Any:
    """NHWC, or an array of objects where the images differ in size, as on the host."""
    images = _stacked_if_alike(images)
    return images if torch.is_tensor(images) else object_array(images)


def _one_by_one(
    run: Run, parts: list[Images], keys: list[Keys], numbers: Mapping[str, Array]
) -> list[Images]:
    results = [
        run(
            [part[row][None] for part in parts],
            [each[row, None] for each in keys],
            {name: values[row, None] for name, values in numbers.items()},
        )
        for row in range(len(parts[0]))
    ]
    return [[result[at][0] for result in results] for at in range(len(parts))]


def _check_image(image: Tensor, dtypes: tuple[np.dtype[Any], ...], leading: int = 0) -> None:
    if image.dtype == torch.bfloat16:
        raise TypeError("an image cannot be bfloat16; convert it with .float()")
    checks.image(tuple(image.shape[leading:]), numpy_dtype(image), dtypes)


def _with_channels(masks: Tensor, leading: int) -> Tensor:
    return masks if masks.ndim == leading + 3 else masks[..., None]


class _TensorBatch(Batch):
    __slots__ = ()

    def _take(self, values: Tensor, rows: Tensor) -> Tensor:
        return movable(values)[rows].view(values.dtype)

    def _put(self, out: Tensor, rows: Tensor, values: Tensor) -> None:
        movable(out)[rows] = movable(values)


def _transform(
    operation: Operation, params: Params, parts: list[Tensor], keys: Keys | None, numbers: Mapping[str, Array]
) -> list[Tensor]:
    images = parts[0]
    _check_image(images, operation.dtypes, leading=1)
    form = tuple(images.shape[1:]), numpy_dtype(images)
    shape, dtype = operation.result(*form, **params) if operation.result else form
    results = [images.new_empty((len(images), *shape), dtype=tensors.torch_dtype(dtype))]
    batch = _TensorBatch(images.contiguous(), results[0], None, None, keys, numbers)
    for masks in parts[1:]:
        checks.mask(tuple(masks.shape[1:]), numpy_dtype(masks), form[0])
        results.append(empty_like(masks))
        batch.masks, batch.masks_out = _with_channels(masks, 1), _with_channels(results[1], 1)
    if images.numel():
        operation.transform(batch, **params)
    return results


def _on_no_images(run: Run, parts: list[Images], keys: list[Keys]) -> list[Images]:
    """An empty batch gets its shape from a blank image."""
    if not all(map(torch.is_tensor, parts)):
        return parts
    blanks = [part.new_zeros((1, *part.shape[1:])) for part in parts]
    return [result[:0] for result in run(blanks, [np.zeros(1, np.uint64)] * len(keys), {})]


def _follow_frames(chain: Chain, parts: list[Images], keys: list[Keys]) -> list[Images]:
    images, first = parts[0], parts[0][0]
    _check_image(first, checks.COMPUTED if chain.interpolates else checks.MOVED)
    channels, dtype = first.shape[2], numpy_dtype(first)
    sizes = np.broadcast_to([image.shape[:2] for image in _distinct(images)], (len(images), 2))
    frames, padding = chain.frames(sizes, keys), chain.padding or NO_PADDING
    if chain.resizing and chain.interpolates:
        how = chain.resizing.interpolation == "bicubic", chain.resizing.antialias
        results = [resample(images, frames, *how, chain.steps[-1].scaling(channels, dtype))]
    elif len(chain.steps) == 1 and chain.steps[0].decoding:
        results = [images]
    else:
        results = [
            cut(images, frames, padding.fill, checks.pixel("fill_value", padding.value, channels, dtype))
        ]
    for masks in parts[1:]:
        for mask, image in zip(_distinct(masks) if torch.is_tensor(images) else masks, images):
            checks.mask(tuple(mask.shape), numpy_dtype(mask), tuple(image.shape))
        results.append(_move_masks(masks, frames, padding))
    return results


def _move_masks(masks: Images, frames: Array, padding: Padding) -> Images:
    has_channels = masks[0].ndim == 3
    shaped = (
        _with_channels(masks, 1) if torch.is_tensor(masks) else [_with_channels(mask, 0) for mask in masks]
    )
    fill, value = padding.for_mask()
    pixel = checks.pixel("mask_fill", value, shaped[0].shape[2], numpy_dtype(masks[0]))
    moved: Images = cut(shaped, frames, fill, pixel)
    if has_channels:
        return moved
    return moved[..., 0] if torch.is_tensor(moved) else [mask[..., 0] for mask in moved]


def _decoded(value: Any, step: Step) -> Any:
    """One file as a tensor on the current device, or a batch of files as a list of them."""
    from feedline.image import chain, files

    device, many = tensors.current_device.get(), is_batch(value)
    options = step.decoding
    assert options is not None
    data = [files.as_bytes(tensors.on_host(each)) for each in (value if many else [value])]
    images: list[Any] = _through_nvjpeg(data, options, device) if options.nvjpeg else [None] * len(data)
    rest = [row for row, image in enumerate(images) if image is None]
    decoded = []
    for row in rest:
        try:
            decoded.append(chain.decode_on_host(data[row], step))
        except DataError as error:
            error.row = row if many else None
            raise
    for row, image in zip(rest, upload(object_array(decoded), device)):
        images[row] = image
    return images if many else images[0]


def _through_nvjpeg(data: list[bytes], options: Decoding, device: Any) -> list[Tensor | None]:
    """None for each file that is left to the host."""
    from feedline.image import files
    from feedline.kernels.device import jpeg

    images: list[Tensor | None] = [None] * len(data)
    if device.type in ("cuda", "cpu") and (rows := files.plain_jpegs(data, options)):
        for row, image in zip(rows, jpeg.decode([data[row] for row in rows], device)):
            images[row] = image
    return images

"""Runs a chain of steps in one pass, on images or files of any sizes, and fuses calls into such chains."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.columns import Array, Column, Dense, Objects, column_of
from feedline.core.draws import Draws
from feedline.core.primitive import Params, Primitive
from feedline.core.tensors import current_device
from feedline.image import checks, pictures
from feedline.image.batches import output
from feedline.image.pictures import Arrays, Pictures
from feedline.image.rows import Rows, dense_arrays, holds_tensors, on_rows, run_on_images
from feedline.image.steps import NO_PADDING, Chain, Padding, Step
from feedline.kernels.frames import EXTENT

Fuse = Callable[[Primitive, Params, Params], tuple[Primitive, Params] | None]


def call(name: str, step: Step, image: Any, mask: Any = None, **seed: int | None) -> Any:
    """Runs a step as the function of this name. It is random if `seed=` is given."""
    primitive, chain = _primitive(name, bool(seed)), Chain((step,), (bool(seed),))
    if mask is None:
        return primitive(image, chain=chain, **seed)
    return primitive(image, mask, chain=chain, masked=True, **seed)


def fusing(name: str, random: bool = False) -> Fuse:
    """The `fuse` of a primitive whose params hold a `step`, or a `chain` of one."""

    def fuse(earlier: Primitive, earlier_params: Params, params: Params) -> tuple[Primitive, Params] | None:
        chain = earlier_params.get("chain")
        step = params["chain"].steps[0] if "chain" in params else params.get("step")
        if not isinstance(chain, Chain) or step is None or earlier_params.get("masked"):
            return None
        if chain.steps[-1].scales or not step.can_follow(chain):
            return None
        longer = Chain((*chain.steps, step), (*chain.random, random))
        return _primitive(f"{earlier.name}+{name}", earlier.random or random), {"chain": longer}

    return fuse


@functools.cache
def _primitive(name: str, random: bool) -> Primitive:
    return Primitive(
        name,
        _run,
        random=random,
        fills_out=True,
        takes_tensors=True,
        on_rows=on_rows,
        fuse=fusing(name, random),
    )


def _run(
    *columns: Column,
    chain: Chain,
    masked: bool = False,
    draws: Draws | tuple[Draws, ...] = (),
    out: Array | None = None,
) -> Any:
    each_draw, decodes = draws if isinstance(draws, tuple) else [draws], chain.steps[0].decoding
    if current_device.get() is not None if decodes else holds_tensors(columns[0]):
        from feedline.image import on_tensors

        return on_tensors.run_chain(chain, columns, each_draw)
    run = functools.partial(_on_files if decodes else _on_arrays, chain)
    return run_on_images(run, columns, each_draw, {}, out)


def decode_on_host(data: bytes, step: Step) -> Array:
    rows = Rows([Objects([data])], [], {})
    return _on_files(Chain((step,), (False,)), rows, None)[0].rows()[0]  # type: ignore[no-any-return]


def _on_files(chain: Chain, rows: Rows, out: Array | None) -> list[Column]:
    from feedline.image import files

    decoding, results = chain.steps[0].decoding, list[Any]([None] * len(rows))
    assert decoding is not None
    for chosen, part in files.opened(rows.pictures[0], decoding):
        is_all = len(chosen) == len(rows)
        frames = chain.frames(part.sizes, [keys[chosen] for keys in rows.keys])
        column = _transform(chain, part, frames, is_all and chain.fixes_size, out)
        if is_all:
            return [column]
        for row, image in zip(chosen.tolist(), column.rows()):
            results[row] = image
    return [column_of(results) if results and chain.fixes_size else Objects(results)]


def _on_arrays(chain: Chain, rows: Rows, out: Array | None) -> list[Column]:
    if not len(rows):
        return _on_no_arrays(chain, rows)
    parts = [Arrays.of(column) for column in rows.pictures]
    if not all(part.are_alike for part in parts):
        return rows.one_by_one(functools.partial(_on_arrays, chain))
    images = parts[0]
    checks.image(images.shapes[0], images.dtype, checks.COMPUTED if chain.interpolates else checks.MOVED)
    frames = chain.frames(images.sizes, rows.keys)
    is_dense = chain.fixes_size or bool(dense_arrays(rows.pictures))
    results = [_transform(chain, images, frames, is_dense, out if len(parts) == 1 else None)]
    for masks in parts[1:]:
        for mask_shape, image_shape in set(zip(masks.shapes, images.shapes)):
            checks.mask(mask_shape, masks.dtype, image_shape)
        results.append(_move_masks(chain.padding or NO_PADDING, masks, frames, is_dense))
    return results


def _on_no_arrays(chain: Chain, rows: Rows) -> list[Column]:
    """An empty batch gets its shape from a blank image."""
    arrays = dense_arrays(rows.pictures)
    if not arrays:
        return rows.pictures
    blanks: list[Column] = [Dense(np.zeros((1, *array.shape[1:]), array.dtype)) for array in arrays]
    results = _on_arrays(chain, Rows(blanks, [np.zeros(1, np.uint64)] * len(rows.keys), {}), None)
    return [column.take(slice(0)) for column in results]


def _transform(chain: Chain, images: Pictures, frames: Array, is_dense: bool, out: Array | None) -> Column:
    channels, dtype, resizing = images.channels, images.dtype, chain.resizing
    if chain.interpolates:
        checks.image((1, 1, channels), dtype)
    scaling = chain.steps[-1].scaling(channels, dtype)
    sizes = frames[: 1 if is_dense else None, :, EXTENT].tolist()
    shapes = [(channels, *size) if scaling and scaling.planar else (*size, channels) for size in sizes]
    column, targets = _results(shapes, scaling.dtype if scaling else dtype, len(frames), is_dense, out)
    if len(chain.steps) == 1 and chain.steps[0].decoding and images.decode_to(targets):
        return column
    if resizing and chain.interpolates:
        from feedline.kernels.cpu.resample import resample

        how = resizing.interpolation == "bicubic", resizing.antialias, scaling, column.nbytes
        for some, sources, moved in images.sources(frames, chain):
            resample(sources, dtype, channels, moved, targets[some], *how)
    else:
        from feedline.kernels.cpu.cut import cut

        fill, value, _ = chain.padding or NO_PADDING
        pixel = checks.pixel("fill_value", value, channels, dtype).view(np.uint8)
        for some, sources, moved in images.sources(frames, chain):
            cut(sources, moved, targets[some], fill, pixel)
    return column


def _move_masks(padding: Padding, masks: Arrays, frames: Array, is_dense: bool) -> Column:
    from feedline.kernels.cpu.cut import cut

    shapes = [(*size, *masks.shapes[0][2:]) for size in frames[:, :, EXTENT].tolist()]
    column, targets = _results(shapes, masks.dtype, len(frames), is_dense, None)
    fill, value = padding.for_mask()
    pixel = checks.pixel("mask_fill", value, masks.channels, masks.dtype).view(np.uint8)
    cut(masks.table, frames, targets, fill, pixel)
    return column


def _results(
    shapes: list[Any], dtype: np.dtype[Any], count: int, is_dense: bool, out: Array | None
) -> tuple[Column, Array]:
    """A column to fill, and the address of each row."""
    if is_dense:
        array = output(out, (count, *shapes[0]), dtype)
        return Dense(array), pictures.row_addresses(array)
    arrays = [buffers.empty(shape, dtype) for shape in shapes]
    return Objects(arrays), np.array([pictures.address(array) for array in arrays], np.int64)

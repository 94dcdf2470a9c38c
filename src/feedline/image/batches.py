"""Primitives that keep an image's size. They work on NHWC batches of images that are alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.columns import Array, Column, Dense, Objects, column_of
from feedline.core.draws import Draws
from feedline.core.keys import Keys, uniform
from feedline.core.primitive import Params, Primitive, Traced
from feedline.core.tensors import numpy_dtype
from feedline.image import checks
from feedline.image.rows import Rows, dense_arrays, holds_tensors, on_rows, run_on_images
from feedline.kernels.backends import beside, empty_like


@dataclass(slots=True)
class Batch:
    """Images of one size and where their results go. Every array is C-contiguous, with a row per image."""

    images: Array
    out: Array
    masks: Array | None
    masks_out: Array | None
    keys: Keys | None
    numbers: Mapping[str, Array]

    @property
    def size(self) -> tuple[int, int]:
        return self.images.shape[1], self.images.shape[2]

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's name for it, also where the images are a tensor."""
        return numpy_dtype(self.images)

    def uniform(self, count: int) -> Array:
        """`count` contiguous rows of draws in [0, 1), with a column per image."""
        assert self.keys is not None
        return uniform(self.keys, count)

    def apply_with_probability(self, p: float, transform: Callable[[Batch], None]) -> None:
        """Transforms the images whose first draw is under `p`, and copies the others."""
        if p == 1:
            transform(self)
            return
        self.copy()
        self.apply_to(np.flatnonzero(self.uniform(1)[0] < p), transform)

    def copy(self) -> None:
        self.out[...] = self.images
        self.copy_masks()

    def copy_masks(self) -> None:
        if self.masks_out is not None:
            self.masks_out[...] = self.masks

    def apply_to(self, chosen: Array, transform: Callable[[Batch], None]) -> None:
        """Fills the outputs of the images at these positions."""
        if len(chosen):
            rows = beside(self.images, chosen)
            part = replace(
                self,
                images=self._take(self.images, rows),
                masks=None if self.masks is None else self._take(self.masks, rows),
                keys=None if self.keys is None else self.keys[chosen],
                numbers={name: values[chosen] for name, values in self.numbers.items()},
            ).with_own_outputs()
            transform(part)
            self._put(self.out, rows, part.out)
            if self.masks_out is not None:
                self._put(self.masks_out, rows, part.masks_out)

    def with_own_outputs(self) -> Batch:
        """The same images, with new outputs of their shape."""
        return replace(
            self,
            out=empty_like(self.images),
            masks_out=None if self.masks is None else empty_like(self.masks),
        )

    def _take(self, values: Any, rows: Any) -> Any:
        return Dense(values).take(rows).array

    def _put(self, out: Any, rows: Any, values: Any) -> None:
        out[rows] = values


Shape = tuple[int, ...]
Form = tuple[Shape, np.dtype[Any]]


class Operation:
    """A primitive made from `transform(batch, **params)`, which fills the batch's outputs.

    `result(shape, dtype, **params)` gives the shape and dtype that one HWC image becomes, where they change.
    """

    def __init__(
        self,
        name: str,
        transform: Callable[..., None],
        *,
        random: bool = False,
        scales: bool = False,
        dtypes: tuple[np.dtype[Any], ...] = checks.COMPUTED,
        result: Callable[..., Form] | None = None,
        fuse: Callable[[Primitive, Params, Params], tuple[Primitive, Params] | None] | None = None,
    ) -> None:
        self.transform, self.dtypes, self.result = transform, dtypes, result
        self.primitive = Primitive(
            name, self.run, random=random, fills_out=True, takes_tensors=True, scales=scales, on_rows=on_rows
        )
        if fuse:
            self.primitive = replace(self.primitive, fuse=fuse)

    def __call__(
        self, image: Any, mask: Any = None, numbers: Mapping[str, Any] | None = None, **params: Any
    ) -> Any:
        """`numbers` become `Batch.numbers`. In a pipeline they may differ from one element to the next."""
        values = [image] if mask is None else [image, mask]
        if numbers:
            traced = {name: value for name, value in numbers.items() if isinstance(value, Traced)}
            values += traced.values()
            params["traced"] = tuple(traced)
            params["constants"] = tuple(
                (name, checks.number(name, value)) for name, value in numbers.items() if name not in traced
            )
        return self.primitive(*values, **params)

    def run(
        self,
        *columns: Column,
        traced: tuple[str, ...] = (),
        constants: tuple[tuple[str, float], ...] = (),
        draws: Draws | None = None,
        out: Array | None = None,
        **params: Any,
    ) -> Any:
        pictures = columns[: len(columns) - len(traced)]
        numbers = {name: _numbers(name, column) for name, column in zip(traced, columns[len(pictures) :])}
        numbers |= {name: np.full(len(columns[0]), value) for name, value in constants}
        if holds_tensors(pictures[0]):
            from feedline.image import on_tensors

            return on_tensors.run_operation(self, params, pictures, [draws] if draws else [], numbers)
        run = functools.partial(self._run_on_rows, params)
        return run_on_images(run, pictures, [draws] if draws else [], numbers, out)

    def _run_on_rows(self, params: Params, rows: Rows, out: Array | None) -> list[Column]:
        if arrays := dense_arrays(rows.pictures):
            return [Dense(array) for array in self._run_dense(arrays, rows, out, params)]
        if len(rows):
            stacked = [column_of([checks.array(value) for value in each.rows()]) for each in rows.pictures]
            if arrays := dense_arrays(stacked):
                return [Objects(list(array)) for array in self._run_dense(arrays, rows, None, params)]
        return rows.one_by_one(functools.partial(self._run_on_rows, params))

    def _run_dense(self, arrays: list[Array], rows: Rows, out: Array | None, params: Params) -> list[Array]:
        images, masks = arrays[0], arrays[1] if len(arrays) > 1 else None
        form = images.shape[1:], images.dtype
        checks.image(*form, self.dtypes)
        shape, dtype = self.result(*form, **params) if self.result else form
        out = output(out if masks is None else None, (len(images), *shape), dtype)
        keys = rows.keys[0] if rows.keys else None
        batch, results = Batch(buffers.contiguous(images), out, None, None, keys, rows.numbers), [out]
        if masks is not None:
            checks.mask(masks.shape[1:], masks.dtype, images.shape[1:])
            results.append(empty_like(masks))
            with_channels = (*images.shape[:3], masks.shape[3] if masks.ndim == 4 else 1)
            batch.masks = buffers.contiguous(masks).reshape(with_channels)
            batch.masks_out = results[1].reshape(with_channels)
        if images.size:
            self.transform(batch, **params)
        return results


def output(offered: Array | None, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The array that the pipeline offers, if it is of the right form."""
    if offered is not None and offered.shape == shape and offered.dtype == dtype:
        return offered
    return buffers.empty(shape, dtype)


def _numbers(name: str, column: Column) -> Array:
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in "iuf":
        values = column.array.astype(np.float64)
        if np.isfinite(values).all():
            return values
    return np.array([checks.number(name, value) for value in column.rows()])

"""Turns the columns that an image primitive receives into NHWC batches, and its results back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline.core import buffers
from feedline.core import keys as hashing
from feedline.core.columns import Array, Column, Dense, Objects
from feedline.core.draws import Draws
from feedline.core.keys import Keys
from feedline.core.primitive import Params, Primitive, Traced
from feedline.image import checks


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

    def uniform(self, count: int) -> Array:
        """`count` contiguous rows of draws in [0, 1), with a column per image."""
        assert self.keys is not None
        return np.ascontiguousarray(hashing.uniform(self.keys, count).T)

    def apply_with_probability(self, p: float, transform: Callable[[Batch], None]) -> None:
        """Transforms the images whose first draw is under `p`, and copies the others."""
        if p == 1:
            transform(self)
            return
        chosen = np.flatnonzero(self.uniform(1)[0] < p)
        part = self._take(chosen)
        if len(chosen):
            transform(part)
        self.out[...] = self.images
        self.out[chosen] = part.out
        if self.masks_out is not None:
            self.masks_out[...] = self.masks
            self.masks_out[chosen] = part.masks_out

    def _take(self, chosen: Array) -> Batch:
        images = Dense(self.images).take(chosen).array
        masks = None if self.masks is None else Dense(self.masks).take(chosen).array
        keys = None if self.keys is None else self.keys[chosen]
        numbers = {name: values[chosen] for name, values in self.numbers.items()}
        return Batch(images, _like(images), masks, None if masks is None else _like(masks), keys, numbers)


class Operation:
    """A primitive made from `transform(batch, **params)`, which fills the batch's outputs."""

    def __init__(
        self,
        name: str,
        transform: Callable[..., None],
        *,
        random: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.name, self.transform, self.dtype = name, transform, dtype
        self.primitive = Primitive(name, self.run, random=random, fills_out=True, on_rows=_on_rows)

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
        draws: Draws | None = None,
        out: Array | None = None,
        **params: Any,
    ) -> Any:
        pictures = columns[: len(columns) - len(traced)]
        numbers = {name: _numbers(name, column) for name, column in zip(traced, columns[len(pictures) :])}
        run_dense = functools.partial(self._run_dense, **params)
        results: list[Column]
        if all(isinstance(column, Dense) for column in pictures):
            arrays = [column.array for column in pictures if isinstance(column, Dense)]
            results = [Dense(array) for array in run_dense(arrays, numbers, draws, out)]
        else:
            results = lists = [Objects([]) for _ in pictures]
            for index, row in enumerate(zip(*[column.rows() for column in pictures])):
                one = slice(index, index + 1)
                arrays = [checks.array(value)[None] for value in row]
                own_numbers = {name: values[one] for name, values in numbers.items()}
                own_out = None if out is None else out[one]
                for result, array in zip(lists, run_dense(arrays, own_numbers, _take(draws, one), own_out)):
                    result.values.append(array[0])
            if out is not None and len(pictures) == 1:
                return Dense(out)
        return results[0] if len(results) == 1 else tuple(results)

    def _run_dense(
        self,
        arrays: Sequence[Array],
        numbers: Mapping[str, Array],
        draws: Draws | None,
        out: Array | None,
        constants: tuple[tuple[str, float], ...] = (),
        **params: Any,
    ) -> list[Array]:
        images, masks = arrays[0], arrays[1] if len(arrays) > 1 else None
        checks.images(images.shape[1:], images.dtype)
        if masks is not None:
            checks.masks(masks.shape[1:], masks.dtype, images.shape[1:])
        if out is None or masks is not None:
            out = buffers.empty(images.shape, self.dtype or images.dtype)
        masks_out = None if masks is None else _like(masks)
        if images.size:
            rows = images.shape[1] if images.ndim == 5 else 1
            count = len(images) * rows
            shape = count, *images.shape[-3:-1], -1
            batch = Batch(
                buffers.contiguous(images).reshape(shape),
                out.reshape(shape),
                None if masks is None else buffers.contiguous(masks).reshape(shape),
                None if masks_out is None else masks_out.reshape(shape),
                draws and (draws.per_row(rows) if images.ndim == 5 else draws.per_element()),
                {name: values.repeat(rows) for name, values in numbers.items()}
                | {name: np.full(count, value) for name, value in constants},
            )
            self.transform(batch, **params)
        return [out] if masks_out is None else [out, masks_out]


def _on_rows(columns: Sequence[Column], params: Params) -> Params | None:
    first = columns[0]
    batches = isinstance(first, Dense) and first.array.ndim == 5
    dense = all(isinstance(column, Dense) for column in columns)
    return params if batches and dense and not params.get("traced") else None


def _numbers(name: str, column: Column) -> Array:
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in "iuf":
        values = column.array.astype(np.float64)
        if np.isfinite(values).all():
            return values
    return np.array([checks.number(name, value) for value in column.rows()])


def _take(draws: Draws | None, rows: slice) -> Draws | None:
    if draws is None:
        return None
    return replace(
        draws, keys=draws.keys[rows], row_keys=None if draws.row_keys is None else draws.row_keys[rows]
    )


def _like(array: Array) -> Array:
    return buffers.empty(array.shape, array.dtype)

"""Gives an image primitive a row for each image, whether or not its elements are batches."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.columns import Array, Column, Dense, Objects, Ragged, Selection, column_of, object_array
from feedline.core.draws import Draws
from feedline.core.errors import DataError
from feedline.core.keys import Keys
from feedline.core.ownership import is_tensor
from feedline.core.primitive import Params


@dataclass(slots=True)
class Rows:
    """Images, or their files, with what belongs to each."""

    pictures: list[Column]  # the images, and their masks if they have any
    keys: list[Keys]  # for each random call
    numbers: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.pictures[0])

    def take(self, selection: Selection) -> Rows:
        return Rows(
            [column.take(selection) for column in self.pictures],
            [keys[selection] for keys in self.keys],
            {name: values[selection] for name, values in self.numbers.items()},
        )

    def one_by_one(self, run: Run) -> list[Column]:
        results = [run(self.take(slice(row, row + 1)), None) for row in range(len(self))]
        return [Objects.join([result[at] for result in results]) for at in range(len(self.pictures))]


# Gives a column for each of `Rows.pictures`, and may fill the array that it is offered. Its columns are Dense
# only if their shape follows from the signature of its input, since a trace takes that shape for a constant.
Run = Callable[[Rows, Array | None], list[Column]]


def run_on_images(
    run: Run,
    pictures: Sequence[Column],
    draws: Sequence[Draws],
    numbers: Mapping[str, Array],
    out: Array | None,
) -> Any:
    """The result of a primitive: a column of images, or that and a column of masks."""
    first, arrays = pictures[0], dense_arrays(pictures)
    if arrays and arrays[0].ndim == 5:
        results = _on_dense_batches(run, arrays, draws, numbers, out)
    elif not _has_batches(first):
        results = run(Rows(list(pictures), [each.per_element() for each in draws], numbers), out)
    else:
        values = [
            _on_element(
                run,
                element,
                [draws_of(each, row) for each in draws],
                {name: values[row : row + 1] for name, values in numbers.items()},
            )
            for row, element in enumerate(zip(*[column.rows() for column in pictures]))
        ]
        results = [Objects(list(column)) for column in zip(*values)]
    return results[0] if len(results) == 1 else tuple(results)


def on_rows(columns: Sequence[Column], params: Params) -> Params | None:
    arrays = dense_arrays(columns)
    return params if arrays and arrays[0].ndim == 5 and not params.get("traced") else None


def dense_arrays(columns: Sequence[Column]) -> list[Array]:
    """The columns' arrays if all are dense and hold numbers, else none."""
    arrays = [each.array for each in columns if isinstance(each, Dense) and not each.array.dtype.hasobject]
    return arrays if len(arrays) == len(columns) else []


def is_batch(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 4 or (value.ndim == 1 and value.dtype.hasobject)
    return isinstance(value, list) or (is_tensor(value) and value.ndim == 4)


def holds_tensors(column: Column) -> bool:
    if "torch" not in sys.modules or isinstance(column, Ragged):
        return False
    if isinstance(column, Dense):
        first = next(column.array.flat, None) if column.array.dtype.hasobject else None
    else:
        [value] = column.rows()[:1] or [[]]
        first = next(iter(value), None) if is_batch(value) and _holds_objects(value) else value
    return is_tensor(first)


def _has_batches(column: Column) -> bool:
    if isinstance(column, Dense):
        return column.array.ndim == 5 or (column.array.ndim == 2 and column.array.dtype.hasobject)
    if isinstance(column, Ragged):
        return column.values.ndim == 4 or column.values.dtype.hasobject
    return any(map(is_batch, column.rows()))


def check_mask_count(images: int, masks: Any) -> None:
    if not (isinstance(masks, list) or getattr(masks, "shape", None)) or len(masks) != images:
        raise ValueError(f"a batch of {images} images needs a batch of {images} masks")


def _on_dense_batches(
    run: Run, arrays: list[Array], draws: Sequence[Draws], numbers: Mapping[str, Array], out: Array | None
) -> list[Column]:
    leading = count, size = arrays[0].shape[:2]
    for masks in arrays[1:]:
        check_mask_count(size, masks[0])
    rows = Rows(
        [Dense(array.reshape(count * size, *array.shape[2:])) for array in arrays],
        [each.per_row(size) for each in draws],
        {name: values.repeat(size) for name, values in numbers.items()},
    )
    flat_out = None if out is None or out.shape[:2] != leading else out.reshape(count * size, *out.shape[2:])
    return [
        Dense(out if out is not None and array is flat_out else array.reshape(*leading, *array.shape[1:]))
        for array in dense_arrays(run(rows, flat_out))
    ]


def _on_element(
    run: Run, values: Sequence[Any], draws: list[Draws], numbers: Mapping[str, Array]
) -> list[Any]:
    if not is_batch(values[0]):
        rows = Rows([column_of([value]) for value in values], [each.per_element() for each in draws], numbers)
        return [column.rows()[0] for column in run(rows, None)]
    size = len(values[0])
    for masks in values[1:]:
        check_mask_count(size, masks)
    rows = Rows(
        [Objects(list(value)) if _holds_objects(value) else Dense(value) for value in values],
        [each.per_row(size) for each in draws],
        {name: values.repeat(size) for name, values in numbers.items()},
    )
    try:
        return [_as_batch(column) for column in run(rows, None)]
    except DataError:
        for row in range(size):
            try:
                run(rows.take(slice(row, row + 1)), None)
            except DataError as error:
                error.row = row
                raise error from None
        raise


def _holds_objects(batch: Any) -> bool:
    return isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.dtype.hasobject)


def _as_batch(column: Column) -> Array:
    """NHWC, or an array of objects where the images differ in size."""
    if len(column) and not isinstance(column, Dense):
        column = column_of(column.rows())
    return column.array if isinstance(column, Dense) else object_array(column.rows())


def draws_of(draws: Draws, row: int) -> Draws:
    one = slice(row, row + 1)
    return replace(
        draws, keys=draws.keys[one], row_keys=None if draws.row_keys is None else draws.row_keys[one]
    )

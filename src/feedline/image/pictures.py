"""Images of any sizes, as the tables of addresses that kernels read them through."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.columns import Array, Column
from feedline.image import checks
from feedline.image.rows import dense_arrays
from feedline.image.steps import Chain


class Pictures(ABC):
    """Images of one dtype and count of channels."""

    sizes: Array  # int64: the height and width of each
    channels: int
    dtype: np.dtype[Any]

    @abstractmethod
    def sources(self, frames: Array, chain: Chain) -> Iterator[tuple[slice, Array, Array]]:
        """Some images at a time: which, their `(address, height, width)`, and their frames within those.

        The addresses hold until the next step.
        """

    def decode_to(self, targets: Array) -> bool:
        """Writes the whole images to these addresses, if that saves a copy."""
        return False


class Arrays(Pictures):
    def __init__(self, arrays: Array | list[Array]) -> None:
        """`arrays` are C-contiguous, and are kept alive from here."""
        self._arrays, first = arrays, arrays[0]
        self.dtype, self.channels = first.dtype, math.prod(first.shape[2:])
        if isinstance(arrays, list):
            self.shapes = [array.shape for array in arrays]
            self.are_alike = len({(array.dtype, array.ndim, array.shape[2:]) for array in arrays}) == 1
        else:
            self.shapes, self.are_alike = [first.shape], True
        self.sizes = np.empty((len(arrays), 2), np.int64)
        # An array of one axis is refused by the caller's check.
        self.sizes[:] = [(*shape, 1)[:2] for shape in self.shapes]

    @classmethod
    def of(cls, column: Column) -> Arrays:
        for array in dense_arrays([column]):
            if array.ndim > 1:
                return cls(buffers.contiguous(array))
        return cls([buffers.contiguous(checks.array(value)) for value in column.rows()])

    @property
    def table(self) -> Array:
        arrays = self._arrays
        if len(arrays) == 1:
            return np.array([(address(arrays[0]), *self.sizes[0].tolist())], np.int64)
        table = np.empty((len(arrays), 3), np.int64)
        if isinstance(arrays, list):
            table[:, 0] = [address(array) for array in arrays]
        else:
            table[:, 0] = row_addresses(arrays)
        table[:, 1:] = self.sizes
        return table

    def sources(self, frames: Array, chain: Chain) -> Iterator[tuple[slice, Array, Array]]:
        yield slice(None), self.table, frames


def address(array: Array) -> int:
    return array.ctypes.data


def row_addresses(array: Array) -> Array:
    """Of a C-contiguous array that has rows."""
    start, step = address(array), array.nbytes // len(array)
    return np.arange(start, start + array.nbytes, step) if step else np.full(len(array), start)

"""Picks the kernels for an array or a tensor.

The modules that `kernels()` picks have the same calls in `cpu` and `device`, except `colour.to_one_channel`.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from feedline.core import buffers


def kernels(name: str, images: Any) -> Any:
    return _module("cpu" if isinstance(images, np.ndarray) else "device", name)


@functools.cache
def _module(backend: str, name: str) -> Any:
    return importlib.import_module(f"feedline.kernels.{backend}.{name}")


def empty_like(images: Any) -> Any:
    """C-contiguous, whatever `images` is."""
    if isinstance(images, np.ndarray):
        return buffers.empty(images.shape, images.dtype)
    return images.new_empty(images.shape)


def contiguous(images: Any) -> Any:
    return buffers.contiguous(images) if isinstance(images, np.ndarray) else images.contiguous()


def beside(images: Any, array: Any) -> Any:
    """The array, in the memory that `images` are in."""
    if isinstance(images, np.ndarray):
        return array
    return _module("device", "transfer").upload_array(array, images.device)

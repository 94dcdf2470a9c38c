"""Copies to a device that do not wait for it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedline.core import ownership, tensors
from feedline.core.columns import Array, object_array
from feedline.core.spread import in_shares
from feedline.core.tensors import Tensor

_LARGEST_CONSTANT = 1 << 10  # bytes


def upload(value: Any, device: Any) -> Any:
    """The value with each array, NumPy scalar and tensor in it on the device. Text stays as it is."""
    if isinstance(value, np.ndarray) and value.dtype == object and _are_alike(rows := value.reshape(-1)):
        return object_array(upload_together(list(rows), device)).reshape(value.shape)
    if tensors.is_numbers(value):
        return upload_array(value, device)
    if ownership.is_tensor(value):
        is_pageable = device.type == "cuda" and value.device.type == "cpu"
        return value.pin_memory().to(device, non_blocking=True) if is_pageable else value.to(device)
    return tensors.map_children(lambda child: upload(child, device), value)


def upload_array(array: Any, device: Any) -> Tensor:
    if device.type != "cuda":
        return tensors.from_numpy(array).to(device)
    return staged_copy(tensors.plain_array(array), device).to(device, non_blocking=True)


def staged_copy(array: Array, device: Any) -> Tensor:
    """The array in host memory that the device copies from without waiting."""
    staged, view = _staging(array.size, array.dtype, device)
    source = array.reshape(-1) if array.flags.c_contiguous else array
    target = view.reshape(source.shape)
    in_shares(lambda rows: np.copyto(target[rows], source[rows]), len(source), source.nbytes)
    return staged.view(array.shape)


def upload_constant(array: Array, device: Any) -> Tensor:
    """For a small table that is only read, and is likely to be the same for the next batch."""
    if device.type != "cuda" or array.nbytes > _LARGEST_CONSTANT:
        return upload_array(array, device)
    stream = torch.cuda.current_stream(device)
    return _constant(array.tobytes(), array.dtype, array.shape, stream)


@functools.lru_cache(maxsize=256)
def _constant(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], stream: Any) -> Tensor:
    """Each stream has its own, so the copy comes before every use, and the memory's reuse after."""
    with torch.inference_mode(False):  # or autograd could not save it later
        return upload_array(np.frombuffer(data, dtype).reshape(shape), stream.device)


def upload_together(arrays: Sequence[Array], device: Any) -> list[Tensor]:
    """Arrays of one dtype in one copy. The tensors lie end to end."""
    sizes = [array.size for array in arrays]
    staged, view = _staging(sum(sizes), arrays[0].dtype, device)
    edges = [0, *itertools.accumulate(sizes)]

    def stage(rows: slice) -> None:
        place = view[edges[rows.start] : edges[rows.stop]]
        np.concatenate([array.reshape(-1) for array in arrays[rows]], out=place)

    in_shares(stage, len(arrays), view.nbytes)
    parts = staged.to(device, non_blocking=device.type == "cuda").split(sizes)
    return [part.view(array.shape) for part, array in zip(parts, arrays)]


def take_over(given: Sequence[Tensor]) -> None:
    """Lets the current stream use tensors that a source or a worker made on a GPU's default stream."""
    for tensor in given:
        if tensor.is_cuda:
            stream = torch.cuda.current_stream(tensor.device)
            stream.wait_stream(torch.cuda.default_stream(tensor.device))
            tensor.record_stream(stream)


def _staging(count: int, dtype: np.dtype[Any], device: Any) -> tuple[Tensor, Array]:
    """Host memory, as a tensor and as an array.

    torch keeps a pool of pinned blocks, and lends none again until the copies out of it are done.
    """
    staged = torch.empty(count, dtype=tensors.torch_dtype(dtype), pin_memory=device.type == "cuda")
    return staged, (staged.view(torch.int16) if dtype.kind == "V" else staged).numpy().view(dtype)


def _are_alike(rows: Array) -> bool:
    if not len(rows) or any(type(row) is not np.ndarray for row in rows):
        return False
    return len({row.dtype for row in rows}) == 1 and tensors.is_numbers(rows[0]) and rows[0].dtype.isnative

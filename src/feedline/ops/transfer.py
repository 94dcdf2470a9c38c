"""`to_device` and `to_host`. Each works on the current stream; compiler/offload.py decides which that is."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from feedline.core import tensors, tree
from feedline.core.chunk import Chunk
from feedline.core.columns import Column, Dense, Objects
from feedline.core.frameworks import require
from feedline.core.function import ElementScope
from feedline.core.node import Transform, node_class
from feedline.core.postponed import Postponed


def find_device(device: Any) -> Any:
    """The torch device, with its index: the threads that use it have a current device of their own."""
    torch = require("torch", "to_device")
    try:
        device = torch.device("cuda", device) if type(device) is int else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(
            f'to_device needs a torch device such as "cuda" or "cuda:1", not {device!r}'
        ) from None
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    backend = getattr(torch, device.type, None)
    if backend is None or not backend.is_available():
        advice = "check the driver"
        if device.type == "cuda":
            has_cuda = torch.backends.cuda.is_built()
            advice = (
                "check nvidia-smi and CUDA_VISIBLE_DEVICES" if has_cuda else "install a CUDA build of torch"
            )
        raise RuntimeError(
            f'torch finds no {device.type} device: {advice}, or use to_device("cpu") to run without one'
        )
    if device.index is None:
        return torch.device(device.type, getattr(backend, "current_device", int)())
    if device.index >= (count := backend.device_count()):
        raise RuntimeError(f"there is no {device}: torch finds {count}, numbered from 0")
    return device


@node_class
class _Transfer(Transform):
    keeps_rows = True

    def identity(self) -> str:
        return ""  # a saved state fits the pipeline with or without it

    @property
    def skippable(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return False  # or the reads above would be done by the device's one thread


@node_class
class ToDevice(_Transfer):
    target: Any
    separate_storage: bool = False  # for elements that go to the user as they are

    name = "to_device"

    def arguments(self) -> str:
        return str(self.target)

    @property
    def device(self) -> Any:
        return self.target

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        from feedline.kernels.device.transfer import upload

        if not chunk.failed:
            # The loop below finds out which element torch cannot hold.
            with contextlib.suppress(ValueError, TypeError):
                return chunk.with_data(tree.map_leaves(self._upload, chunk.data))
        return chunk.with_rows(
            ElementScope(self.seed, chunk, self).each(lambda row: upload(row, self.target))
        )

    def _upload(self, column: Column) -> Column:
        from feedline.kernels.device.transfer import take_over, upload, upload_array

        if isinstance(column, Postponed):
            values = column.finished(upload_array(column.values, self.target), column.tail.on_device)
            return self._rows_of(values.contiguous())
        if isinstance(column, Dense) and tensors.is_numbers(column.array):
            return self._rows_of(upload_array(column.array, self.target))
        rows = column.rows()
        if self.input.device is None:
            take_over(tensors.tensors_in(rows))
        return Objects([upload(row, self.target) for row in rows])

    def _rows_of(self, values: tensors.Tensor) -> Objects:
        if self.separate_storage and values.shape[0] > 1:
            return Objects(list(sys.modules["torch"].unbind_copy(values)))
        return Objects(list(values.unbind()))


@node_class
class ToHost(_Transfer):
    name = "to_host"

    @property
    def device(self) -> Any:
        return None

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        return chunk.with_rows([tensors.on_host(row) for row in chunk.rows()])

"""Between NumPy's values and torch's. Importing this does not import torch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from feedline.core import ownership, tree
from feedline.core.columns import NUMERIC_KINDS, Array, object_array

Tensor = Any

# The torch device, while a map below `to_device` runs.
current_device: ContextVar[Any] = ContextVar("feedline_device", default=None)


@contextlib.contextmanager
def using(device: Any) -> Iterator[None]:
    token = current_device.set(device)
    try:
        yield
    finally:
        current_device.reset(token)


def is_numbers(value: Any) -> bool:
    """An array or a NumPy scalar that a tensor can stand for."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    return value.dtype.kind in NUMERIC_KINDS or value.dtype.name == "bfloat16"


def plain_array(value: Any) -> Array:
    """Numbers as an array in this machine's byte order."""
    if isinstance(value, np.ma.MaskedArray):
        if np.ma.is_masked(value):
            raise ValueError("a tensor cannot hold missing values: give them one with .filled(...) in a map")
        value = value.data
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def from_numpy(value: Any) -> Tensor:
    """A tensor on the array's own memory, unless someone else may hold that too."""
    torch, array = sys.modules["torch"], ownership.writable(plain_array(value))
    if array.strides and min(array.strides) < 0:  # NumPy ignores the strides of axes of size one
        array = array.copy()
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor: Tensor) -> Any:
    """It waits for the device. NumPy has no bfloat16, so that widens to float32."""
    if tensor.dtype == sys.modules["torch"].bfloat16:
        tensor = tensor.float()
    array = tensor.numpy(force=True)
    return array if array.ndim else array[()]


def numpy_dtype(value: Any) -> np.dtype[Any]:
    """Of an array or a tensor."""
    if not ownership.is_tensor(value):
        return value.dtype  # type: ignore[no-any-return]
    return np.dtype(str(value.dtype).removeprefix("torch.").replace("bfloat16", "float32"))


def torch_dtype(dtype: Any) -> Any:
    return getattr(sys.modules["torch"], np.dtype(dtype).name)


def map_children(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of each item of a tuple, dict, list or object array. Anything else comes back as it is."""
    if tree.is_branch(value):
        return tree.rebuild(value, [function(child) for child in tree.children(value)])
    if type(value) is list and not ownership.all_immutable(value):
        return [function(item) for item in value]
    if _is_object_array(value):
        return object_array(map_children(function, value.reshape(-1).tolist())).reshape(value.shape)
    return value


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    """Like `tree.map_leaves`, but it also looks inside lists and object arrays."""
    if tree.is_branch(value) or type(value) is list or _is_object_array(value):
        return map_children(lambda child: map_values(function, child), value)
    return function(value)


def _is_object_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Any] = []
    map_values(found.append, value)
    return list(filter(ownership.is_tensor, found))


def on_host(value: Any) -> Any:
    """The value with an array in place of each tensor."""
    return map_values(lambda leaf: to_numpy(leaf) if ownership.is_tensor(leaf) else leaf, value)

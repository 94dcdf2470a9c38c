"""Who may edit a value, and when it has to be copied.

Inside a pipeline, a writable array belongs to its element alone and a read-only one may be shared.
Functions always see C-contiguous arrays, because NumPy's float results depend on the layout.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.core import buffers, tree
from feedline.core.columns import NUMERIC_KINDS, Bytes, Dense, Objects, read_only

IMMUTABLE = frozenset(
    {type(None), bool, int, float, complex, bytes, str, *np.sctypeDict.values()} - {np.void, np.object_}
)


def writable(value: Any) -> Any:
    """A value that the user, or a function that may edit it, can have."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray:
        return value if value.flags.carray else buffers.copy(value)
    if tree.is_branch(value):
        return tree.rebuild(value, [writable(child) for child in tree.children(value)])
    return value.copy() if kind is np.void else value


def readable(value: Any) -> Any:
    """A value for a function that is proved not to edit it."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray:
        return buffers.contiguous(value)
    if tree.is_branch(value):
        return tree.rebuild(value, [readable(child) for child in tree.children(value)])
    return value


def shared(value: Any) -> Any:
    """What a pure function returned. It may be something that it captured, or hold an array twice."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return read_only(value) if value.ndim else value[()]
    if tree.is_branch(value):
        return tree.rebuild(value, [shared(child) for child in tree.children(value)])
    return detached(value)


def detached(value: Any) -> Any:
    """What an unproved function or a generator gave. It may reuse its buffers, so they are copied."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray or kind is np.memmap:
        if value.dtype.hasobject:
            return _each_item(detached, value)
        return buffers.copy(np.asarray(value)) if value.ndim else detached(value[()])
    if tree.is_branch(value):
        return tree.rebuild(value, [detached(child) for child in tree.children(value)])
    if kind is list:
        return value.copy() if all_immutable(value) else [detached(item) for item in value]
    if isinstance(value, np.ndarray | np.void | bytearray | set | dict):
        return value.copy()
    if kind is memoryview:
        return memoryview(bytearray(value)).cast(value.format, value.shape)
    return value.clone() if is_tensor(value) else value


def claimed(holder: Any, key: Any = 0) -> Any:
    """`detached(holder[key])`, but with no copy of an array that nothing except `holder` can reach."""
    # The two references are the holder's and the one that is being counted.
    is_alone = sys.getrefcount(holder[key]) == 2
    value = holder[key]
    kind = type(value)
    if kind is np.ndarray:
        if is_alone and value.ndim and value.flags.owndata and not value.dtype.hasobject:
            return value
    elif kind in IMMUTABLE:
        return value
    elif is_alone and kind is tuple:
        return tuple([claimed(value, index) for index in range(len(value))])
    elif is_alone and kind is dict:
        return {name: claimed(value, name) for name in value}
    return detached(value)


def independent(value: Any) -> Any:
    """A copy of something that a source or a cache keeps, which no later edit can reach."""
    kind = type(value)
    if kind in IMMUTABLE or isinstance(value, Unchanging):
        return value
    if kind is np.ndarray:
        return _each_item(independent, value) if value.dtype.hasobject else read_only(value)
    if tree.is_branch(value):
        return tree.rebuild(value, [independent(child) for child in tree.children(value)])
    if is_plain(value) or is_tensor(value):
        return detached(value)
    try:
        return copy.deepcopy(value)
    except TypeError:  # a handle, such as an open file or a lock: there is only one of it
        return value


class Unchanging:
    """Base of Feedline's own immutable objects that can be elements."""

    __slots__ = ()


def is_plain(value: Any) -> bool:
    """Whether it is only data, so that no operator or method of it runs a user's code."""
    kind = type(value)
    if kind in IMMUTABLE or kind is bytearray:
        return True
    if kind is np.ndarray:
        return not value.dtype.hasobject or all_plain(value.reshape(-1).tolist())
    if kind is list:
        return all_plain(value)
    return tree.is_branch(value) and all(map(is_plain, tree.children(value)))


def all_plain(values: list[Any]) -> bool:
    return all_immutable(values) or all(map(is_plain, values))


def all_immutable(values: Iterable[Any]) -> bool:
    return IMMUTABLE.issuperset(map(type, values))


def holds_scalars(data: tree.Tree) -> bool:
    """Whether the rows of a chunk's data are single values that nobody can edit."""
    if isinstance(data, Dense):
        return data.array.ndim == 1 and data.array.dtype.kind in NUMERIC_KINDS
    return isinstance(data, Bytes) or (isinstance(data, Objects) and all_immutable(data.values))


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_numeric(value: Any) -> bool:
    kind = type(value)
    return (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in NUMERIC_KINDS


def _each_item(function: Any, array: np.ndarray[Any, Any]) -> Any:
    items = array.reshape(-1).tolist()
    if array.dtype != object or all_immutable(items):
        return array.copy()
    return np.fromiter((writable(function(item)) for item in items), object, len(items)).reshape(array.shape)

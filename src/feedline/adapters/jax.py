"""`to_jax`: JAX arrays, each batch sent to its devices while the one before it is in use."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from feedline.adapters.loader import DatasetLike, Feed, Loader
from feedline.core import ownership, tensors, tree
from feedline.runtime.iterator import DatasetIterator

# Reading ahead starts after these, so that a look at the first batches stays only a look.
_BATCHES_ON_DEMAND = 2


class JaxLoader(Loader):
    def __init__(self, dataset: DatasetLike, sharding: Any = None, prefetch: int = 1) -> None:
        super().__init__(dataset)
        for leaf in tree.leaves(sharding):
            if leaf is not None and not isinstance(leaf, jax.sharding.Sharding | jax.Device):
                raise TypeError(
                    "sharding must be a jax.Device, a Sharding such as NamedSharding(mesh, spec), "
                    f"or tuples and dicts of them, not {type(leaf).__name__}"
                )
        self._sharding, self._prefetch = sharding, prefetch

    def _feed(self, elements: DatasetIterator) -> Feed:
        return _JaxFeed(elements, self._sharding, self._prefetch)


@dataclass
class _Sent:
    """A batch on its way, or the error in its place."""

    state_before: dict[str, Any] | ValueError | None
    batch: Any = None
    error: Exception | None = None
    # Each array that is being copied out of torch's memory, with a view that keeps that memory alive.
    copies: list[tuple[jax.Array, jax.Array]] = field(default_factory=list)


class _JaxFeed(Feed):
    """`device_put` returns at once, so no thread is needed, and JAX's thread-local settings apply."""

    def __init__(self, elements: DatasetIterator, sharding: Any, prefetch: int) -> None:
        super().__init__(elements)
        self._sharding, self._prefetch = sharding, prefetch
        self._ahead: deque[_Sent] = deque()
        self._delivered = 0

    def __next__(self) -> Any:
        self._delivered += 1
        if not self._ahead:
            self._ahead.append(self._send(None))
        while self._delivered > _BATCHES_ON_DEMAND and len(self._ahead) <= self._prefetch:
            if self._ahead[-1].error is not None:
                break
            self._ahead.append(self._send(self._state_or_refusal()))
        sent = self._ahead.popleft()
        if sent.error is not None:
            raise sent.error
        for copy, _ in sent.copies:
            copy.block_until_ready()
        return sent.batch

    def state_dict(self) -> dict[str, Any]:
        state = self._ahead[0].state_before if self._ahead else None
        if isinstance(state, ValueError):
            raise state
        return state or self.elements.state_dict()

    def _state_or_refusal(self) -> dict[str, Any] | ValueError:
        try:
            return self.elements.state_dict()
        except ValueError as refusal:
            return refusal

    def _send(self, state_before: dict[str, Any] | ValueError | None) -> _Sent:
        sent = _Sent(state_before)
        try:
            sent.batch = _put(next(self.elements), self._sharding, sent)
        except Exception as error:
            sent.error = error
        return sent


def _put(value: Any, sharding: Any, sent: _Sent) -> Any:
    if not tree.is_branch(sharding):
        return tensors.map_values(lambda leaf: _put_array(leaf, sharding, sent), value)
    if isinstance(value, dict) and isinstance(sharding, dict) and value.keys() == sharding.keys():
        shardings = [sharding[name] for name in value]
    elif isinstance(value, tuple) and isinstance(sharding, tuple) and len(value) == len(sharding):
        shardings = list(sharding)
    else:
        raise ValueError(f"sharding does not nest as the batch does: {tree.map_leaves(type, value)}")
    return tree.rebuild(value, [_put(*pair, sent) for pair in zip(tree.children(value), shardings)])


def _put_array(value: Any, sharding: Any, sent: _Sent) -> Any:
    if ownership.is_tensor(value):
        _require_fit(value)
        value = _from_torch(value, sent)
    elif tensors.is_numbers(value):
        value = tensors.plain_array(value)
        _require_fit(value)
    else:
        return value
    try:
        if isinstance(sharding, jax.sharding.Sharding) and not sharding.is_fully_addressable:
            return jax.make_array_from_process_local_data(sharding, value)
        return jax.device_put(value, sharding)
    except ValueError as error:
        error.add_note(f"The array has shape {value.shape}. For a short last batch, use drop_remainder=True.")
        raise


def _from_torch(tensor: Any, sent: _Sent) -> jax.Array:
    view = jax.dlpack.from_dlpack(tensor.detach().contiguous())
    if tensor.device.type == "cpu":
        return view
    # torch knows nothing of JAX's streams, and would reuse the memory as soon as JAX let go of it.
    copy: jax.Array = jax.device_put(view, may_alias=False)
    sent.copies.append((copy, view))
    return copy


def _require_fit(values: Any) -> None:
    """Unless told otherwise, JAX cuts 64-bit integers to 32 bits without a word."""
    dtype = tensors.numpy_dtype(values)
    if dtype.kind not in "iu" or (kept := jax.dtypes.canonicalize_dtype(dtype)) == dtype or 0 in values.shape:
        return
    array, limits = tensors.on_host(values), np.iinfo(kept)
    if array.min() < limits.min or array.max() > limits.max:
        raise OverflowError(
            f"the batch holds {dtype} values from {array.min()} to {array.max()}, which JAX would cut to "
            f"{kept}: call jax.config.update('jax_enable_x64', True), or make them smaller in a map"
        )

"""`to_torch`: tensors on the batches' own memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from feedline.adapters.loader import Feed, Loader
from feedline.core import tensors, tree
from feedline.runtime.iterator import DatasetIterator

# Unlike NumPy's scalars, these never become tensors, so a list of them needs no walk.
_TEXT = frozenset({str, bytes, type(None)})


class TorchLoader(Loader, IterableDataset):  # type: ignore[misc]
    """Stands where a `DataLoader` would."""

    batch_sampler = None  # Lightning reads it from whatever has a `sampler`

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise RuntimeError(
                "to_torch() cannot run in a DataLoader's workers: each would give every batch. Feedline has "
                "workers of its own, so loop over to_torch() itself, or pass num_workers=0, batch_size=None"
            )
        return super().__iter__()

    @property
    def sampler(self) -> Self:
        """Lightning, and loops written for `DistributedSampler`, call `loader.sampler.set_epoch`."""
        return self

    def _feed(self, elements: DatasetIterator) -> Feed:
        return _TorchFeed(elements)


class _TorchFeed(Feed):
    def __next__(self) -> Any:
        return _converted(next(self.elements))


def _converted(value: Any) -> Any:
    if tensors.is_numbers(value):
        return tensors.from_numpy(value)
    if tree.is_branch(value):
        return tree.map_leaves(_converted, value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _converted(value.tolist())  # text and ragged rows come in lists, as from a DataLoader
    if type(value) is list and not _TEXT.issuperset(map(type, value)):
        return [_converted(item) for item in value]
    return value

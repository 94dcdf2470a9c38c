"""`to_keras`: what `fit`, `evaluate` and `predict` accept, on any of Keras 3's back ends.

It is one of Keras's own data adapters. Their public forms will not do: a generator lasts for one epoch, and
a `PyDataset` whose length is unknown cannot end.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from feedline.adapters.loader import DatasetLike
from feedline.core import tensors


class KerasBatches(DataAdapter):  # type: ignore[misc]
    batch_size = None

    def __init__(self, dataset: DatasetLike, signature: Any = None) -> None:
        self._dataset, self._signature = dataset, signature

    @property
    def num_batches(self) -> int | None:
        # Keras asks this first, from the frame that holds the other arguments of `fit`.
        _refuse_ignored_arguments(sys._getframe(1).f_locals)
        count = int(self._dataset.cardinality())
        return count if count >= 0 else None

    def get_numpy_iterator(self) -> Iterator[Any]:
        # As a generator, it starts no pass for the iterators that Keras makes and never uses.
        yield from map(tensors.on_host, self._dataset)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        import jax.numpy as jnp

        from feedline.adapters.jax import JaxLoader

        batches = iter(JaxLoader(self._dataset, prefetch=0))  # Keras reads ahead itself
        if super_batch:
            return data_adapter_utils.super_batch_iterator(batches, super_batch, jnp.stack)  # type: ignore[no-any-return]
        return batches

    def get_torch_dataloader(self) -> Any:
        from feedline.adapters.torch import TorchLoader

        return data_adapter_utils.get_torch_dataloader(TorchLoader(self._dataset))

    def get_tf_dataset(self) -> Any:
        from feedline.adapters.tensorflow import tf_dataset

        return tf_dataset(self._dataset, self._signature)


def _refuse_ignored_arguments(arguments: Mapping[str, Any]) -> None:
    """Keras drops these without a word when the data is an adapter, and would train on something else."""
    if not isinstance(arguments.get("x"), KerasBatches):
        return
    for name in ("y", "sample_weight", "class_weight"):
        if arguments.get(name) is not None:
            raise ValueError(
                f"Keras does not apply {name}= to a Feedline dataset. Give it in the batches, as (x, y) or "
                "(x, y, weights): for class weights, .map(lambda x, y: (x, y, weight_of_class[y]))"
            )

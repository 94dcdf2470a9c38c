import jax
import numpy as np
import pytest
import torch
from adapters.support import listed, numbers, python

import feedline as fl


def test_the_next_batch_is_sent_before_it_is_asked_for():
    made = []
    dataset = fl.Dataset.from_generator(lambda: (made.append(n) or np.int32(n) for n in range(9)))
    for prefetch in (0, 2):
        made.clear()
        batches = iter(dataset.to_jax(prefetch=prefetch))
        assert all(isinstance(next(batches), jax.Array) for _ in range(4))
        assert len(made) == 4 + prefetch


def test_batches_that_are_held_do_not_change():
    def build():
        return (
            fl.Dataset.range(40).map(lambda x: x.astype(np.float32) + np.zeros(1 << 14, np.float32)).batch(4)
        )

    held = list(build().to_jax())
    assert all(np.array_equal(ours, theirs) for ours, theirs in zip(held, build(), strict=True))


def test_integers_that_jax_would_cut_are_refused():
    dataset = fl.Dataset.from_tensors(np.array([1, 2**40]))
    for each in dataset, dataset.to_device("cpu"):
        with pytest.raises(OverflowError, match="jax_enable_x64"):
            list(each.to_jax())
    with jax.enable_x64():
        assert next(iter(dataset.to_jax())).tolist() == [1, 2**40]


def test_tensors_cross_by_dlpack():
    assert listed(numbers(seed=0).to_device("cpu").to_jax()) == listed(numbers(seed=0))
    addresses = []

    def note(tensor):
        return torch.ones(64) * tensor

    dataset = fl.Dataset.range(1).to_device("cpu").map(note).map(lambda t: t, num_parallel_calls=1)
    with pytest.MonkeyPatch.context() as patch:
        export = torch.Tensor.__dlpack__
        patch.setattr(
            torch.Tensor, "__dlpack__", lambda t, **k: addresses.append(t.data_ptr()) or export(t, **k)
        )
        [array] = dataset.to_jax()
    assert addresses == [array.unsafe_buffer_pointer()]


def test_text_stays_on_the_host_and_a_wrong_sharding_is_named():
    dataset = fl.Dataset.from_tensor_slices({"x": [1.0, 2.0], "name": ["a", "b"]}).batch(2)
    [batch] = dataset.to_jax({"x": jax.devices()[0], "name": None})
    assert batch["name"].tolist() == ["a", "b"] and isinstance(batch["x"], jax.Array)
    with pytest.raises(TypeError, match="NamedSharding"):
        dataset.to_jax("gpu")
    with pytest.raises(ValueError, match="does not nest"):
        list(dataset.to_jax((None, None)))


def test_a_batch_is_shared_among_devices():
    script = """
import jax, feedline as fl
from jax.sharding import Mesh, NamedSharding, PartitionSpec
sharding = NamedSharding(Mesh(jax.devices(), "b"), PartitionSpec("b"))
batches = iter(fl.Dataset.range(7).batch(4).to_jax(sharding))
print([(shard.device.id, shard.data.tolist()) for shard in next(batches).addressable_shards])
try:
    next(batches)
except ValueError as error:
    print(*error.__notes__)
"""
    shards, *_, note = python("-c", script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu").splitlines()
    assert shards == "[(0, [0, 1]), (1, [2, 3])]"
    assert "drop_remainder=True" in note

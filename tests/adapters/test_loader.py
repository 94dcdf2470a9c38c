"""What the torch and JAX loaders share: epochs, saving and resuming."""

import itertools
import json

import cloudpickle
import pytest
from adapters.support import WITHOUT, listed, numbers, python

import feedline as fl


@pytest.fixture(params=["to_torch", "to_jax"])
def load(request):
    return lambda dataset: getattr(dataset, request.param)()


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def test_gives_the_datasets_own_stream(load):
    dataset, loader = numbers(seed=1), load(numbers(seed=1))
    for epoch in range(3):
        iter(loader)  # as trainers do, to see whether they can
        assert loader.epoch == epoch
        assert listed(loader) == listed(dataset)
    assert len(loader) == 5


def test_a_length_that_is_unknown_is_a_type_error_but_the_loader_is_true(load):
    loader = load(numbers().filter(lambda x, noise: x[0] > 2))
    with pytest.raises(TypeError, match="unknown"):
        len(loader)
    assert loader


@pytest.mark.parametrize("sets_epoch", [False, True])
@pytest.mark.parametrize(
    "build",
    [numbers, lambda: numbers(seed=2).for_rank(1, 2), lambda: numbers(8, seed=2).for_rank(0, 2)],
    ids=["unseeded", "rank", "two steps"],
)
def test_resumes_after_every_batch_and_between_epochs(load, build, sets_epoch):
    def train(loader, states):
        seen = []
        states.append((0, saved(loader)))
        for epoch in range(loader.epoch, 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            for batch in loader:
                seen += listed([batch])
                states.append((len(seen), saved(loader)))
            states.append((len(seen), saved(loader)))
        return seen

    states = []
    whole = train(load(build()), states)
    assert whole[: len(whole) // 3] != whole[-len(whole) // 3 :]
    for done, state in states:
        loader = load(build())
        loader.load_state_dict(state)
        assert saved(loader) == state
        assert train(loader, []) == whole[done:]


def test_another_epoch_drops_a_restored_place(load):
    loader = load(numbers(seed=0))
    list(itertools.islice(loader, 3))
    state = saved(loader)
    following = listed(loader)
    loader = load(numbers(seed=0))
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert listed(loader) == following


def test_a_refused_state_changes_nothing(load):
    loader = load(numbers(seed=0))
    with pytest.raises(ValueError, match="another pipeline"):
        loader.load_state_dict(load(numbers(batch=5, seed=0)).state_dict())
    with pytest.raises(ValueError, match="not a state"):
        loader.load_state_dict(iter(numbers(seed=0)).state_dict())
    with pytest.raises(ValueError, match="version 2"):
        loader.load_state_dict(loader.state_dict() | {"version": 2})
    assert listed(loader) == listed(numbers(seed=0))


def test_a_look_at_two_batches_keeps_a_rank_in_step(load):
    loader = load(numbers(seed=0).for_rank(0, 2))
    list(itertools.islice(loader, 2))
    assert listed(loader) == listed(numbers(seed=0).for_rank(0, 2))


def test_an_error_comes_in_its_place_and_the_pass_goes_on(load):
    batches = iter(load(fl.Dataset.range(6).map(lambda x: x + 0 // int(x - 4))))
    assert [int(next(batches)) for _ in range(4)] == [0, 1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [int(batch) for batch in batches] == [5]


def test_a_pickled_loader_keeps_its_restored_place(load):
    loader = load(numbers())
    batches = iter(loader)
    next(batches)
    other = load(numbers())
    other.load_state_dict(saved(loader))
    assert listed(cloudpickle.loads(cloudpickle.dumps(other))) == listed(batches)


def test_no_framework_is_needed_until_asked_for_and_a_missing_one_is_named():
    script = """
import feedline as fl
ds = fl.Dataset.range(4).batch(2)
assert len(list(ds.to_host())) == 2
for call in ds.to_torch, ds.to_jax, ds.to_tf, ds.to_keras, lambda: ds.to_device("cpu"):
    try:
        call()
    except ImportError as error:
        print(str(error).rpartition("pip install ")[2])
"""
    said = python("-c", WITHOUT.format(["torch", "jax", "tensorflow", "keras"]) + script)
    assert said.split() == [
        f"'feedline[{name}]'" for name in ("torch", "jax", "tensorflow", "keras", "torch")
    ]

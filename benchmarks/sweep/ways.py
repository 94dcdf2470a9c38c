"""A row of the sweep, and the ways in: for Feedline, and the same way for its peers."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import feedline as fl
from benchmarks.cluster import cluster
from benchmarks.sweep.timing import fastest

ADAPTERS = "to_torch", "to_jax", "to_tf"
WORKERS = "processes", "service"
PASSES = "pipeline", *ADAPTERS, *WORKERS, "to_keras"
WAYS = "one", "batch", *PASSES
# A peer's loop over more elements than this only leaves the CPU's cache.
MOST_PEER_ELEMENTS = 256
PEER_PASS_SECONDS, MOST_PEER_BATCHES = 0.02, 32


class Case(NamedTuple):
    """`build(way)` gives Feedline's work, and its peers' by name."""

    name: str
    shape: str
    build: Callable
    ways: tuple[str, ...] = WAYS


def call(function, argument, count=1):
    def work():
        function(argument)
        return count

    return work


def one_pass(elements, count):
    """Building the iterator and starting its threads are part of the pass."""
    return call(lambda elements: sum(1 for _ in elements), elements, count)


def repeated(elements, times):
    """Done beforehand, since `Dataset.repeat` would add a copy of each element to the function's time."""
    return np.concatenate([elements] * times)


class _AsKerasLoops:
    """On its JAX back end. On the others it takes what `to_torch` and `to_tf` give."""

    def __init__(self, dataset):
        self._batches = dataset.to_keras()

    def __iter__(self):
        return self._batches.get_jax_iterator()


def through(way, dataset):
    if way == "service":
        return dataset.distribute(cluster().grown_to(1))
    if way == "to_keras":
        return _AsKerasLoops(dataset)
    return getattr(dataset, way)() if way in ADAPTERS else dataset


def mapped(way, dataset, function):
    return dataset.map(function, 2, executor="process") if way == "processes" else dataset.map(function)


def our_pass(way, elements, function, batch_size):
    dataset = mapped(way, fl.Dataset.from_tensor_slices(elements), function).batch(batch_size)
    return one_pass(through(way, dataset), len(elements))


def whole_pass(way, dataset, count, on_the_trainer=lambda dataset: dataset):
    """For a dataset with no function of its own, whose elements make a trip through the workers."""
    if way in WORKERS:
        return one_pass(on_the_trainer(through(way, mapped(way, dataset, lambda *parts: parts))), count)
    return one_pass(through(way, on_the_trainer(dataset)), count)


def converter(way):
    """What hands a peer's NumPy values to the framework. Text stays as it is."""
    if way == "to_torch":
        from torch import from_numpy as convert
    elif way in ("to_jax", "to_keras"):
        from jax import device_put as convert
    else:
        return lambda value: value

    def converted(value):
        if isinstance(value, tuple | dict):
            return [converted(part) for part in (value.values() if isinstance(value, dict) else value)]
        is_numbers = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
        return convert(np.asarray(value)) if is_numbers else value

    return converted


def peer_pass(way, elements, count):
    """A peer that runs in this process whatever the way: a tf.data dataset, or what gives NumPy values."""
    if way == "to_tf" and not hasattr(elements, "element_spec"):
        elements = _from_generator(elements.__iter__)
    if way not in ("to_torch", "to_jax", "to_keras"):
        return one_pass(elements, count)
    convert, values = converter(way), getattr(elements, "as_numpy_iterator", elements.__iter__)
    return call(lambda _: sum(1 for _ in map(convert, values())), None, count)


def looped(function, elements, gather=np.array):
    return call(lambda some: gather([function(element) for element in some]), elements, len(elements))


def looping_peers(way, functions, elements, batch_size, gather=np.array):
    """Plain functions of one element, called in a loop to make batches."""
    size = min(batch_size, MOST_PEER_ELEMENTS)
    loops = {name: looped(function, elements[:size], gather) for name, function in functions.items()}
    if way == "batch":
        return loops
    name = fastest(loops)
    function, started = functions[name], time.perf_counter()
    loops[name]()
    wanted = max(2, round(PEER_PASS_SECONDS / (time.perf_counter() - started)))
    wanted = min(wanted, MOST_PEER_BATCHES)
    batches = [elements[start : start + size] for start in range(0, len(elements) - size + 1, size)][:wanted]

    def prepare(batch):
        return gather([function(element) for element in batch])

    run = {"to_tf": _in_tf_data, "processes": _in_a_data_loader, "service": _in_ray_tasks}.get(way)
    convert = converter(way)
    start = run(prepare, batches) if run else lambda: map(convert, map(prepare, batches))
    return {name: call(lambda _: sum(1 for _ in start()), None, size * len(batches))}


def _from_generator(start):
    import tensorflow as tf

    def spec_of(values):
        if isinstance(values, dict):
            return {name: spec_of(column) for name, column in values.items()}
        return tf.TensorSpec(None, tf.constant(values).dtype)

    return tf.data.Dataset.from_generator(start, output_signature=spec_of(next(start())))


def _in_tf_data(prepare, batches):
    return _from_generator(lambda: map(prepare, batches)).__iter__


def _in_a_data_loader(prepare, batches):
    """Its workers are forked, so they have the input without a copy."""
    from torch.utils.data import DataLoader, default_convert

    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(
        batches, None, collate_fn=lambda batch: default_convert(prepare(batch)), **options
    ).__iter__


def _in_ray_tasks(prepare, batches):
    """On the cluster that `distribute` has joined. They take no CPU, so they stay on the trainer's node."""
    import ray

    @functools.cache
    def task():
        assert ray.is_initialized(), "Ray must not start a cluster by itself"
        return ray.remote(num_cpus=0)(prepare)

    def start():
        # Two at a time, or Ray would start a worker for each.
        for first in range(0, len(batches), 2):
            yield from ray.get([task().remote(batch) for batch in batches[first : first + 2]])

    return start


def function_of_elements(way, ours, peers, elements, batch_size, gather=np.array):
    """`ours` takes an element or a batch, and each of `peers` an element."""
    if way == "one":
        return call(ours, elements[0]), {name: call(peer, elements[0]) for name, peer in peers.items()}
    work = (
        call(ours, elements[:batch_size], batch_size)
        if way == "batch"
        else our_pass(way, elements, ours, batch_size)
    )
    return work, looping_peers(way, peers, elements, batch_size, gather)


def cycled(values, count):
    return list(itertools.islice(itertools.cycle(values), count))

"""A row of the sweep, and the ways in which a function is called."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import feedline as fl
from benchmarks.cluster import cluster

# A peer's loop over more elements than this only leaves the CPU's cache.
MOST_PEER_ELEMENTS = 256


class Case(NamedTuple):
    """`ours` and each of `peers` do some work and return how many elements it was."""

    function: str
    shape: str
    way: str
    ours: Callable[[], int]
    peers: dict[str, Callable[[], int]]


def call(function, argument, count=1):
    def work():
        function(argument)
        return count

    return work


def loop(function, elements, gather=list):
    some = elements[:MOST_PEER_ELEMENTS]
    return call(lambda some: gather([function(element) for element in some]), some, len(some))


def one_pass(dataset, count):
    """Building the iterator and starting its threads are part of the pass."""
    return call(lambda dataset: sum(1 for _ in dataset), dataset, count)


def repeated(elements, times):
    """Done beforehand, since `Dataset.repeat` would add a copy of each element to the function's time."""
    return np.concatenate([elements] * times)


def mapped(elements, function, batch_size, ending=lambda dataset: dataset, **how):
    """`ending` is put off until the row runs, since it may start a cluster."""
    dataset = fl.Dataset.from_tensor_slices(elements).map(function, **how).batch(batch_size)
    build = functools.cache(lambda: ending(dataset))
    return lambda: one_pass(build(), len(elements))()


def other_ways(row, elements, function, batch_size, peers):
    """The pipeline through each adapter, in processes and on a cluster."""
    for adapter in ("to_torch", "to_jax", "to_tf"):
        yield Case(
            *row, adapter, mapped(elements, function, batch_size, operator.methodcaller(adapter)), peers
        )
    work = mapped(elements, function, batch_size, num_parallel_calls=2, executor="process")
    yield Case(*row, "processes", work, peers)
    work = mapped(elements, function, batch_size, lambda dataset: dataset.distribute(cluster().grown_to(1)))
    yield Case(*row, "service", work, peers)

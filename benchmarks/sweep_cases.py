"""A row of the sweep, and the ways in which a function is called."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import feedline as fl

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


def mapped(elements, function, batch_size, **how):
    dataset = fl.Dataset.from_tensor_slices(elements).map(function, **how).batch(batch_size)
    return one_pass(dataset, len(elements))

"""The sweep's rows for `fl.random`, beside one NumPy generator that is neither keyed nor shared out."""

import functools

import numpy as np

import feedline as fl
from benchmarks.sweep.ways import PASSES, Case, function_of_elements

SIZES = {"1 number": (None, 8192, 256), "301×3 numbers": ((301, 3), 1024, 64)}  # with elements and a batch


def functions(size):
    rng = np.random.default_rng(0)
    return {
        "uniform": (lambda _: fl.random.uniform(size=size), lambda _: rng.random(size, np.float32)),
        "normal": (lambda _: fl.random.normal(size=size), lambda _: rng.standard_normal(size, np.float32)),
        "integers": (lambda _: fl.random.integers(1000, size=size), lambda _: rng.integers(1000, size=size)),
        "bernoulli": (lambda _: fl.random.bernoulli(0.3, size), lambda _: rng.random(size) < 0.3),
        "generator": (
            lambda _: fl.random.generator().random(size),
            lambda number: np.random.default_rng(number).random(size),
        ),
    }


def cases():
    for shape, (size, count, batch) in SIZES.items():
        for name, (ours, theirs) in functions(size).items():
            build = functools.partial(
                function_of_elements,
                ours=ours,
                peers={"NumPy": theirs},
                elements=np.arange(count),
                batch_size=batch,
            )
            yield Case(f"random.{name}", shape, build, ("one", *PASSES))

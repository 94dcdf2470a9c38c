"""The sweep's rows for `Dataset`'s operators: those of the `operators` job, on other elements."""

import functools
import tempfile

import numpy as np

from benchmarks.jobs import operators
from benchmarks.sweep import images, sources
from benchmarks.sweep.ways import PASSES, Case, call, peer_pass, whole_pass

FROM_FILES = {"FixedLengthRecordDataset", "TFRecordDataset", "TextLineDataset"}  # `sources` has these
# These give no dataset, and those after them work only in their first pass. Building is timed with both.
ONLY_PLAIN = {"reduce", "get_single_element", "as_numpy_iterator", "save and load"}
FILLING = {"cache", "cache to a file", "snapshot"}


def either(ours, theirs):
    """An operator that tf.data lacks, and what its users write instead."""
    return lambda b: (ours if isinstance(b, operators.FeedlineBench) else theirs)(b)


MORE = {
    "batch of 1": lambda b: b.ds.batch(1),
    "batch of 65,536": lambda b: b.ds.batch(65_536),
    "split": either(
        lambda b: b.ds.split(0.8, 0.2)[0],
        lambda b: b.ds.shuffle(b.n, seed=0, reshuffle_each_iteration=False).take(b.n * 4 // 5),
    ),
    "for_rank": either(lambda b: b.ds.batch(10).for_rank(1, 2), lambda b: b.ds.shard(2, 1).batch(5)),
    "autotune": either(lambda b: b.ds.batch(32).autotune(), lambda b: b.ds.batch(32).prefetch(-1)),
    "to_device": lambda b: b.ds.batch(32),
}
# These follow the trip through the workers.
ON_THE_TRAINER = {"to_device": lambda dataset: dataset.to_device("cpu")}


# JAX would cut these numbers to 32 bits, which `to_jax` refuses.
SMALL_RANDOM = {"random": lambda b: b.Dataset.random(seed=0).take(b.n).map(lambda number: number % 1000)}


scratch = functools.cache(tempfile.TemporaryDirectory)


def elements():
    """Each kind, with the ways that it is taken through."""
    yield "100 scalars", np.arange(100), PASSES
    yield "100×37×53×1", images.pictures(100, 37, 53, 1, np.uint8), ("pipeline",)
    yield "60×223×301×4", images.pictures(60, 223, 301, 4, np.uint8), PASSES
    yield "10×1024×1024×3", images.pictures(10, 1024, 1024, 3, np.uint8), ("pipeline",)
    texts = [sources.book()[at : at + 100_000 + at] for at in range(100)]
    yield "100×100 kB strings", np.array(texts, object), ("pipeline",)


def running(way, build, array, is_built_anew, last):
    ours, theirs = (bench(array, scratch().name) for bench in (operators.FeedlineBench, operators.TfBench))
    makers = (
        (lambda: whole_pass(way, build(ours), len(array), last)),
        (lambda: peer_pass(way, build(theirs), len(array))),
    )
    own, other = [
        call(lambda make: make()(), make, len(array)) if is_built_anew else make() for make in makers
    ]
    return own, {"tf.data": other}


def cases():
    for shape, array, ways in elements():
        builders = (
            operators.BUILDERS["scalars" if array.ndim == 1 and array.dtype != object else "images"] | MORE
        )
        builders |= SMALL_RANDOM if "random" in builders else {}
        for name, build in builders.items():
            if name in FROM_FILES | {"list_files"} or (array.dtype == object and name.startswith("map")):
                continue
            arguments = {
                "build": build,
                "array": array,
                "is_built_anew": name in ONLY_PLAIN | FILLING,
                "last": ON_THE_TRAINER.get(name, lambda dataset: dataset),
            }
            yield Case(
                name,
                shape,
                functools.partial(running, **arguments),
                ("pipeline",) if name in ONLY_PLAIN else ways,
            )

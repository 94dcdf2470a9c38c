"""Random chains of operators that can be built with Feedline or with tf.data.

A new operator gets one row in `STEPS`. A row is a function of a dataset, the library and a source of random
settings. Elements are of a few kinds, so that any step can follow any other that gives its kind.
"""

import random
from types import SimpleNamespace

import numpy as np

import feedline as fl

SCALAR, VECTOR, PAIR, RECORD, MATRIX, LARGE = "scalar", "vector", "pair", "record", "matrix", "large"
ANY = SAME = None

FEEDLINE = SimpleNamespace(
    Dataset=fl.Dataset,
    TensorSpec=fl.TensorSpec,
    cast=lambda x, dtype: x.astype(dtype),
    arange=np.arange,
    sum=np.sum,
    length=len,
)


def tf_data(tf):
    return SimpleNamespace(
        Dataset=tf.data.Dataset,
        TensorSpec=tf.TensorSpec,
        cast=tf.cast,
        arange=tf.range,
        sum=tf.reduce_sum,
        length=lambda x: tf.shape(x)[0],
    )


def size(r):
    return r.choice([1, 2, 2, 3, 3, 4, 5, 7, 40])


def flag(r):
    return r.random() < 0.5


def workers(r):
    return r.choice([None, None, 1, 3, fl.AUTOTUNE])


def source(lib, r):
    count = r.choice([0, 1, 2, 5, 11, 12, 17, 24, 30, 45, 45])
    numbers = np.array([r.randrange(50) for _ in range(count)], np.int64)
    return r.choice(
        [
            lambda: lib.Dataset.range(count),
            lambda: lib.Dataset.range(3 * count, 0, -3),
            lambda: lib.Dataset.counter(7, 2).take(count),
            lambda: lib.Dataset.from_tensor_slices(numbers),
            lambda: lib.Dataset.from_tensors(numbers).unbatch(),
            lambda: lib.Dataset.from_generator(
                lambda: iter(numbers), output_signature=lib.TensorSpec((), np.int64)
            ),
        ]
    )()


def shard(ds, lib, r):
    shards = r.randint(1, 4)
    return ds.shard(shards, r.randrange(shards))


def keep_most(ds, lib, r):
    modulus = r.randint(2, 5)
    return ds.filter(lambda x: x % modulus != 1)


def take_while(ds, lib, r):
    end = r.randint(5, 29)
    return ds.take_while(lambda x: x % 31 != end)


def inner_datasets(lib, r):
    most = r.choice([2, 4, 9])
    return r.choice(
        [
            lambda x: lib.Dataset.range(x, x + x % most),
            lambda x: lib.Dataset.from_tensors(x).repeat(3),
            lambda x: lib.Dataset.range(x % most).map(lambda y: x * y),
            lambda x: lib.Dataset.from_tensor_slices(lib.arange(x % most) + x),
            lambda x: lib.Dataset.range(x % most).map(lambda y: x + y).filter(lambda y: y % 3 > 0),
            lambda x: lib.Dataset.range(x % 3 * 200).shard(97, 1).concatenate(lib.Dataset.range(x % 2)),
        ]
    )


def interleave(ds, function, r):
    cycle, parallel = size(r), workers(r)
    return ds.interleave(function, cycle, r.randint(1, 3), parallel and min(parallel, cycle))


def choose(ds, lib, r):
    choices = np.array([r.randrange(3) for _ in range(r.choice([0, 9, 60]))], np.int64)
    parts = [ds, source(lib, r), lib.Dataset.range(100, 120)]
    return lib.Dataset.choose_from_datasets(parts, lib.Dataset.from_tensor_slices(choices), flag(r))


def window(ds, lib, r):
    return ds.window(size(r), r.choice([None, 1, 2, 5]), r.randint(1, 3), flag(r))


def group_by_window(ds, lib, r):
    sizes = {"window_size": size(r)} if flag(r) else {"window_size_func": lambda key: key + 1}
    return ds.group_by_window(lambda x: x % 3, lambda key, group: group.batch(4), **sizes)


def bucket(ds, lib, r):
    return ds.bucket_by_sequence_length(
        lib.length,
        [2, 4, 200],
        [size(r) for _ in range(4)],
        padding_values=r.choice([None, np.int64(9)]),
        drop_remainder=flag(r),
    )


def unproved(function):
    calls = []
    return lambda *element: (calls.append(0), function(*element))[1]


# name: (the kind it takes, the kind it gives, the step)
STEPS = {
    "take": (ANY, SAME, lambda ds, lib, r: ds.take(r.choice([-1, 0, 1, 6, 13, 20, 33, 99]))),
    "skip": (ANY, SAME, lambda ds, lib, r: ds.skip(r.choice([-1, 0, 1, 1, 2, 2, 3, 3, 5, 9]))),
    "shard": (ANY, SAME, shard),
    "repeat": (ANY, SAME, lambda ds, lib, r: ds.repeat(r.choice([0, 1, 2, 2, 2, 3, 3]))),
    "repeat for ever": (ANY, SAME, lambda ds, lib, r: ds.repeat().take(r.choice([7, 40]))),
    "prefetch": (ANY, SAME, lambda ds, lib, r: ds.prefetch(r.choice([0, 1, 3, fl.AUTOTUNE]))),
    "cache": (ANY, SAME, lambda ds, lib, r: ds.cache()),
    "ignore_errors": (ANY, SAME, lambda ds, lib, r: ds.ignore_errors()),
    "apply": (ANY, SAME, lambda ds, lib, r: ds.apply(lambda given: given.skip(1))),
    "concatenate itself": (ANY, SAME, lambda ds, lib, r: ds.take(r.randint(0, 9)).concatenate(ds)),
    "concatenate": (SCALAR, SAME, lambda ds, lib, r: ds.concatenate(source(lib, r))),
    "map": (SCALAR, SAME, lambda ds, lib, r: ds.map(lambda x: (x * 7 + 3) % 101, workers(r))),
    "unproved map": (SCALAR, SAME, lambda ds, lib, r: ds.map(unproved(lambda x: x + 2), workers(r))),
    "filter": (SCALAR, SAME, keep_most),
    "unproved filter": (SCALAR, SAME, lambda ds, lib, r: ds.filter(unproved(lambda x: x % 4 > 0))),
    "take_while": (SCALAR, SAME, take_while),
    "unique": (SCALAR, SAME, lambda ds, lib, r: ds.unique()),
    "scan": (SCALAR, SAME, lambda ds, lib, r: ds.scan(np.int64(1), lambda s, x: ((s + x) % 53, s))),
    "flat_map": (SCALAR, SAME, lambda ds, lib, r: ds.flat_map(inner_datasets(lib, r))),
    "interleave": (SCALAR, SAME, lambda ds, lib, r: interleave(ds, inner_datasets(lib, r), r)),
    "choose_from_datasets": (SCALAR, SAME, choose),
    "enumerate": (SCALAR, PAIR, lambda ds, lib, r: ds.enumerate(r.randint(0, 3))),
    "zip": (SCALAR, PAIR, lambda ds, lib, r: lib.Dataset.zip(ds, source(lib, r))),
    "zip itself": (SCALAR, PAIR, lambda ds, lib, r: lib.Dataset.zip((ds, ds.skip(1)))),
    "zip a dict": (
        SCALAR,
        RECORD,
        lambda ds, lib, r: lib.Dataset.zip({"a": ds, "b": (ds.skip(1), lib.Dataset.counter())}),
    ),
    "batch": (SCALAR, VECTOR, lambda ds, lib, r: ds.batch(size(r), flag(r), workers(r))),
    "spread": (SCALAR, VECTOR, lambda ds, lib, r: ds.map(lambda x: lib.arange(x % 6) + x)),
    "window": (SCALAR, VECTOR, lambda ds, lib, r: window(ds, lib, r).flat_map(lambda w: w.batch(9))),
    "group_by_window": (SCALAR, VECTOR, group_by_window),
    "add a pair": (PAIR, SCALAR, lambda ds, lib, r: ds.map(lambda a, b: a + 2 * b, workers(r))),
    "filter pairs": (PAIR, SAME, lambda ds, lib, r: ds.filter(lambda a, b: (a + b) % 3 > 0)),
    "batch pairs": (PAIR, SAME, lambda ds, lib, r: ds.batch(size(r), flag(r)).unbatch()),
    "window of pairs": (
        PAIR,
        SAME,
        lambda ds, lib, r: window(ds, lib, r).flat_map(lambda a, b: lib.Dataset.zip(b, a)),
    ),
    "add a record": (RECORD, SCALAR, lambda ds, lib, r: ds.map(lambda x: x["a"] + x["b"][0] * x["b"][1])),
    "rebatch records": (RECORD, SAME, lambda ds, lib, r: ds.batch(size(r)).rebatch(size(r)).unbatch()),
    "unbatch": (VECTOR, SCALAR, lambda ds, lib, r: ds.unbatch()),
    "sum": (VECTOR, SCALAR, lambda ds, lib, r: ds.map(lambda x: lib.sum(x))),
    "slices": (VECTOR, SCALAR, lambda ds, lib, r: ds.flat_map(lib.Dataset.from_tensor_slices)),
    "interleave slices": (
        VECTOR,
        SCALAR,
        lambda ds, lib, r: interleave(ds, lib.Dataset.from_tensor_slices, r),
    ),
    "map batches": (VECTOR, SAME, lambda ds, lib, r: ds.map(lambda x: x * 2 + 1, workers(r))),
    "rebatch": (VECTOR, SAME, lambda ds, lib, r: ds.rebatch(size(r), flag(r))),
    "rebatch in turn": (VECTOR, SAME, lambda ds, lib, r: ds.rebatch([size(r), size(r)], flag(r))),
    "padded_batch": (
        VECTOR,
        MATRIX,
        lambda ds, lib, r: ds.padded_batch(size(r), [None], r.choice([None, np.int64(7)]), flag(r)),
    ),
    "bucket_by_sequence_length": (VECTOR, MATRIX, bucket),
    "enlarge": (SCALAR, LARGE, lambda ds, lib, r: ds.map(lambda x: x + lib.arange(4100, dtype=np.int64))),
    "shrink": (LARGE, SCALAR, lambda ds, lib, r: ds.map(lambda x: x[0] + x[-1] % 5)),
    "large windows": (LARGE, SAME, lambda ds, lib, r: window(ds, lib, r).flat_map(lambda w: w)),
    "large batches in turn": (
        LARGE,
        SAME,
        lambda ds, lib, r: interleave(ds.batch(size(r)), lib.Dataset.from_tensor_slices, r),
    ),
    "large ones twice": (
        LARGE,
        SAME,
        lambda ds, lib, r: ds.flat_map(lambda x: lib.Dataset.from_tensors(x).repeat(2)),
    ),
    "choose large ones": (
        LARGE,
        SAME,
        lambda ds, lib, r: lib.Dataset.choose_from_datasets([ds, ds], lib.Dataset.range(2).repeat()),
    ),
    "group large ones": (
        LARGE,
        SAME,
        lambda ds, lib, r: ds.group_by_window(lambda x: x[0] % 2, lambda _, w: w.repeat(2), size(r)),
    ),
    "unbatch matrices": (MATRIX, VECTOR, lambda ds, lib, r: ds.unbatch()),
}


def sometimes_fails(x):
    if x % 13 == 5:
        raise KeyError(int(x))
    return x


def shuffle_everything(ds, lib, r):
    seed = r.choice([None, 4])
    return ds.shuffle(seed=seed) if ds._node.indexable else ds.shuffle(1000, seed)


def split(ds, lib, r):
    moves = any(node.dice and node.dice.decides_order for node in ds._node.walk())
    return ds.split(0.7, 0.3)[r.randrange(2)] if ds._node.indexable and not moves else ds


def jitter(x):
    return x + fl.random.integers(0, 40)


def add_in_place(x):
    x += 1
    return x


# What tf.data lacks, draws otherwise, or does not go on after.
OWN_STEPS = {
    "shuffle": (ANY, SAME, lambda ds, lib, r: ds.shuffle(size(r), r.choice([None, 3]), flag(r))),
    "shuffle everything": (ANY, SAME, shuffle_everything),
    "split": (ANY, SAME, split),
    "autotune": (ANY, SAME, lambda ds, lib, r: ds.autotune()),
    "augment": (SCALAR, SAME, lambda ds, lib, r: ds.map(jitter, workers(r))),
    "unproved augment": (SCALAR, SAME, lambda ds, lib, r: ds.map(unproved(jitter), workers(r))),
    "augment batches": (VECTOR, SAME, lambda ds, lib, r: ds.map(jitter)),
    "edit": (VECTOR, SAME, lambda ds, lib, r: ds.map(add_in_place)),
    "edit large ones": (LARGE, SAME, lambda ds, lib, r: ds.map(unproved(add_in_place))),
    "ragged_batch": (VECTOR, SAME, lambda ds, lib, r: ds.ragged_batch(size(r)).unbatch()),
    "random filter": (SCALAR, SAME, lambda ds, lib, r: ds.filter(lambda x: fl.random.uniform() < 0.8)),
    "fail": (SCALAR, SAME, lambda ds, lib, r: ds.map(sometimes_fails, workers(r))),
    "shuffle inside": (
        SCALAR,
        SAME,
        lambda ds, lib, r: ds.interleave(
            lambda x: fl.Dataset.range(x, x + x % 4).shuffle(2).map(jitter), size(r), 2, workers(r)
        ),
    ),
    "sample_from_datasets": (
        SCALAR,
        SAME,
        lambda ds, lib, r: fl.Dataset.sample_from_datasets([ds, source(lib, r)], [3, 1], None, flag(r)),
    ),
    "rejection_resample": (
        SCALAR,
        PAIR,
        lambda ds, lib, r: ds.rejection_resample(lambda x: x % 2, [0.7, 0.3], r.choice([None, [1, 1]])),
    ),
    "random": (
        SCALAR,
        PAIR,
        lambda ds, lib, r: fl.Dataset.zip(ds, fl.Dataset.random(None, flag(r)).map(lambda x: x % 50)),
    ),
}
ALL_STEPS = STEPS | OWN_STEPS
_DRAW_PER_ELEMENT = {"augment", "unproved augment", "augment batches", "random filter", "shuffle inside"}
# Steps that bring scalars to each other kind.
_WAY_TO = {
    LARGE: ["enlarge"],
    VECTOR: ["batch"],
    PAIR: ["enumerate"],
    RECORD: ["zip a dict"],
    MATRIX: ["spread", "padded_batch"],
}


def names_for(seed, steps, longest=6):
    r, kind, names = random.Random(seed), SCALAR, []
    for _ in range(r.randint(1, longest)):
        fitting = [name for name, (takes, _, _) in steps.items() if takes in (ANY, kind)]
        if _DRAW_PER_ELEMENT.intersection(names):
            fitting.remove("cache")  # it is refused there
        # Few steps take the other kinds, and those that take any kind would crowd them out.
        [name] = r.choices(fitting, [1 if steps[n][0] in (ANY, SCALAR) else 4 for n in fitting])
        names.append(name)
        kind = steps[name][1] or kind
    return names


def names_around(name):
    """The shortest chain that ends with this step."""
    return [*_WAY_TO.get(ALL_STEPS[name][0], []), name]


def build(names, seed, lib=FEEDLINE, start=None):
    r = random.Random(f"settings {seed}")
    dataset = source(lib, r) if start is None else start
    for name in names:
        dataset = ALL_STEPS[name][2](dataset, lib, r)
    return dataset

"""Pipelines to distribute, and a way to compare streams bit for bit."""

import gzip
import itertools

import numpy as np

import feedline as fl

FEATURES = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}
SEEDED = fl.Options(seed=7)


def write_pictures(folder, counts=(150, 90, 0, 160), compressed=False, side=16):
    rng, labels = np.random.default_rng(0), itertools.count()
    folder.mkdir(exist_ok=True)
    for number, count in enumerate(counts):
        path = folder / f"{number}.tfrecord"
        with fl.io.TFRecordWriter(path) as writer:
            for label in itertools.islice(labels, count):
                writer.write(fl.io.encode_example({"image": rng.bytes(side * side * 3), "label": label}))
        if compressed:
            path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return f"{folder}/*.tfrecord"


def parse(record):
    example = fl.io.parse_example(record, FEATURES)
    return fl.io.decode_raw(example["image"], np.uint8).reshape(-1, 16, 3), example["label"]


def augment(image, label):
    return fl.image.rescale(fl.image.random_flip(image), 1 / 255), label


def bits(value):
    if isinstance(value, dict):
        return {name: bits(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value), [bits(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        content = bits(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return type(value), value.dtype, value.shape, content
    return value


def stream(elements, most=5000):
    """Each element's bits, or for an error, its type, text and place."""
    iterator, found = iter(elements), []
    while len(found) < most:
        try:
            found.append(bits(next(iterator)))
        except StopIteration:
            break
        except (fl.DataError, OSError, ZeroDivisionError) as error:
            found.append((type(error), str(error), error.__notes__[-1].partition(", on ")[2]))
    return found


def assert_same(build, address, most=5000, **settings):
    """`build` takes what stands in the place of `distribute`."""
    expected = stream(build(lambda ds: ds).with_options(SEEDED).with_options(fl.Options(debug=True)), most)
    found = stream(build(lambda ds: ds.distribute(address, **settings)).with_options(SEEDED), most)
    assert expected
    assert found == expected
    return found

"""Runs the headline pipeline on records that it writes itself, and compares it with the debug stream."""

import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

FEATURES = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}
RECORDS = 1500


def parse(record):
    example = fl.io.parse_example(record, FEATURES)
    return fl.io.decode_raw(example["image"], np.uint8).reshape(32, 32, 3), example["label"]


def clean(image, label):
    return fl.image.gaussian_blur(fl.image.dilate(image, 3), 11, sigma=0.8), label


def augment(images, labels):
    images = fl.image.random_affine(images, degrees=36, zoom=0.1, flip=True)
    return fl.image.rescale(images, 1 / 255), labels


def second_batch(ds, **options):
    return ds.skip(1).take(1).with_options(fl.Options(seed=0, **options)).get_single_element()


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    with fl.io.TFRecordWriter(Path(folder, "train.tfrecord")) as writer:
        for label in range(RECORDS):
            writer.write(fl.io.encode_example({"image": rng.bytes(32 * 32 * 3), "label": label}))

    def headline(**cleaning):
        records = fl.TFRecordDataset(f"{folder}/*.tfrecord").repeat()
        return records.map(parse).map(clean, **cleaning).batch(1024).map(augment)

    # The purity proof reads bytecode, so another Python could lose the speed and keep the results.
    plan = headline().explain()
    assert "vectorised" in plan and "per element" not in plan, plan
    expected, _ = second_batch(headline(), debug=True)
    assert expected.dtype == np.float32 and 0.5 < expected.mean() < 1
    for ds in headline(), headline(num_parallel_calls=1, executor="process"):
        images, labels = second_batch(ds)
        np.testing.assert_array_equal(images, expected, strict=True)
        np.testing.assert_array_equal(labels, np.arange(1024, 2048) % RECORDS)
print(Path(fl.__file__).parent)

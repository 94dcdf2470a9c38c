"""`cifar` as tutorials write it: six maps, with flip, rotation and zoom as three calls."""

import numpy as np

from benchmarks import peers
from benchmarks.harness.job import FEEDLINE, Job
from benchmarks.harness.targets import Speedup
from benchmarks.jobs.cifar import BATCH, DEGREES, SIDE, SIGMA, TAPS, ZOOM, files, tf_blur, tf_dilate, trial


def feedline():
    import feedline as fl

    features = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}

    def decode(example):
        return fl.io.decode_raw(example["image"], np.uint8).reshape(SIDE, SIDE, 3), example["label"]

    def augment(images, labels):
        images = fl.image.random_rotation(fl.image.random_flip(images), degrees=DEGREES)
        return fl.image.random_zoom(images, ZOOM), labels

    return (
        fl.TFRecordDataset(files())
        .repeat()
        .map(lambda record: fl.io.parse_example(record, features))
        .map(decode)
        .map(lambda image, label: (fl.image.dilate(image, 3), label))
        .map(lambda image, label: (fl.image.gaussian_blur(image, TAPS, sigma=SIGMA), label))
        .batch(BATCH)
        .map(augment)
        .map(lambda images, labels: (fl.image.rescale(images, 1 / 255), labels))
    )


def tf_data():
    import keras
    import tensorflow as tf

    auto, features = tf.data.AUTOTUNE, peers.tf_image_features(tf)
    flip = keras.layers.RandomFlip("horizontal")
    rotate = keras.layers.RandomRotation(DEGREES / 360)
    zoom = keras.layers.RandomZoom(ZOOM)

    def decode(example):
        return tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [SIDE, SIDE, 3]), example["label"]

    return (
        peers.tf_records(tf, files())
        .map(lambda record: tf.io.parse_single_example(record, features), auto)
        .map(decode, auto)
        .map(lambda image, label: (tf_dilate(tf, image[None])[0], label), auto)
        .map(lambda image, label: (tf_blur(tf, image[None])[0], label), auto)
        .batch(BATCH, drop_remainder=True)
        .map(lambda images, labels: (zoom(rotate(flip(images))), labels), auto)
        .map(lambda images, labels: (images * (1 / 255), labels), auto)
        .prefetch(auto)
    )


JOB = Job(
    trials=[
        trial(FEEDLINE, feedline),
        trial("tf.data", tf_data, "Keras layers; AUTOTUNE on every map"),
    ],
    targets=[Speedup(20, "tf.data written that way", ["tf.data"])],
    make_inputs=files,
)

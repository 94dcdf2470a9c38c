"""The input pipelines that the CIFAR-10 examples share. Nothing here knows of a framework."""

import argparse

import numpy as np

import feedline as fl

BATCH = 64


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="an .npz file with `images` (N×32×32×3, uint8) and `labels`")
    parser.add_argument("--epochs", type=int, default=4)
    return parser


def augment(images, labels):
    return fl.image.random_affine(images, degrees=10, translate=0.08, flip=True), labels


def normalize(images, labels):
    return fl.image.normalize(images, mean=(0.49, 0.48, 0.45), std=0.25), labels


def datasets(path):
    """Batches of NHWC float32 images and their labels: for training, and held out."""
    with np.load(path) as data:
        examples = fl.Dataset.from_tensor_slices((data["images"], data["labels"].astype(np.int64).ravel()))
    train, held_out = examples.with_options(fl.Options(seed=0)).split(0.8, 0.2)
    return (
        train.shuffle().batch(BATCH, drop_remainder=True).map(augment).map(normalize),
        held_out.batch(BATCH).map(normalize),
    )

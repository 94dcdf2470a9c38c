"""What the pages' code takes for granted. Each function writes its page's files, and gives the names."""

import gzip
from pathlib import Path

import fsspec
import numpy as np
from PIL import Image

import feedline as fl

FEATURES = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def write_photos(root):
    for number in range(6):
        path = Path(root, f"class{number % 2}", f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(40 + number, 50, 3)).save(path)


def write_records(path):
    with fl.io.TFRecordWriter(path) as writer:
        for label, image in enumerate(pixels(50, 32, 32, 3)):
            writer.write(fl.io.encode_example({"image": image.tobytes(), "label": label % 10}))


def parse(record):
    example = fl.io.parse_example(record, FEATURES)
    return fl.io.decode_raw(example["image"], np.uint8).reshape(32, 32, 3), example["label"]


def clean(image, label):
    return fl.image.dilate(image, 3), label


def augment(images, labels):
    return fl.image.rescale(fl.image.random_flip(images), 1 / 255), labels


def readme():
    Path("data").mkdir()
    write_records("data/train.tfrecord")
    return {}


def photo_folder():
    write_photos("train")
    return {}


def files():
    fsspec.filesystem("s3").mkdir("bucket")
    write_records("s3://bucket/train-0.tfrecord")
    write_photos("imagenet/train")
    Path("trips.csv.gz").write_bytes(gzip.compress(b"fare,company,tips\n7.25,Yellow,1\n,Blue,0\n"))
    return {}


def images():
    return photo_folder() | {"image": pixels(300, 600, 3), "mask": pixels(300, 600)}


def frameworks():
    import jax
    import keras

    ds = fl.Dataset.from_tensor_slices((pixels(256, 4).astype(np.float32), np.ones(256, np.float32)))
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return {
        "jax": jax,
        **{name: getattr(jax.sharding, name) for name in ("Mesh", "NamedSharding", "PartitionSpec")},
        "ds": ds,
        "checkpoint": {"loader": ds.to_torch().state_dict()},
        "model": model,
        "train": ds.batch(128),
        "held_out": ds.batch(128),
    }


def gpu():
    import torch

    write_records("train.tfrecord")
    write_photos("train")
    return {
        "fl": fl,
        "torch": torch,
        "backbone": torch.nn.Flatten(),
        "records": fl.TFRecordDataset("train.tfrecord"),
        "files": fl.ImageFolderDataset("train"),
        "parse": parse,
        "clean": clean,
        "augment": augment,
        "decode": lambda data, label: (fl.image.decode(data), label),
        "MEAN": 0.5,
        "STD": 0.25,
    }


BY_PAGE = {
    "README.md": readme,
    "caches.md": photo_folder,
    "files.md": files,
    "frameworks.md": frameworks,
    "from-dataloader-and-dali.md": photo_folder,
    "gpu.md": gpu,
    "images.md": images,
}

"""The sweep's rows for `fl.image`. A peer returns a new array, as Feedline does, and draws with `random`."""

import functools
import io
import math
import random

import cv2
import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.transforms import InterpolationMode, v2

import feedline as fl
from benchmarks import inputs
from benchmarks.sweep import ways
from benchmarks.sweep.ways import PASSES, Case, call, function_of_elements, repeated

# Batch size, height, width, channels and dtype.
SHAPES = [
    (256, 37, 53, 3, np.uint8),
    (65536, 11, 13, 1, np.uint8),
    (16, 223, 301, 1, np.uint8),
    (8, 223, 301, 4, np.uint8),
    (1, 1024, 1024, 3, np.uint8),
    (16, 97, 131, 3, np.float32),
]
PASS_BYTES = 24 << 20
FILE_SHAPES = [(37, 53, "RGB"), (223, 301, "L"), (223, 301, "RGBA"), (1024, 1024, "RGB")]


def pictures(count, height, width, channels, dtype):
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
    photos = [Image.open(path).convert(mode).resize((width, height)) for path in inputs.photo_paths()[:8]]
    images = np.resize(np.stack(photos), (count, height, width, channels))
    return images if dtype == np.uint8 else images / dtype(255)


def on_tensor(transform):
    return lambda image: transform(torch.from_numpy(image).permute(2, 0, 1)).numpy()


def functions(height, width, channels, dtype):
    """For each function: its name, the call, and its peers by name."""
    size, half, larger = (width, height), (height // 2, width // 2), (height * 5 // 4, width * 5 // 4)
    rows, columns = half
    square, white = np.ones((5, 5), np.uint8), 255 if dtype == np.uint8 else 1
    mean, std = (0.4, 0.5, 0.6, 0.5)[:channels], (0.2, 0.3, 0.2, 0.3)[:channels]
    scales = np.float32(1 / (white * np.array(std)))[:, None, None]
    offsets = np.float32(-np.array(mean) / std)[:, None, None]
    jitter, bilinear = (0.4, 0.4, 0.4, 0.1), InterpolationMode.BILINEAR
    to_grey = {3: cv2.COLOR_RGB2GRAY, 4: cv2.COLOR_RGBA2GRAY}.get(channels)

    def opencv(function, *arguments, **options):
        return {"OpenCV": lambda image: function(image, *arguments, **options)}

    def box(image, top, left):
        return image[top : top + rows, left : left + columns].copy()

    def random_box(image):
        return box(image, random.randint(0, height - rows), random.randint(0, width - columns))

    def warp(image, degrees, zoom):
        spread = random.uniform(-degrees, degrees), 1 + random.uniform(-zoom, zoom)
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), *spread)
        return cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT)

    def erase(image):
        image = image.copy()
        if random.random() < 0.5:
            side = math.sqrt(random.uniform(0.02, 0.33))
            top, left = (random.randint(0, int(length * (1 - side))) for length in (height, width))
            image[top : top + int(height * side), left : left + int(width * side)] = 0
        return image

    def normalize(image):
        planes = image.transpose(2, 0, 1).astype(np.float32, order="C")
        planes *= scales
        planes += offsets
        return planes

    def resizers(to, how):
        peers = {"torchvision": on_tensor(v2.Resize(to, InterpolationMode(how.lower())))}
        if dtype == np.uint8 and channels < 4:  # Pillow weighs colours by their alpha.
            peers["Pillow"] = lambda image: np.asarray(
                Image.fromarray(image.squeeze()).resize(to[::-1], Image.Resampling[how])
            )
        if to == larger:  # Where OpenCV's lack of antialiasing changes nothing.
            flag = {"BILINEAR": cv2.INTER_LINEAR, "BICUBIC": cv2.INTER_CUBIC}[how]
            peers |= opencv(cv2.resize, to[::-1], interpolation=flag)
        return peers

    turn = cv2.getRotationMatrix2D((width / 2, height / 2), 20, 1)
    nearest = opencv(cv2.resize, half[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    yield "dilate", lambda x: fl.image.dilate(x, 5), opencv(cv2.dilate, square)
    yield "erode", lambda x: fl.image.erode(x, (3, 9)), opencv(cv2.erode, np.ones((3, 9), np.uint8))
    yield "gaussian_blur", lambda x: fl.image.gaussian_blur(x, 7, 1.5), opencv(cv2.GaussianBlur, (7, 7), 1.5)
    yield "flip", lambda x: fl.image.flip(x), opencv(cv2.flip, 1)
    yield (
        "random_flip",
        lambda x: fl.image.random_flip(x),
        {"OpenCV": lambda x: cv2.flip(x, 1) if random.random() < 0.5 else x.squeeze().copy()},
    )
    yield "crop", lambda x: fl.image.crop(x, 1, 2, rows, columns), {"NumPy": lambda x: box(x, 1, 2)}
    yield (
        "center_crop",
        lambda x: fl.image.center_crop(x, half),
        {"NumPy": lambda x: box(x, rows // 2, columns // 2)},
    )
    yield "random_crop", lambda x: fl.image.random_crop(x, half), {"NumPy": random_box}
    yield (
        "pad",
        lambda x: fl.image.pad(x, 4, fill="reflect"),
        opencv(cv2.copyMakeBorder, 4, 4, 4, 4, cv2.BORDER_REFLECT_101),
    )
    yield "resize down", lambda x: fl.image.resize(x, half), resizers(half, "BILINEAR")
    yield "resize up", lambda x: fl.image.resize(x, larger), resizers(larger, "BILINEAR")
    yield (
        "resize bicubic",
        lambda x: fl.image.resize(x, half, interpolation="bicubic"),
        resizers(half, "BICUBIC"),
    )
    yield "resize nearest", lambda x: fl.image.resize(x, half, interpolation="nearest"), nearest
    yield (
        "random_resized_crop",
        lambda x: fl.image.random_resized_crop(x, half),
        {"torchvision": on_tensor(v2.RandomResizedCrop(half))},
    )
    yield (
        "affine",
        lambda x: fl.image.affine(x, degrees=20),
        opencv(cv2.warpAffine, turn, size, borderMode=cv2.BORDER_REFLECT),
    )
    yield "random_affine", lambda x: fl.image.random_affine(x, degrees=30, zoom=0.2), opencv(warp, 30, 0.2)
    yield "random_rotation", lambda x: fl.image.random_rotation(x, degrees=30), opencv(warp, 30, 0)
    yield "random_zoom", lambda x: fl.image.random_zoom(x, 0.2), opencv(warp, 0, 0.2)
    yield "random_erasing", lambda x: fl.image.random_erasing(x), {"NumPy": erase}
    yield "rescale", lambda x: fl.image.rescale(x, 0.5), {"NumPy": lambda x: x * np.float32(0.5)}
    yield "normalize", lambda x: fl.image.normalize(x, mean, std, layout="CHW"), {"NumPy": normalize}
    if to_grey:
        yield "grayscale", lambda x: fl.image.grayscale(x, channels=1), opencv(cv2.cvtColor, to_grey)
    if channels < 4:  # torchvision takes no alpha.
        yield (
            "color_jitter",
            lambda x: fl.image.color_jitter(x, 0.4, 0.4, 0.4, 0.1),
            {"torchvision": on_tensor(v2.ColorJitter(*jitter))},
        )
        yield (
            "trivial_augment",
            lambda x: fl.image.trivial_augment(x),
            {"torchvision": on_tensor(v2.TrivialAugmentWide(interpolation=bilinear))},
        )


def mixing(way, name, images):
    """torchvision gets its batch in the same process whatever the way, and blends only floats."""
    count, labels, planes = (
        len(images),
        np.arange(len(images)) % 10,
        torch.from_numpy(images).permute(0, 3, 1, 2),
    )
    mix, tensor = (v2.MixUp, planes.float()) if name == "mixup" else (v2.CutMix, planes)
    theirs, function = mix(num_classes=10), getattr(fl.image, name)
    peers = {"torchvision": call(lambda pair: theirs(*pair), (tensor, torch.tensor(labels)), count)}

    def ours(images, labels):
        return function(images, labels, num_classes=10)

    if way == "batch":
        return call(lambda images: ours(images, labels), images, count), peers
    repeats = max(1, PASS_BYTES // images.nbytes)
    dataset = ways.mapped(way, fl.Dataset.from_tensors((images, labels)).repeat(repeats), ours)
    return ways.one_pass(ways.through(way, dataset), count * repeats), peers


def decoding(way, kind, count, height, width, channels):
    [pixels], file = pictures(1, height, width, channels, np.uint8), io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(file, kind, quality=90, compress_level=3)
    flag = {1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR_RGB, 4: cv2.IMREAD_UNCHANGED}[channels]
    decoders = {
        "OpenCV": lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), flag),
        "Pillow": lambda data: np.asarray(Image.open(io.BytesIO(data))),
        "torchvision": lambda data: torchvision.io.decode_image(
            torch.frombuffer(bytearray(data), dtype=torch.uint8)
        ).numpy(),
    }
    files = np.array([file.getvalue()] * count * (2 if count == 1 else 8), object)
    return function_of_elements(
        way, lambda data: fl.image.decode(data, channels=channels), decoders, files, count
    )


def cases():
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    for count, *form in SHAPES:
        images = pictures(count, *form)
        shape = f"{'×'.join(map(str, images.shape))} {images.dtype}"
        many = repeated(images, max(1, PASS_BYTES // images.nbytes))
        for name, ours, peers in functions(*form):
            arguments = {"ours": ours, "peers": peers, "elements": many, "batch_size": count}
            yield Case(name, shape, functools.partial(function_of_elements, **arguments))
        for name in ("mixup", "cutmix"):
            yield Case(name, shape, functools.partial(mixing, name=name, images=images), ("batch", *PASSES))
    for height, width, mode in FILE_SHAPES:
        form = {
            "count": max(1, 200_000 // (height * width)),
            "height": height,
            "width": width,
            "channels": len(mode),
        }
        for kind in ("PNG", "WEBP") if mode == "RGBA" else ("JPEG", "PNG"):
            shape = "×".join(map(str, form.values()))
            yield Case(f"decode {kind}", shape, functools.partial(decoding, kind=kind, **form))

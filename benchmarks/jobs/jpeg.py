"""ImageNet-sized JPEGs → decode → random resized crop, antialiased → flip → normalise → batch."""

import functools
import io
import itertools
import math
import tarfile
from typing import NamedTuple

import numpy as np

from benchmarks import inputs, peers
from benchmarks.harness.job import Job
from benchmarks.harness.meter import CORES, stream_trial
from benchmarks.harness.targets import Speedup

SIDE, BATCH, RECORDS, SHARDS = 224, 64, 1000, 4
PIXELS, QUALITY = 500 * 375, 90
AREA, ASPECT = (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GAIN, OFFSET = np.float32(1 / (255 * np.array(STD))), np.float32(-np.array(MEAN) / STD)


class Sizes(NamedTuple):
    """What differs between this job and those on larger and smaller photos."""

    name: str = "jpeg"
    pixels: int = PIXELS
    side: int = SIDE
    batch: int = BATCH
    records: int = RECORDS


IMAGENET = Sizes()


def with_pixels(photo, pixels):
    cv2 = peers.single_threaded_opencv()
    scale = math.sqrt(pixels / (photo.shape[0] * photo.shape[1]))
    return cv2.resize(
        photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )


def write_inputs(sizes, folder):
    """The same samples as TFRecords, class folders and tar shards. A label is its photo's number."""
    cv2 = peers.single_threaded_opencv()

    def encode(path):
        photo = with_pixels(cv2.imread(str(path)), sizes.pixels)
        return cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()

    samples = list(
        itertools.islice(itertools.cycle(enumerate(map(encode, inputs.photo_paths()))), sizes.records)
    )
    inputs.write_shards(folder, ({"image": jpeg, "label": label} for label, jpeg in samples), SHARDS)
    for number, (label, jpeg) in enumerate(samples):
        path = folder / "classes" / f"{label:03}" / f"{number:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg)
    for shard, numbers in enumerate(np.array_split(range(sizes.records), SHARDS)):
        with tarfile.open(folder / f"{shard:03}.tar", "w") as tar:
            for number in numbers:
                label, jpeg = samples[number]
                for extension, content in [("cls", b"%d" % label), ("jpg", jpeg)]:
                    member = tarfile.TarInfo(f"{number:04}.{extension}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def folder(sizes=IMAGENET):
    return inputs.made_once(sizes.name, functools.partial(write_inputs, sizes))


def samples_in_memory(sizes=IMAGENET):
    """Each sample's encoded bytes and label, in the order of the TFRecords."""
    paths = sorted(folder(sizes).glob("classes/*/*.jpg"), key=lambda path: path.name)
    return [np.fromfile(path, np.uint8) for path in paths], np.array([int(p.parent.name) for p in paths])


def feedline_parts(layout, sizes=IMAGENET):
    """The source for one way of storing the samples, and the one function to map over it."""
    import feedline as fl

    features = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}

    def from_file(jpeg, label):
        image = fl.image.random_resized_crop(fl.image.decode(jpeg), (sizes.side, sizes.side))
        return fl.image.normalize(fl.image.random_flip(image), MEAN, STD), label

    def from_record(record):
        example = fl.io.parse_example(record, features)
        return from_file(example["image"], example["label"])

    def from_sample(sample):
        return from_file(sample["jpg"], int(sample["cls"]))

    if layout == "tfrecord":
        return fl.TFRecordDataset(inputs.record_files(folder(sizes))), from_record
    if layout == "folder":
        return fl.ImageFolderDataset(folder(sizes) / "classes"), from_file
    return fl.TarDataset(sorted(folder(sizes).glob("*.tar"))), from_sample


def feedline(layout, sizes=IMAGENET):
    source, prepare = feedline_parts(layout, sizes)
    return source.repeat().map(prepare).batch(sizes.batch)


def dali_normalise(dali, images):
    mean, std = [255 * value for value in MEAN], [255 * value for value in STD]
    return dali.fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=dali.fn.random.coin_flip())


def dali_outputs(dali, sizes=IMAGENET):
    jpegs, labels = peers.dali_read_examples(dali, inputs.record_files(folder(sizes)))
    crops = dali.fn.decoders.image_random_crop(jpegs, random_area=AREA, random_aspect_ratio=ASPECT)
    return dali_normalise(dali, dali.fn.resize(crops, size=[sizes.side, sizes.side], antialias=True)), labels


def with_torchvision(caches_decoded=False, sizes=IMAGENET):
    """Workers stay in uint8, where resizing is fastest; the batch becomes float32 in the consumer."""
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2

    jpegs, labels = samples_in_memory(sizes)

    def decode(position):
        return decode_jpeg(torch.from_numpy(jpegs[position]), mode="RGB")

    load = [decode(position) for position in range(sizes.records)].__getitem__ if caches_decoded else decode
    crop, flip = v2.RandomResizedCrop(sizes.side, AREA, ASPECT, antialias=True), v2.RandomHorizontalFlip()

    def make_batch(number):
        positions = peers.batch_positions(number, sizes.batch, sizes.records)
        # Flipping is much faster on planes than on the interleaved pixels that resizing returns.
        images = [flip(crop(load(position)).contiguous()) for position in positions]
        return torch.utils.data.default_collate(images), labels[positions]

    gain, offset = torch.from_numpy(GAIN)[:, None, None], torch.from_numpy(OFFSET)[:, None, None]
    for images, batch_labels in peers.dataloader(make_batch):
        # NumPy asks for huge pages, which makes a fresh batch cheaper to touch than torch's own.
        floats = torch.from_numpy(np.empty(images.shape, np.float32))
        yield floats.copy_(images).mul_(gain).add_(offset), batch_labels


def tf_data(antialias, sizes=IMAGENET):
    import tensorflow as tf

    def prepare(record):
        example = tf.io.parse_single_example(record, peers.tf_image_features(tf))
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(example["image"]),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=ASPECT,
            area_range=AREA,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(example["image"], tf.concat([corner[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(
            tf.image.resize(image, [sizes.side, sizes.side], antialias=antialias)
        )
        # Broadcasting along whole rows is several times faster than along three channels.
        rows = tf.reshape(image, [sizes.side, sizes.side * 3]) * np.tile(GAIN, sizes.side) + np.tile(
            OFFSET, sizes.side
        )
        return tf.reshape(rows, [sizes.side, sizes.side, 3]), example["label"]

    records = peers.tf_records(tf, inputs.record_files(folder(sizes)))
    images = records.map(prepare, tf.data.AUTOTUNE, deterministic=False)
    return images.batch(sizes.batch, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def random_crop(image, rng):
    height, width = image.shape[:2]
    for _ in range(10):
        area, aspect = height * width * rng.uniform(*AREA), math.exp(rng.uniform(*map(math.log, ASPECT)))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if rows <= height and columns <= width:
            top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
            return image[top : top + rows, left : left + columns]
    return image


def spdl_with_opencv(sizes=IMAGENET):
    from spdl.pipeline import PipelineBuilder

    cv2 = peers.single_threaded_opencv()
    jpegs, labels = samples_in_memory(sizes)
    normalised_levels = (np.arange(256, dtype=np.float32)[:, None] * GAIN + OFFSET)[None]

    def make_batch(number):
        rng, positions = (
            np.random.default_rng(number),
            peers.batch_positions(number, sizes.batch, sizes.records),
        )
        batch = np.empty((sizes.batch, sizes.side, sizes.side, 3), np.float32)
        for position, slot in zip(positions, batch):
            image = cv2.imdecode(jpegs[position], cv2.IMREAD_COLOR_RGB)
            image = cv2.resize(random_crop(image, rng), (sizes.side, sizes.side))
            cv2.LUT(cv2.flip(image, 1) if rng.random() < 0.5 else image, normalised_levels, slot)
        return batch, labels[positions]

    stages = PipelineBuilder().add_source(itertools.count()).pipe(make_batch, concurrency=CORES)
    pipeline = stages.add_sink(3).build(num_threads=CORES)
    with pipeline.auto_stop():
        yield from pipeline


def distance_from_crop(image, photo):
    """Grey levels between `image` and the part of `photo` where its keypoints lie."""
    cv2 = peers.single_threaded_opencv()
    sift = cv2.SIFT_create()
    points, descriptors = sift.detectAndCompute(image, None)
    photo_points, photo_descriptors = sift.detectAndCompute(photo, None)
    if min(len(points), len(photo_points)) < 3:
        return math.inf
    matches = cv2.BFMatcher(crossCheck=True).match(descriptors, photo_descriptors)
    pairs = np.float32([(photo_points[m.trainIdx].pt, points[m.queryIdx].pt) for m in matches])
    matrix = cv2.estimateAffine2D(pairs[:, 0].copy(), pairs[:, 1].copy())[0] if len(pairs) >= 3 else None
    if matrix is None:
        return math.inf
    crop = cv2.warpAffine(photo, matrix, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    return cv2.absdiff(cv2.blur(crop, (5, 5)), cv2.blur(image, (5, 5))).mean()


def check(batches, skip=0, sizes=IMAGENET):
    """Images are normalised crops of the photos that their labels name, and some are mirrored."""
    cv2 = peers.single_threaded_opencv()
    images, labels = map(peers.to_numpy, next(itertools.islice(batches, skip, None)))
    images = images.transpose(0, 2, 3, 1) if images.shape[1] == 3 else images
    assert (images.shape, images.dtype) == ((sizes.batch, sizes.side, sizes.side, 3), np.float32), (
        "wrong shape or dtype"
    )
    pixels = ((images[:24] - OFFSET) / GAIN).round().clip(0, 255).astype(np.uint8, order="C")
    jpegs, distances = samples_in_memory(sizes)[0], []
    for image, label in zip(pixels, labels.ravel()):
        photo = cv2.imdecode(jpegs[label], cv2.IMREAD_COLOR_RGB)
        # Keypoints are slow to find in a large photo.
        photo = with_pixels(photo, min(sizes.pixels, PIXELS))
        distances.append([distance_from_crop(view, photo) for view in (image, cv2.flip(image, 1))])
    # The median, since a crop of bare sky has no keypoints to place it by.
    distance = np.median(np.min(distances, axis=1))
    assert distance < 2.5, f"{distance:.1f} grey levels from the reference"
    assert 2 <= np.argmin(distances, axis=1).sum() <= len(pixels) - 2, "flips are not drawn for each image"


def trials(sizes, layouts):
    """Ours, the peers that antialias, and those that do not."""

    def trial(system, build, note=""):
        sized_check = functools.partial(check, sizes=sizes)
        return stream_trial(system, functools.partial(build, sizes=sizes), sized_check, sizes.batch, note)

    def dali(sizes):
        return peers.dali_loader(functools.partial(dali_outputs, sizes=sizes), sizes.batch)

    ours = [trial(f"feedline {layout}", functools.partial(feedline, layout)) for layout in layouts]
    antialiasing = [
        trial("dali", dali, "no CRCs; reuses its batches"),
        trial("dataloader", with_torchvision, "torchvision; JPEGs in memory"),
        trial("tf.data", functools.partial(tf_data, True), "in any order"),
    ]
    aliasing = [
        trial("spdl", spdl_with_opencv, "OpenCV; no antialiasing; JPEGs in memory; in any order"),
        trial("tf.data aliased", functools.partial(tf_data, False), "no antialiasing; in any order"),
    ]
    return ours, antialiasing, aliasing


def job(sizes, layouts):
    ours, antialiasing, aliasing = trials(sizes, layouts)
    return Job(
        trials=[*ours, *antialiasing, *aliasing],
        targets=[
            Speedup(times, title, [peer.system for peer in rivals], each.system)
            for each in ours
            for times, title, rivals in [
                (2, "the best that antialiases", antialiasing),
                (1, "the best of all", antialiasing + aliasing),
            ]
        ],
        make_inputs=functools.partial(folder, sizes),
    )


LAYOUTS = ["tfrecord", "folder", "tar"]
ANTIALIASING = trials(IMAGENET, LAYOUTS)[1]
JOB = job(IMAGENET, LAYOUTS)

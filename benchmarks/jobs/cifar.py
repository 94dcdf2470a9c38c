"""TFRecords of raw 32×32×3 → parse → dilate → blur → batch → flip, rotate and zoom in one warp → float32."""

import functools
import itertools

import numpy as np

from benchmarks import inputs, peers
from benchmarks.harness.job import FEEDLINE, Job
from benchmarks.harness.meter import stream_trial
from benchmarks.harness.targets import Speedup

SIDE, BATCH, RECORDS = 32, 1024, 40_000
TAPS, SIGMA = 11, 0.8
DEGREES, ZOOM = 36, 0.1
GREY_LEVELS = 2.5  # a right image is within 1 of the nearest reference; one with no blur is 5 away


@functools.cache
def pictures():
    with np.load(inputs.public_data("cifar10.npz")) as data:
        order = np.random.default_rng(0).permutation(len(data["labels"]))
        return data["images"][order], data["labels"][order].astype(np.int64)


def files():
    def write(folder):
        examples = ({"image": image.tobytes(), "label": int(label)} for image, label in zip(*pictures()))
        inputs.write_shards(folder, itertools.islice(itertools.cycle(examples), RECORDS), shards=4)

    return inputs.record_files(inputs.made_once("cifar", write))


def feedline_parts(paths=None):
    import feedline as fl

    features = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}

    def parse(record):
        example = fl.io.parse_example(record, features)
        return fl.io.decode_raw(example["image"], np.uint8).reshape(SIDE, SIDE, 3), example["label"]

    def clean(image, label):
        return fl.image.gaussian_blur(fl.image.dilate(image, 3), TAPS, sigma=SIGMA), label

    def augment(images, labels):
        images = fl.image.random_affine(images, degrees=DEGREES, zoom=ZOOM, flip=True)
        return fl.image.rescale(images, 1 / 255), labels

    return fl.TFRecordDataset(paths or files()), parse, clean, augment


def feedline(paths=None):
    records, parse, clean, augment = feedline_parts(paths)
    return records.repeat().map(parse).map(clean).batch(BATCH).map(augment)


def warp_matrices(degrees, zooms, mirrors):
    """One 2×3 matrix for each image, from output to input pixels. `mirrors` holds 1 or -1."""
    cos, sin = np.cos(np.radians(degrees)) * zooms, np.sin(np.radians(degrees)) * zooms
    linear = np.stack([cos * mirrors, -sin, sin * mirrors, cos], axis=-1).reshape(-1, 2, 2)
    centre = (SIDE - 1) / 2
    return np.concatenate([linear, centre * (1 - linear.sum(axis=-1, keepdims=True))], axis=-1)


def random_warps(rng):
    degrees, zooms = rng.uniform(-DEGREES, DEGREES, BATCH), rng.uniform(1 - ZOOM, 1 + ZOOM, BATCH)
    return warp_matrices(degrees, zooms, rng.choice([-1, 1], BATCH))


def opencv_batch(number, separable):
    """A batch as uint8: a quarter of the bytes to send from a worker.

    On images this small, `sepFilter2D` gives `GaussianBlur`'s result in a quarter of its time.
    """
    cv2 = peers.single_threaded_opencv()
    images, labels = pictures()
    positions = peers.batch_positions(number, BATCH, len(images))
    batch, square = images[positions], np.ones((3, 3), np.uint8)
    flags, taps = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.getGaussianKernel(TAPS, SIGMA, cv2.CV_32F)
    for image, matrix in zip(batch, random_warps(np.random.default_rng(number))):
        dilated = cv2.dilate(image, square)
        if separable:
            cleaned = cv2.sepFilter2D(dilated, -1, taps, taps)
        else:
            cleaned = cv2.GaussianBlur(dilated, (TAPS, TAPS), SIGMA)
        cv2.warpAffine(cleaned, matrix, (SIDE, SIDE), image, flags, cv2.BORDER_REFLECT)
    return batch, labels[positions]


def with_opencv(loader, separable=True):
    for images, labels in loader(functools.partial(opencv_batch, separable=separable)):
        yield np.multiply(np.asarray(images), np.float32(1 / 255), dtype=np.float32), labels


def dali_outputs(dali, paths=None, on_gpu=False):
    fn, rng = dali.fn, np.random.default_rng(0)
    raw, labels = peers.dali_read_examples(dali, paths or files())
    images = fn.reshape(raw.gpu() if on_gpu else raw, shape=[SIDE, SIDE, 3], layout="HWC")
    images = fn.gaussian_blur(images, window_size=TAPS, sigma=SIGMA)

    def draw_matrices():
        matrices = random_warps(rng)
        matrices[..., 2] += 0.5 * (1 - matrices[..., :2].sum(axis=-1))  # DALI counts from a pixel's corner
        return matrices.astype(np.float32)

    images = fn.warp_affine(images, matrix=fn.external_source(draw_matrices))
    return fn.crop_mirror_normalize(images, std=255.0, output_layout="HWC"), labels


def tf_dilate(tf, images):
    return tf.nn.max_pool2d(tf.cast(images, tf.float32), 3, 1, "SAME")


def tf_blur(tf, images):
    taps = np.exp(-0.5 * ((np.arange(TAPS) - TAPS // 2) / SIGMA) ** 2)
    weights = np.repeat(taps / taps.sum(), 3).astype(np.float32)
    for shape in [(TAPS, 1, 3, 1), (1, TAPS, 3, 1)]:
        images = tf.nn.depthwise_conv2d(images, weights.reshape(shape), [1, 1, 1, 1], "SAME")
    return images


def tf_data():
    import tensorflow as tf

    rng = np.random.default_rng(0)

    def draw_transforms():
        return np.pad(random_warps(rng).reshape(BATCH, 6), [(0, 0), (0, 2)]).astype(np.float32)

    def process(records):
        examples = tf.io.parse_example(records, peers.tf_image_features(tf))
        images = tf.reshape(tf.io.decode_raw(examples["image"], tf.uint8), [BATCH, SIDE, SIDE, 3])
        images = tf.raw_ops.ImageProjectiveTransformV3(
            images=tf_blur(tf, tf_dilate(tf, images)),
            transforms=tf.numpy_function(draw_transforms, [], tf.float32),
            output_shape=[SIDE, SIDE],
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="REFLECT",
        )
        return images * (1 / 255), examples["label"]

    batches = peers.tf_records(tf, files()).batch(BATCH, drop_remainder=True)
    return batches.map(process, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def check(batches, dilates=True):
    """Each image is OpenCV's cleaned one under some allowed warp, and the warps differ between images."""
    cv2 = peers.single_threaded_opencv()
    images, labels = map(peers.to_numpy, next(batches))
    assert (images.shape, images.dtype) == ((BATCH, SIDE, SIDE, 3), np.float32), "wrong shape or dtype"
    assert np.array_equal(labels, pictures()[1][:BATCH]), "wrong labels"

    grid = itertools.product(np.linspace(-DEGREES, DEGREES, 49), np.linspace(1 - ZOOM, 1 + ZOOM, 9), [-1, 1])
    warps = np.array(list(grid))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    middle = np.s_[..., 8:24, 8:24, :]  # the systems fill the corners in different ways
    errors, found = [], []
    for image, source in zip(images[:24] * 255, pictures()[0]):
        source = cv2.dilate(source, np.ones((3, 3), np.uint8)) if dilates else source
        source = cv2.GaussianBlur(source, (TAPS, TAPS), SIGMA)
        warped = [cv2.warpAffine(source, m, (SIDE, SIDE), flags=flags) for m in warp_matrices(*warps.T)]
        distances = np.abs(np.stack(warped)[middle] - image[middle]).mean(axis=(1, 2, 3))
        errors.append(distances.min())
        found.append(warps[distances.argmin()])
    assert np.mean(errors) < GREY_LEVELS, f"{np.mean(errors):.1f} grey levels from the reference"
    assert (np.ptp(found, axis=0) >= [DEGREES, ZOOM, 2]).all(), "the augmentation hardly varies"


def trial(system, build, note="", dilates=True):
    return stream_trial(system, build, functools.partial(check, dilates=dilates), BATCH, note)


FROM_MEMORY = "OpenCV; from memory, so no reading or parsing"
PEERS = [
    trial("dataloader", lambda: with_opencv(peers.dataloader), FROM_MEMORY),
    trial("dataloader GaussianBlur", lambda: with_opencv(peers.dataloader, separable=False), FROM_MEMORY),
    trial("grain", lambda: with_opencv(peers.grain_loader), FROM_MEMORY),
    trial("dali", lambda: peers.dali_loader(dali_outputs, BATCH), "no dilation or CRCs", dilates=False),
    trial("tf.data", tf_data, "batches first"),
]
JOB = Job(
    trials=[trial(FEEDLINE, feedline), *PEERS],
    targets=[Speedup(4, "the best", [peer.system for peer in PEERS])],
    make_inputs=files,
)

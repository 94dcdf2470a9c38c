"""`cifar` and `jpeg`, ending as tensors on a GPU. With no GPU there is nothing to run."""

import dataclasses
import functools

import numpy as np

from benchmarks import accelerator, peers
from benchmarks.accelerator import DEVICE
from benchmarks.harness.job import Job, Row
from benchmarks.harness.meter import CORES, stream_trial
from benchmarks.harness.targets import NOT_MEASURED, Speedup, measured
from benchmarks.jobs import cifar, jpeg


def cifar_at_the_end():
    return cifar.feedline(accelerator.cifar_files()).to_device(DEVICE)


def cifar_on_device():
    records, parse, clean, augment = cifar.feedline_parts(accelerator.cifar_files())
    return records.repeat().map(parse).batch(cifar.BATCH).to_device(DEVICE).map(clean).map(augment)


def jpeg_parts(nvjpeg=False):
    import feedline as fl

    features = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}

    def parse(record):
        example = fl.io.parse_example(record, features)
        return example["image"], example["label"]

    def decode(data, label):
        return fl.image.decode(data, nvjpeg=nvjpeg), label

    def augment(image, label):
        image = fl.image.random_flip(fl.image.random_resized_crop(image, (jpeg.SIDE, jpeg.SIDE)))
        return fl.image.normalize(image, jpeg.MEAN, jpeg.STD), label

    return fl.TFRecordDataset(accelerator.jpeg_files()).repeat().map(parse), decode, augment


def jpeg_at_the_end():
    files, decode, augment = jpeg_parts()
    return files.map(decode).map(augment).batch(jpeg.BATCH).to_device(DEVICE)


def jpeg_on_device():
    files, decode, augment = jpeg_parts()
    return files.map(decode).ragged_batch(jpeg.BATCH).to_device(DEVICE).map(augment)


def jpeg_with_nvjpeg():
    files, decode, augment = jpeg_parts(nvjpeg=True)
    return files.batch(jpeg.BATCH).to_device(DEVICE).map(decode).map(augment)


def pinned(make_batch):
    for batch in peers.dataloader(make_batch, pin_memory=DEVICE != "cpu"):
        yield [part.to(DEVICE, non_blocking=True) for part in batch]


def cifar_dataloader():
    peers.single_threaded_opencv()
    for images, labels in pinned(functools.partial(cifar.opencv_batch, separable=True)):
        yield images * (1 / 255), labels


def cifar_torchvision():
    import torch
    from torchvision.transforms import InterpolationMode, v2

    images, labels = cifar.pictures()

    def make_batch(number):
        positions = peers.batch_positions(number, cifar.BATCH, len(images))
        return images[positions], labels[positions]

    scales = 1 - cifar.ZOOM, 1 + cifar.ZOOM
    warp = v2.RandomAffine(cifar.DEGREES, scale=scales, interpolation=InterpolationMode.BILINEAR)
    transform = v2.Compose([v2.GaussianBlur(cifar.TAPS, cifar.SIGMA), v2.RandomHorizontalFlip(), warp])
    for batch, batch_labels in pinned(make_batch):
        dilated = torch.nn.functional.max_pool2d(batch.permute(0, 3, 1, 2) * (1 / 255), 3, 1, 1)
        yield transform(dilated), batch_labels


def jpeg_peer(decodes_on_device):
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2

    files = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in accelerator.photos()]
    crop, flip = v2.RandomResizedCrop(jpeg.SIDE, jpeg.AREA, jpeg.ASPECT), v2.RandomHorizontalFlip()

    def make_batch(number, device="cpu"):
        positions = peers.batch_positions(number, jpeg.BATCH, len(files))
        images = decode_jpeg([files[position] for position in positions], "RGB", device)
        crops = torch.utils.data.default_collate([flip(crop(image).contiguous()) for image in images])
        return crops, torch.from_numpy(positions).to(device)

    gain, offset = (torch.from_numpy(values).to(DEVICE)[:, None, None] for values in (jpeg.GAIN, jpeg.OFFSET))
    batches = (
        (make_batch(number, DEVICE) for number in range(10**9)) if decodes_on_device else pinned(make_batch)
    )
    for images, labels in batches:
        yield torch.addcmul(offset, images.float(), gain), labels


def dali(case):
    from nvidia import dali

    pipeline = dali.Pipeline(BATCH[case], num_threads=CORES, device_id=0, seed=0)
    with pipeline:
        if case == "cifar":
            images, labels = cifar.dali_outputs(dali, accelerator.cifar_files(), on_gpu=True)
        else:
            files, labels = peers.dali_read_examples(dali, accelerator.jpeg_files())
            crops = dali.fn.decoders.image_random_crop(
                files, device="mixed", random_area=jpeg.AREA, random_aspect_ratio=jpeg.ASPECT
            )
            images = jpeg.dali_normalise(dali, dali.fn.resize(crops, size=[jpeg.SIDE] * 2, antialias=True))
        pipeline.set_outputs(images, labels.gpu())
    pipeline.build()
    while True:
        yield pipeline.run()


def check(case, batches):
    """Crops and warps move the colours about, so each image is known by its mean colour.

    The tests in tests/device compare Feedline's pixels.
    """
    images, labels = map(accelerator.to_numpy, next(batches))
    images = images.transpose(0, 2, 3, 1) if images.shape[1] == 3 else images
    side = cifar.SIDE if case == "cifar" else jpeg.SIDE
    assert (images.shape, images.dtype) == ((BATCH[case], side, side, 3), np.float32), "wrong shape or dtype"
    if case == "cifar":
        sources, wanted = cifar.pictures()[0][: len(images)], cifar.pictures()[1][: len(images)]
        pixels = images * 255
    else:
        import feedline as fl

        sources, wanted = map(fl.image.decode, accelerator.photos()[: len(images)]), np.arange(len(images))
        pixels = (images - jpeg.OFFSET) / jpeg.GAIN
    assert np.array_equal(labels.ravel(), wanted), "wrong labels"
    means, source_means = pixels.mean(axis=(1, 2)), np.array([source.mean(axis=(0, 1)) for source in sources])
    assert np.corrcoef(means.ravel(), source_means.ravel())[0, 1] > 0.8, "not the images that the labels name"
    assert np.abs(means - source_means).mean() < 30, "the values are not on the right scale"


def trial(case, system, build, note=""):
    def finished():
        return accelerator.finished(build())

    made = stream_trial(system, finished, functools.partial(check, case), BATCH[case], note, warm_seconds=0.7)
    return dataclasses.replace(made, case=case)


@dataclasses.dataclass(frozen=True)
class BestPlacement:
    """With `to_device` on the line where it does best, Feedline is twice as fast as the best peer."""

    case: str

    def _speedup(self, outcomes):
        own = {(system, ""): outcome for (system, case), outcome in outcomes.items() if case == self.case}
        trials = [trial for trial in TRIALS if trial.case == self.case]
        ours = filter(None, (measured(own, trial.system) for trial in trials if trial.is_ours))
        best = min(ours, key=lambda outcome: outcome.median(), default=None)
        rivals = [trial.system for trial in trials if not trial.is_ours]
        return best and Speedup(2, f"the best on {self.case}", rivals, best.trial.system), own

    def rivals(self, outcomes):
        speedup, own = self._speedup(outcomes)
        return speedup.rivals(own) if speedup else []

    def judge(self, outcomes):
        speedup, own = self._speedup(outcomes)
        return speedup.judge(own) if speedup else Row(f"target: {self.case}", remark=NOT_MEASURED)


BATCH = {"cifar": cifar.BATCH, "jpeg": jpeg.BATCH}
IN_MEMORY = "from memory, so no reading or parsing"
TRIALS = [
    trial("cifar", "feedline", cifar_at_the_end, "to_device is the last line"),
    trial("cifar", "feedline on device", cifar_on_device, "to_device above the filters"),
    trial("cifar", "torchvision", cifar_torchvision, f"one draw for a whole batch; {IN_MEMORY}"),
    trial("cifar", "dataloader", cifar_dataloader, f"OpenCV, pinned; {IN_MEMORY}"),
    trial("cifar", "dali", functools.partial(dali, "cifar"), "no dilation or CRCs"),
    trial("jpeg", "feedline", jpeg_at_the_end, "to_device is the last line"),
    trial("jpeg", "feedline on device", jpeg_on_device, "to_device below decode"),
    trial("jpeg", "feedline nvjpeg", jpeg_with_nvjpeg, "to_device above decode"),
    trial("jpeg", "torchvision", functools.partial(jpeg_peer, True), f"nvJPEG; {IN_MEMORY}"),
    trial("jpeg", "dataloader", functools.partial(jpeg_peer, False), f"torchvision, pinned; {IN_MEMORY}"),
    trial("jpeg", "dali", functools.partial(dali, "jpeg"), "no CRCs"),
]
JOB = Job(
    trials=TRIALS if DEVICE else [],
    targets=[BestPlacement(case) for case in BATCH],
    make_inputs=accelerator.cifar_files,
    uses_gpu=True,
)

import re

import numpy as np
import pytest
from image.support import assert_same, encoded, photo
from PIL import Image

import feedline as fl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def folder(tmp_path):
    for number in range(40):
        path = tmp_path / f"class{number % 3}" / f"{number:02}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encoded(photo(40 + number, 90 - number, number), "JPEG" if number % 9 else "PNG"))
    return tmp_path


def train(data, label):
    image = fl.image.random_resized_crop(fl.image.decode(data), 32)
    return fl.image.normalize(fl.image.random_flip(image), MEAN, STD, layout="CHW"), label


def augment(data, label):
    image = fl.image.trivial_augment(fl.image.color_jitter(fl.image.decode(data), 0.4, hue=0.1, p=0.8))
    return fl.image.random_erasing(fl.image.center_crop(fl.image.resize(image, 36), 32)), label


def segment(data, label):
    image = fl.image.decode(data)
    return fl.image.random_crop(image, 48, padding=4, mask=fl.image.grayscale(image), mask_fill=255)


def by_own_size(data, label):
    image = fl.image.decode(data)
    return fl.image.resize(fl.image.center_crop(image, min(image.shape[:2])), (16, 16)), label


def mix(images, labels):
    return fl.image.cutmix(fl.image.random_flip(images), labels, num_classes=3)


def decode_batch(files, labels):
    return fl.image.random_resized_crop(fl.image.decode(files), 32), labels


@pytest.mark.parametrize(
    "build",
    [
        lambda ds: ds.map(train).batch(16),
        lambda ds: ds.map(train).batch(16).autotune(),
        lambda ds: ds.map(augment).batch(16).map(mix),
        lambda ds: ds.map(segment).batch(16),
        lambda ds: ds.map(by_own_size).batch(16),
        lambda ds: ds.batch(16).map(decode_batch),
    ],
)
def test_pipelines_give_the_bits_of_debug_mode(folder, build):
    def batches(debug):
        source = fl.ImageFolderDataset(folder).repeat(3)
        return tuple(build(source).with_options(fl.Options(seed=0, debug=debug)))

    assert_same(batches(debug=False), batches(debug=True))


def test_the_training_chain_is_one_pass(folder):
    plan = fl.ImageFolderDataset(folder).map(train).batch(16).explain()
    assert "decode+random_resized_crop+random_flip+normalize" in str(plan)


@pytest.mark.parametrize("kept", [0, 700])
def test_a_truncated_file_is_named(folder, kept):
    path = folder / "class1" / "22.jpg"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(fl.DataError, match=re.escape(str(path))):
        list(fl.ImageFolderDataset(folder).map(train).batch(16))


def test_a_pretrained_model_sees_what_it_does_through_torchvision(shared_data):
    import timm
    import torch
    from torchvision.transforms import v2

    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")

    def evaluate(path):
        image = fl.image.resize(fl.image.decode(fl.io.read_file(path)), 235, interpolation="bicubic")
        return fl.image.normalize(fl.image.center_crop(image, 224), MEAN, STD, layout="CHW")

    steps = [v2.Resize(235, v2.InterpolationMode.BICUBIC), v2.CenterCrop(224), v2.ToImage()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    paths = sorted(map(str, (shared_data / "photos").glob("*.jpg")))
    (ours,) = fl.Dataset.from_tensor_slices(paths).map(evaluate).batch(len(paths))
    theirs = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
    with torch.inference_mode():
        labels = [
            torch.cat([model(part).argmax(1) for part in images.split(8)]).numpy()
            for images in (torch.from_numpy(ours), theirs)
        ]
    assert len(np.unique(labels[0])) > 30
    assert (labels[0] != labels[1]).sum() <= 2
    np.testing.assert_allclose(ours, theirs, atol=1.01 / 255 / min(STD))

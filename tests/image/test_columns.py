"""What the engine relies on: rows do not affect each other, and fusing calls changes no bit."""

import numpy as np
import pytest
from image.support import assert_same, calls_of, encoded, exif, noise, on_columns, photo
from PIL import Image

import feedline as fl
from feedline.core.columns import Bytes, Dense, Objects

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
im = fl.image

FUNCTIONS = {
    "dilate": lambda x: im.dilate(x, 3),
    "blur": lambda x: im.gaussian_blur(x, 11, 0.8, p=0.5),
    "drawn blur": lambda x: im.gaussian_blur(x, 11, (0.1, 0.8)),
    "affine": lambda x: im.random_affine(x, degrees=36, zoom=0.1, flip=True),
    "flip": im.random_flip,
    "resize": lambda x: im.resize(x, 20),
    "resized crop": lambda x: im.random_resized_crop(x, 24),
    "crop": lambda x: im.random_crop(x, 24, padding=4),
    "pad": lambda x: im.pad(x, 3),
    "jitter": lambda x: im.color_jitter(x, 0.4, 0.4, 0.4, 0.1, p=0.8),
    "grey": lambda x: im.grayscale(x, p=0.5),
    "erasing": lambda x: im.random_erasing(x, value="random"),
    "trivial": im.trivial_augment,
    "normalize": lambda x: im.normalize(x, MEAN, STD, layout="CHW"),
}
CHAINS = {
    "training": lambda x: im.normalize(im.random_flip(im.random_resized_crop(x, 40)), MEAN, STD),
    "evaluation": lambda x: im.normalize(im.center_crop(im.resize(x, 48), 21), MEAN, STD, layout="CHW"),
    "half": lambda x: im.normalize(im.resize(x, (9, 5), interpolation="bicubic"), 0.5, 0.2, dtype=np.float16),
    "rescaled": lambda x: im.rescale(im.resize(im.random_crop(x, 30), 17), 1 / 255, -0.5),
    "flipped first": lambda x: im.random_crop(
        im.random_flip(im.resize(x, 64, interpolation="bicubic"), "both"), 9
    ),
    "two flips": lambda x: im.flip(im.random_flip(im.resize(x, 20))),
    "two crops": lambda x: im.random_crop(im.crop(x, 3, 5, 25, 26), (1, 7)),
    "padded": lambda x: im.random_crop(im.pad(im.random_crop(x, 20), 9, fill="reflect"), 8),
    "nearest": lambda x: im.random_crop(im.resize(im.center_crop(x, 29), 50, interpolation="nearest"), 13),
}


def varied(count):
    sizes = np.random.default_rng(0).integers(32, 150, (count, 2)).tolist()
    return [photo(*size, seed=seed) for seed, size in enumerate(sizes)]


def jpegs():
    return [
        encoded(image, subsampling=number % 3, exif=exif(number % 8 + 1 if number > 20 else 1), quality=90)
        for number, image in enumerate(varied(45))
    ]


def other_files():
    first, *rest = map(Image.fromarray, varied(4))
    odd = [encoded(first, progressive=True), encoded(first.convert("L")), encoded(first.convert("CMYK"))]
    return odd + [encoded(image, "PNG") for image in rest]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("kind", ["dense", "varied", "batches", "varied batches"])
def test_a_row_is_the_same_in_any_column(name, kind):
    column = {
        "dense": lambda: Dense(noise((19, 32, 32, 3))),
        "varied": lambda: Objects(varied(9)),
        "batches": lambda: Dense(noise((3, 5, 32, 32, 3))),
        "varied batches": lambda: Objects([noise((5, 32, 32, 3)), noise((2, 32, 40, 3)), varied(3)]),
    }[kind]()
    for row, result in enumerate(on_columns(FUNCTIONS[name], column).rows()):
        (alone,) = on_columns(FUNCTIONS[name], column.take(slice(row, row + 1)), first_key=row).rows()
        assert_same(*[tuple(value) if value.dtype == object else value for value in (result, alone)])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_offered_array_is_filled_if_it_fits(name):
    for column in (Dense(noise((4, 32, 32, 3))), Dense(noise((2, 3, 32, 32, 3)))):
        expected = on_columns(FUNCTIONS[name], column).array
        out = np.empty_like(expected)
        assert on_columns(FUNCTIONS[name], column, out=out).array is out
        assert_same(out, expected)
        assert_same(on_columns(FUNCTIONS[name], column, out=np.empty(7)).array, expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_empty_batch_stays_empty(name):
    images = noise((1, 32, 32, 3))
    assert_same(FUNCTIONS[name](images[:0]), FUNCTIONS[name](images)[:0])


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("source", ["arrays", "jpegs", "mixed files"])
def test_fused_calls_give_the_same_bits(name, source):
    if source == "arrays":
        function, column = CHAINS[name], Objects(varied(12))
    else:
        files = jpegs() if source == "jpegs" else jpegs()[:3] + other_files() + jpegs()[-3:]
        function, column = lambda x: CHAINS[name](im.decode(x)), Bytes.pack(files)
    fused, separate = on_columns(function, column, fuse=True), on_columns(function, column)
    assert_same(tuple(fused.rows()), tuple(separate.rows()))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: im.resize(im.resize(x, 9), 5),
        lambda x: im.pad(im.resize(x, 9), 5),
        lambda x: im.resize(im.pad(x, 9), 5),
        lambda x: im.resize(im.dilate(x, 3), 5),
        lambda x: im.decode(im.resize(x, 5)),
    ],
)
def test_what_one_pass_cannot_do_is_not_fused(function):
    earlier, (later, params) = calls_of(function)
    assert later.fuse(*earlier, params) is None


def test_only_a_size_that_cannot_vary_is_dense():
    files = Bytes.pack([encoded(photo())] * 2)
    assert isinstance(on_columns(lambda x: im.flip(im.resize(im.decode(x), 9)), files), Objects)
    assert isinstance(on_columns(lambda x: im.flip(im.resize(im.decode(x), (9, 9))), files), Dense)


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_crop_of_a_truncated_file_is_an_error(ending):
    data = encoded(photo())
    with pytest.raises(fl.DataError, match="truncated"):
        on_columns(lambda x: im.crop(im.decode(x), 0, 0, 8, 8), Bytes.pack([data[:-200] + ending]), fuse=True)


@pytest.mark.parametrize("mix", [im.mixup, im.cutmix])
def test_mixing_does_not_claim_to_work_on_rows(mix):
    ((primitive, params),) = calls_of(lambda x, y: mix(x, y, num_classes=2), 2)
    assert primitive.on_rows([Dense(noise((1, 4, 8, 8, 3))), Dense(np.zeros((1, 4), int))], params) is None

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from image.support import assert_close, assert_same, encoded, exif, noise, photo
from PIL import Image, ImageFile, ImageOps

import feedline as fl

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"]
SAMPLINGS = {
    name: getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}") for name in ["411", "420", "422", "440", "444"]
}


def with_pillow(data, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return np.atleast_3d(image.convert("RGBA").convert(mode))


def opencv_jpeg(image, sampling="420", quality=90, restarts=0, optimise=0):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, SAMPLINGS[sampling], cv2.IMWRITE_JPEG_QUALITY, quality]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, restarts, cv2.IMWRITE_JPEG_OPTIMIZE, optimise]
    return cv2.imencode(".jpg", image, options)[1].tobytes()


def test_odd_files_decode_as_in_pillow(shared_data):
    paths = sorted((shared_data / "images-odd").glob("*/*"))
    assert len(paths) > 100
    for path in paths:
        data = path.read_bytes()
        if path.name == "mozjpeg_testorig12.jpg":
            with pytest.raises(fl.DataError, match="more than 8 bits"):
                fl.image.decode(data)
            continue
        image, expected = fl.image.decode(data), with_pillow(data)
        assert (image.shape, image.dtype) == (expected.shape, np.uint8), path.name
        assert image.flags.writeable and image.flags.c_contiguous, path.name
        assert_close(image, expected)
        assert_close(fl.image.decode(data, channels=1), with_pillow(data, "L"))


def test_photos_equal_libjpeg_to_the_bit(shared_data):
    for path in sorted((shared_data / "photos").glob("*.jpg")):
        assert_same(fl.image.decode(path.read_bytes()), with_pillow(path.read_bytes()))


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_jpegs_of_every_size_and_quality_equal_libjpeg(sampling):
    rng = np.random.default_rng(0)
    for number in range(150):
        size = rng.integers(1, 70 if number % 3 else 8, 2).tolist()
        image = [photo(*size), noise((*size, 3)), noise(size), noise((*size, 3)) // 128 * 255][number % 4]
        quality, restarts = rng.choice([5, 50, 90, 100]).item(), rng.choice([0, 0, 1, 5]).item()
        data = opencv_jpeg(image, sampling, quality, restarts, optimise=int(number % 5 == 0))
        assert_same(fl.image.decode(data), with_pillow(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_unless_refused(format, orientation):
    data = encoded(photo(21, 34), format, exif=exif(orientation))
    assert_same(fl.image.decode(data), with_pillow(data))
    assert_same(fl.image.decode(data, orient=False), np.asarray(Image.open(io.BytesIO(data))))


def test_stored_channels_and_depth_of_the_png_suite_equal_opencv(shared_data):
    for path in sorted((shared_data / "images-odd" / "pngsuite").glob("bas*.png")):
        stored = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        expected = stored[..., [2, 1, 0, 3][: stored.shape[2]]] if stored.shape[2] > 1 else stored
        assert_same(fl.image.decode(path.read_bytes(), channels=None, depth=None), expected)


@pytest.mark.parametrize("extension", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_kept_or_scaled(extension, channels):
    image = np.random.default_rng(0).integers(0, 65536, (9, 14, channels), np.uint16)
    data = cv2.imencode(extension, image[..., ::-1])[1].tobytes()
    assert_same(fl.image.decode(data, channels=None, depth=None), image)
    assert_close(fl.image.decode(data, channels=channels), image / 257)


def test_eight_bits_are_scaled_to_sixteen():
    data = encoded(photo())
    assert_same(fl.image.decode(data, depth=16), fl.image.decode(data).astype(np.uint16) * 257)


def test_alpha_is_dropped_kept_or_blended():
    image = noise((9, 14, 4))
    data = encoded(image, "PNG")
    assert_same(fl.image.decode(data), image[..., :3])
    assert_same(fl.image.decode(data, channels=None), image)
    shown = Image.alpha_composite(Image.new("RGBA", (14, 9), (255, 128, 0)), Image.fromarray(image))
    assert_close(fl.image.decode(data, background=(255, 128, 0)), np.asarray(shown)[..., :3])
    assert (fl.image.decode(encoded(photo()), channels=4)[..., 3] == 255).all()


def test_a_transparent_colour_becomes_alpha(shared_data):
    for name in ["tbbn2c16", "tbbn3p08", "tbrn2c08"]:
        path = shared_data / "images-odd" / "pngsuite" / f"{name}.png"
        expected = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3]]
        assert_same(fl.image.decode(path.read_bytes(), channels=4, depth=None), expected)


def test_indices_are_the_stored_labels():
    labels = noise((9, 14, 1)) % 4
    paletted = Image.fromarray(labels[..., 0])
    paletted.putpalette(noise(12).tolist())
    for image in [paletted, labels[..., 0]]:
        assert_same(fl.image.decode(encoded(image, "PNG"), indices=True), labels)
    deep = labels * np.uint16(1000)
    assert_same(fl.image.decode(encoded(deep[..., 0], "PNG"), indices=True), deep)
    with pytest.raises(fl.DataError, match="palette or grey"):
        fl.image.decode(encoded(photo(), "PNG"), indices=True)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("is_lenient", [False, True])
@pytest.mark.parametrize("kind", [*FORMATS, "progressive", "CMYK"])
def test_truncated_files_are_errors(kind, is_lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    image = Image.fromarray(photo()).convert("CMYK" if kind == "CMYK" else "RGB")
    data = encoded(image, kind) if kind in FORMATS else encoded(image, progressive=kind == "progressive")
    assert fl.image.decode(data).shape == (90, 120, 3)
    for length in [0, 1, 3, 10, *range(30, len(data) - 40, len(data) // 37)]:
        with pytest.raises(fl.DataError):
            fl.image.decode(data[:length])


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_that_was_cut_off_and_closed_is_an_error(mode):
    data = encoded(Image.fromarray(photo()).convert(mode))
    for channels in (3, None):
        with pytest.raises(fl.DataError, match="truncated"):
            fl.image.decode(data[: len(data) * 3 // 4] + b"\xff\xd9", channels=channels)


def test_damaged_jpegs_are_errors_or_images():
    rng, outcomes = np.random.default_rng(0), set()
    for number in range(1500):
        data = np.frombuffer(opencv_jpeg(photo(40, 40), restarts=number % 3), np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        try:
            outcomes.add(fl.image.decode(data).shape[2])
        except fl.DataError:
            outcomes.add("error")
    assert outcomes == {3, "error"}


def test_too_many_pixels_are_refused_from_the_header():
    png = bytearray(encoded(photo(), "PNG"))
    png[16:24] = struct.pack(">II", 60000, 60000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(encoded(photo(), progressive=True))
    frame = jpeg.index(b"\xff\xc2")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 60000, 60000)
    for data in (png, jpeg):
        with pytest.raises(fl.DataError, match="limit of"):
            fl.image.decode(data)


def test_what_is_no_image_is_named():
    with pytest.raises(fl.DataError, match="empty"):
        fl.image.decode(b"")
    with pytest.raises(fl.DataError, match="starts with b'<html>"):
        fl.image.decode(b"<html>Not found</html>")
    with pytest.raises(TypeError, match="read_file"):
        fl.image.decode("cat.jpg")


def test_a_batch_of_files_becomes_a_batch_of_images():
    files = [encoded(photo(seed=seed), format) for seed, format in enumerate(FORMATS)]
    assert_same(fl.image.decode(np.array(files, object)), np.stack([with_pillow(file) for file in files]))
    mixed = fl.image.decode([*files, encoded(photo(30, 20))])
    assert [image.shape for image in mixed[-2:]] == [(90, 120, 3), (30, 20, 3)]
    assert fl.image.resize(mixed, (8, 8)).shape == (7, 8, 8, 3)
    with pytest.raises(fl.DataError, match="row 2 of the batch"):
        fl.image.decode([*files[:2], files[0][:-100], *files[2:]])


def test_jpegs_decoded_to_one_channel_equal_pillow():
    images = [noise((2, 3)), photo(37, 53), noise((64, 17)), photo(900, 801), noise((1, 1, 3)), photo(9, 40)]
    files = [encoded(image, "JPEG", exif=exif(turn)) for image in images for turn in (1, 6)]
    expected = [with_pillow(data, "L") for data in files]
    for grey, wanted in zip(fl.image.decode(files, channels=1), expected, strict=True):
        assert_same(grey, wanted)

    def thumbnail(image):
        return fl.image.center_crop(fl.image.resize(image, (12, 14)), 9)

    fused = fl.Dataset.from_tensor_slices(files).map(
        lambda data: thumbnail(fl.image.decode(data, channels=1))
    )
    for grey, wanted in zip(fused, expected, strict=True):
        assert_same(grey, thumbnail(wanted))


@pytest.mark.parametrize("turn", [1, 3, 6])
def test_grey_jpegs_in_one_channel_equal_libjpeg_alone_and_among_colour_ones(turn):
    grey, colour = (encoded(image, exif=exif(turn)) for image in (noise((37, 53)), photo(37, 53)))
    for files in ([grey] * 3, [grey, colour, grey]):
        dataset = fl.Dataset.from_tensor_slices(files).map(lambda data: fl.image.decode(data, channels=1))
        cropped = dataset.map(lambda image: fl.image.crop(image, 3, 5, 20, 21))
        expected = np.stack([with_pillow(data, "L") for data in files])
        assert_same(fl.image.decode(files, channels=1), expected)
        assert_same(cropped.batch(3).get_single_element(), expected[:, 3:23, 5:26])

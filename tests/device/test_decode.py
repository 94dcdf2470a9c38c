"""`decode` below `to_device`. On the CPU device, torchvision's libjpeg stands where nvJPEG would."""

import io
from unittest import mock

import numpy as np
import torchvision
from device.support import assert_matches, raises
from PIL import Image

import feedline as fl


def encoded(size, kind="JPEG", mode="RGB", **options):
    ramps = np.indices((size, size + 9)).transpose(1, 2, 0) @ [[2, 0, 1], [0, 2, 1]]
    file = io.BytesIO()
    Image.fromarray(ramps.astype(np.uint8)).convert(mode).save(file, kind, **options)
    return file.getvalue()


def files():
    """The first three are plain JPEG files."""
    turned = Image.Exif()
    turned[0x0112] = 6
    plain = [encoded(40), encoded(33, subsampling=0), encoded(21, mode="L")]
    return [*plain, encoded(30, exif=turned), encoded(25, mode="CMYK"), encoded(17, "PNG")]


def decoded(data, device, **options):
    return (
        fl.Dataset.from_tensor_slices(data)
        .batch(8)
        .to_device(device)
        .map(lambda batch: fl.image.decode(batch, **options))
    )


def test_plain_files_go_to_torchvision_in_one_batch_and_the_others_to_the_host(device):
    wanted = [fl.image.decode(files())]
    with mock.patch.object(torchvision.io, "decode_jpeg", wraps=torchvision.io.decode_jpeg) as decoder:
        assert_matches(list(decoded(files(), device)), wanted, device, levels=0)
        assert not decoder.called
        # nvJPEG enlarges the colour planes in its own way.
        assert_matches(list(decoded(files(), device, nvjpeg=True)), wanted, device, levels=6)
    assert [len(call.args[0]) for call in decoder.call_args_list] == [3]


def test_a_file_that_the_decoder_refuses_is_decoded_on_the_host(device):
    data, real = files(), torchvision.io.decode_jpeg

    def fussy(given, *arguments):
        if len(data[1]) in map(len, given):
            raise RuntimeError("nvjpegDecodeBatched failed")
        return real(given, *arguments)

    with mock.patch.object(torchvision.io, "decode_jpeg", fussy):
        assert_matches(list(decoded(data, device, nvjpeg=True)), [fl.image.decode(data)], device, levels=6)


def test_a_truncated_file_is_an_error_that_names_its_row(device):
    data = [encoded(40)] * 16
    for row in 2, 13:  # in the batch that is traced, and in a later one
        broken = [*data[:row], data[row][:-60], *data[row + 1 :]]
        with raises(fl.DataError, "truncated") as caught:
            list(decoded(broken, device, nvjpeg=True))
        assert f"element {row} " in "".join(caught.exception.__notes__)


def test_decoding_cropping_and_normalising_are_one_step(device):
    def prepare(batch):
        crops = fl.image.random_resized_crop(fl.image.decode(batch, nvjpeg=True), (16, 16))
        return fl.image.rescale(fl.image.random_flip(crops), 1 / 255)

    batches = fl.Dataset.from_tensor_slices(files()).batch(4).with_options(fl.Options(seed=0))
    found = list(batches.to_device(device).map(prepare))
    assert_matches(found, list(batches.map(prepare)), device, tolerance=6 / 255)

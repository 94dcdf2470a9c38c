"""Plain PNG files take a way of their own. It must agree with Pillow, and leave it all the others."""

import io
import struct
import zlib

import numpy as np
import pytest
from image.support import assert_same, encoded, exif, noise
from PIL import Image, PngImagePlugin

import feedline as fl
from feedline.image import png

COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def file_of(residues, filters, pieces=1, cut=0):
    """Any bytes are valid filtered rows."""
    height, width, channels = residues.shape
    rows = np.column_stack([filters, residues.reshape(height, -1)]).astype(np.uint8).tobytes()
    packed = np.array_split(np.frombuffer(zlib.compress(rows[: len(rows) - cut], 1), np.uint8), pieces)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, COLOUR_TYPES[channels], 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + b"".join(chunk(b"IDAT", p.tobytes()) for p in packed) + chunk(b"IEND")
    )


@pytest.mark.parametrize("channels", COLOUR_TYPES)
def test_every_filter_is_undone_as_in_pillow(channels):
    rng = np.random.default_rng(channels)
    for size in [(1, 1), (1, 9), (9, 1), (2, 2), (17, 5), (300, 301)] * 6:
        residues = rng.integers(-2, 3, (*size, channels)) * rng.choice([1, 1, 37])  # small ones make ties
        data = file_of(residues, rng.choice([0, 1, 2, 3, 4, 4, 4], size[0]), pieces=rng.integers(1, 4))
        assert_same(png.read_plain(data, False), np.atleast_3d(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
@pytest.mark.parametrize(
    "options", [{}, {"channels": None}, {"channels": 1}, {"channels": 4}, {"depth": 16}, {"background": 200}]
)
def test_options_mean_the_same_on_both_ways(monkeypatch, mode, options):
    file = io.BytesIO()
    Image.fromarray(noise((40, 50, 4))).convert("RGB" if mode == "P" else mode).convert(mode).save(
        file, "PNG"
    )
    assert png.read_plain(file.getvalue(), False) is not None
    quick = fl.image.decode(file.getvalue(), **options)
    monkeypatch.setattr(png, "read_plain", lambda *_: None)
    assert_same(quick, fl.image.decode(file.getvalue(), **options))


def test_files_that_are_turned_or_keyed_are_left_to_pillow():
    image, text = noise((5, 7, 3)), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    for saved in ({"exif": exif(6)}, {"pnginfo": text}):
        assert_same(fl.image.decode(encoded(image, "PNG", **saved)), np.rot90(image, -1))
    keyed = encoded(image, "PNG", transparency=tuple(image[0, 0].tolist()))
    assert fl.image.decode(keyed, channels=4)[0, :2, 3].tolist() == [0, 255]


def test_damage_is_declined():
    residues = noise((6, 5, 3))
    whole = file_of(residues, [4] * 6)
    damaged = [whole[:end] for end in range(len(whole))]
    damaged += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    damaged += [file_of(residues, [4] * 5 + [5]), file_of(residues, [4] * 6, cut=1)]
    assert all(png.read_plain(data, False) is None for data in damaged)

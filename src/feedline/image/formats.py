"""Decodes a file, with Pillow unless it is a plain PNG, to the channels and depth that were asked for."""

from __future__ import annotations

import io
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.core.columns import Array
from feedline.core.errors import DataError
from feedline.image import checks, orientation, png
from feedline.image.steps import Decoding
from feedline.kernels.adjustments import LUMA_WEIGHTS

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Only these are tried: some of Pillow's other readers take nearly any bytes, and one runs Ghostscript.
_FORMATS = "JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"
_ORIENTATION_TAG, _BITS_TAG = 0x0112, 0x0102
_GREY_MODES = "1", "L", "LA"
_LUMA = np.array(LUMA_WEIGHTS, np.uint32)
# Pillow reads only the high bytes of 16-bit colour. With the other byte order, it reads the low ones.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}


class _File(io.BytesIO):
    """Refuses to run dry while pixels are read. Pillow would not, once LOAD_TRUNCATED_IMAGES is set."""

    is_strict = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.is_strict and not data and (size != 0 or self.tell() >= len(self.getvalue())):
            raise DataError("the image file is truncated")
        return data


def read(data: bytes, options: Decoding, turn: int | None) -> Array:
    """A C-contiguous HWC image. `turn` is its orientation, where that is known already."""
    if not data:
        raise DataError("the image file is empty")
    if (pixels := png.read_plain(data, options.indices)) is None:
        return _by_pillow(data, options, turn)
    if options.indices:
        return pixels
    return np.ascontiguousarray(_as_asked(pixels, pixels.shape[2] == 4, pixels.shape[2] == 1, options))


def _by_pillow(data: bytes, options: Decoding, turn: int | None) -> Array:
    from PIL import Image, UnidentifiedImageError

    try:
        image, raw_mode = _loaded(data)
        pixels = _indices(image, raw_mode) if options.indices else _colours(image, raw_mode, data, options)
    except DataError:
        raise
    except UnidentifiedImageError:
        raise DataError(
            "not a JPEG, PNG, WebP, BMP, GIF or TIFF file, or its header is damaged; "
            f"it starts with {data[:16]!r}"
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError) as error:
        raise DataError(f"the image file cannot be decoded: {error}") from error
    if options.orient:
        pixels = orientation.upright(pixels, turn or _orientation(image))
    return np.ascontiguousarray(pixels)


def _loaded(data: bytes, other_raw_mode: str = "") -> tuple[ImageFile, str]:
    """The first frame, and Pillow's name for how its samples are stored."""
    from PIL import Image

    file = _File(data)
    image = Image.open(file, formats=_FORMATS)
    checks.pixels(image.height, image.width, DataError)
    arguments = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
    if other_raw_mode:
        image.tile = [
            tile._replace(
                args=(other_raw_mode, *rest[1:]) if isinstance(tile.args, tuple) else other_raw_mode
            )
            for tile, rest in zip(image.tile, arguments)
        ]
    file.is_strict = True
    image.load()
    file.is_strict = False
    return image, str(arguments[0][0]) if arguments else ""


def _orientation(image: ImageFile) -> int:
    try:
        turn = image.getexif().get(_ORIENTATION_TAG)
    except (OSError, ValueError, SyntaxError, struct.error):
        return 1  # Damaged EXIF does not spoil the picture.
    return turn if isinstance(turn, int) and 1 <= turn <= 8 else 1


def _as_array(image: Any) -> Array:
    return np.atleast_3d(np.asarray(image))


def _indices(image: ImageFile, raw_mode: str) -> Array:
    if image.mode not in ("P", "PA", *_GREY_MODES) and not image.mode.startswith("I;16"):
        raise DataError(f"indices=True needs a palette or grey image, not one in {image.mode}")
    values = _as_array(image)[..., :1]
    # Pillow stretches grey levels of fewer than 8 bits to 0-255.
    step = {"L;2": 85, "L;4": 17}.get(raw_mode[:3], 1)
    return values.astype(np.uint16 if values.itemsize == 2 else np.uint8) // step


def _colours(image: ImageFile, raw_mode: str, data: bytes, options: Decoding) -> Array:
    has_alpha = image.has_transparency_data
    is_grey = image.mode in _GREY_MODES or image.mode.startswith("I;16") or raw_mode == "LA;16B"
    needs_alpha = has_alpha and (options.channels in (None, 4) or options.background is not None)
    if image.mode in ("I", "F"):
        raise DataError("the image has signed, 32-bit or floating-point samples, which have no set white")
    layout, _, order = raw_mode.partition(";")
    if image.mode.startswith("I;16"):
        pixels = _keyed(_deep_grey(image), image, needs_alpha)
    elif order in _OTHER_ORDER and layout in ("RGB", "RGBA", "LA") and (options.depth != 8 or needs_alpha):
        pixels = _keyed(_deep_colour(image, layout, order, data), image, needs_alpha)
    else:
        # Pillow warns if a palette's alpha is dropped on the way.
        mode = "RGBA" if needs_alpha or (has_alpha and image.mode == "P") else "L" if is_grey else "RGB"
        pixels = _as_array(image if image.mode == mode else image.convert(mode))
    return _as_asked(pixels, has_alpha, is_grey, options)


def _as_asked(pixels: Array, has_alpha: bool, is_grey: bool, options: Decoding) -> Array:
    pixels = _to_depth(pixels, options.depth)
    if has_alpha and options.background:
        pixels = _blended(pixels, options.background)
    stored = 4 if has_alpha and not options.background else 1 if is_grey else 3
    return _to_channels(pixels, options.channels or stored)


def _deep_grey(image: ImageFile) -> Array:
    pixels = _as_array(image).astype(np.uint16)
    if getattr(image, "tag_v2", {}).get(_BITS_TAG) == (12,):
        return np.asarray(pixels << 4 | pixels >> 8)
    return pixels


def _deep_colour(image: ImageFile, layout: str, order: str, data: bytes) -> Array:
    if layout == "LA":
        low = _as_array(_loaded(data, "RGBA")[0])[..., [1, 1, 1, 3]]
    else:
        low = _as_array(_loaded(data, f"{layout};{_OTHER_ORDER[order]}")[0])
    return np.asarray(_as_array(image).astype(np.uint16) << 8 | low)


def _keyed(pixels: Array, image: ImageFile, needs_alpha: bool) -> Array:
    """16-bit pixels, with the alpha that a PNG file gives by naming one transparent colour."""
    if not needs_alpha or pixels.shape[2] == 4:
        return pixels
    opaque = (pixels != image.info["transparency"]).any(axis=2, keepdims=True)
    return np.concatenate([_to_channels(pixels, 3), opaque * np.uint16(65535)], axis=2)


def _to_depth(pixels: Array, depth: int | None) -> Array:
    if depth in (None, 8 * pixels.itemsize):
        return pixels
    # The high byte, as Pillow takes of 16-bit colour.
    return (pixels >> 8).astype(np.uint8) if depth == 8 else pixels * np.uint16(257)


def _blended(pixels: Array, background: tuple[float, ...]) -> Array:
    white = np.iinfo(pixels.dtype).max
    behind, alpha = np.array(background, np.float32) * (white // 255), pixels[..., 3:] / np.float32(white)
    return np.asarray(np.rint(behind + alpha * (pixels[..., :3] - behind)), pixels.dtype)


def _to_channels(pixels: Array, channels: int) -> Array:
    if pixels.shape[2] == channels:
        return pixels
    if channels == 1:
        return np.asarray((pixels[..., :3] @ _LUMA + 32768 >> 16)[..., None], pixels.dtype)
    result = np.full((*pixels.shape[:2], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    for channel in range(3):  # Several times faster than a copy with three values in its inner loop.
        result[..., channel] = pixels[..., min(channel, pixels.shape[2] - 1)]
    return result

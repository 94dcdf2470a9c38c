"""`decode`, from the bytes of an image file to its pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from feedline.image import chain, checks
from feedline.image.steps import Chain, Decoding, Step


def decode(
    data: Any,
    *,
    channels: int | None = 3,
    depth: int | None = 8,
    indices: bool = False,
    orient: bool = True,
    background: Any = None,
    nvjpeg: bool = False,
) -> Any:
    """Decodes a JPEG, PNG, WebP, BMP, GIF or TIFF file, by default to upright H×W×3 uint8 RGB.

    `channels` is 1, 3, 4, or None for those stored; `depth` is 8, 16, or None for that stored. `indices`
    gives a mask's palette indices or grey levels as H×W×1. `orient=False` ignores EXIF's orientation, except
    a TIFF file's. Alpha that is not kept is dropped, or blends the image with `background`, a colour from 0
    to 255.

    Below `to_device` it gives tensors, and there `nvjpeg=True` has the GPU decode the JPEG files that it can.
    """
    if channels not in (1, 3, 4, None):
        raise ValueError(f"channels must be 1, 3, 4 or None, not {channels!r}")
    if depth not in (8, 16, None):
        raise ValueError(f"depth must be 8, 16 or None, not {depth!r}")
    colour = None
    if background is not None:
        colour = checks.for_channels("background", checks.by_channel("background", background), 3)
        if not 0 <= min(colour) <= max(colour) <= 255:
            raise ValueError(f"background must be from 0 to 255, not {background!r}")
    if checks.flag("indices", indices) and (channels == 4 or depth == 16 or colour):
        raise ValueError("indices=True gives the stored values, and takes no channels, depth or background")
    options = Decoding(
        channels, depth, bool(indices), checks.flag("orient", orient), colour, checks.flag("nvjpeg", nvjpeg)
    )
    return chain.call("decode", _Decode(options), data)


@dataclass(frozen=True)
class _Decode(Step):
    options: Decoding

    @property
    def decoding(self) -> Decoding:
        return self.options

    def can_follow(self, earlier: Chain) -> bool:
        return False

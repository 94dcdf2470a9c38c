"""JPEG files through torchvision, which uses nvJPEG on CUDA and libjpeg on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from feedline.core.frameworks import require
from feedline.core.tensors import Tensor


def decode(files: Sequence[bytes], device: Any) -> list[Tensor | None]:
    """HWC views of RGB images, with None for each file that the decoder refuses."""
    io = require("torchvision", "decode(nvjpeg=True)").io
    if device.type == "cuda":
        # The decoder writes from a stream of its own, into memory that this one may have just let go of.
        torch.cuda.current_stream(device).synchronize()
    try:
        images = io.decode_jpeg(
            [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files],
            io.ImageReadMode.RGB,
            device,
        )
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        # It does not say which file is at fault.
        half = len(files) // 2
        return decode(files[:half], device) + decode(files[half:], device) if half else [None]
    return [image.permute(1, 2, 0) for image in images]

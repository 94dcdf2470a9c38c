"""Quick digests that tell whether data is the same as before, from a sample of it."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from feedline.core import ownership, tree

_SAMPLED_ITEMS = 256


def digest_of_sample(value: Any, digest: int = 0) -> int:
    """The same in every process. Objects that are not plain data count by their type alone."""
    if tree.is_branch(value) or type(value) is list:
        items = value if type(value) is list else list(tree.children(value))
        for item in items[:: 1 + len(items) // _SAMPLED_ITEMS]:
            digest = digest_of_sample(item, digest)
        return zlib.crc32(str(len(items)).encode(), digest)
    if ownership.is_tensor(value):
        value = value.detach().reshape(-1)[:_SAMPLED_ITEMS].tolist()
        return digest_of_sample(value, digest)
    if isinstance(value, np.ndarray):
        sample = value.flat[:: 1 + value.size // _SAMPLED_ITEMS]
        digest = zlib.crc32(f"{value.dtype.str}{value.shape}".encode(), digest)
        return (
            digest_of_sample(sample.tolist(), digest)
            if value.dtype.hasobject
            else zlib.crc32(sample.tobytes(), digest)
        )
    if isinstance(value, bytes):
        return zlib.crc32(value[:: 1 + len(value) // 4096], digest)
    text = str(value) if type(value) in ownership.IMMUTABLE else type(value).__name__
    return zlib.crc32(text.encode(errors="replace"), digest)

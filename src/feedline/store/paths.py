"""Which file a path that the user gave stands for, and the other arguments of tf.data's that they share."""

from __future__ import annotations

import os
from typing import Any

from feedline.core.node import Node
from feedline.io.files import is_url
from feedline.ops.rank import Share
from feedline.ops.slice import Shard

ENDING = ".feedline"


def local_path(operation: str, path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{operation} needs a path, not {type(path).__name__}")
    if not (name := os.fsdecode(path)):
        raise ValueError(f"{operation} needs a path, but it is empty")
    if is_url(name):
        raise ValueError(
            f"{operation} maps its file into memory, so it needs a local or mounted path, not {name}"
        )
    # The separator at the end of a folder that is yet to be made says that it is one.
    return os.path.abspath(os.path.expanduser(name)) + os.sep * name.endswith(os.sep)


def cache_file(path: str, source: Node) -> str:
    """Each shard and each rank has its own, so that all can be given one path."""
    stem = os.path.join(path, "cache") if path.endswith(os.sep) or os.path.isdir(path) else path
    parts = [
        f"-{node.start}-of-{node.step}" if isinstance(node, Shard) else f"-{node.rank}-of-{node.world}"
        for node in source.walk()
        if isinstance(node, Shard | Share)
    ]
    return stem.removesuffix(ENDING) + "".join(parts[:4]) + ENDING


def saved_file(folder: str) -> str:
    return os.path.join(folder, "data" + ENDING)


def file_to_load(path: str) -> str | None:
    """What `save`, `cache` or `snapshot` wrote when it was given this path."""
    in_folder = os.listdir(path) if os.path.isdir(path) else []
    ours = sorted(os.path.join(path, name) for name in in_folder if name.endswith(ENDING))
    if found := next(filter(os.path.isfile, [saved_file(path), path + ENDING, path]), None):
        return found
    if len(ours) > 1:
        raise ValueError(f"{path} holds {len(ours)} datasets; name the file to load, as in {ours[0]}")
    return ours[0] if ours else None


def check_compression(compression: Any) -> None:
    """Files are never compressed, since they are mapped into memory. tf.data's names are accepted."""
    if str(compression or "NONE").upper() not in ("NONE", "AUTO", "GZIP", "ZLIB", "SNAPPY"):
        raise ValueError(f'compression must be None, "AUTO", "GZIP" or "SNAPPY", not {compression!r}')


def checked_version(version: Any) -> str | None:
    if version is not None and not isinstance(version, str | int | float):
        raise TypeError(f"version must be text or a number, not {type(version).__name__}")
    return None if version is None else str(version)

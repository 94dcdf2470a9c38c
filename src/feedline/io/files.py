"""Files by name: local paths, and URLs through fsspec."""

from __future__ import annotations

import glob
import os
import re
from typing import Any, BinaryIO, Literal, cast

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]*://")
_GLOB_CHARACTER = re.compile(r"[*?\[]")


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def open_file(path: str, mode: Literal["rb", "wb"] = "rb") -> BinaryIO:
    if not is_url(path):
        return open(path, mode)
    filesystem, name = _locate(path)
    return cast(BinaryIO, filesystem.open(name, mode))


def file_size(path: str) -> int:
    if not is_url(path):
        return os.path.getsize(path)
    filesystem, name = _locate(path)
    size = filesystem.size(name)
    if size is None:
        raise OSError(f"the server does not give the size of {path}")
    return int(size)


def read_into(stream: Any, target: memoryview) -> int:
    """Fills `target` and returns its size, or a smaller one if the stream ends. One read may fall short."""
    filled = 0
    while filled < len(target) and (count := stream.readinto(target[filled:])):
        filled += count
    return filled


def expand(pattern: str | os.PathLike[str]) -> list[str]:
    """The files that a name or a glob stands for, sorted. `**` matches any number of folders."""
    pattern = os.fsdecode(pattern)
    matches, is_folder = _match_url(pattern) if is_url(pattern) else _match_local(pattern)
    if matches:
        return sorted(set(matches))
    if is_folder:
        example = pattern.rstrip("/") + "/*"
        raise IsADirectoryError(f"{pattern!r} is a folder; name the files in it, as in {example!r}")
    if _GLOB_CHARACTER.search(pattern):
        raise FileNotFoundError(f"no file matches {pattern!r}")
    raise FileNotFoundError(f"no such file: {pattern!r}")


def _match_local(pattern: str) -> tuple[list[str], bool]:
    if not os.path.lexists(pattern):
        pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        return [], True
    if os.path.exists(pattern):
        return [pattern], False
    if not _GLOB_CHARACTER.search(pattern):
        return [], False
    # A broken link stays in: opening it is an error, where leaving it out would drop data silently.
    return [name for name in glob.iglob(pattern, recursive=True) if not os.path.isdir(name)], False


def _match_url(pattern: str) -> tuple[list[str], bool]:
    filesystem, name = _locate(pattern)
    if filesystem.isfile(name):
        return [pattern], False
    if not _GLOB_CHARACTER.search(name):
        return [], filesystem.isdir(name)
    found = [
        match for match, info in filesystem.glob(name, detail=True).items() if info["type"] != "directory"
    ]
    # The file system's names lack what selected it: the protocol, a host, the other links of a chain.
    before, match, after = pattern.rpartition(name.lstrip("/"))
    if not match:
        return [filesystem.unstrip_protocol(match) for match in found], False
    return [before + match.lstrip("/") + after for match in found], False


def _locate(url: str) -> tuple[Any, str]:
    import fsspec

    return cast(tuple[Any, str], fsspec.core.url_to_fs(url))

"""Files by name: local paths, and URLs through fsspec."""

from __future__ import annotations

import errno
import glob
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple, cast

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]*://")
_BUFFER_BYTES = 1 << 13  # large reads bypass it, so more would only slow a look at a header
_MOST_NAMES = 1_000_000
_GLOB_CHARACTER = re.compile(r"[*?\[]")


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def open_file(path: str, mode: Literal["rb", "wb"] = "rb") -> BinaryIO:
    if not is_url(path):
        # With its size given, `open` need not ask whether the file is a terminal.
        return open(path, mode, _BUFFER_BYTES)
    if mode == "rb":
        from feedline.io.remote_file import RemoteFile

        return cast(BinaryIO, RemoteFile(path))
    filesystem, name = _remote().locate(path)
    return cast(BinaryIO, filesystem.open(name, mode))


def is_outage(error: Exception) -> bool:
    """Whether a disk or a server failed. Decoders report damaged data as a bare OSError with no number."""
    if not isinstance(error, OSError) or error.errno == errno.EINVAL:  # as from a seek to a damaged offset
        return False
    return type(error) is not OSError or error.errno is not None


class FileStatus(NamedTuple):
    size: int
    version: str | None  # changes when the contents do, if the file system offers such a thing
    changed: float = 0.0  # when, for a local file


def file_status(path: str) -> FileStatus:
    if is_url(path):
        return FileStatus(*_remote().status(path))
    status = os.stat(path)
    # Tools can set a file's modification time back, but not the time of its last change.
    return FileStatus(
        status.st_size, f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}", status.st_ctime
    )


def file_size(path: str) -> int:
    return file_status(path).size


def regular_size(path: str) -> int | None:
    """None unless it is a regular local file. It opens nothing, so a pipe's writer notices nothing."""
    try:
        status = None if is_url(path) else os.stat(path)
    except OSError:
        return None
    return status.st_size if status and stat.S_ISREG(status.st_mode) else None


def each_concurrently[Result](function: Callable[[str], Result], paths: Sequence[str]) -> Iterator[Result]:
    """`map`, for work that mostly waits for a disk or a server."""
    if len(paths) < 2:
        yield from map(function, paths)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(32 if is_url(paths[0]) else 4, "feedline-files")
    try:
        yield from pool.map(function, paths)
    finally:
        pool.shutdown(cancel_futures=True)


def map_over_files[Result](function: Callable[[str], Result], paths: Sequence[str]) -> Iterator[Result]:
    """`map`, for work that is quick on a local file and a round trip on a server."""
    return each_concurrently(function, paths) if is_url(paths[0]) else map(function, paths)


def peek(file: BinaryIO, size: int) -> bytes:
    """The first bytes of a file that was just opened."""
    head = file.read(size)
    file.seek(0)
    return head


def read_into(stream: Any, target: memoryview) -> int:
    """Fills `target` and returns its size, or a smaller one if the stream ends. One read may fall short."""
    filled = 0
    while filled < len(target) and (count := stream.readinto(target[filled:])):
        filled += count
    return filled


def expand_braces(pattern: str) -> list[str]:
    """As a shell does: `a-{08..10}` and `{b,c}`. A local file that has this very name stands for itself."""
    if "{" not in pattern or os.path.lexists(pattern):
        return [pattern]
    from braceexpand import braceexpand

    names = list(itertools.islice(braceexpand(pattern, escape=False), _MOST_NAMES + 1))
    if len(names) > _MOST_NAMES:
        raise ValueError(f"{pattern!r} stands for more than {_MOST_NAMES:,} names")
    return names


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
    _, name = _remote().locate(pattern)
    is_web = pattern.startswith(("http://", "https://"))
    try:
        # A server has no file with a star in its name, and may well refuse the question.
        if "*" not in name or (is_web and "*" not in name.partition("?")[0]):
            file_status(pattern)
            return [pattern], False
    except IsADirectoryError:
        return [], True
    except FileNotFoundError:
        if is_web or not _GLOB_CHARACTER.search(name):
            return [], False
    return as_urls(pattern, _remote().glob(pattern)), False


def as_urls(pattern: str, found: Sequence[str]) -> list[str]:
    """The URLs of files that a file system listed for `pattern`."""
    filesystem, name = _remote().locate(pattern)
    # The file system's names lack what selected it: the protocol, a host, the other links of a chain.
    before, separator, after = pattern.rpartition(name.lstrip("/"))
    if not separator:
        return [filesystem.unstrip_protocol(each) for each in found]
    return [before + each.lstrip("/") + after for each in found]


def _remote() -> Any:
    from feedline.io import remote  # it needs asyncio, which is slow to import

    return remote

"""Stamps: short texts that change when a file, a folder's listing or a glob's matches do."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from feedline.io.files import FileStatus, expand, file_status, is_url, map_over_files
from feedline.sources.catalogue import let_clock_pass
from feedline.store.paths import ENDING


class Stamps(NamedTuple):
    by_name: dict[str, str]
    unversioned: list[str]  # their server does not say when they change
    changed: list[str]  # since the time that was given


def stamp_files(names: Iterable[str], since: float = float("inf")) -> Stamps:
    names = list(names)
    groups = [[name for name in names if is_url(name) == remote] for remote in (False, True)]
    found = {
        name: status
        for group in groups
        if group
        for name, status in zip(group, map_over_files(_status, group))
    }
    if found:
        let_clock_pass(found.values())
    now = time.time()
    return Stamps(
        {name: _short(f"{status.size} {status.version}") for name, status in found.items()},
        [name for name, status in found.items() if status.version is None],
        # A time that is yet to come is a file server's clock running ahead.
        [name for name, status in found.items() if since < status.changed <= now],
    )


def _status(name: str) -> FileStatus:
    try:
        if not is_url(name) and os.path.isdir(name):
            return _listing(entry for entry in os.listdir(name) if ENDING not in entry)
        return file_status(name)
    except (OSError, ValueError):
        pass
    try:
        return _listing(expand(name))
    except (OSError, ValueError):
        return FileStatus(0, "missing")


def _listing(names: Iterable[str]) -> FileStatus:
    return FileStatus(0, _short("\0".join(sorted(names))))


def _short(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))

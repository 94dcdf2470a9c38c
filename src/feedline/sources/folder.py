"""Image files in one folder for each class."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from feedline.core import origins
from feedline.core.arguments import in_fixed_order
from feedline.core.chunk import Chunk, make_tags
from feedline.core.columns import Dense
from feedline.core.node import Length, Node, Positions, Resume, Run, fetch_in_order, node_class
from feedline.core.options import Options
from feedline.io.files import as_urls, is_url
from feedline.io.stretches import read_whole
from feedline.sources.files import FileSource, with_errors

IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    # Pictures that `fl.image.decode` may refuse are data all the same, so they are not passed over.
    *(".ppm", ".pgm", ".heic", ".heif", ".avif", ".jxl", ".jp2"),
)
_STRAY_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


@node_class
class ImageFiles(FileSource):
    """Each file is one element."""

    root: str = field(kw_only=True)
    labels: NDArray[np.int64] = field(kw_only=True)

    name = "ImageFolderDataset"
    resume = Resume.SEEK

    def label(self) -> str:
        return f"{self.name}({self.root!r})"

    def arguments(self) -> str:
        return f"labels {zlib.crc32(self.labels.tobytes()):08x}"

    def bound(self, options: Options) -> Node:
        return self

    def length(self, scan: bool = False) -> Length:
        return len(self.paths)

    @property
    def indexable(self) -> bool:
        return True

    @cached_property
    def first_origin(self) -> int:
        # Looking up a million names takes a while.
        if "origin" not in self.notes:
            self.notes["origin"] = origins.first_record(self.paths)
        return int(self.notes["origin"])

    def fetch(self, positions: Positions, turn: int) -> Chunk:
        paths = self.paths
        contents, errors = read_whole([paths[position] for position in positions.tolist()])
        tags = make_tags(positions, positions + self.first_origin)
        return with_errors(Chunk((contents, Dense(self.labels[positions])), tags), errors, self)

    def stream(self, run: Run) -> Iterator[Chunk]:
        return fetch_in_order(self, run)


def image_files(
    root: str, classes: Sequence[str] | None, extensions: Sequence[str] | None
) -> tuple[ImageFiles, list[str]]:
    """The source, and its class names in the order of their labels."""
    endings = IMAGE_EXTENSIONS if extensions is None else tuple(ending.lower() for ending in extensions)
    found = _remote_files(root) if is_url(root) else _local_files(root)
    names = sorted(found) if classes is None else in_fixed_order(classes)
    if len(set(names)) < len(names):
        raise ValueError("classes= has a name twice")
    images = {
        name: [path for path in paths if path.lower().endswith(endings)] for name, paths in found.items()
    }
    if unknown := sorted(name for name in images.keys() - set(names) if images[name]):
        raise ValueError(f"{root} has images in folders that are not in classes=: {unknown[:10]}")
    if classes is None:
        _refuse_splits(root, images)
    counts = [len(images.get(name, ())) for name in names]
    if not sum(counts):
        example = os.path.join(root, "cat", "1.jpg")
        raise FileNotFoundError(
            f"no images in {root}; they belong in one folder for each class, as in {example}"
        )
    paths = tuple(path for name in names for path in images.get(name, ()))
    return ImageFiles(paths, root=root, labels=np.repeat(np.arange(len(names)), counts)), names


def _refuse_splits(root: str, images: dict[str, list[str]]) -> None:
    """One level too high, each split would be a class, and a model would learn to tell them apart."""
    found = {name: paths for name, paths in sorted(images.items()) if paths}
    if not found or not _SPLITS.issuperset(map(str.lower, found)):
        return
    if any(os.path.basename(os.path.dirname(paths[-1])) != name for name, paths in found.items()):
        names = list(found)
        raise ValueError(
            f"{root} holds the splits {names}, with the classes below them. Open one, such as "
            f"{os.path.join(root, max(names, key=lambda name: len(found[name])))}, or pass classes={names} "
            "if these are the classes"
        )


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in _STRAY_FOLDERS


def _local_files(root: str) -> dict[str, list[str]]:
    """The files of each class, in torchvision's order: by folder, then by name."""
    with os.scandir(root) as entries:
        folders = [entry for entry in entries if entry.is_dir() and not _is_stray(entry.name)]
    above = (os.path.realpath(root),)
    return {
        folder.name: [path for _, paths in sorted(_walk(folder.path, above)) for path in paths]
        for folder in folders
    }


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not _is_stray(entry.name):
                (folders if entry.is_dir() else files).append(entry.path)
    yield folder, sorted(files)
    for inner in folders:
        yield from _walk(inner, (*above, real))


def _remote_files(root: str) -> dict[str, list[str]]:
    from feedline.io import remote

    _, top = remote.locate(root)
    names = sorted(remote.files_under(root, top), key=os.path.split)
    found: dict[str, list[str]] = {}
    for name, url in zip(names, as_urls(root, names)):
        parts = name.removeprefix(top).strip("/").split("/")
        if len(parts) > 1 and not any(map(_is_stray, parts)):
            found.setdefault(parts[0], []).append(url)
    return found

"""Run Feedline's headline pipeline on real pictures; show its plan and its speed."""

import argparse
import glob
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import skimage.data
from rich.console import Console
from rich.progress import Progress

import feedline as fl

SIDE = 32
BATCH = 1024
SECONDS = 5
FEATURES = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}

console = Console(markup=False, highlight=False, soft_wrap=True)


def parse(record):
    example = fl.io.parse_example(record, FEATURES)
    return fl.io.decode_raw(example["image"], np.uint8).reshape(SIDE, SIDE, 3), example["label"]


def clean(image, label):
    return fl.image.gaussian_blur(fl.image.dilate(image, 3), 11, sigma=0.8), label


def augment(images, labels):
    images = fl.image.random_affine(images, degrees=36, zoom=0.1, flip=True)
    return fl.image.rescale(images, 1 / 255), labels


def pipeline(files):
    return fl.TFRecordDataset(files).repeat().map(parse).map(clean).batch(BATCH).map(augment)


def write_tiles(folder):
    """Cut three photographs into overlapping tiles, one file and one label for each photograph."""
    files = []
    for label, name in enumerate(["astronaut", "chelsea", "coffee"]):
        photo = getattr(skimage.data, name)()
        files.append(folder / f"{name}.tfrecord")
        with fl.io.TFRecordWriter(files[-1]) as writer:
            for top in range(0, photo.shape[0] - SIDE + 1, SIDE // 4):
                for left in range(0, photo.shape[1] - SIDE + 1, SIDE // 4):
                    tile = photo[top : top + SIDE, left : left + SIDE]
                    writer.write(fl.io.encode_example({"image": tile.tobytes(), "label": label}))
    return files


def find_records(data):
    """The files that `data` names: itself, those in it, or those that match it as a pattern."""
    path = Path(data).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        visible = [file for file in path.iterdir() if not file.name.startswith(".")]
        matches = [file for file in visible if file.suffix.startswith(".tfrec")] or visible
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))
    return sorted(file for file in matches if file.is_file()) or sys.exit(f"No files found at {data}")


def run(files):
    ds = pipeline(files)
    batches = iter(ds)
    started = time.perf_counter()
    with console.status("Waiting for the first batch (the first run compiles the kernels)"):
        images, _ = next(batches, None) or sys.exit("These files hold no records")
    console.print(f"First batch after {time.perf_counter() - started:.2f} s: {images.dtype} {images.shape}")
    console.rule("Plan")
    console.print(ds.explain())
    console.rule()

    samples, started = 0, time.perf_counter()
    with Progress(console=console, transient=True) as progress:
        bar = progress.add_task("Feeding", total=SECONDS)
        for images, _ in batches:
            samples += len(images)
            elapsed = time.perf_counter() - started
            progress.update(bar, completed=elapsed, description=f"{samples / elapsed:,.0f} samples a second")
            if elapsed >= SECONDS:
                break
    console.print(f"{samples:,} samples in {elapsed:.1f} s: {samples / elapsed:,.0f} a second", style="bold")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        help="a file, folder or glob of TFRecords that hold 'image' (raw 32×32×3 bytes) and 'label' (int64)",
    )
    data = parser.parse_args().data
    try:
        if data:
            run(find_records(data))
            return
        with tempfile.TemporaryDirectory() as folder:
            with console.status("Cutting photographs into tiles"):
                files = write_tiles(Path(folder))
            run(files)
    except (fl.DataError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

"""Makes docs/images/profiler.png, with the Chromium on PATH: `python -m benchmarks.profiler.screenshot`."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import feedline as fl
from benchmarks import inputs

PICTURE = Path(__file__).parents[2] / "docs" / "images" / "profiler.png"
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def load(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB").resize((224, 224)))


def augment(images):
    return fl.image.rescale(fl.image.random_affine(images, degrees=15, flip=True), 1 / 255)


def main():
    files = [str(path) for path in inputs.photo_paths()]
    ds = fl.Dataset.from_tensor_slices(files).shuffle().repeat().map(fl.io.read_file)
    ds = ds.map(load)
    ds = ds.batch(16).map(augment)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        fl.diagnose(ds, step=0.025).save(path := Path(folder, "report.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1080, "height": 600})
        page.goto(path.as_uri())
        page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    main()

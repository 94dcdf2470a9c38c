"""Feedline in the places where containers and clusters put it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.ndimage

import feedline as fl

# As in a container that is started with a user id of its own.
WITHOUT_HOME = """
import pwd, runpy, sys
pwd.getpwuid = {}.__getitem__
runpy.run_path(sys.argv[1])
"""
DILATE = """
import sys, numpy as np, feedline as fl
images = np.load(sys.argv[1])
sys.stdin.read()
ds = fl.Dataset.from_tensor_slices(images).map(lambda image: fl.image.dilate(image, 3))
np.save(sys.argv[2], list(ds))
"""


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_read_only_install_with_no_home(tmp_path):
    site, temporary = tmp_path / "site", tmp_path / "tmp"
    shutil.copytree(Path(fl.__file__).parent, site / "feedline")
    temporary.mkdir()
    before = files_in(site)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    try:
        output = subprocess.check_output(
            [sys.executable, "-c", WITHOUT_HOME, Path(__file__).with_name("headline.py")],
            env={"PYTHONPATH": str(site), "TMPDIR": str(temporary), "PYTHONDONTWRITEBYTECODE": "1"},
            cwd=site,
            text=True,
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert Path(output.strip()) == site / "feedline"
    assert files_in(site) == before  # root could have written there
    assert list(temporary.glob("feedline-*/kernels/**/*.nbc"))


def test_eight_cold_starts_at_once_leave_a_cache_that_serves_the_ninth(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 9, 11, 3), np.uint8)
    np.save(tmp_path / "images.npy", images)
    cache = tmp_path / "cache"

    def run_at_once(numbers):
        results = [tmp_path / f"{number}.npy" for number in numbers]
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", DILATE, tmp_path / "images.npy", result],
                stdin=subprocess.PIPE,
                env=os.environ | {"FEEDLINE_CACHE_DIR": str(cache)},
            )
            for result in results
        ]
        for process in processes:
            process.stdin.close()
        assert [process.wait() for process in processes] == [0] * len(processes)
        for result in results:
            np.testing.assert_array_equal(np.load(result), scipy.ndimage.maximum_filter(images, (1, 3, 3, 1)))

    run_at_once(range(8))
    compiled = files_in(cache)
    run_at_once([8])
    assert compiled and files_in(cache) == compiled

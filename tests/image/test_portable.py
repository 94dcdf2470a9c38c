"""The kernels name some x86 instructions. What other CPUs run instead has to give the same pictures."""

import os
import subprocess
import sys

import numpy as np

SCRIPT = """
import sys, numpy as np, feedline as fl
images = np.random.default_rng(0).integers(0, 256, (3, 21, 37, 3), np.uint8)
np.save(sys.argv[1], [fl.image.gaussian_blur(images, 7), fl.image.random_affine(images, degrees=30, seed=0)])
"""


def test_a_cpu_with_no_extensions_agrees_with_this_one(tmp_path):
    def results(name, **settings):
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / name], env=os.environ | settings, check=True)
        return np.load(tmp_path / name).astype(int)

    blurred, warped = results("own.npy") - results(
        "plain.npy", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=""
    )
    assert not blurred.any()
    assert np.abs(warped).max() <= 1  # positions are rounded once more without a fused multiply-add

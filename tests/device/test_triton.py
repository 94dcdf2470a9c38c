"""The Triton kernels with no GPU: run by Triton's interpreter, and compiled for an H100."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import feedline as fl

triton = pytest.importorskip("triton")

INTERPRETED = """
from unittest import mock
from device import test_images
from feedline.kernels.device import triton_filter, triton_resample, triton_warp

for table in test_images.GEOMETRIC, test_images.OTHERS:
    for name in list(table):
        if not any(word in name for word in "affine rotation zoom resize blur dilate erode".split()):
            del table[name]
with (
    mock.patch.object(triton_warp, "bilinear", wraps=triton_warp.bilinear) as warp,
    mock.patch.object(triton_resample, "resample", wraps=triton_resample.resample) as resample,
    mock.patch.object(triton_filter, "_launch", wraps=triton_filter._launch) as filters,
):
    test_images.test_a_whole_chain_in_a_pipeline("cpu")
    assert resample.call_count >= 6 and all(len(call.args[0]) > 1 for call in resample.call_args_list)
    for test in "colour floats grey alpha images_of_different_sizes_and_strides".split():
        getattr(test_images, f"test_{test}")("cpu")
    test_images.test_a_long_side_keeps_its_precision("cpu")
    assert warp.called and filters.called
"""


def test_interpreted_kernels_match_numbas():
    # Triton reads the switch when it is imported.
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", INTERPRETED], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]


class Compiler:
    """Stands in for a kernel, and compiles it for the arguments of each launch."""

    def __init__(self, kernel):
        self.kernel, self.binaries = kernel, []

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **named):
        from triton.backends.compiler import GPUTarget
        from triton.runtime.jit import mangle_type

        constants = {name: named.pop(name) for name in self.kernel.arg_names[len(arguments) :]}
        signature = dict(zip(self.kernel.arg_names, map(mangle_type, arguments)))
        source = triton.compiler.ASTSource(
            self.kernel, signature | dict.fromkeys(constants, "constexpr"), constants
        )
        self.binaries.append(triton.compile(source, GPUTarget("cuda", 90, 32), named).asm)


@pytest.mark.parametrize(("dtype", "channels"), [(torch.uint8, 3), (torch.float32, 1)])
def test_kernels_compile_for_sm_90(monkeypatch, dtype, channels):
    from feedline.kernels.device import (
        filter,
        minmax,
        resample,
        triton_filter,
        triton_resample,
        triton_warp,
        warp,
    )

    warps, resamples = Compiler(triton_warp.warp), Compiler(triton_resample.resample_batch)
    monkeypatch.setattr(triton_warp, "warp", warps)
    monkeypatch.setattr(triton_resample, "resample_batch", resamples)
    monkeypatch.setattr(triton_filter, "along_axis", filters := Compiler(triton_filter.along_axis))
    for module in warp, resample, filter, minmax:
        monkeypatch.setattr(module, "uses_triton", lambda images: True)

    images = torch.zeros((2, 9, 7, channels), dtype=dtype)
    fl.image.affine(images, degrees=3)
    fl.image.affine(torch.zeros((2, 3000, channels), dtype=dtype), degrees=3, fill="constant")
    fl.image.resize(images, (4, 4), interpolation="bicubic", antialias=False)
    fl.image.gaussian_blur(fl.image.erode(images, 3), 5)

    def prepare(batch):
        return fl.image.normalize(fl.image.resize(batch, (4, 4)), 0.5, 0.5, layout="CHW", dtype=np.float16)

    list(fl.Dataset.from_tensors(images.numpy()).to_device("cpu").map(prepare))
    assert len(warps.binaries) == len(resamples.binaries) == 2
    assert len(filters.binaries) == 4
    for binary in warps.binaries + resamples.binaries + filters.binaries:
        assert ".target sm_90" in binary["ptx"] and binary["cubin"].startswith(b"\x7fELF")

"""Keras on each back end, and the examples. Each needs a process of its own."""

import contextlib
import os
import re
import runpy
import subprocess
import sys
import time

import pytest
import torch
from adapters.support import ONE_THREAD, ROOT, WITHOUT, python

EXAMPLES = ROOT / "examples"
WELL_ABOVE_CHANCE = 0.3


@pytest.fixture
def cifar(shared_data):
    return shared_data / "cifar10.npz"


def last_accuracy(output):
    return float(re.findall(r"held-out accuracy ([\d.]+)", output)[-1])


@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_keras(backend, cifar):
    script = f"""
import sys
sys.argv[1:] = [{str(cifar)!r}, "--epochs=2"]
import cifar10_keras, keras_checks
keras_checks.main()
if {backend == "jax"}:
    cifar10_keras.main()
"""
    others = {"jax", "torch", "tensorflow"} - {backend}
    paths = os.pathsep.join([str(EXAMPLES), str(ROOT / "tests" / "adapters")])
    output = python("-c", WITHOUT.format(others) + script, KERAS_BACKEND=backend, PYTHONPATH=paths)
    assert backend != "jax" or last_accuracy(output) > WELL_ABOVE_CHANCE


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_example_learns(framework, cifar, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.setattr(sys, "argv", ["example", str(cifar), "--epochs=2"])
    runpy.run_path(str(EXAMPLES / f"cifar10_{framework}.py"), run_name="__main__")
    assert last_accuracy(capsys.readouterr().out) > WELL_ABOVE_CHANCE


@contextlib.contextmanager
def two_ranks(cifar, checkpoint, meeting):
    """They meet through a file, and talk over loopback."""
    command = [sys.executable, EXAMPLES / "cifar10_ddp.py", cifar, "--epochs=2", "--checkpoint", checkpoint]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [*command, "--rendezvous", f"file://{meeting}?rank={rank}&world_size=2"],
            env=os.environ | ONE_THREAD | loopback,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def finished(ranks):
    outputs = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    return outputs[0]


def test_ddp_killed_and_resumed_ends_with_the_weights_of_an_unbroken_run(cifar, tmp_path):
    whole, broken = tmp_path / "whole.pt", tmp_path / "broken.pt"
    with two_ranks(cifar, whole, tmp_path / "first") as ranks:
        assert last_accuracy(finished(ranks)) > WELL_ABOVE_CHANCE
    with two_ranks(cifar, broken, tmp_path / "second") as ranks:
        while not broken.exists():
            assert ranks[0].poll() is None
            time.sleep(0.002)
    assert torch.load(broken)["loader"]["epoch"] < 2
    with two_ranks(cifar, broken, tmp_path / "third") as ranks:
        assert "going on in epoch" in finished(ranks)
    torch.testing.assert_close(torch.load(broken)["model"], torch.load(whole)["model"], rtol=0, atol=0)

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import feedline as fl

ROOT = Path(__file__).parents[2]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "TF_NUM_INTRAOP_THREADS": "1"}
# These packages then cannot be found, as where they are not installed.
WITHOUT = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in {!r} else find(name, *where)
"""


def numbers(count=20, batch=4, seed=None):
    """Shuffled numbers, each with a random draw."""
    dataset = fl.Dataset.range(count).shuffle().map(lambda x: (x, fl.random.uniform())).batch(batch)
    return dataset.with_options(fl.Options(seed=seed))


def listed(batches):
    return [[np.asarray(leaf).tolist() for leaf in batch] for batch in batches]


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | ONE_THREAD | environment,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout

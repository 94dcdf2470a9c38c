"""What the image tests share: pictures, comparisons, and calls on whole columns."""

import contextvars
import io

import numpy as np
from PIL import Image
from scipy import stats

from feedline.core import tree
from feedline.core.draws import Draws
from feedline.core.primitive import Scope, current_scope

SIZES = [(1, 1), (1, 9), (7, 1), (2, 3), (17, 5), (32, 32), (33, 47), (70, 131)]
DTYPES = [np.uint8, np.float32]


def noise(shape, dtype=np.uint8, seed=0):
    """The hardest picture to resample. Floats run from 0 to 1."""
    levels = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    return levels if dtype == np.uint8 else (levels / 255).astype(dtype)


def assert_same(actual, expected):
    for ours, theirs in zip(tree.leaves(actual), tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.tobytes() == theirs.tobytes()


def assert_close(actual, expected, levels=1):
    """Within `levels` grey levels for uint8, and a twentieth of that for floats."""
    difference = np.abs(actual.astype(np.float64) - np.reshape(expected, actual.shape)).max()
    assert difference <= (levels if actual.dtype == np.uint8 else levels / 255 / 20)


class _Recorder(Scope):
    def __init__(self):
        self.calls = []

    def call(self, primitive, values, params):
        params.pop("seed", None)
        self.calls.append((primitive, params))
        return values[0] if len(values) == 1 else tuple(values)

    def draws(self, function, own_seed):
        raise NotImplementedError


def calls_of(function, arguments=1):
    """The primitive and params of each call in a function that hands each result to the next call."""
    recorder, context = _Recorder(), contextvars.copy_context()
    context.run(current_scope.set, recorder)
    context.run(function, *[object()] * arguments)
    return recorder.calls


def on_columns(function, *columns, first_key=0, fuse=False, out=None):
    """Runs such a function as a pipeline would. With `fuse`, its calls must fuse into one."""
    keys = np.arange(first_key, first_key + len(columns[0]), dtype=np.uint64)
    calls = calls_of(function, len(columns))
    draws = [Draws(number, keys) for number, (primitive, _) in enumerate(calls) if primitive.random]
    if fuse and len(calls) > 1:
        fused = calls[0]
        for primitive, params in calls[1:]:
            fused = primitive.fuse(*fused, params)
        calls, draws = [fused], [tuple(draws)]
    for number, (primitive, params) in enumerate(calls, 1):
        extra = {"draws": draws.pop(0)} if primitive.random else {}
        if out is not None and number == len(calls):
            extra["out"] = out
        result = primitive.run(*columns, **params, **extra)
        columns = tree.leaves(result)
    return result


def photo(height=90, width=120, seed=0):
    """Smooth colours with some grain, which JPEG codes as it does a photograph."""
    colours = Image.fromarray(noise((6, 6, 3), seed=seed)).resize((width, height), Image.BICUBIC)
    return np.asarray(colours) // 8 * 7 + noise((height, width, 3), seed=seed) // 8


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def as_tensor(image):
    import torch

    return torch.from_numpy(np.moveaxis(image, -1, -3).copy())


def from_tensor(tensor):
    return np.moveaxis(tensor.numpy(), -3, -1)


def assert_alike(ours, theirs):
    """Two samples, with a column for each variable, could come from one distribution."""
    for our_values, their_values in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert stats.ks_2samp(our_values, their_values).pvalue > 0.001

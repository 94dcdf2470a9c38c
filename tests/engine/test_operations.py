"""The table of traced operations: each gives the same bits per element and per column."""

import numpy as np
import pytest
from engine.support import assert_same_stream

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]
SHAPES = [(), (1,), (7,), (5, 4, 3), (130, 67)]
OFFSETS = np.array([0.5, -1, 2], np.float32)


def scale_in_place(x, y):
    x = x.astype(np.float32)
    x /= 255
    x += y
    return x


def edit_argument(x, y):
    x *= y
    return x, y


def edit_constants_after_use(x, y):
    weights, shape, results = np.zeros(1, np.float32), [-1], []
    for _ in range(2):
        weights += 1
        results += [x * weights, x.reshape(shape), fl.random.uniform(0, weights)]
        shape.append(1)
    return tuple(results)


TRACED = {
    "add": lambda x, y: (x + y, 1 + x, x + 0.1, x + np.float32(2)),
    "multiply": lambda x, y: (x * y, x * 3, x / 255, 1 / y, x / y),
    "integer": lambda x, y: (x // y, x % y, x // 3, x % 2.5),
    "compare": lambda x, y: (x < y, x == y, x >= 1, np.maximum(x, y), np.minimum(x, 0), abs(x)),
    "bits": lambda x, y: (x & y, x | 1, x ^ y, ~x, x << 1, x >> 2),
    "power": lambda x, y: (x**2, x**0.5, x**3, 2.0**x, np.power(x, 1.7)),
    "power of two values": lambda x, y: np.abs(x) ** np.abs(y),
    "transcendental": lambda x, y: (np.exp(x), np.log(x), np.log1p(y), np.sin(x), np.tanh(x), np.sqrt(x)),
    "arctan2": lambda x, y: (np.arctan2(x, y), np.hypot(x, 2)),
    "astype": lambda x, y: (x.astype(np.float32), x.astype(np.float16), x.astype(bool), x.astype(np.int64)),
    "astype that wraps": lambda x, y: (x * 100.0).astype(np.uint8),
    "where and clip": lambda x, y: (np.where(x > 0, x, y), np.clip(x, 0, 1), x.clip(max=y), np.round(x, 1)),
    "reshape": lambda x, y: (
        x.reshape(-1),
        x.reshape(1, -1, 1),
        np.expand_dims(x, -1),
        x.squeeze(),
        x.ravel(),
    ),
    "transpose": lambda x, y: (x.T, x.T.reshape(-1), x.T + y.T, np.flip(x)),
    "axes": lambda x, y: (x.transpose(2, 0, 1), np.moveaxis(x, -1, 0), x.swapaxes(0, 1), np.fliplr(x)),
    "index": lambda x, y: (x[0], x[::-1], x[..., -1], x[None], x[1:3], x[[0, 0]], x[..., [0]]),
    "index arrays apart": lambda x, y: x[[0, 1], :, 0],
    "index by value": lambda x, y: x[y.argmax() % len(x)],
    "stack": lambda x, y: (np.stack([x, y]), np.stack([x, y], axis=-1), np.concatenate([x[None], y[None]])),
    "pad": lambda x, y: (np.pad(x, 1), np.pad(x, (2, 0), mode="edge"), np.pad(x, 1, constant_values=1)),
    "sum": lambda x, y: (x.sum(), np.sum(x, axis=0), x.sum(-1, keepdims=True), x.sum(dtype=np.float32)),
    "moments": lambda x, y: (x.mean(), x.mean(axis=0), np.std(x), x.var(axis=-1), x.prod(), x - x.mean()),
    "extremes": lambda x, y: (x.max(), np.min(x, axis=0), x.any(), x.all(-1), x.argmax(), x.argmin(axis=0)),
    "broadcast": lambda x, y: (x * OFFSETS, x + y.max(), y.min() - OFFSETS),
    "shape": lambda x, y: {"n": x.shape[0], "x": x.reshape(x.shape[0], -1), "ones": np.ones(x.ndim)},
    "gaps": lambda x, y: (np.nan_to_num(x / y), np.nan_to_num(x, nan=1, posinf=2)),
    "buckets": lambda x, y: (np.digitize(x, [-1, 0, 2]), np.searchsorted(OFFSETS[1:], y, side="right")),
    "constructors": lambda x, y: (np.array([x, y * 2**30], np.float32), np.array([x, y]), np.float64(x)),
    "in place": scale_in_place,
    "argument in place": edit_argument,
    "random": lambda x, y: (
        x + fl.random.normal(size=x.shape),
        fl.random.integers(9),
        fl.random.uniform(0, 2),
    ),
}


def table(dtype, shape, rows=37):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 3, (2, rows, *shape))
    values[rng.random(values.shape) < 0.05] = -0.0
    return tuple(np.abs(values).astype(dtype) if dtype == "uint8" else values.astype(dtype))


@pytest.mark.parametrize("name", TRACED)
def test_an_operation_gives_the_same_bits_on_columns(name):
    vectorised = 0
    for dtype in DTYPES:
        for shape in SHAPES:
            dataset = fl.Dataset.from_tensor_slices(table(dtype, shape)).map(TRACED[name])
            assert_same_stream(dataset)
            vectorised += "vectorised" in dataset.explain()
    assert vectorised >= 7


@pytest.mark.parametrize("name", TRACED)
def test_an_operation_gives_the_same_bits_on_batches_and_on_varying_shapes(name):
    for dtype in ("uint8", "float32"):
        assert_same_stream(fl.Dataset.from_tensor_slices(table(dtype, (4, 3))).batch(8).map(TRACED[name]))
        assert_same_stream(fl.Dataset.from_tensor_slices(table(dtype, ())).batch(8).map(TRACED[name]))
        x, y = table(dtype, (9, 3))
        ragged = [[row[: 1 + index % 4] for index, row in enumerate(rows)] for rows in (x, y)]
        assert_same_stream(fl.Dataset.from_tensor_slices(tuple(ragged)).map(TRACED[name]))


def edit_through_view(x, y):
    view = x[1:]
    x += 1
    return view


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, y: x if x.sum() > 0 else y, "branches on a value"),
        (lambda x, y: x @ y, "Python number"),
        (lambda x, y: complex(x[0]), "Python number"),
        (lambda x, y: f"{x}", "text"),
        (lambda x, y: np.add(x, y, out=x), "out="),
        (lambda x, y: np.add(x, y, x), "out="),
        (lambda x, y: isinstance(x, np.ndarray), "isinstance"),
        (lambda x, y: type(x) is np.ndarray, "it "),
        (lambda x, y: x[::2].sum(), "strided"),
        (lambda x, y: [x, y], "returns a list"),
        (lambda x, y: np.sort(x), "np.sort"),
        (edit_through_view, "in place"),
    ],
)
def test_other_pure_functions_run_per_element_and_say_why(function, reason):
    dataset = fl.Dataset.from_tensor_slices(table("float32", (7,))).map(function)
    assert_same_stream(dataset)
    assert "per element: pure" in dataset.explain()
    assert reason in dataset.explain()


def test_python_numbers_keep_their_own_arithmetic():
    dataset = fl.Dataset.range(40).map(lambda x: 2**62).map(lambda big: big * 4)
    assert assert_same_stream(dataset) == [2**64] * 40
    dataset = fl.Dataset.range(40).map(lambda x: int(x) << 60).map(lambda big: big * 64)
    assert assert_same_stream(dataset)[-1] == 39 << 66


def test_leaves_of_one_element_never_share_memory():
    source = fl.Dataset.from_tensor_slices(np.zeros((64, 4))).map(lambda x: x + 1)
    for dataset in (source.map(lambda x: (x, x, x[::-1])), source.map(lambda x: (x, x, x[::-1])).batch(8)):
        for first, second, third in dataset:
            first += 1
            assert (second == 1).all() and (third == 1).all()


def test_a_constant_counts_as_it_was_when_it_was_used():
    dataset = fl.Dataset.from_tensor_slices(table("float32", (7,))).map(edit_constants_after_use)
    assert_same_stream(dataset)
    assert "vectorised" in dataset.explain()


def test_a_power_of_an_array_with_no_axes_keeps_its_bits():
    values = np.random.default_rng(0).random(999, np.float32)
    assert_same_stream(fl.Dataset.from_tensor_slices(values).map(lambda x: np.where(x > 0, x, 0) ** 1.7))

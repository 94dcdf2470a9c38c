"""The NumPy-to-torch table, against NumPy."""

import itertools
import warnings

import numpy as np
from device.support import assert_matches, raises, tensor

import feedline as fl
from feedline.compiler import operations
from feedline.compiler.numpy_table import TABLE, Call

DTYPES = [np.dtype(name) for name in "bool uint8 int8 uint16 int32 uint32 int64 uint64 f2 f4 f8".split()]  # noqa: SIM905
VALUES = np.array([0, 1, 2, 3, 7, 100, 255, -1, -2, -100, 0.5, -1.5, 2.5, 0.25])


def values(dtype, shift=0):
    if dtype.kind == "f":
        return np.roll(np.append(VALUES[:-1], np.nan), shift).astype(dtype)
    return np.roll(VALUES, shift).astype(np.int64).astype(dtype)


def test_every_ufunc_on_every_dtype(device):
    for name in TABLE:
        if not isinstance(ufunc := getattr(np, name, None), np.ufunc):
            continue
        others = [values(DTYPES[at], 3) for at in (1, 4, 9)] + [3, -2, 300, 0.5, True, np.float64(2)]
        lowered = 0
        for dtype, other in itertools.product(DTYPES, [None, *others][: 1 if ufunc.nin == 1 else None]):
            operands = [values(dtype), values(dtype, 5) if other is None else other][: ufunc.nin]
            for order in {1, -1 if ufunc.nin == 2 else 1}:
                try:
                    with np.errstate(all="ignore"):
                        wanted = ufunc(*operands[::order])
                except (TypeError, ValueError, OverflowError):
                    continue
                given = [tensor(each, device) if np.ndim(each) else each for each in operands[::order]]
                if (found := Call(name, ufunc, given, {}).run()) is not None:
                    lowered += 1
                    assert_matches(found, wanted, device, 0, 1e-5, f"{name} of {operands[::order]}")
        assert lowered, name


def test_every_traced_operation_has_an_entry(device):
    known = [each for each in vars(operations).values() if isinstance(each, operations.Operation)]
    known += [operation for operation, _ in operations.WITH_SETTINGS.values()]
    assert {operation.name for operation in known} <= TABLE.keys()


ROWS, WEIGHTS = [2, 0, -1], np.array([0.5, 1, 2, 4, 8], np.float32)


def in_place(x):
    x = x + 1
    x += x
    return x


FUNCTIONS = [
    lambda x: (x / 255, x * 2, x * 0.5, x**2, x * WEIGHTS, x > 2, x == 300),
    lambda x: (x.astype(np.float16), x.astype(bool), x.copy(), x.round(), np.round(x / 8, 1)),
    lambda x: (x.clip(1, 5), np.clip(x, None, 2.5), np.clip(x, x[0], None), np.where(x > 2, x, 0.5)),
    lambda x: (x.reshape(-1, 2), x.T, x.transpose(1, 0, 2), np.moveaxis(x, 0, -1), x.swapaxes(0, 2)),
    lambda x: (np.expand_dims(x, 1), x[:1].squeeze(), x.ravel(), np.flip(x), np.fliplr(x), np.flipud(x)),
    lambda x: (x[1], x[..., ::-1], x[None, 2:0:-1, ..., 3::-2], x[:, ROWS], x[-1, 2, 3], x[0:0:-1]),
    lambda x: (x[0, :, ROWS], x[x[0, 0, :2].astype(np.int64) % 3], x[x > 3]),
    lambda x: (np.pad(x, 1), np.pad(x, ((0, 5), (1, 0), (2, 2)), "reflect"), np.pad(x, 2, constant_values=3)),
    lambda x: (np.stack([x, x * 0.5], -1), np.concatenate([x[0, 0], WEIGHTS])),
    lambda x: (x.sum(), x.sum((0, 2), keepdims=True), x.sum(1, dtype=np.float32), x[0, :2].prod(0)),
    lambda x: (x.mean(), x.mean(-1), x.std(0), x.var(ddof=1), x.min(), x.max(1), x.any(0), x.all()),
    lambda x: (x.argmax(), x.argmin(1), x.argmax(axis=2, keepdims=True), np.cbrt(x)),
    lambda x: (x * fl.random.uniform(), x + fl.random.integers(9, size=5), np.float32(2)),
    lambda x: (np.nan_to_num(x), np.nan_to_num(x / x[0], nan=3, posinf=9), np.searchsorted(WEIGHTS, x)),
    lambda x: (np.digitize(x / x[0], WEIGHTS), np.digitize(x, [1, 4], True), np.digitize(x, [4, 1])),
    in_place,
]


def test_traced_functions_give_numpys_values_and_dtypes(device):
    for dtype, (number, function) in itertools.product(DTYPES[1:], enumerate(FUNCTIONS)):
        data = np.random.default_rng(0).integers(0, 9, (2, 3, 4, 5)).astype(dtype)
        source = fl.Dataset.from_tensor_slices(data).with_options(fl.Options(seed=0))
        lowered = source.to_device(device).map(function)
        with warnings.catch_warnings(action="ignore"):
            wanted = list(source.map(function).with_options(fl.Options(debug=True)))
            assert_matches(list(lowered), wanted, device, 0, 1e-5, f"function {number} on {dtype}")
        assert "lowered to torch" in lowered.explain(), (number, dtype)


def test_an_index_out_of_range_is_an_index_error(device):
    rows = fl.Dataset.from_tensor_slices((np.ones((3, 4)), [0, 4, -4])).to_device(device)
    picked = iter(rows.map(lambda row, at: row[at]))
    assert next(picked) == 1
    with raises(IndexError, "out of bounds"):
        next(picked)
    assert next(picked) == 1

import unittest

import numpy as np
import torch

raises = unittest.TestCase().assertRaisesRegex


def noise(shape, dtype=np.uint8, seed=0):
    """The hardest picture to agree on. Floats run from 0 to 1."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, 2 if dtype is bool else np.iinfo(dtype).max, shape).astype(dtype)


def tensor(value, device):
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return torch.from_numpy(np.array(value)).to(device)
    return [tensor(item, device) for item in value]


def assert_matches(found, wanted, device, levels=1, tolerance=1e-4, what=""):
    """Tensors on the device against arrays: one dtype and shape, and within so many grey levels."""
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = list(found.values()), list(wanted.values())
    if isinstance(wanted, bytes | str):
        assert found == wanted
    elif isinstance(wanted, tuple | list) or wanted.dtype == object:
        for pair in zip(found, wanted, strict=True):
            assert_matches(*pair, device, levels, tolerance, what)
    else:
        assert torch.is_tensor(found) and found.device.type == device, (what, type(found))
        found = found.cpu().numpy()
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (what, found.dtype, found.shape)
        if wanted.dtype.kind == "f":
            tolerance = max(tolerance, 4 * np.finfo(wanted.dtype).eps)
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=what)
        elif wanted.dtype == np.uint8 and levels:
            np.testing.assert_allclose(found.astype(int), wanted.astype(int), 0, levels, err_msg=what)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=what)

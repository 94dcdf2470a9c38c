"""Counter-based randomness. A draw is a hash of what it is for, so nothing depends on who computes it."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

# SplitMix64's increment and the constants of its output function (Steele, Lea and Flood, 2014).
# They are arrays, since NumPy would convert a scalar in every call.
_word = functools.partial(np.array, dtype=np.uint64)
_STEP = _word(0x9E3779B97F4A7C15)
_FIRST, _SECOND = _word(0xBF58476D1CE4E5B9), _word(0x94D049BB133111EB)
_SHIFTS = _word(30), _word(27), _word(31)
_SPARE_BITS = _word(11)


def derive(*parts: int | str) -> int:
    """A 64-bit seed from integers and names, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def mix(seed: int | Keys, counters: NDArray[Any]) -> Keys:
    """The values at `counters` in the random sequence that `seed` names. The two broadcast."""
    state: Keys = counters.astype(np.uint64, copy=False) * _STEP + seed
    state ^= state >> _SHIFTS[0]
    state *= _FIRST
    state ^= state >> _SHIFTS[1]
    state *= _SECOND
    state ^= state >> _SHIFTS[2]
    return state


def spread(keys: Keys, count: int) -> Keys:
    """`count` independent 64-bit values for each key, along a new last axis."""
    return mix(keys[..., None], np.arange(1, count + 1, dtype=np.uint64))


def unit(bits: Keys) -> NDArray[np.float64]:
    """Random bits as floats in [0, 1)."""
    whole: NDArray[np.int64] = (bits >> _SPARE_BITS).view(np.int64)
    return whole * np.float64(2.0**-53)


def uniform(keys: Keys, count: int) -> NDArray[np.float64]:
    """`count` contiguous rows of draws in [0, 1), with a column per key."""
    return unit(mix(keys, np.arange(1, count + 1, dtype=np.uint64)[:, None]))

"""What a function may call and still be proved pure."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import operator
import os
import re
import types
import zlib
from typing import Any

import numpy as np

_BUILTINS = """abs all any bin bool bytearray bytes chr complex dict divmod enumerate filter float format
frozenset hex int isinstance len list map max min oct ord pow range repr reversed round set slice sorted str
sum tuple type zip"""

_NUMPY = """all allclose amax amin angle any append arange argmax argmin argpartition argsort argwhere around
array array_equal array_split asarray ascontiguousarray atleast_1d atleast_2d atleast_3d average bartlett
bincount blackman broadcast_arrays broadcast_to clip column_stack concatenate convolve copy correlate
count_nonzero cross cumprod cumsum delete diag diff digitize dot dstack dtype einsum empty empty_like
expand_dims eye finfo flatnonzero flip fliplr flipud frombuffer full full_like hamming hanning histogram
hsplit hstack identity iinfo imag inner insert interp isclose isin kron linspace logspace max mean median
meshgrid min moveaxis nan_to_num nanmax nanmean nanmedian nanmin nanstd nansum nanvar ndarray ndim nonzero
ones ones_like outer packbits pad partition percentile permute_dims polyval prod ptp quantile ravel real
repeat reshape resize roll rot90 round searchsorted select shape sinc size sort split squeeze stack std sum
swapaxes take take_along_axis tensordot tile trace transpose tril triu unique unpackbits var vsplit vstack
where zeros zeros_like"""
_NUMPY_FFT = "fft fft2 fftfreq fftshift ifft ifft2 ifftshift irfft rfft rfftfreq"
# Besides ufuncs, those whose result is always a new array.
_NUMPY_COPYING = "clip concatenate convolve digitize dot interp isin searchsorted stack take tensordot where"

_OPERATOR = """abs add and_ concat contains eq floordiv ge getitem gt index inv invert le lshift lt matmul mod
mul ne neg not_ or_ pos pow rshift sub truediv truth xor"""

_READING_METHODS = frozenset(
    """T all any argmax argmin argsort astype bit_count bit_length capitalize casefold center clip conj copy
    count cumprod cumsum decode dot dtype encode end endswith eps find findall finditer flatten format
    from_bytes fromhex fullmatch get group groupdict groups hex imag index is_integer isalnum isalpha isascii
    isdecimal isdigit islower isnumeric isspace isupper item items itemsize join keys kind ljust lower lstrip
    match max mean min nbytes ndim nonzero prod ravel real removeprefix removesuffix repeat replace reshape
    rfind rindex rjust round rpartition rsplit rstrip search searchsorted shape size span split splitlines
    squeeze start startswith std strip sub sum swapaxes swapcase take title to_bytes tobytes tolist trace
    translate transpose upper values var view zfill _asdict _replace""".split()  # noqa: SIM905
)
WRITING_METHODS = frozenset(
    """add append appendleft clear discard extend fill insert partition pop popitem popleft put remove reverse
    setdefault sort update""".split()  # noqa: SIM905
)
# For functions that return a dataset. What is passed to these is examined like any other value.
DATASET_METHODS = frozenset(
    """batch concatenate counter enumerate filter flat_map from_tensor_slices from_tensors ignore_errors
    interleave map padded_batch prefetch ragged_batch range rebatch repeat scan shuffle skip take take_while
    unbatch unique window zip""".split()  # noqa: SIM905
)
# Methods whose result is another object, of immutable parts if the container's were.
SAFE_LOOKUPS = frozenset(
    {"copy", "count", "get", "index", "items", "keys", "values", "shape", "ndim", "dtype"}
)
# Where `out` stands among the positional arguments of array methods.
OUT_OF_METHOD = dict.fromkeys(("all", "any", "argmax", "argmin", "dot", "max", "min", "round"), 1)
OUT_OF_METHOD |= dict.fromkeys(("clip", "cumprod", "cumsum", "mean", "prod", "std", "sum", "take", "var"), 2)
OUT_OF_METHOD |= {"conj": 0, "trace": 4}

_PLAIN_TYPES = (np.ndarray, np.generic, str, bytes, bytearray, int, float, list, tuple, dict, set, re.Pattern)
_OF_PLAIN_TYPES = frozenset(name for kind in _PLAIN_TYPES for name in dir(kind))

# They would see a stand-in's type, or its text, in place of the value's.
ENDS_TRACING = (isinstance, type)


def is_allowed_attribute(name: str, called: bool) -> bool:
    """On a value that is known only to be plain data."""
    if name in _READING_METHODS or name in WRITING_METHODS:
        return True
    # What no plain type has can only be a named tuple's field.
    return not called and not name.startswith("_") and name not in _OF_PLAIN_TYPES


def is_listed(value: Any) -> bool:
    if isinstance(value, np.ufunc):
        return getattr(np, value.__name__, None) is value  # frompyfunc makes ufuncs of any function
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return id(value) in _listed() or issubclass(value, np.generic | Exception)
    if isinstance(value, types.MethodDescriptorType):
        return value.__objclass__ in _PLAIN_TYPES and value.__name__ in _READING_METHODS
    return id(value) in _listed() or isinstance(value, operator.itemgetter)


def position_of_out(function: Any) -> int | None:
    """Which positional argument the function would write into."""
    if isinstance(function, np.ufunc):
        return function.nin
    if function is np.nan_to_num:
        return 1  # copy=False makes it write into its argument
    return _numpy_out(function) if getattr(function, "__module__", "") in ("numpy", "numpy.fft") else None


def makes_new_array(function: Any) -> bool:
    """Unless it is given `out`."""
    listed = (getattr(np, name) for name in _NUMPY_COPYING.split())
    return isinstance(function, np.ufunc) or any(function is other for other in listed)


@functools.cache
def _numpy_out(function: Any) -> int | None:
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        return 2 if function.__name__ in ("concatenate", "dot") else None
    return names.index("out") if "out" in names else None


@functools.cache
def _listed() -> dict[int, Any]:
    import json
    import struct
    import unicodedata

    listed = [getattr(builtins, name) for name in _BUILTINS.split()]
    listed += [getattr(np, name) for name in _NUMPY.split()]
    listed += [getattr(np.fft, name) for name in _NUMPY_FFT.split()]
    listed += [getattr(operator, name) for name in _OPERATOR.split()]
    listed += [value for name, value in vars(math).items() if callable(value) and name[0] != "_"]
    listed += [
        np.linalg.inv,
        np.linalg.norm,
        np.lib.stride_tricks.sliding_window_view,
        functools.partial,
        functools.reduce,
        operator.itemgetter,
        unicodedata.normalize,
    ]
    listed += [re.compile, re.findall, re.fullmatch, re.match, re.search, re.split, re.sub]
    listed += [os.path.basename, os.path.dirname, os.path.join, os.path.splitext, os.fsdecode, os.fspath]
    listed += [json.loads, struct.unpack, struct.unpack_from, zlib.adler32, zlib.crc32, zlib.decompress]
    return {id(value): value for value in listed}

"""Checks on the arguments of image functions. Those that return a value return it in its plainest form."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from typing import Any

import numpy as np

from feedline.core.columns import Array
from feedline.core.primitive import Traced

Size = int | tuple[int, int]
Range = float | tuple[float, float]

# Above the 200 megapixels of the largest phone cameras.
MOST_PIXELS = 2**28

# What functions that interpolate take, those that scale values, and those that only move them.
COMPUTED: tuple[np.dtype[Any], ...] = np.dtype(np.uint8), np.dtype(np.float32)
SCALED = *COMPUTED, np.dtype(np.uint16)
MOVED = *SCALED, np.dtype(np.float16)


def array(value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        hint = "decode it first" if isinstance(value, bytes) else "convert it with np.asarray"
        raise TypeError(
            f"an image or mask must be a NumPy array or a torch tensor, not {type(value).__name__}; {hint}"
        )
    if value.dtype.hasobject or not value.ndim:
        raise TypeError(f"an image or mask must be an array of numbers with rows and columns, not {value!r}")
    return np.asarray(value)


def image(shape: tuple[int, ...], dtype: np.dtype[Any], dtypes: tuple[np.dtype[Any], ...] = COMPUTED) -> None:
    if len(shape) != 3 or shape[-1] not in (1, 3, 4):
        hint = ""
        if len(shape) == 2:
            hint = "; give a grey image its channel axis with image[..., None]"
        elif len(shape) == 3 and shape[-3] in (1, 3, 4):
            hint = "; if its channels come first, use np.moveaxis(image, -3, -1)"
        raise ValueError(f"an image must be HWC or NHWC with 1, 3 or 4 channels, not of shape {shape}{hint}")
    if dtype not in dtypes:
        raise TypeError(
            f"an image must be {' or '.join(map(str, dtypes))}, not {dtype}; convert it with astype"
        )


def mask(shape: tuple[int, ...], dtype: np.dtype[Any], image_shape: tuple[int, ...]) -> None:
    pixels = image_shape[:-1]
    if shape[: len(pixels)] != pixels or len(shape) > len(image_shape) or shape[len(pixels) :] == (0,):
        raise ValueError(
            f"the mask of an image of shape {image_shape} must have shape {pixels}, "
            f"with or without a channel axis, not {shape}"
        )
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"a mask must hold integers, booleans or floats, not {dtype}")


def real(name: str, value: Any) -> float:
    """A number that may be NaN or infinite."""
    is_scalar_array = isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "iuf"
    # A traced value ends its trace in float(), and comes back as a number.
    if not (type(value) in (float, int) or isinstance(value, numbers.Real | Traced) or is_scalar_array):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def number(name: str, value: Any) -> float:
    result = real(name, value)
    if not math.isfinite(result):
        raise ValueError(f"{name} must be finite, not {result}")
    return result


def probability(p: Any) -> float:
    result = number("p", p)
    if not 0 <= result <= 1:
        raise ValueError(f"p must be between 0 and 1, not {result}")
    return result


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def pair(name: str, value: Any, meaning: str) -> tuple[Any, Any]:
    """Two values, where one stands for both."""
    if not is_sequence(value):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one number or {meaning}, not {value!r}")
    return value[0], value[1]


def window(size: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, pair("size", size, "(height, width)"))
    except TypeError:
        raise TypeError(f"size must be an integer or (height, width), not {size!r}") from None
    if height < 1 or width < 1:
        raise ValueError(f"size must be at least 1, not {size!r}")
    return height, width


def pixels(height: int, width: int, error: type[ValueError] = ValueError) -> None:
    if height * width > MOST_PIXELS:
        raise error(f"an image of {height}×{width} is over the limit of {MOST_PIXELS:,} pixels")


def result_size(size: Any) -> tuple[int, int]:
    height, width = window(size)
    pixels(height, width)
    return height, width


def interval(name: str, value: Any, centre: float = 0) -> tuple[float, float]:
    """`(low, high)`, where one number is the distance of both from `centre`."""
    low, high = (number(name, end) for end in pair(name, value, "(low, high)"))
    if not is_sequence(value):
        low, high = centre - low, centre + high
    if low > high:
        raise ValueError(
            f"{name} must be a number that is not negative, or (low, high) in order, not {value!r}"
        )
    return low, high


def bounds(name: str, value: Any, above: float, most: float = math.inf) -> tuple[float, float]:
    """`(low, high)`, both given."""
    if not is_sequence(value) or len(value) != 2:
        raise TypeError(f"{name} must be (low, high), not {value!r}")
    low, high = number(name, value[0]), number(name, value[1])
    if not above < low <= high <= most:
        limit = f" and at most {most}" if most < math.inf else ""
        raise ValueError(f"{name} must be (low, high) in order, above {above}{limit}, not {value!r}")
    return low, high


def by_channel(name: str, value: Any) -> tuple[float, ...]:
    """One number for all channels, or one for each."""
    return tuple(number(name, part) for part in (np.ravel(value) if is_sequence(value) else [value]))


def for_channels(name: str, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise ValueError(f"{name} has {len(values)} values, but the image has {channels} channels")
    return values * (channels // len(values))


def pixel(name: str, values: tuple[float, ...], channels: int, dtype: np.dtype[Any]) -> Array:
    for value in values:
        _check_fits(name, value, dtype)
    return np.array(for_channels(name, values, channels), dtype)


def label(mask_fill: Any) -> float | None:
    if isinstance(mask_fill, int | np.integer):
        return operator.index(mask_fill)  # A float would round a 64-bit label.
    return None if mask_fill is None else real("mask_fill", mask_fill)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def fill(value: Any, fill_value: Any, choices: tuple[str, ...]) -> None:
    if choice("fill", value, choices) != "constant" and fill_value is not None:
        raise ValueError(f'fill_value needs fill="constant", not {value!r}')


def storable(name: str, value: float, dtype: np.dtype[Any]) -> Array:
    """`value` as an array of no axes, if `dtype` can hold it."""
    _check_fits(name, value, dtype)
    return np.array(value, dtype)


@functools.lru_cache(maxsize=256)
def _check_fits(name: str, value: float, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "f":
        fits = not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= value <= high and value == int(value)
    if not fits:
        raise ValueError(f"{name}={value!r} does not fit in {dtype}")

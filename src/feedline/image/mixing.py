"""mixup and CutMix. Each image of a batch is mixed with the one before it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.arguments import optional_number
from feedline.core.columns import Array, Column, Dense, Objects, column_of
from feedline.core.draws import Draws
from feedline.core.ownership import is_tensor
from feedline.core.primitive import Primitive
from feedline.core.tensors import numpy_dtype, on_host
from feedline.image import checks
from feedline.image.rows import dense_arrays
from feedline.kernels.backends import beside, contiguous, empty_like, kernels

# Takes the images, their output, the share that each is to keep, and a generator. Gives the true shares.
_Mix = Callable[[Array, Array, Array, "np.random.Generator"], Array]


def mixup(
    images: Any,
    labels: Any,
    *,
    num_classes: int | None = None,
    alpha: float = 1.0,
    p: float = 1.0,
    seed: int | None = None,
) -> Any:
    """Blends each image of a batch, with probability `p`, with another by a share from Beta(alpha, alpha).

    `labels` are class numbers under `num_classes`, or soft already. Returns images and float32 soft labels.
    """
    return _call(_MIXUP, images, labels, num_classes, alpha, p, seed)


def cutmix(
    images: Any,
    labels: Any,
    *,
    num_classes: int | None = None,
    alpha: float = 1.0,
    p: float = 1.0,
    seed: int | None = None,
) -> Any:
    """Like `mixup`, but pastes a box of the other image. The labels are weighed by its area."""
    return _call(_CUTMIX, images, labels, num_classes, alpha, p, seed)


def _call(primitive: Primitive, images: Any, labels: Any, classes: Any, alpha: Any, p: Any, seed: Any) -> Any:
    if checks.number("alpha", alpha) <= 0:
        raise ValueError(f"alpha must be positive, not {alpha}")
    classes = optional_number("num_classes", classes, 1)
    return primitive(images, labels, classes=classes, alpha=float(alpha), p=checks.probability(p), seed=seed)


def _run(
    mix: _Mix, images: Column, labels: Column, classes: int | None, alpha: float, p: float, draws: Draws
) -> tuple[Column, Column]:
    mixed, soft_labels = [], []
    is_dense = isinstance(images, Dense) and isinstance(labels, Dense)
    arrays = dense_arrays([images]) if is_dense else []
    outs = empty_like(arrays[0]) if arrays else None
    for row, (batch, given, key) in enumerate(zip(images.rows(), labels.rows(), draws.per_element())):
        if (batch if is_tensor(batch) else checks.array(batch)).ndim != 4:
            raise ValueError(f"images are mixed after `batch`, as NHWC, not in shape {batch.shape}")
        checks.image(
            tuple(batch.shape[1:]), numpy_dtype(batch), checks.COMPUTED if mix is _blend else checks.MOVED
        )
        soft, generator = _soft(np.asarray(on_host(given)), len(batch), classes), np.random.default_rng(key)
        shares = np.where(generator.random(len(batch)) < p, generator.beta(alpha, alpha, len(batch)), 1)
        out = empty_like(batch) if outs is None else outs[row]
        if 0 not in batch.shape:
            shares = mix(contiguous(batch), out, shares, generator)
        weights = shares.astype(np.float32)[:, None]
        mixed.append(out)
        soft_labels.append(beside(batch, weights * soft + (1 - weights) * np.roll(soft, 1, axis=0)))
    gather = column_of if is_dense else Objects
    return gather(mixed) if outs is None else Dense(outs), gather(soft_labels)


def _soft(labels: Array, count: int, classes: int | None) -> Array:
    if labels.dtype.kind not in "biuf" or labels.ndim not in (1, 2) or len(labels) != count:
        raise ValueError(
            f"{count} images need labels of shape ({count},) or ({count}, classes), "
            f"not {labels.dtype} of shape {labels.shape}"
        )
    # Keras' datasets hold class numbers as a column. One of only 0 and 1 may be a binary label instead.
    is_column = labels.shape[1:] == (1,) and labels.dtype.kind != "f"
    if labels.ndim == 2 and not (is_column and ((classes or 1) > 1 or labels.max(initial=0) > 1)):
        if classes not in (None, labels.shape[1]):
            raise ValueError(f"num_classes is {classes}, but the labels have {labels.shape[1]} columns")
        return labels.astype(np.float32)
    if labels.dtype.kind == "f":
        raise TypeError(f"class numbers must be integers, not {labels.dtype}")
    if classes is None:
        raise ValueError("labels that are class numbers need num_classes=")
    numbers = labels.reshape(-1).astype(np.int64)
    wrong = numbers[(numbers < 0) | (numbers >= classes)]
    if len(wrong):
        raise ValueError(f"a label is {wrong[0]}, but num_classes={classes} allows 0 to {classes - 1}")
    soft = np.zeros((count, classes), np.float32)
    soft[np.arange(count), numbers] = 1
    return soft


def _blend(images: Array, out: Array, shares: Array, generator: np.random.Generator) -> Array:
    patches = kernels("patches", images)
    patches.blend_with_previous(images, out, shares.astype(np.float32))
    return shares


def _paste(images: Array, out: Array, shares: Array, generator: np.random.Generator) -> Array:
    patches = kernels("patches", images)
    size = np.array(images.shape[1:3])
    centres = generator.integers(0, size, (len(images), 2))
    halves = (0.5 * np.sqrt(1 - shares)[:, None] * size).astype(np.int64)
    corners = np.maximum(centres - halves, 0)
    sizes = np.minimum(centres + halves, size) - corners
    out[...] = images
    patches.paste_previous(images, out, np.concatenate([corners, sizes], axis=1))
    return np.asarray(1 - sizes.prod(axis=1) / size.prod())


_MIXUP = Primitive("mixup", functools.partial(_run, _blend), random=True, takes_tensors=True)
_CUTMIX = Primitive("cutmix", functools.partial(_run, _paste), random=True, takes_tensors=True)

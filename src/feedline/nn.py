"""Augmentation as a layer at the head of a torch model. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core import keys as hashing
from feedline.core.draws import Draws, Seed
from feedline.core.frameworks import require
from feedline.core.function import name_of
from feedline.core.primitive import Scope, current_scope

torch = require("torch", "feedline.nn")


class Augment(torch.nn.Module):  # type: ignore[misc, name-defined]
    """Calls `function` on its inputs in training mode, and hands them back untouched in eval mode.

    The draws come from torch's CPU generator, so `torch.manual_seed` repeats them. With `channels_first`, the
    first input and the first result are NCHW, while the function sees NHWC.
    """

    def __init__(self, function: Callable[..., Any], *, channels_first: bool = False) -> None:
        super().__init__()
        if not callable(function):
            raise TypeError(f"Augment needs a function of a batch of images, not {type(function).__name__}")
        self.function, self.channels_first = function, channels_first

    def forward(self, images: Any, *others: Any) -> Any:
        if not self.training:
            return (images, *others) if others else images
        return self._augment(images, *others)

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # a compiled graph would freeze the draws
    def _augment(self, images: Any, *others: Any) -> Any:
        token = current_scope.set(_Step())
        try:
            result = self.function(images.movedim(-3, -1) if self.channels_first else images, *others)
        finally:
            current_scope.reset(token)
        if not self.channels_first:
            return result
        return (result[0].movedim(-1, -3), *result[1:]) if type(result) is tuple else result.movedim(-1, -3)

    def extra_repr(self) -> str:
        return name_of(self.function) + ", channels_first=True" * self.channels_first


class _Step(Scope):
    """The draws of one call."""

    def __init__(self) -> None:
        distributed = torch.distributed
        # Ranks are often seeded alike, so that their weights start alike.
        rank = distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0
        value = hashing.derive(int(torch.randint(1 << 62, (), device="cpu")), rank)
        self._seed, self._calls = Seed(value, epoch=value), 0

    def draws(self, function: str, own_seed: int | None) -> Draws:
        self._calls += 1
        return Draws(self._seed.for_call(function, self._calls, own_seed), np.zeros(1, np.uint64))

"""Random generators that users' code holds. A copy of one in another process would repeat its numbers."""

from __future__ import annotations

import gc
import random
import sys
import types
from typing import Any

import numpy as np

from feedline.core.draws import fresh_seed
from feedline.core.modules import is_user_module


def generator_types() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    own = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
    return own if torch is None else (*own, torch.Generator)


def reseed_global_generators() -> None:
    random.seed(fresh_seed())
    np.random.seed(fresh_seed() >> 32)
    if (torch := sys.modules.get("torch")) is not None:
        torch.manual_seed(fresh_seed())
    if (opencv := sys.modules.get("cv2")) is not None:
        opencv.setRNGSeed(fresh_seed() >> 33)


def reseed_generators_in(root: Any) -> None:
    """Gives fresh entropy to every generator that `root` reaches, without entering libraries' code."""
    generators = generator_types()
    seen, waiting = {id(root)}, [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, generators):
            _reseed(value)
            continue
        if isinstance(value, type | types.ModuleType | types.FunctionType):
            if not _is_users(value):
                continue
            if isinstance(value, types.FunctionType):
                named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
                inside = [*named, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
            else:
                inside = [item for name, item in vars(value).items() if name != "__builtins__"]
                inside += getattr(value, "__bases__", ())
        else:
            inside = gc.get_referents(value)
        for item in inside:
            if type(item) not in (str, int, float, bytes) and id(item) not in seen:
                seen.add(id(item))
                waiting.append(item)


def _names_in(code: types.CodeType) -> list[str]:
    nested = [
        name for const in code.co_consts if isinstance(const, types.CodeType) for name in _names_in(const)
    ]
    return [*code.co_names, *nested]


def _is_users(value: Any) -> bool:
    return is_user_module(value.__name__ if isinstance(value, types.ModuleType) else value.__module__)


def _reseed(generator: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        # Unlike `.state`, this holds the seed sequence that `spawn` draws from.
        generator.__setstate__(type(generator)().__getstate__())  # type: ignore[attr-defined]
    else:
        generator.seed()

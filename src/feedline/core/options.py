"""Settings that apply to a whole pipeline."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from feedline.core.arguments import whole_number

AUTOTUNE = -1
_LEAST = {"seed": None, "cpu_budget": 1, "memory_budget": 1}


@dataclass
class Options:
    """Pass to `Dataset.with_options`. A field left as None keeps its earlier value or its default.

    seed: seeds every operator that has no `seed=` of its own.
    cpu_budget: cores to use. Default: those this process may use, divided among the ranks on this host.
    memory_budget: bytes for read-ahead and in-memory caches. Default: a quarter of what is available.
    deterministic: False lets parallel maps and interleaves deliver results as they finish.
    debug: run on the calling thread, one element at a time, with no rewrites. The stream is the same.
    """

    seed: int | None = None
    cpu_budget: int | None = None
    memory_budget: int | None = None
    deterministic: bool | None = None
    debug: bool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        # tf.data's users set fields one by one. A dataset keeps its own copy.
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"Options has no {name}; it has {', '.join(self.__dataclass_fields__)}")
        if name in _LEAST and value is not None:
            value = whole_number(name, value, _LEAST[name])
        super().__setattr__(name, value)

    def merge(self, later: Options) -> Options:
        changes = {name: value for name, value in vars(later).items() if value is not None}
        return dataclasses.replace(self, **changes) if changes else self

"""What runs in a worker process. It keeps only caches, so any call can be made again on another worker."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import socket
import sys
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from feedline.core import buffers
from feedline.runtime.pickling import Pickled, dump

_MOST_BORROWED_BYTES = 128 << 20
_MOST_IDLE_BYTES = 96 << 20  # it works on one chunk at a time
_borrowed: dict[int, int] = {}


class Answer(NamedTuple):
    value: Any
    error: Pickled | None
    seconds: float


class Worker:
    def versions(self) -> tuple[str, dict[str, str]]:
        """Its first call, which has to stay as it is in all releases."""
        buffers.start_reuse(_MOST_IDLE_BYTES)
        return socket.gethostname(), versions()

    def call(self, directory: str, function: Callable[..., Any], *args: Any) -> Answer:
        start = time.perf_counter()
        # Relative paths then mean what they do on the trainer.
        with contextlib.suppress(OSError):
            os.chdir(directory)
        try:
            return Answer(function(*args), None, time.perf_counter() - start)
        except Exception as error:
            return Answer(None, for_ray(dump(error, from_worker=True)), 0.0)


def versions() -> dict[str, str]:
    """What has to be the same on all machines."""
    return {"Feedline": importlib.metadata.version("feedline"), "Python": "{}.{}".format(*sys.version_info)}


def for_ray(pickled: Pickled) -> Pickled:
    """Ray moves arrays without pickling them again. Unlike the buffers, a payload is used up by `load`."""
    payload = np.frombuffer(pickled.payload, np.uint8) if pickled.has_long_payload else pickled.payload
    return Pickled(payload, [np.frombuffer(buffer, np.uint8) for buffer in pickled.buffers])


def from_ray(pickled: Pickled) -> Pickled:
    """Ray's arrays are read-only, and take up its store for as long as anything refers to them."""
    return Pickled(pickled.payload, [buffers.copy(buffer) for buffer in pickled.buffers])


def borrowed_from_ray(pickled: Pickled) -> Pickled:
    """For results, which are soon used up. They stay in the store while that takes little of it."""
    size = sum(buffer.nbytes for buffer in pickled.buffers)
    if size + sum(_borrowed.copy().values()) > _MOST_BORROWED_BYTES:
        return from_ray(pickled)
    for buffer in pickled.buffers:
        _borrowed[id(buffer)] = buffer.nbytes
        weakref.finalize(buffer, _borrowed.pop, id(buffer)).atexit = False
    return pickled


class Recent[Value]:
    """The values that were used last. It is for one thread."""

    def __init__(self, most: int, discard: Callable[[Value], None] = lambda value: None) -> None:
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._most, self._discard = most, discard

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def take(self, key: Hashable) -> Value | None:
        return self._values.pop(key, None)

    def put(self, key: Hashable, value: Value) -> Value:
        self._values[key] = value
        self._values.move_to_end(key)
        if len(self._values) > self._most:
            self._discard(self._values.popitem(last=False)[1])
        return value

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        return self.put(key, self._values[key] if key in self._values else make())

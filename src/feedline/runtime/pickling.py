"""Pickling for workers in other processes.

The user's own modules go by value, so that a worker sees them as they are now and need not be able to import
them. A class that was sent comes back as itself, and an error keeps its type and the text of its traceback.
"""

from __future__ import annotations

import contextlib
import functools
import io
import mmap
import operator
import os
import pickle
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, ForwardRef, NamedTuple

import cloudpickle
import numpy as np

from feedline.compiler.bytecode import facts_of
from feedline.core import buffers
from feedline.core.modules import LAZY_IMPORT, annotations_as_text, imported, is_user_module
from feedline.core.random_state import reseed_generators_in

_SMALLEST_BUFFER = 1 << 14
_LONG_PAYLOAD = 1 << 16
_SAMPLED_VALUES = 64
_registering = threading.Lock()
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class NotPortable(TypeError):
    """A function, an element or a result cannot go to another process."""


class Pickled(NamedTuple):
    payload: Any
    buffers: Sequence[Any]  # the memory of large arrays, which is not copied into the payload

    @property
    def has_long_payload(self) -> bool:
        """As a batch of encoded images has. It should travel as an array does, with fewer copies."""
        return len(self.payload) >= _LONG_PAYLOAD


def dump(
    value: Any, *, from_worker: bool = False, same_host: bool = False, apart: Sequence[Any] = ()
) -> Pickled:
    """The values in `apart` are left out, and have to be given to `load`."""
    pickler = _Pickler(from_worker, same_host)
    if apart:
        numbers = {id(item): number for number, item in enumerate(apart)}
        pickler = type("_Apart", (_Pickler,), {"persistent_id": lambda _, item: numbers.get(id(item))})(
            from_worker, same_host
        )
    try:
        with pickler.cleanup:
            # The list of classes is filled while the value is pickled.
            pickler.dump((value, pickler.classes))
    except Exception as error:
        raise NotPortable(f"{type(error).__name__}: {error}") from error
    return Pickled(pickler.file.getvalue(), pickler.buffers)


def load(pickled: Pickled, apart: Sequence[Any] = ()) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return apart[number]

    buffers.expect_objects(len(pickled.payload))
    try:
        if apart:
            value, classes = Unpickler(io.BytesIO(pickled.payload), buffers=pickled.buffers).load()
        else:
            value, classes = pickle.loads(pickled.payload, buffers=pickled.buffers)
    except Exception as error:
        raise NotPortable(f"{type(error).__name__}: {error}") from error
    _received_classes.update(classes)
    # Each copy of a class brings the generators that its methods use, as they were in the trainer.
    if copies := [kind for kind, number in classes if _sent_classes.get(number) is not kind]:
        reseed_generators_in(copies)
    return value


class ClassMembers:
    """A class that is sent again is updated in place, so in a worker each set of functions keeps its own."""

    def __init__(self) -> None:
        self._current: str | None = None
        self._others: dict[str, dict[type, dict[str, Any]]] = {}  # by the functions' digest

    def turn_to(self, digest: str) -> None:
        if digest == self._current:
            return
        if self._current is not None:
            self._others[self._current] = {kind: dict(vars(kind)) for kind in list(_received_classes)}
        self._current = digest
        for kind, members in self._others.pop(digest, {}).items():
            for name in vars(kind).keys() - members.keys():
                delattr(kind, name)
            for name, member in members.items():
                if name not in vars(kind) or vars(kind)[name] is not member:
                    setattr(kind, name, member)

    def forget(self, digest: str) -> None:
        self._others.pop(digest, None)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, from_worker: bool, same_host: bool) -> None:
        self.file = io.BytesIO()
        self.buffers: list[memoryview] = []
        self.classes: list[tuple[type, int]] = []
        self.from_worker, self.same_host = from_worker, same_host
        self.cleanup = contextlib.ExitStack()
        self.registered = False
        outside = self.buffers

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _SMALLEST_BUFFER:
                outside.append(raw)
            return raw.nbytes < _SMALLEST_BUFFER

        super().__init__(self.file, protocol=5, buffer_callback=stays_inside)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return (self.same_host and _mapped(value)) or NotImplemented
        if isinstance(value, BaseException):
            return _reduce_error(value)
        if type(value) is ForwardRef:  # it holds all the variables of its module
            return ForwardRef, (value.__forward_arg__,)
        if type(value) is LAZY_IMPORT:
            found = imported(value)
            return (_NotInstalled, (repr(value),)) if found is value else (operator.getitem, ((found,), 0))
        if self.from_worker:
            if isinstance(value, type) and value in _received_classes:
                return _sent_class, (_received_classes[value],)
        elif isinstance(value, type | types.FunctionType | types.ModuleType) and is_user_module(
            _module_of(value)
        ):
            if not self.registered:
                self.registered = True
                self.cleanup.enter_context(_user_modules_by_value())
            if isinstance(value, type):
                _sent_classes[id(value)] = value
                self.classes.append((value, id(value)))
            elif isinstance(value, types.FunctionType):
                _import_lazy_names(value)
                value = _with_readable_annotations(value)
        return super().reducer_override(value)


class _NotInstalled:
    """Stands for a lazy import that fails, which is an error only if the code gets to it."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise ImportError(f"{self._text} cannot be imported")

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self()


def _import_lazy_names(function: types.FunctionType) -> None:
    """As its first call would. cloudpickle sends only the submodules that have been imported."""
    if LAZY_IMPORT is None:
        return
    space = function.__globals__
    for scope, (name, *attributes), _ in facts_of(function.__code__).references:
        if scope == "global" and name in space:
            if type(value := space[name]) is LAZY_IMPORT:
                value = space[name] = imported(value)
            with contextlib.suppress(ImportError):
                for attribute in attributes:
                    value = getattr(value, attribute, None) if type(value) is types.ModuleType else None


def _with_readable_annotations(function: types.FunctionType) -> types.FunctionType:
    """cloudpickle evaluates them, which Python itself never has to."""
    with contextlib.suppress(Exception):
        function.__annotations__  # noqa: B018
        return function
    code, closure = function.__code__, function.__closure__
    copy = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    for name in "__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__":
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = annotations_as_text(function)
    return copy


def _module_of(value: Any) -> str | None:
    return value.__name__ if isinstance(value, types.ModuleType) else value.__module__


def _sent_class(number: int) -> type:
    return _sent_classes[number]


@contextlib.contextmanager
def _user_modules_by_value() -> Iterator[None]:
    with _registering:
        already = cloudpickle.list_registry_pickle_by_value()
        loaded = [module for module in sys.modules.copy().values() if type(module) is types.ModuleType]
        modules = [module for module in _user_modules(tuple(loaded)) if module.__name__ not in already]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


@functools.lru_cache(maxsize=1)
def _user_modules(loaded: tuple[types.ModuleType, ...]) -> set[types.ModuleType]:
    """With a framework imported there are thousands to look through, in every pass."""
    return {m for m in loaded if sys.modules.get(m.__name__) is m and is_user_module(m.__name__)}


def _mapped(array: np.ndarray[Any, Any]) -> Any:
    """An array in a mapped file is mapped again, not read and copied."""
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if not isinstance(owner.base, mmap.mmap) or not getattr(owner, "filename", None) or owner.mode == "c":
        return None
    offset = owner.offset + array.ctypes.data - owner.ctypes.data
    path, sample = str(owner.filename), np.linspace(0, array.size - 1, _SAMPLED_VALUES, dtype=np.int64)
    try:
        place = path, offset, array.shape, array.strides, array.dtype, os.stat(path).st_ino
        same = _map_again(*place).flat[sample].tobytes() == array.flat[sample].tobytes()
    except (OSError, ValueError, TypeError, IndexError):
        same = False
    # The file may have been deleted or replaced since it was mapped.
    return (_map_again, place) if same else None


def _map_again(path: str, offset: int, shape: Any, strides: Any, dtype: Any, inode: int) -> Any:
    """`inode` makes the pickle differ for a new file of the same name, so that workers map that one."""
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _reduce_error(error: BaseException) -> Any:
    kind, state = type(error), dict(vars(error))
    if error.__traceback__ is not None:
        text = "".join(traceback.format_exception(error)).rstrip()
        state["__notes__"] = [*state.get("__notes__", ()), f"In a worker process:\n{text}"]
    state = {name: value for name, value in state.items() if _can_pickle(value)}
    # A class whose constructor takes other arguments than it hands on cannot be called to make a copy.
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    args = tuple(arg if _can_pickle(arg) else repr(arg) for arg in base.__reduce__(error)[1])  # type: ignore[call-arg]
    return _make_error, (kind, base, args, state)


def _make_error(kind: Any, base: Any, args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    error = base.__new__(kind, *args)
    base.__init__(error, *args)
    vars(error).update(state)
    return error


def _can_pickle(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True

"""The proof that a function is pure: it reads only arguments and plain data, and calls only what is listed.

The function's bytecode says which names it uses. This module looks at what they stand for now, and leaves
a guard on each, so that a change is noticed.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import operator
import pathlib
import re
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.compiler import allowed
from feedline.compiler.bytecode import Reference, Use, facts_of
from feedline.core import ownership, tree
from feedline.core.function import Proof, name_of
from feedline.core.modules import imported, is_user_module
from feedline.core.node import Calling, Pipeline

_MISSING = object()
_UNKNOWN = Use("unknown")
_CONSTANT_TYPES = (np.dtype, re.Pattern, range, slice, type(...), pathlib.PurePath, ownership.Unchanging)
_METHOD_TYPES = (types.FunctionType, functools.partial, property, classmethod, staticmethod)
_CONTAINERS = (list, tuple, dict, set, frozenset, bytearray)
# Larger values are guarded by identity and length only, so what is derived from them cannot be kept.
_LARGEST_COMPARED_ITEMS, _LARGEST_COMPARED_BYTES = 4096, 1 << 18
_FEEDLINE_FUNCTIONS = ("feedline.io", "feedline.image", "feedline.random")
_DRAWING = re.compile("random|jitter|trivial|mixup|cutmix")
_RECORD_METHODS = frozenset({"__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__replace__"})
# No operator that a proved function can use runs these.
_LIFE_CYCLE_METHODS = _RECORD_METHODS | frozenset(
    """__call__ __copy__ __deepcopy__ __del__ __delattr__ __getnewargs__ __getstate__ __reduce__ __reduce_ex__
    __setattr__ __setstate__ __str__ __annotate_func__""".split()  # noqa: SIM905
)


def prove(function: Callable[..., Any], makes_datasets: bool = False) -> Proof:
    examiner = _Examiner(makes_datasets)
    try:
        examiner.value(function, name_of(function), Use("called"))
        examiner.follow_handed_objects()
    except Exception as error:  # looking at an unusual object can run its code
        examiner.keep_home(f"could not be examined ({type(error).__name__})")
    return examiner.verdict()


class _Examiner:
    """Goes on after a fault: an unproved function still has to say if it may leave the process."""

    def __init__(self, makes_datasets: bool) -> None:
        self.makes_datasets = makes_datasets
        self.proof = Proof(unproved=None)
        self.seen: set[tuple[int, ...]] = set()
        self.guarded: set[int] = set()
        self.writes = False  # into something, which may be a local or an argument
        self.escaped: str | None = None  # a mutable capture that such a write could reach
        self.builds_sets = False
        self.inside: list[str] = []
        self.library_call: str | None = None  # the installed function that is being examined
        # Objects that are passed on whole, and the attributes looked up on values that may be one of them.
        self.handed: dict[int, tuple[Any, str]] = {}
        self.attributes: set[str] = set()

    def follow_handed_objects(self) -> None:
        """Where such an object goes is not known, so any operator or attribute may be applied to it."""
        done: set[tuple[int, str]] = set()
        while self.proof.pure and (
            waiting := [
                (key, attribute)
                for key, (owner, _) in self.handed.items()
                for attribute in sorted(self.attributes | _operators_of(owner))
                if (key, attribute) not in done
            ]
        ):
            done.update(waiting)
            for key, attribute in waiting:
                owner, name = self.handed[key]
                if not self.proof.pure or not _has_own_member(owner, attribute):
                    continue
                if (member := self.member(owner, attribute, name)) is _MISSING:
                    self.refuse(f"uses {name}.{attribute}, which cannot be looked up beforehand")
                else:
                    self.value(member, f"{name}.{attribute}", _UNKNOWN)

    def verdict(self) -> Proof:
        if self.writes and self.escaped:
            self.refuse(f"writes into a value that may be {self.escaped}, which it captured")
        self.proof.edits = self.writes
        if self.builds_sets and self.proof.pure:
            self.proof.stays_home = "the order of a set differs between processes"
        return self.proof

    def refuse(self, reason: str) -> None:
        if self.proof.pure:
            helper = f"calls {self.inside[-1]}, which " if len(self.inside) > 1 else ""
            self.proof.unproved = (
                f"it {helper}{f'calls {self.library_call}' if self.library_call else reason}"
            )

    def end_tracing(self, reason: str) -> None:
        self.proof.untraceable = self.proof.untraceable or f"it {reason}"

    def keep_home(self, reason: str) -> None:
        self.refuse(reason)
        if not self.library_call:  # a library's own state is its own business
            self.proof.stays_home = self.proof.stays_home or f"it {reason}"

    def watch(self, read: Callable[[], Any]) -> Any:
        value = read()
        self.proof.guards.append(lambda: read() is value)
        return value

    def function(
        self, function: types.FunctionType, given: tuple[Any, ...], named: Mapping[str, Any]
    ) -> None:
        """`given` and `named` are arguments that are bound already, such as `self`."""
        identity = id(function), *map(id, given), *map(id, named.values())
        if identity in self.seen or (self.library_call and not self.proof.pure):
            return
        self.seen.add(identity)
        code = self.watch(lambda: function.__code__)
        facts = facts_of(code)
        caller = self.inside
        self.inside = caller if self.library_call else [*caller, function.__name__]
        if facts.assigns_outside:
            self.keep_home(facts.assigns_outside)
            self.proof.written |= {_variable(function, name) for name in facts.assigned_outside}
        if facts.effect or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            self.refuse(facts.effect or "is asynchronous")
        if facts.untraceable:
            self.end_tracing(facts.untraceable)
        self.writes |= facts.writes_items or "out" in facts.keywords or "overwrite_input" in facts.keywords
        self.writes |= "copy" in facts.keywords and any(r.path[-1] == "nan_to_num" for r in facts.references)
        self.builds_sets |= facts.builds_sets
        self.proof.may_draw |= "p" in facts.keywords
        self.proof.passes_seed |= "seed" in facts.keywords

        bound = {**dict(zip(code.co_varnames[: code.co_argcount], given)), **named}
        for name, value in bound.items():
            if name not in facts.followed:
                self.value(value, name, _UNKNOWN)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for value in [*given[code.co_argcount :], *defaults]:
            self.value(value, f"an argument of {function.__name__}", _UNKNOWN)

        found = [(reference, *self.resolve(function, bound, reference)) for reference in facts.references]
        reading_calls = {
            r.use.call for r, value, rest in found if not rest and _only_reads(value, r.use, facts.keywords)
        }
        for reference, value, rest in found:
            use = reference.use
            if use.kind == "argument" and use.call in reading_calls:
                use = Use("read")
            if value is not _MISSING:
                name = ".".join(reference.path[: len(reference.path) - len(rest)])
                read = _is_view_only_read(value, rest, use, reading_calls)
                self.value(value, name, Use("read") if read else _use_through(rest, use))
            for index, attribute in enumerate(rest):
                self.attribute(attribute, use if index == len(rest) - 1 else Use("read"))
        for attribute, use in facts.attributes:
            self.attribute(attribute, use)
        self.inside = caller

    def resolve(
        self, function: types.FunctionType, bound: Mapping[str, Any], reference: Reference
    ) -> tuple[Any, tuple[str, ...]]:
        """The captured value that a path reaches, and the attributes that are then looked up on that data."""
        name, rest = reference.path[0], reference.path[1:]
        if reference.scope == "local":
            if name not in bound:
                return _MISSING, rest
            value = bound[name]
        elif reference.scope == "free":
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            value = self.watch(functools.partial(_contents, cell))
        else:
            value = self.watch(functools.partial(_global, function.__globals__, name))
            value = getattr(builtins, name, _MISSING) if value is _MISSING else value
        if reference.scope != "local":
            self.proof.read.add(_variable(function, name))
        while rest and value is not _MISSING and not _is_data(value) and not allowed.is_listed(value):
            value, rest = self.member(value, rest[0], name), rest[1:]
        if value is _MISSING:
            self.refuse(f"uses {'.'.join(reference.path)}, which cannot be looked up beforehand")
            return _MISSING, ()
        return value, rest

    def member(self, owner: Any, name: str, title: str) -> Any:
        self.proof.read |= {id(owner), (id(getattr(owner, "__dict__", owner)), name)}
        if isinstance(owner, types.ModuleType):
            if not is_user_module(owner.__name__) and not (
                name in vars(owner) and _is_data(vars(owner)[name])
            ):
                return getattr(owner, name, _MISSING)
            return self.watch(functools.partial(_global, vars(owner), name))
        if name in allowed.WRITING_METHODS and not is_user_module(type(owner).__module__):
            self.keep_home(f"calls {title}.{name}")
        if type(inspect.getattr_static(type(owner), "__getattribute__")) is not types.WrapperDescriptorType:
            return _MISSING
        found = self.watch(functools.partial(_static_member, owner, name))
        if isinstance(found, staticmethod):
            return found.__func__
        if isinstance(found, classmethod | types.FunctionType):
            return getattr(owner, name, _MISSING)
        if isinstance(found, property) and isinstance(found.fget, types.FunctionType):
            self.function(found.fget, (owner,), {})
            return found.fget(owner) if self.proof.pure and not self.writes else _MISSING
        # Any other descriptor in a class, such as a `partial`, gives something else when it is looked up.
        is_own = callable(found) and name in getattr(owner, "__dict__", ())
        return _MISSING if hasattr(type(found), "__get__") and not is_own else found

    def attribute(self, name: str, use: Use) -> None:
        called = use.kind == "called"
        self.attributes.add(name)
        if name in allowed.WRITING_METHODS or _reaches_out(allowed.OUT_OF_METHOD.get(name), use, name):
            self.writes = True
        if name in ("copy", "replace") and called and use.positional == 1:
            self.refuse(f"calls .{name} as on a Path, where it writes a file")
        if not allowed.is_allowed_attribute(name, called) and not (
            self.makes_datasets and name in allowed.DATASET_METHODS
        ):
            self.refuse(f"uses .{name}")

    def value(self, value: Any, name: str, use: Use) -> None:
        if _may_hide_members(value, use):
            self.handed.setdefault(id(value), (value, name))
        if use.kind == "written" and not _is_constant(value) and not isinstance(value, tuple):
            self.keep_home(f"changes {name}")
            self.proof.written.add(id(value))
        elif _is_data(value):
            self.data(value, name, use)
        elif allowed.is_listed(value):
            self.writes |= _reaches_out(allowed.position_of_out(value), use)
            self.builds_sets |= value is set or value is frozenset
            if any(value is function for function in allowed.ENDS_TRACING):
                self.end_tracing(f"calls {name}")
        elif isinstance(value, functools.partial):
            self.guard_contents(value.keywords, name)
            self.callable(value.func, name_of(value), value.args, value.keywords)
        elif callable(value):
            self.callable(value, name, (), {})
        else:
            self.other_object(value, name, use)

    def callable(self, value: Any, name: str, given: tuple[Any, ...], named: Mapping[str, Any]) -> None:
        target = getattr(value, "__func__", value)
        module = getattr(target, "__module__", None) or ""
        if module.startswith("feedline.") or (allowed.is_listed(value) and (given or named)):
            for argument in (*given, *named.values()):
                self.value(
                    argument, f"an argument of {name}", Use("read") if _is_feedline(value) else _UNKNOWN
                )
            self.proof.may_draw |= "p" in named
            self.writes |= "out" in named
            if module.startswith("feedline."):
                self.feedline(value, name)
            else:
                self.value(value, name, _UNKNOWN)
        elif isinstance(value, types.MethodType):
            self.callable(value.__func__, name, (value.__self__, *given), named)
        elif isinstance(value, types.FunctionType) and is_user_module(value.__globals__.get("__name__")):
            self.function(value, given, named)
        elif isinstance(value, types.FunctionType):
            outer, self.library_call = self.library_call, self.library_call or name
            self.function(value, given, named)
            self.library_call = outer
        elif isinstance(value, type):
            if not _is_made_without_code(value):
                self.refuse("calls super()" if value is super else f"makes an object of the class {name}")
        elif isinstance(call := inspect.getattr_static(type(value), "__call__"), types.FunctionType):
            self.callable(call, name, (value, *given), named)
        elif (
            isinstance(value, types.BuiltinMethodType)
            and _is_data(value.__self__)
            and value.__self__ is not None
        ):
            self.value(value.__self__, name, _use_through((value.__name__,), _UNKNOWN))
            self.attribute(value.__name__, Use("called", positional=len(given) + 1))
        elif value is hash or value is id:
            self.keep_home(f"calls {name}")
        else:
            self.refuse(f"calls {name}")

    def feedline(self, value: Any, name: str) -> None:
        own_name = getattr(value, "__name__", "")
        if _is_feedline(value):
            self.proof.may_draw |= bool(_DRAWING.search(f"{value.__module__}.{own_name}"))
            self.proof.may_vary |= _takes_seed(value)
            self.proof.reads_files |= own_name == "read_file"
            if own_name == "generator":
                self.refuse(f"draws from {name}()")
            return
        is_reader = isinstance(value, type) and issubclass(value, Pipeline)
        builds = (
            getattr(value, "__qualname__", "").startswith("Dataset.") and own_name in allowed.DATASET_METHODS
        )
        if isinstance(owner := getattr(value, "__self__", None), Pipeline):
            self.data(owner, name, Use("read"))
        if not (self.makes_datasets and (is_reader or builds)) and own_name != "TensorSpec":
            self.refuse(f"calls {name}")
        self.proof.reads_files |= is_reader

    def other_object(self, value: Any, name: str, use: Use) -> None:
        """An object that is handed on whole. Only a record of settings will do."""
        if isinstance(value, Iterator):
            self.keep_home(f"changes {name}")
        elif isinstance(value, types.ModuleType) or not _is_record(value):
            self.refuse(f"uses {name}, an object of the class {type(value).__name__}")
        elif (id(value),) not in self.seen:
            self.seen.add((id(value),))
            self.proof.read.add(id(value))
            self.data(vars(value), name, Use("lookup"))

    def data(self, value: Any, name: str, use: Use) -> None:
        if isinstance(value, Pipeline):
            self.dataset(value, name)
            return
        if _is_constant(value):
            self.proof.reads_data |= not name.startswith(("np.", "numpy.", "math."))
            return
        if use.merges and isinstance(value, dict):
            use = Use("lookup")
        self.proof.reads_data = True
        self.proof.read.add(id(value))
        self.builds_sets |= isinstance(value, set | frozenset) and use.kind != "read"
        is_array = isinstance(value, np.ndarray)
        if (
            not isinstance(value, tuple | frozenset)
            and use.kind != "read"
            and (is_array or use.kind != "lookup")
        ):
            self.escaped = self.escaped or name
        if id(value) not in self.guarded:
            self.guarded.add(id(value))
            self.guard_contents(value, name)
        elif (id(value), use.kind == "read") in self.seen:
            return
        self.seen.add((id(value), use.kind == "read"))
        items = _items(value)
        if ownership.all_immutable(items):
            return
        if len(items) > _LARGEST_COMPARED_ITEMS:
            self.escaped = self.escaped or name
            self.stop_watching(name)
            if not ownership.all_plain(items):
                self.refuse(f"uses {name}, which holds objects that are not plain data")
        else:
            # Adding two lists makes one that shares their items.
            inner = use if use.kind == "read" and isinstance(value, dict) else _UNKNOWN
            for item in items:
                self.value(item, f"an item of {name}", inner)

    def guard_contents(self, value: Any, name: str) -> None:
        if isinstance(value, np.ndarray | bytearray):
            if np.asarray(value).nbytes <= _LARGEST_COMPARED_BYTES:
                raw = np.asarray(value).tobytes()
                self.proof.guards.append(lambda: np.asarray(value).tobytes() == raw)
                return
        elif len(value) <= _LARGEST_COMPARED_ITEMS:
            if not isinstance(value, tuple | frozenset):
                items = _items(value)
                self.proof.guards.append(lambda: _same_items(_items(value), items))
            return
        length = len(value)
        self.proof.guards.append(lambda: len(value) == length)
        self.stop_watching(name)

    def stop_watching(self, name: str) -> None:
        self.proof.is_watched = False
        self.end_tracing(f"reads {name}, which is too large to watch for changes")

    def dataset(self, dataset: Pipeline, name: str) -> None:
        if not self.makes_datasets:
            self.refuse(f"uses the dataset {name}")
            return
        for node in dataset._node.walk():
            if isinstance(node, Calling):
                if not node.built_in:
                    self.value(node.function, name_of(node.function), Use("called"))
            elif node.has_effects or (not node.inputs and not node.plain):
                self.refuse(f"uses {name}, which has {node.label()}")


def _use_through(attributes: tuple[str, ...], use: Use) -> Use:
    """The use of a value whose `attributes` have this use."""
    if not attributes:
        return use
    if attributes[0] in allowed.WRITING_METHODS or use.kind == "written":
        return Use("written")
    return Use("lookup") if attributes[0] in allowed.SAFE_LOOKUPS else _UNKNOWN


def _reaches_out(position: int | None, use: Use, attribute: str = "") -> bool:
    if position is None or (attribute and use.kind in ("read", "lookup")):
        return False
    return use.kind != "called" or use.positional > position


def _only_reads(function: Any, use: Use, keywords: set[str]) -> bool:
    """Whether this is a call that neither edits its arguments nor hands them back."""
    if use.kind != "called":
        return False
    if allowed.makes_new_array(function):
        return "out" not in keywords and not _reaches_out(allowed.position_of_out(function), use)
    return function is len or _is_feedline(function)


def _is_view_only_read(value: Any, attributes: tuple[str, ...], use: Use, reading_calls: set[int]) -> bool:
    """For `MEAN[:, None]`, `MEAN.reshape(3, 1)` or `WEIGHTS.T`, where it is an operand and is not kept."""
    if type(value) is not np.ndarray or not allowed.WRITING_METHODS.isdisjoint(attributes):
        return False
    while use.then is not None:
        use = use.then
    return use.kind == "read" or (use.kind == "argument" and use.call in reading_calls)


def _may_hide_members(value: Any, use: Use) -> bool:
    """Whether code that gets it can reach more than was examined, through its attributes or operators."""
    kind = value if isinstance(value, type) else type(value)
    if issubclass(kind, tuple):
        return hasattr(kind, "_make")
    is_known = _is_data(value) or allowed.is_listed(value) or kind.__module__.startswith("feedline.")
    return use.kind != "called" and not is_known


def _operators_of(owner: Any) -> set[str]:
    kind = owner if isinstance(owner, type) else type(owner)
    if _is_record(owner):
        return set()
    return {
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.FunctionType | functools.partial)
        and name.startswith("__")
        and name.endswith("__")
    } - _LIFE_CYCLE_METHODS


def _has_own_member(owner: Any, name: str) -> bool:
    """Apart from what every named tuple has."""
    if name in ("_asdict", "_replace", *inspect.getattr_static(owner, "_fields", ())):
        return False
    found = inspect.getattr_static(owner, name, _MISSING)
    return found is not _MISSING and not isinstance(found, types.MethodDescriptorType)


def _is_feedline(value: Any) -> bool:
    module = getattr(value, "__module__", None) if isinstance(value, type | types.FunctionType) else None
    return (module or "").startswith(_FEEDLINE_FUNCTIONS) and value.__name__ != "TFRecordWriter"


def _takes_seed(function: Any) -> bool:
    """Every `fl` function that can draw does."""
    return isinstance(function, types.FunctionType) and "seed" in inspect.signature(function).parameters


def _is_constant(value: Any) -> bool:
    kind = type(value)
    if kind in ownership.IMMUTABLE or isinstance(value, _CONSTANT_TYPES):
        return True
    if isinstance(value, enum.Enum):
        return _has_no_methods(kind) and _is_constant(value.value)
    return _is_feedline(kind)  # the feature descriptions of fl.io


def _is_data(value: Any) -> bool:
    return (
        type(value) in (*_CONTAINERS, np.ndarray, np.memmap) or tree.is_branch(value) or _is_constant(value)
    )


def _is_made_without_code(kind: type) -> bool:
    """A named tuple, or an exception class that only adds a name."""
    if not issubclass(kind, Exception):
        return issubclass(kind, tuple) and "_make" in vars(kind)
    own = [base for base in kind.__mro__ if base.__module__ != "builtins"]
    return not any(
        callable(member) and name != "__annotate_func__"
        for base in own
        for name, member in vars(base).items()
    )


def _is_record(value: Any) -> bool:
    kind = type(value)
    if kind is types.SimpleNamespace or f"{kind.__module__}.{kind.__name__}" == "argparse.Namespace":
        return True
    own_class = all(is_user_module(base.__module__) for base in kind.__mro__[:-1])
    return own_class and hasattr(value, "__dict__") and _has_no_methods(kind)


def _has_no_methods(kind: type) -> bool:
    return not any(
        isinstance(member, (*_METHOD_TYPES, list, dict, set))
        and name not in _RECORD_METHODS
        and not name.startswith("_" if issubclass(kind, enum.Enum) else ("__dataclass", "__annot"))
        and name not in ("__setattr__", "__delattr__")
        for base in kind.__mro__
        if is_user_module(base.__module__)
        for name, member in vars(base).items()
    )


def _items(container: Any) -> list[Any]:
    if isinstance(container, np.ndarray):
        return container.reshape(-1).tolist() if container.dtype.hasobject else []
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _same_items(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _variable(function: types.FunctionType, name: str) -> Hashable:
    """Equal for the same global or nonlocal variable, from whichever function it is seen."""
    if name in function.__code__.co_freevars:
        return id((function.__closure__ or ())[function.__code__.co_freevars.index(name)])
    return id(function.__globals__), name


def _global(space: dict[str, Any], name: str) -> Any:
    return imported(space.get(name, _MISSING))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _static_member(owner: Any, name: str) -> Any:
    found = inspect.getattr_static(owner, name, _MISSING)
    return getattr(owner, name, _MISSING) if isinstance(found, types.MemberDescriptorType) else found

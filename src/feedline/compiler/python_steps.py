"""Lets a trace go on past a little plain Python, such as `int(sample["cls"])` or `name.split("/")[-1]`.

Each such call becomes a step that runs row by row, so that the rest of the function still runs on columns.
A call of `int` cannot be intercepted from its argument, so the function is traced as a copy in which that
name stands for a recorder.
"""

from __future__ import annotations

import builtins
import functools
import json
import os
import types
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.compiler.bytecode import Reference, facts_of
from feedline.core import ownership
from feedline.core.columns import Column, column_of
from feedline.core.modules import imported, is_user_module
from feedline.core.primitive import Primitive, Traced

# `record(name, function, arguments)` gives the stand-in for `function(*arguments)`.
Record = Callable[[str, Callable[..., Any], tuple[Any, ...]], Any]

_CONVERSIONS = (
    int,
    float,
    bool,
    str,
    len,
    json.loads,
    os.fsdecode,
    os.path.basename,
    os.path.dirname,
    np.array,
    zlib.crc32,
)
# Methods that change nothing, of the types that a row-by-row step may give.
METHODS = frozenset(
    """count decode encode endswith find get index item lower lstrip removeprefix removesuffix replace rsplit
    rstrip split startswith strip tolist upper""".split()  # noqa: SIM905
)
RESULT_TYPES = ownership.IMMUTABLE - {type(None)} | {np.ndarray, list, dict}


def _run(*columns: Column, function: Callable[..., Any]) -> Column:
    return column_of(
        [ownership.shared(function(*row)) for row in zip(*[column.rows() for column in columns])]
    )


@functools.cache
def primitive_named(name: str) -> Primitive:
    return Primitive(f"{name} (per row)", _run)


def is_python(primitive: Primitive) -> bool:
    return primitive.run is _run


def recording(function: Any, record: Record, copies: dict[int, Any] | None = None) -> Any:
    """A copy of the function, and of its helpers, in which conversions and table lookups are recorded."""
    copies = {} if copies is None else copies
    if isinstance(function, functools.partial):
        return functools.partial(
            recording(function.func, record, copies), *function.args, **function.keywords
        )
    if isinstance(function, types.MethodType):
        return types.MethodType(recording(function.__func__, record, copies), function.__self__)
    if not isinstance(function, types.FunctionType):
        call = None if isinstance(function, type) else getattr(type(function), "__call__", None)  # noqa: B004
        is_object = isinstance(call, types.FunctionType)
        return types.MethodType(recording(call, record, copies), function) if is_object else function
    if not is_user_module(function.__globals__.get("__name__")):
        return function
    if id(function) not in copies:
        _copy(function, record, copies)
    return copies[id(function)]


def _copy(function: types.FunctionType, record: Record, copies: dict[int, Any]) -> None:
    code, names = function.__code__, dict(function.__globals__)
    cells = {
        name: types.CellType(cell.cell_contents)
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    }
    copy = types.FunctionType(code, names, function.__name__, function.__defaults__, tuple(cells.values()))
    copy.__kwdefaults__, copies[id(function)] = function.__kwdefaults__, copy
    uses: dict[tuple[str, str], list[Reference]] = defaultdict(list)
    for reference in facts_of(code).references:
        uses[reference.scope, reference.path[0]].append(reference)
    for (scope, name), references in uses.items():
        if scope == "free":
            cells[name].cell_contents = _substitute(cells[name].cell_contents, references, 1, record, copies)
        elif scope == "global":
            value = imported(names[name]) if name in names else getattr(builtins, name)
            names[name] = _substitute(value, references, 1, record, copies)


def _substitute(
    value: Any, references: list[Reference], depth: int, record: Record, copies: dict[int, Any]
) -> Any:
    """What stands for a value that all these references reach after `depth` names."""
    ways = {(reference.path[depth:], reference.use.kind) for reference in references}
    if isinstance(value, types.ModuleType) and all(rest for rest, _ in ways):
        members = {rest[0]: [r for r in references if r.path[depth] == rest[0]] for rest, _ in ways}
        return types.SimpleNamespace(
            **{
                name: _substitute(getattr(value, name), own, depth + 1, record, copies)
                for name, own in members.items()
            }
        )
    if type(value) in (dict, list, tuple, np.ndarray) and ways <= {((), "lookup"), (("get",), "called")}:
        return _Table(value, record)
    if ways != {((), "called")}:
        return value
    if any(value is known for known in _CONVERSIONS) or (
        isinstance(value, type) and issubclass(value, np.number)
    ):
        return functools.partial(_convert, record, value)
    return recording(value, record, copies)


def _convert(record: Record, function: Any, first: Any, /, *others: Any, **settings: Any) -> Any:
    if (cast := _as_cast(function, first, *others, **settings)) is not None:
        return cast
    # The length of an array is part of its shape, which is better watched than computed.
    if not isinstance(first, Traced) or (function is len and ownership.is_numeric(first.example)):  # type: ignore[attr-defined]
        return function(first, *others, **settings)
    return record(function.__name__, functools.partial(function, **settings), (first, *others))


def _as_cast(function: Any, value: Any, dtype: Any = None, *others: Any, **settings: Any) -> Any:
    """`np.array([a, b], np.float32)` and `np.float32(a)` on columns. Integer types would check ranges."""
    is_scalar_type = isinstance(function, type) and issubclass(function, np.floating)
    dtype = function if is_scalar_type else dtype
    if not (is_scalar_type or function is np.array) or others or settings:
        return None
    items = value if type(value) in (list, tuple) else [value]
    arrays = items and all(isinstance(item, Traced) and ownership.is_numeric(item.example) for item in items)  # type: ignore[attr-defined]
    if not arrays or (dtype is not None and np.dtype(dtype).kind != "f"):
        return None
    if items is value:
        return np.stack(items if dtype is None else [item.astype(dtype) for item in items])
    return value.astype(dtype or value.dtype) if is_scalar_type or value.ndim else None


class _Table:
    def __init__(self, table: Any, record: Record) -> None:
        self.table, self.record = table, record

    def __getitem__(self, key: Any) -> Any:
        return (
            self.record("lookup", self.table.__getitem__, (key,))
            if isinstance(key, Traced)
            else self.table[key]
        )

    def get(self, key: Any, *default: Any) -> Any:
        if isinstance(key, Traced):
            return self.record("lookup", self.table.get, (key, *default))
        return self.table.get(key, *default)

    def __iter__(self) -> Any:
        return iter(self.table)

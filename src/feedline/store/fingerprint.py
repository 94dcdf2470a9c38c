"""The fingerprint of a pipeline: a digest, for each operator, of all that decides what it gives.

The user's code counts by its bytecode and by the values it names, a library by its version, and a file by
its stamp. What cannot be digested is named, never passed over.
"""

from __future__ import annotations

import _thread
import builtins
import collections
import copyreg
import dataclasses
import dis
import enum
import functools
import inspect
import logging
import os
import pickle
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from feedline.compiler.bind import proof_of
from feedline.compiler.bytecode import Reference, facts_of
from feedline.core import ownership
from feedline.core.dice import Dice
from feedline.core.modules import annotations_as_text, imported, is_installed, is_user_module
from feedline.core.node import Calling, Node, Pipeline
from feedline.sources.files import FileNames
from feedline.store.sinks import as_bytes
from feedline.store.stamps import stamp_files
from feedline.store.table import Table

_MISSING = object()
_SAMPLED_ATOMS, _LONG_TEXT = 8, 512
_ATOMS = frozenset({type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes})
_SLAB_BYTES = 1 << 24
# Fields of a node that say where, when or how fast it runs, or that follow from the nodes above it.
_NOT_CONTENT = frozenset(
    """site notes seed number proof input sources parallel executor read_ahead this_pass as_written
    stands_for follows_batch""".split()  # noqa: SIM905
)
# What Python keeps in a class for its own use.
_BOOKKEEPING = frozenset(
    """__dict__ __weakref__ __module__ __doc__ __annotations__ __annotate_func__ __annotations_cache__
    __firstlineno__ __static_attributes__ __slotnames__ __orig_bases__ __parameters__ __dataclass_fields__
    __dataclass_params__ __classdictcell__ _abc_impl""".split()  # noqa: SIM905
)
_NO_STATE = (
    _thread.LockType,
    _thread.RLock,
    logging.Logger,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
)
_COLLECTING = frozenset({"append", "appendleft", "add", "extend", "update"})
_COLLECTIONS = (list, set, dict, collections.deque, collections.Counter)
# Library calls that reach data or code in ways that nothing here can see.
_UNSEEN = re.compile(
    r"""(builtins\.(eval|exec|globals|input|__import__) | importlib\.import_module | os\.(getenv|popen|system)
    | subprocess\..* | (requests|httpx|urllib|boto3|socket)\..* | .*\.connect | cv2\.(imread.*|VideoCapture)
    | h5py\..*File | (lmdb|av|rasterio|zarr)\..*open.* | (pyarrow|polars|duckdb)\.(.*\.)?(read|scan)_.*
    | pandas\..*read_(parquet|sql.*|hdf) | (soundfile|librosa|torchaudio)\.(.*\.)?(read|load|SoundFile)
    | torchvision\.io\.(.*\.)?read_.* | tensorflow\..*\.(read_file|GFile))$""",
    re.VERBOSE,
)
# They stand behind `fl` functions, which name none of them.
_UNDERNEATH = ("feedline", "numpy", "numba", "pillow", "pyarrow")


class Part(NamedTuple):
    label: str
    digest: str
    has_effects: bool = False  # it may change what it captured by itself


class Fingerprint(NamedTuple):
    parts: list[Part]
    unknown: list[str]  # what could not be digested

    @property
    def digests(self) -> list[str]:
        return [part.digest for part in self.parts]


def fingerprint(root: Node, version: str | None) -> Fingerprint:
    software = f"{sys.version_info[:2]} {[_installed_version(name) for name in _UNDERNEATH]}"
    parts = [Part("the version of Python, Feedline or a library under it", _hash(software).hex())]
    parts.append(Part("version=", _hash(repr(version)).hex()))
    unknown = []
    for node in _deciding(root):
        digester = _Digester()
        has_effects = not proof_of(node).pure if isinstance(node, Calling) else node.has_effects
        parts.append(Part(node.label(), digester.operator(node).hex(), has_effects))
        unknown += [f"{node} {reason}" for reason in dict.fromkeys(digester.unknown)]
    return Fingerprint(parts, unknown)


def _deciding(root: Node) -> list[Node]:
    """Without the operators that only say how the others run, such as `prefetch`."""
    return [node for node in root.walk() if not (node.keeps_rows and node.keeps_values)]


class _Digester:
    def __init__(self) -> None:
        self.unknown: list[str] = []
        self.name = ""  # by which the value at hand was reached
        # Each entry keeps its values alive, so that no other gets their ids.
        self._done: dict[tuple[int, int], tuple[bytes, Any, Any]] = {}

    def operator(self, node: Node) -> bytes:
        names = [each.name for each in dataclasses.fields(node) if each.name not in _NOT_CONTENT]
        paths = node.data.rows() if isinstance(node, FileNames) else node.files
        settings = [self.digest(getattr(node, name)) for name in names]
        return _hash(type(node).__name__, str(len(node.inputs)), *settings, self._files(paths))

    def digest(self, value: Any, owner: Any = _MISSING) -> bytes:
        """With an `owner`, the value is a function that is bound to it."""
        value = imported(value)
        if type(value) in _ATOMS:
            return _hash(type(value).__name__, value if type(value) in (str, bytes) else _text(value))
        key = id(value), id(owner)
        if key not in self._done:
            self._done[key] = _hash("cycle", str(getattr(type(value), "__name__", ""))), value, owner
            try:
                found = _hash(*(self._parts(value) if owner is _MISSING else self._function(value, owner)))
            except Exception:  # an object's own methods may raise anything
                found = self._give_up(f"uses {self.name or 'a value'}, which holds a {type(value).__name__}")
            self._done[key] = found, value, owner
        return self._done[key][0]

    def _give_up(self, reason: str) -> bytes:
        self.unknown.append(reason)
        return b"unknown"

    def _files(self, paths: Any) -> bytes:
        stamps = stamp_files(paths)
        for name in stamps.unversioned[:1]:
            self._give_up(f"reads {name}, whose server does not say when it changes")
        return _hash("".join(stamps.by_name.values()))

    def _parts(self, value: Any) -> Iterator[bytes | str]:
        kind = type(value)
        yield kind.__name__
        if kind in (list, tuple):
            is_flat = _ATOMS.issuperset(map(type, value)) and not _holds_long_text(value)
            yield from [repr(value)] if is_flat else map(self.digest, value)
        elif kind in (dict, types.MappingProxyType):
            yield from (self.digest(list(value)), self.digest(list(value.values())))
        elif isinstance(value, set | frozenset):
            yield from (self.digest(kind), *sorted(map(self.digest, value)))
        elif kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            yield from self._array(value)
        elif ownership.is_tensor(value):
            flat = value.detach().cpu().resolve_conj().reshape(-1).contiguous()
            yield from (
                f"{value.dtype}{value.shape}",
                *self._array(flat.view(sys.modules["torch"].uint8).numpy()),
            )
        elif isinstance(value, Pipeline | Node):
            yield from map(self.operator, _deciding(value if isinstance(value, Node) else value._node))
        elif isinstance(value, Dice):
            yield f"{value.kind} {value.own_seed} {value.fixed}"
        elif isinstance(value, Table):
            yield value.about["id"]
        elif isinstance(value, types.CodeType):
            yield from self._code(value)
        elif isinstance(value, types.ModuleType):
            yield from self._module(value)
        elif isinstance(value, _NO_STATE) or any(value is each for each in (sys.stdout, sys.stderr)):
            pass
        elif value is os.environ:
            yield self._give_up("reads the environment")
        elif isinstance(value, enum.Enum):
            yield from (self.digest(kind), self.digest(value.name), self.digest(value.value))
        elif callable(value) and (name := _library_name(value)):
            yield self._library(name)
        else:
            yield from self._behaviour(value)

    def _behaviour(self, value: Any) -> Iterator[bytes | str]:
        """Code, and objects of any class."""
        kind = type(value)
        if kind is types.FunctionType:
            yield from self._function(value, _MISSING)
        elif kind is types.MethodType:
            if isinstance(value.__func__, types.FunctionType):
                yield self.digest(value.__func__, value.__self__)
            else:
                yield from (self.digest(value.__func__), self.digest(value.__self__))
        elif isinstance(value, type):
            yield from (value.__name__, self.digest(value.__bases__))
            if is_user_module(value.__module__):
                yield self.digest(
                    {name: each for name, each in vars(value).items() if name not in _BOOKKEEPING}
                )
                yield self.digest(annotations_as_text(value))  # a parser may go by the types of fields
            else:
                yield self._library(f"{value.__module__}.{value.__qualname__}")
        elif kind in (staticmethod, classmethod):
            yield self.digest(value.__func__)
        elif kind is property:
            yield self.digest((value.fget, value.fset))
        elif not is_user_module(kind.__module__) and "__wrapped__" in getattr(value, "__dict__", ()):
            # `lru_cache`, `njit` and their like. What they keep for speed says nothing of the result.
            settings = {k: v for k, v in vars(value).items() if k[0] != "_" and type(v) in _ATOMS}
            yield from (self.digest(kind), self.digest(value.__wrapped__), self.digest(settings))
        elif kind.__module__.startswith("feedline.") and hasattr(value, "__dict__"):
            yield self.digest(_own_state(value))
        elif isinstance(reduced := _reduced(value), str):
            yield self._library(f"{pickle.whichmodule(value, reduced)}.{reduced}")  # type: ignore[attr-defined]
        else:
            items = [list(each) if isinstance(each, Iterator) else each for each in reduced[3:5]]
            yield from (self.digest(kind), self.digest((*reduced[:3], *items)))

    def _array(self, array: Any) -> Iterator[bytes | str]:
        yield f"{array.dtype.descr}{array.dtype}{array.shape}"
        mapped = array
        while isinstance(mapped.base, np.ndarray):
            mapped = mapped.base
        if isinstance(mapped, np.memmap) and mapped.mode == "r" and mapped.filename:
            # Reading it all may take as long as the pass that the cache is to save.
            place = mapped.offset + array.ctypes.data - mapped.ctypes.data
            sample = array.flat[:: 1 + array.size // 256].tobytes()
            yield from (f"{place}{array.strides}", sample, self._files([os.fspath(mapped.filename)]))
        elif array.dtype.hasobject:
            yield self.digest(array.tolist())
        else:
            state, rows = xxhash.xxh3_128(), np.atleast_1d(array)
            step = max(1, _SLAB_BYTES // max(1, rows[:1].nbytes))
            for start in range(0, len(rows), step):
                state.update(as_bytes(rows[start : start + step]))
            yield state.digest()

    def _module(self, module: types.ModuleType) -> Iterator[bytes | str]:
        if not _is_users(module):
            yield self._library(module.__name__)
            return
        for name, member in sorted(vars(module).items()):
            if not name.startswith("__"):
                yield from (name, self.digest(member))

    def _library(self, name: str) -> bytes:
        if _UNSEEN.match(name):
            self._give_up(f"calls {name}, which reads what Feedline cannot see")
        return _hash(name, _library_version(name.partition(".")[0]))

    def _code(self, code: types.CodeType) -> Iterator[bytes | str]:
        """Without names of files and numbers of lines, so that comments and moves change nothing."""
        yield f"{code.co_argcount} {code.co_kwonlyargcount} {code.co_flags & 0x3AF} {code.co_varnames}"
        yield code.co_exceptiontable
        for instruction in dis.get_instructions(code):
            yield instruction.opname
            if instruction.opcode in dis.hasconst:
                yield self.digest(code.co_consts[instruction.arg or 0])
            else:
                yield f"{instruction.arg} {instruction.argval}"

    def _function(self, function: types.FunctionType, owner: Any) -> Iterator[bytes | str]:
        code, space = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, map(_contents, function.__closure__ or ())))
        if not is_user_module(space.get("__name__")):
            yield self._library(f"{space['__name__']}.{code.co_qualname}")
            # What a library's decorator or factory made is told apart by what it captured.
            if _library_name(function) is None:
                yield self.digest((cells, function.__defaults__, function.__kwdefaults__))
            yield self.digest(None if owner is _MISSING else owner)
            return
        yield self.digest((code, function.__defaults__, function.__kwdefaults__, vars(function)))
        facts, instructions = facts_of(code), list(_all_instructions(code))
        own = code.co_varnames[0] if code.co_argcount and owner is not _MISSING else None
        if owner is not _MISSING and (own not in facts.followed or "__class__" in cells):
            yield self.digest(owner)
        for reference in facts.references:
            name = reference.path[0]
            if reference.scope == "global":
                value = space.get(name, getattr(builtins, name, _MISSING))
            else:
                value = cells[name] if reference.scope == "free" else owner if name == own else _MISSING
            # What is only written to, such as a count of calls, cannot reach the result.
            if value is not _MISSING and reference.use.kind != "written":
                self.name = ".".join(reference.path)
                yield self._reached(value, reference)
        for index, instruction in enumerate(instructions):
            if instruction.opname == "LOAD_NAME" and not instruction.argval.startswith("__"):
                yield self.digest(space.get(instruction.argval))
            elif instruction.opname == "IMPORT_NAME":
                level, names = (each.argval for each in instructions[index - 2 : index])
                yield self._imported(instruction.argval, names or (), level, space)
                # Its attributes are looked up on a local variable, which is not followed.
                for name in filter(_UNSEEN.match, [f"{instruction.argval}.{each}" for each in code.co_names]):
                    yield self._library(name)

    def _reached(self, value: Any, reference: Reference) -> bytes:
        """Only the attribute that is named, so that `args.size` does not bring in `args.learning_rate`."""
        value, path = imported(value), reference.path[1:]
        for index, name in enumerate(path):
            if isinstance(value, types.ModuleType):
                module, value = value, getattr(value, name, None)
                if not _is_users(module) and _is_library_code(value):
                    return self._library(".".join([module.__name__, *path[index:]]))
                continue
            if type(value) in _COLLECTIONS and name in _COLLECTING and reference.use.kind == "called":
                return b"collects"
            lookup = inspect.getattr_static(type(value), "__getattribute__")
            member = inspect.getattr_static(value, name, _MISSING)
            if isinstance(value, type) or not isinstance(lookup, types.WrapperDescriptorType):
                break
            if name in getattr(value, "__dict__", ()) and member is vars(value)[name]:
                value = member
            elif isinstance(
                method := member.fget if type(member) is property else member, types.FunctionType
            ):
                return self.digest(method, value)
            else:
                break
        return self.digest(value)

    def _imported(self, name: str, names: tuple[str, ...], level: int, space: dict[str, Any]) -> bytes:
        self.name = name
        try:
            top = __import__(name, space, None, names, level)
        except ImportError:
            return b"absent"
        if not names:
            if not _is_users(top):
                return self._library(name)
            return self.digest((top, sys.modules[name]))
        return self.digest([getattr(top, each, None) for each in names])


def _hash(*parts: bytes | str) -> bytes:
    state = xxhash.xxh3_128()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.digest()


def _holds_long_text(atoms: Any) -> bool:
    """`repr` is the quickest way through many short values, but hashing is far quicker for each byte.

    A sample decides, since both ways take in every value.
    """
    sample = atoms[:: 1 + len(atoms) // _SAMPLED_ATOMS]
    return any(type(atom) in (str, bytes) and len(atom) > _LONG_TEXT for atom in sample)


def _text(atom: Any) -> str:
    return hex(atom) if type(atom) is int else repr(atom)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_instructions(constant)


def _reduced(value: Any) -> Any:
    """What pickle would write of an object. Nothing is pickled."""
    reducer = copyreg.dispatch_table.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(4)


def _own_state(value: Any) -> dict[str, Any]:
    """One of Feedline's own objects, without what it has worked out since it was made."""
    kind = type(value)
    return {
        name: each
        for name, each in vars(value).items()
        if not isinstance(inspect.getattr_static(kind, name, None), functools.cached_property)
    }


def _is_users(module: types.ModuleType) -> bool:
    if vars(module).get("__file__") is None and (folders := list(vars(module).get("__path__") or ())):
        return not any(map(is_installed, folders))
    # A library may hand out modules that it has not registered, such as lazy stand-ins.
    name = module.__name__
    return is_user_module(name if name in sys.modules else name.partition(".")[0])


def _is_library_code(value: Any) -> bool:
    """For a library's attribute: it is neither data nor a user's function that was put in its place."""
    if isinstance(value, types.FunctionType):
        return not is_user_module(value.__globals__.get("__name__"))
    return isinstance(value, type | types.BuiltinFunctionType | types.MethodType | np.ufunc)


def _library_name(value: Any) -> str | None:
    """The name under which a library offers this very object."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or is_user_module(module):
        return None
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}.{name}" if found is value else None


def _library_version(package: str) -> str:
    if package in sys.stdlib_module_names or package == "feedline":
        return ""
    module = sys.modules.get(package)
    if isinstance(version := getattr(module, "__version__", None), str):
        return version
    file = getattr(module, "__file__", None)
    return _installed_version(package) or str(file and stamp_files([file]).by_name[file])


@functools.cache
def _installed_version(name: str) -> str | None:
    import importlib.metadata

    try:
        return importlib.metadata.version(name)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return None

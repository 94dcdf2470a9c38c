"""Compiles kernels when first called, without the GIL, and keeps the machine code on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import llvmlite.binding
import numba
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike

from feedline.core import compiling
from feedline.core.folders import cache_folder


def reads(dtype: DTypeLike, ndim: int = 1) -> Any:
    """The type of a C-contiguous input. Writable arrays fit it too."""
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C", readonly=True)


def writes(dtype: DTypeLike, ndim: int = 1) -> Any:
    """The type of a C-contiguous output."""
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C")


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper for kernels, compiled into each one that calls it."""
    return cast(Function, numba.njit(nogil=True, error_model="numpy", forceinline=True)(function))


def kernel[Function: Callable[..., Any]](
    *arguments: Any, variant: str = ""
) -> Callable[[Function], Function]:
    """An entry point with exactly these argument types.

    A factory that makes several kernels from one function names each with `variant`. Every kernel then
    has cache files of its own: processes that start together can mix up the entries of a shared one.
    """

    def decorate(function: Function) -> Function:
        compiled: Callable[..., Any] | None = None

        @functools.wraps(function)
        def call(*values: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with compiling.in_progress(), global_compiler_lock:
                    compiled = compiled or _compile(function, arguments, variant)
            return compiled(*values)

        return cast(Function, call)

    return decorate


def _compile(function: Any, arguments: tuple[Any, ...], variant: str) -> Any:
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{variant}"
    jit = functools.partial(numba.njit, [arguments], nogil=True, error_model="numpy")
    folder = cache_folder("kernels", _build_name())
    if folder is not None:
        usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            # A full disk or a damaged cache file costs a compilation, not the job.
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                return jit(cache=True)(named)
        finally:
            numba.config.CACHE_DIR = usual_folder
    return jit()(named)


@functools.cache
def _build_name() -> str:
    """Names all that the machine code depends on. Numba itself watches only the kernel's own file."""
    config = numba.config
    target = (
        config.CPU_NAME or llvmlite.binding.get_host_cpu_name(),
        config.CPU_FEATURES or llvmlite.binding.get_host_cpu_features().flatten(),
    )
    digest = hashlib.sha256(repr((sys.version, numba.__version__, target, config.BOUNDSCHECK)).encode())
    here = Path(__file__).parent
    # The constants that the back ends share lie one folder up, and are compiled in too.
    for source in sorted([*here.rglob("*.py"), *here.parent.glob("*.py")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]

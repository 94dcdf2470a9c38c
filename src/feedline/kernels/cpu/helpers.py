"""Functions that only kernels call.

They count no references, which would take an atomic instruction for each array that is passed, so they
cannot allocate. Python cannot call them: the wrappers for that take as long to compile as they do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numba

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiled into each caller, where constant arguments fold away."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Left for LLVM to inline or not."""
    return cast(Function, numba.njit(**_OPTIONS)(function))

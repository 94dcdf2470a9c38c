"""Functions that only kernels call.

They count no references, which would take an atomic instruction for each array that is passed, so they
cannot allocate. Python cannot call them: the wrappers for that take as long to compile as they do.
"""

from __future__ import annotations

from typing import cast

import numba

from feedline.kernels.cpu.jit import Function

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """Compiled into each caller, where constant arguments fold away."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Left for LLVM to inline or not."""
    return cast(Function, numba.njit(**_OPTIONS)(function))

"""Tells the user's own code from installed libraries."""

from __future__ import annotations

import contextlib
import functools
import sys
import sysconfig
import types
from typing import Any

LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)  # since Python 3.15


def imported(value: Any) -> Any:
    """A module's variable as code sees it. Until its first use, `lazy import` leaves a placeholder there."""
    if type(value) is LAZY_IMPORT:
        with contextlib.suppress(ImportError):  # the code may never get to it
            return value.resolve()
    return value


def annotations_as_text(owner: Any) -> dict[str, str]:
    """They may name what is imported only for a type checker."""
    import annotationlib

    return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)


def is_user_module(name: str | None) -> bool:
    """True for a script, a notebook, and Python files outside the standard library and site-packages."""
    if name is None or name == "__main__" or name not in sys.modules:
        return True
    if name.partition(".")[0] == "feedline":
        return False
    return _is_user_file(vars(sys.modules[name]).get("__file__") if sys.modules[name] else None)


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


@functools.cache
def _is_user_file(path: str | None) -> bool:
    if not isinstance(path, str) or not path.endswith(".py"):
        return False
    return not is_installed(path) and not path.startswith(sysconfig.get_paths()["stdlib"])

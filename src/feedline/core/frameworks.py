"""Imports a framework when it is first asked for, or says how to get it."""

from __future__ import annotations

import importlib
from typing import Any

_EXTRAS = {"torchvision": "torch"}


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:  # it is there, and its own error says more
            raise
        extra = _EXTRAS.get(module, module)
        message = f"{purpose} needs {module}, which is not installed: pip install 'feedline[{extra}]'"
        raise ModuleNotFoundError(message, name=module) from None

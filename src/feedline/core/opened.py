"""Tells the current witness of files that users' functions open by themselves, as `np.load` and Pillow do."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from typing import Any

from feedline.core import witness
from feedline.core.folders import cache_folder
from feedline.core.modules import is_installed
from feedline.core.primitive import current_scope

_EVENTS = frozenset({"open", "os.listdir", "os.scandir"})
# Code and the system's state are no input data.
_CODE_ENDINGS = (".py", ".pyc", ".so", ".nbi", ".nbc", ".feedline")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/dev/null", "/dev/random", "/dev/urandom")
_LOADERS = ("importlib", "zipimport", "numba", "pkgutil")


@functools.cache
def watch_opened_files() -> None:
    """Python cannot remove an audit hook, so it is added only once a cache in a file is written."""
    not_data = (
        *_SYSTEM_FOLDERS,
        sysconfig.get_paths()["stdlib"] + os.sep,
        f"{cache_folder('indexes')}{os.sep}",
    )

    # The hook outlives this module's globals when the interpreter shuts down.
    events, listening = _EVENTS, witness.current_witness

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in events or listening.get() is None or current_scope.get(None) is None:
            return
        name = "." if arguments[0] is None else arguments[0]
        if isinstance(name, int) or (event == "open" and arguments[2] & os.O_ACCMODE == os.O_WRONLY):
            return
        if event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL | os.O_APPEND):
            return
        path, caller = os.fsdecode(name), str(sys._getframe(1).f_globals.get("__name__"))
        if not (is_installed(path) or path.endswith(_CODE_ENDINGS) or path.startswith(not_data)):  # noqa: SIM102
            if not caller.startswith(_LOADERS):
                witness.saw_files([path])

    sys.addaudithook(hear)

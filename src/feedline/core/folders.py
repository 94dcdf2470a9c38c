"""Where Feedline keeps what it can build again: compiled kernels, file indexes, spilled caches."""

from __future__ import annotations

import os
import stat
import tempfile
from pathlib import Path


def cache_folder(*names: str) -> Path | None:
    """A writable folder of this user's, or None if the machine offers none."""
    for find_root in (_user_cache, _private_temporary):
        try:
            folder = find_root().joinpath(*names)
            folder.mkdir(parents=True, exist_ok=True)
        except (OSError, RuntimeError):
            continue
        if os.access(folder, os.W_OK):
            return folder
    return None


def _user_cache() -> Path:
    import platformdirs

    root = Path(os.environ.get("FEEDLINE_CACHE_DIR") or platformdirs.user_cache_dir("feedline"))
    if root.parts[:1] == ("~",):
        raise OSError("this user has no home folder")
    return root


def _private_temporary() -> Path:
    # Kernels are loaded as code, so a folder that someone else could have prepared will not do.
    root = Path(tempfile.gettempdir(), f"feedline-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise PermissionError(f"{root} is not private")
    return root

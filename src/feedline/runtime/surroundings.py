"""What a function depends on without capturing it: the settings of the trainer's process."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, NamedTuple

# Each worker is one core's worth, so the libraries in it must not start pools of their own.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
        "RAYON_NUM_THREADS",
    ),
    "1",
)
# Training scripts set these at the top, and a forked worker would inherit them.
_SWITCHES = (
    ("PIL.Image", "MAX_IMAGE_PIXELS"),
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
)


class Surroundings(NamedTuple):
    folder: str
    path: list[str]
    environment: dict[str, str]
    switches: dict[tuple[str, str], Any]
    torch_dtype: str

    @classmethod
    def here(cls) -> Surroundings:
        modules = sys.modules
        switches = {
            (module, name): getattr(modules[module], name)
            for module, name in _SWITCHES
            if hasattr(modules.get(module), name)
        }
        dtype = str(modules["torch"].get_default_dtype()) if "torch" in modules else "torch.float32"
        return cls(os.getcwd(), list(sys.path), os.environ | ONE_THREAD, switches, dtype)

    def adopt(self, earlier: Surroundings | None) -> None:
        """In a worker, which had the `earlier` ones."""
        os.chdir(self.folder)
        sys.path[:] = self.path
        for name in earlier.environment.keys() - self.environment.keys() if earlier else ():
            os.environ.pop(name, None)
        os.environ.update(self.environment)
        for (module, name), value in self.switches.items():
            setattr(importlib.import_module(module), name, value)
        if self.torch_dtype != (earlier.torch_dtype if earlier else "torch.float32"):
            torch = importlib.import_module("torch")
            torch.set_default_dtype(getattr(torch, self.torch_dtype.removeprefix("torch.")))

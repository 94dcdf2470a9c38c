"""One file for each job, named after it and defining `JOB`.

A system's libraries are imported inside its function, so that no process pays for another system's.
"""

import importlib
import pkgutil

NAMES = [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load(name):
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").JOB

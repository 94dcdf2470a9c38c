import json
import subprocess
import sys
import textwrap

import numpy as np

import feedline as fl


def exact(value):
    """Equal for two values only if their types, dtypes, shapes and bits are."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic):
        content = exact(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return kind, value.dtype, value.shape, content
    if isinstance(value, dict):
        return kind, [(exact(key), exact(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return kind, [exact(item) for item in value]
    return kind, value if isinstance(value, set | frozenset) else repr(value)


def stream(elements):
    return [exact(element) for element in elements]


def numbers(elements):
    return [int(element) for element in elements]


def counted(count, calls):
    """A source that cannot be indexed, and that notes each element it makes."""

    def generate():
        for number in range(count):
            calls.append(number)
            yield np.int64(number)

    return fl.Dataset.from_generator(generate)


def through_json(state):
    return json.loads(json.dumps(state))


def start(folder, script, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=folder, text=True, **pipes, **options)


def finish(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    return out, err


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())

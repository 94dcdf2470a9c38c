import signal
import subprocess
import sys
import textwrap

import numpy as np

import feedline as fl


def debug(dataset):
    return dataset.with_options(fl.Options(debug=True))


def outcomes(dataset):
    """Every element, with each error as its type and text."""
    results, iterator = [], iter(dataset)
    while True:
        try:
            results.append(next(iterator))
        except StopIteration:
            return results
        except Exception as error:
            results.append((type(error).__name__, str(error)))


def exact(value):
    """Equal only for values with the same types, dtypes, shapes and bits."""
    if isinstance(value, dict):
        return {name: exact(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value), [exact(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        contents = [exact(item) for item in value.flat] if value.dtype.hasobject else value.tobytes()
        return type(value), value.dtype, value.shape, contents
    return type(value), value


def assert_same_stream(dataset):
    dataset = dataset.with_options(fl.Options(seed=dataset.options().seed or 0))
    dataset.set_epoch(0)
    found = outcomes(dataset)
    dataset.set_epoch(0)
    expected = outcomes(debug(dataset))
    assert len(found) == len(expected)
    for number, (one, other) in enumerate(zip(found, expected)):
        assert exact(one) == exact(other), f"element {number}: {one!r} != {other!r}\n{dataset.explain()}"
    return found


def start_script(folder, text, **options):
    (folder / "script.py").write_text(textwrap.dedent(text))
    # A shell makes its background jobs ignore Ctrl-C, and their children inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        [sys.executable, "script.py"], cwd=folder, stdout=subprocess.PIPE, text=True, **options
    )


def run_script(folder, text, **options):
    with start_script(folder, text, **options) as process:
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0
    return output

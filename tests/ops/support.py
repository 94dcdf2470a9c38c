"""Ways to read a stream so that two of them can be compared."""

import itertools
import json
import zlib

import numpy as np

import feedline as fl
from feedline.core import tree

MODES = {
    "default": fl.Options(debug=False),
    "debug": fl.Options(debug=True),
    "one core": fl.Options(debug=False, cpu_budget=1),
    "five cores": fl.Options(debug=False, cpu_budget=5),
}


def plain(value):
    """An element of either library as Python values. Arrays keep their dtype and shape."""
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, dict):
        return {name: plain(child) for name, child in value.items()}
    if hasattr(value, "as_numpy_iterator"):
        return ["dataset", *map(plain, value)]
    value = value.numpy() if hasattr(value, "numpy") else value
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return list(map(plain, value)) if array.ndim else value
    contents = array.tolist() if array.size < 1000 else zlib.crc32(array.tobytes())
    return f"{array.dtype}{list(array.shape)} {contents}"


def scribble(element):
    """Overwrites an element's arrays. They are the consumer's own, so no other element may change."""
    for leaf in tree.leaves(element):
        if isinstance(leaf, np.ndarray) and leaf.dtype.hasobject:
            scribble(tuple(leaf.flat))
        if isinstance(leaf, np.ndarray):
            leaf[...] = 77


def outcomes(elements, most=None):
    """What each call of `next` gives: an element, or the type and text of its error."""
    iterator, found = iter(elements), []
    for _ in itertools.count() if most is None else range(most):
        try:
            element = next(iterator)
            found.append(plain(element))
            scribble(element)
        except StopIteration:
            break
        except Exception as error:
            if not hasattr(error, "__notes__"):  # not an element's error: the stream would not go on
                raise
            found.append(f"{type(error).__name__}: {error}")
    return found


def values(dataset):
    return [np.asarray(element).tolist() for element in dataset]


def through_json(state):
    return json.loads(json.dumps(state))


def resumed(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(through_json(state))
    return iterator


def states_and_outcomes(dataset):
    """The state before each step and after the end, and what each step gave."""
    iterator, found = iter(dataset), []
    states = [iterator.state_dict()]
    while step := outcomes(iterator, 1):
        found += step
        states.append(iterator.state_dict())
    return [*states, iterator.state_dict()], found


def assert_resumes(build, saving="default", loading=("debug", "five cores"), every=1):
    """Stops at each step, and goes on in a newly built pipeline; then stops and goes on once more."""
    states, whole = states_and_outcomes(build().with_options(MODES[saving]))
    modes = itertools.cycle(loading)
    for step, state in list(enumerate(states))[::-every]:
        mode = next(modes)
        iterator = resumed(build().with_options(MODES[mode]), state)
        rest = outcomes(iterator, step % 3)
        rest += outcomes(resumed(build().with_options(MODES[next(modes)]), iterator.state_dict()))
        assert rest == whole[step:], f"saved in {saving} mode at step {step}, resumed in {mode} mode"
        next(modes)
    return whole


def fails_on(*bad):
    """A function that is proved pure, and raises for these values."""

    def check(x):
        if x in bad:
            raise KeyError(int(x))
        return x

    return check


class Spy:
    """An unproved function that notes what it is called on."""

    def __init__(self):
        self.seen = []

    def __call__(self, x):
        self.seen.append(np.asarray(x).tolist())
        return x

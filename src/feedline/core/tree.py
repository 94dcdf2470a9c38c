"""Elements nest in tuples and dicts. Anything else, a list included, is a leaf."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

Tree = Any

# Other dict subclasses (defaultdict, Counter) carry behaviour that rebuilding them would lose.
_DICTS = (dict, OrderedDict)
_CONTAINERS = (tuple, dict)  # anything else is a leaf, which spares a call


def is_branch(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or kind in _DICTS or (isinstance(value, tuple) and hasattr(kind, "_make"))


def children(branch: Any) -> Iterable[Any]:
    return branch if isinstance(branch, tuple) else branch.values()


def rebuild(branch: Any, values: Iterable[Any]) -> Any:
    """A branch of the same type and keys that holds `values`."""
    kind = type(branch)
    if kind is tuple:
        return tuple(values)
    if kind in _DICTS:
        return kind(zip(branch, values))
    return kind._make(values)


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if not is_branch(tree):
        return function(tree)
    mapped = [map_leaves(function, c) if isinstance(c, _CONTAINERS) else function(c) for c in children(tree)]
    return rebuild(tree, mapped)


def leaves(tree: Tree) -> list[Any]:
    if not is_branch(tree):
        return [tree]
    found = []
    for child in children(tree):
        if isinstance(child, _CONTAINERS):
            found += leaves(child)
        else:
            found.append(child)
    return found


def with_leaves(tree: Tree, values: Iterable[Any]) -> Tree:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def outline(tree: Tree, describe: Callable[[Any], Hashable] = lambda _: None) -> Any:
    """A hashable summary. It is equal for two trees that nest alike and whose leaves describe alike."""
    if not is_branch(tree):
        return describe(tree)
    names = None if isinstance(tree, tuple) else tuple(tree)
    return type(tree), names, tuple([outline(child, describe) for child in children(tree)])


def transpose(branches: Sequence[Any], *, any_key_order: bool = False) -> list[Sequence[Any]] | None:
    """Each child of `branches[0]` gathered across all the branches, or None if they differ in form."""
    first = branches[0]
    if len(set(map(type, branches))) > 1 or len(set(map(len, branches))) > 1:
        return None
    if isinstance(first, tuple):
        return list(zip(*branches))
    if not any_key_order and len(set(map(tuple, branches))) > 1:
        return None
    try:
        return [[branch[name] for branch in branches] for name in first]
    except KeyError:
        return None

"""An iterator's saved state: where it is, its seeds, and enough about the pipeline to refuse another one."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from typing import Any

from feedline.compiler.bind import Binding
from feedline.core.node import Node, Place
from feedline.core.options import Options

VERSION = 1


def describe(root: Node, options: Options) -> list[str]:
    """All that decides which elements come, and in what order."""
    lines = []
    for node in root.walk():
        seed = "" if node.dice is None or node.dice.own_seed is None else f" with seed {node.dice.own_seed}"
        if identity := node.identity():
            lines.append(identity + seed)
    return [*lines, f"Options(seed={options.seed})"]


def state_of(binding: Binding, description: list[str], place: Place) -> dict[str, Any]:
    if unordered := next((node for node in binding.node.walk() if node.unordered), None):
        raise ValueError(f"the position cannot be saved, since {unordered} has deterministic=False")
    # Seeds go as text, and so does the mark: tools that hold numbers as floats or tensors would alter them.
    return {
        "version": VERSION,
        "pipeline": description,
        "seeds": [":".join(f"{part:x}" for part in seed) for seed in binding.seeds()],
        "position": place[0],
        "mark": json.dumps(place[1], separators=(",", ":"), default=int),
    }


def read_state(state: Mapping[str, Any], description: list[str]) -> tuple[list[list[int]], Place]:
    """The seeds and the place."""
    if (
        not isinstance(state, Mapping)
        or not {"version", "pipeline", "seeds", "position", "mark"} <= state.keys()
    ):
        raise ValueError("this is not a state that a Feedline iterator's state_dict() gave")
    if state["version"] != VERSION:
        raise ValueError(f"the state has format version {state['version']}; this Feedline reads {VERSION}")
    for saved, own in itertools.zip_longest(state["pipeline"], description, fillvalue="nothing"):
        if saved != own:
            raise ValueError(
                f"the state is from another pipeline or other data: it has {saved} where this one has {own}"
            )
    seeds = [[int(part, 16) for part in seed.split(":")] for seed in state["seeds"]]
    return seeds, (int(state["position"]), json.loads(state["mark"]))

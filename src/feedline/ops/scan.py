"""`scan`: a map that carries a state from one element to the next."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from feedline.core import ownership
from feedline.core.chunk import Chunk
from feedline.core.function import ElementScope
from feedline.core.node import Calling, Length, Run, node_class


@node_class
class Scan(Calling):
    initial_state: Any

    name = "scan"

    def length(self, scan: bool = False) -> Length:
        return self.input.length(scan)

    @cached_property
    def has_effects(self) -> bool:
        return not (self.proof.pure and self.input.plain and ownership.is_plain(self.initial_state))

    def stream(self, run: Run) -> Iterator[Chunk]:
        state = ownership.writable(ownership.independent(self.initial_state))

        def step(element: Any) -> Any:
            nonlocal state
            result = self.function(state, ownership.writable(element))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("the function of scan must return (new state, output)")
            state = result[0]
            return ownership.detached(result[1])

        source = run.open(self.input)
        while (chunk := source.pull(1 if self.input.serial else run.want)) is not None:
            yield chunk.with_rows(ElementScope(self.seed_in(run.turn), chunk, self).each(step))

"""The seed and the count of passes that a random operator keeps between iterators."""

from __future__ import annotations

from dataclasses import dataclass, field

from feedline.core.draws import fresh_seed


@dataclass(eq=False)
class Dice:
    kind: str  # operators of one kind are numbered, so that one pipeline seed gives each its own draws
    own_seed: int | None = None
    decides_order: bool = True
    fixed: bool = False  # every pass draws alike
    fresh_seed: int = field(default_factory=fresh_seed)  # used when nobody gave a seed
    passes: int = 0
    # The last `set_epoch` that reached it: when that was, and the count that it gave.
    told: tuple[int, int] = (0, 0)
    obeyed: int = 0  # when the last `set_epoch` that `passes` takes into account was

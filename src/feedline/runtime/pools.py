"""Pools: where a stage's work is done. A pool only runs one chunk and closes; the window does the rest."""

from __future__ import annotations

from typing import Protocol

from feedline.compiler.stages import Stage
from feedline.core.chunk import Chunk
from feedline.runtime.local import LocalPool
from feedline.runtime.session import Session
from feedline.runtime.tuner import Tuner


class Pool(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def holds_gil(self) -> bool: ...

    @property
    def workers(self) -> int:
        """How many chunks it should be given at once."""

    def run(self, chunk: Chunk, turn: int) -> tuple[Chunk, float | None]:
        """The result, and the CPU seconds that it took if they were spent in another process.

        It blocks, and is called from many threads at once.
        """

    def close(self) -> None: ...


def pool_for(stage: Stage, session: Session, tuner: Tuner) -> Pool:
    return (stage.pool or LocalPool)(stage, session, tuner)

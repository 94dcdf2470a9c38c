"""Pools: where a stage's work is done. A pool only runs one chunk and closes; the window does the rest."""

from __future__ import annotations

import contextlib
from typing import Protocol

from feedline.compiler.stages import Stage
from feedline.core.chunk import Chunk
from feedline.runtime.session import Session
from feedline.runtime.tuner import Tuner


class Pool(Protocol):
    name: str
    holds_gil: bool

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


class LocalPool:
    name = "threads"
    holds_gil = False

    def __init__(self, stage: Stage, session: Session, tuner: Tuner) -> None:
        self._stage, self._session, self._tuner = stage, session, tuner

    @property
    def workers(self) -> int:
        return self._tuner.workers if self._stage.work.thread_safe else 1

    def run(self, chunk: Chunk, turn: int) -> tuple[Chunk, float | None]:
        within_budget = not self._tuner.may_wait and not self._tuner.fixed
        with self._session.core_permits if within_budget else contextlib.nullcontext():
            return self._stage.work.apply(chunk, turn), None

    def close(self) -> None:
        pass

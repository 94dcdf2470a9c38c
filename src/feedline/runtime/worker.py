"""A worker process's main loop."""

from __future__ import annotations

import os
import socket
import sys
import threading
from typing import Any

from feedline.compiler.stages import Work
from feedline.core import buffers
from feedline.runtime import portable
from feedline.runtime.channel import Channel, map_all
from feedline.runtime.pickling import ClassMembers, Pickled, dump
from feedline.runtime.surroundings import Surroundings

IDLE_SECONDS = 600


def main(connection: int, memory: int, lifeline: int) -> None:
    threading.Thread(target=_end_with_trainer, args=(lifeline,), daemon=True).start()
    for descriptor in (connection, memory, lifeline):
        os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=connection), memory)
    channel.connection.settimeout(IDLE_SECONDS)
    buffers.start_reuse(32 << 20)
    shelf = _Shelf()
    try:
        while True:
            command, pickled, descriptors = channel.receive()
            try:
                answer = "done", getattr(shelf, command[0])(pickled, *command[1:], *descriptors)
            except BaseException as error:
                answer = "raised", dump(error, from_worker=True)
            sys.stdout.flush()
            channel.send(*answer)
    except (EOFError, OSError):
        os._exit(0)


def _end_with_trainer(lifeline: int) -> None:
    # Nothing is ever written. The read returns when the trainer's end closes, even after `kill -9`.
    os.read(lifeline, 1)
    os._exit(0)


class _Shelf:
    """What the worker has been sent. Its methods are the commands."""

    def __init__(self) -> None:
        self.functions: dict[str, list[Any]] = {}
        self.works: dict[str, Work] = {}
        self.surroundings: Surroundings | None = None
        self.classes = ClassMembers()

    def load_functions(
        self,
        _: Pickled,
        digest: str,
        forgotten: list[str],
        sizes: list[int],
        surroundings: Surroundings,
        memory: int,
    ) -> Pickled:
        self.classes.turn_to(digest)
        self._adopt(surroundings)
        for old in forgotten:
            self.classes.forget(old)
            self.functions.pop(old, None)
            self.works.pop(old, None)
        try:
            payload, *arrays = map_all(memory, sizes)
        finally:
            os.close(memory)
        self.functions[digest] = portable.unpack_functions(Pickled(payload, arrays))
        return Pickled(b"", ())

    def load_operators(self, operators: Pickled, digest: str, surroundings: Surroundings) -> Pickled:
        self.classes.turn_to(digest)
        self._adopt(surroundings)
        self.works[digest] = portable.unpack_operators(operators, self.functions[digest])
        return Pickled(b"", ())

    def run(self, request: Pickled, digest: str) -> Pickled:
        self.classes.turn_to(digest)
        return portable.serve(self.works[digest], request, same_host=True)

    def _adopt(self, surroundings: Surroundings) -> None:
        if surroundings != self.surroundings:
            surroundings.adopt(self.surroundings)
            self.surroundings = surroundings

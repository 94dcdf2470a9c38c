"""`save` and `load`."""

from __future__ import annotations

import base64
import contextlib
import math
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import tree, witness
from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.core.failure import Failure
from feedline.core.node import Node, Run, Unary, node_class
from feedline.core.spec import as_dtype, signature_of
from feedline.ops.map import unpair
from feedline.store.filling import next_size
from feedline.store.paths import file_to_load, saved_file
from feedline.store.progress import Progress
from feedline.store.sinks import Draft
from feedline.store.stored import Stored
from feedline.store.table import NotOurs, open_table
from feedline.store.writer import Writer

_POLL_SECONDS = 0.2


@node_class
class Save(Unary):
    """Writes its input, and gives nothing. With `has_shards`, each element comes with its shard's number."""

    folder: str
    has_shards: bool

    name = "save"

    @property
    def has_effects(self) -> bool:
        return True  # so it runs on the calling thread, where Ctrl-C reaches it

    def stream(self, run: Run) -> Iterator[Chunk]:
        path, length = saved_file(self.folder), self.input.length()
        if length == math.inf:
            raise ValueError("save needs a dataset that ends: remove repeat(), or add take()")
        _refuse_foreign(path)
        source, rows, shards = run.open(self.input), 1, [np.empty(0, "<i8")]
        with (
            contextlib.closing(Draft(path, os.urandom(4).hex())) as draft,
            contextlib.closing(Progress(path, length, waits=True)) as progress,
        ):
            writer = Writer(draft, f"save({self.folder!r})")
            while (chunk := source.pull(rows)) is not None:
                rows = next_size(chunk, rows, self.input)
                if chunk.failed:
                    raise next(row for row in chunk.rows() if type(row) is Failure).explained()
                if self.has_shards:
                    chunk, numbers = unpair(chunk, None)
                    shards.append(np.asarray(numbers, "<i8"))
                writer.add(chunk)
                progress.update(writer.count, draft.size)
            numbers = base64.b64encode(np.concatenate(shards, dtype="<i8").tobytes()).decode()
            writer.commit({"shards": numbers} if self.has_shards else {})
            progress.finish(writer.count, draft.size)
        yield from ()


def _refuse_foreign(path: str) -> None:
    try:
        open_table(path)
    except NotOurs:
        raise
    except (FileNotFoundError, DataError):
        pass


def load(path: str, element_spec: Any, wait: bool) -> Stored:
    while (file := file_to_load(path)) is None:
        if not wait:
            is_folder = os.path.isdir(path)
            hint = ": a save that did not finish leaves none, and tf.data's files cannot be read" * is_folder
            raise FileNotFoundError(f"no saved dataset at {path}{hint}")
        time.sleep(_POLL_SECONDS)
    witness.saw_files([file])  # the audit hook passes over Feedline's own files
    table = open_table(file)
    # It is only data now: no fingerprint is checked, and a damaged file is left for the user to look at.
    table.about.pop("fingerprint", None)
    node = Stored(table, f"load({path!r})")
    if element_spec is not None:
        node.notes["spec"] = signature_of(element_spec)
        first = table.between(0, 1) if table.count else None
        if first and not first.failed and not _fits(first.rows()[0], node.notes["spec"]):
            raise ValueError(f"the elements in {file} do not fit element_spec, {node.notes['spec']}")
    return node


def _fits(element: Any, signature: Any) -> bool:
    if not tree.is_branch(signature):
        if not isinstance(element, np.ndarray | np.generic):
            return not tree.is_branch(element)
        return bool(signature.fits(element.shape) and as_dtype(element.dtype) == signature.dtype)
    if not tree.is_branch(element) or len(element) != len(signature):
        return False
    if isinstance(signature, dict):
        return isinstance(element, dict) and all(_fits(element.get(k, ()), s) for k, s in signature.items())
    return isinstance(element, tuple) and all(map(_fits, element, signature))


def shards_of(node: Stored) -> list[Node]:
    """The parts that `shard_func` made, in the order of their numbers. Without one, there is one part."""
    if "shards" not in node.table.about:
        return [node]
    numbers = np.frombuffer(base64.b64decode(node.table.about["shards"]), "<i8")
    order = np.argsort(numbers, kind="stable")
    return [
        Stored(node.table, node.title, chosen=rows)
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    ]

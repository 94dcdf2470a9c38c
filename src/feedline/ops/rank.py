"""`for_rank`: each rank's slice of every global batch.

`Steps` decides which global batches make up each step, and `Share` cuts this rank's slice out of them.
Where it can, the compiler makes the cut before the rows are computed, with `OwnRows` and `JoinTail`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from feedline.core import keys as hashing
from feedline.core import ownership, tree
from feedline.core.arguments import whole_number
from feedline.core.chunk import KEY, Chunk, concatenate
from feedline.core.columns import Dense, Objects
from feedline.core.dice import Dice
from feedline.core.node import START, Cursor, Length, Node, Resume, Run, Transform, Unary, node_class
from feedline.ops.batch import Batch, batch_length
from feedline.ops.stacking import Stacker

_MOST_JOINED = 256  # small batches in a row; more are not the tails of an epoch


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None or world_size is None:
        found = _rank_of_this_process()
        if found is None:
            raise ValueError(
                "for_rank cannot tell this process's rank: pass rank and world_size, initialise "
                "torch.distributed or jax.distributed first, or set RANK and WORLD_SIZE"
            )
        rank, world_size = found[0] if rank is None else rank, found[1] if world_size is None else world_size
    rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise ValueError(f"rank {rank} is not in a world of {world_size}")
    return rank, world_size


def _rank_of_this_process() -> tuple[int, int] | None:
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None


def own_slice(rows: int, rank: int, world: int) -> slice:
    each, extra = divmod(rows, world)
    start = rank * each + min(rank, extra)
    return slice(start, start + each + (rank < extra))


def batch_above(node: Node) -> Batch | None:
    """The `batch` whose batches these are, through maps."""
    while node.keeps_rows:
        node = node.inputs[0]
    return node if isinstance(node, Batch) else None


@node_class
class Steps(Unary):
    """Each output holds the chunks of one step: a global batch, and any too small to share after it."""

    world: int
    # If set, the input is rows that this `batch` has yet to join. Marks count batches either way.
    of_batch: Batch | None = None
    # Only maps stand between it and a `batch`, so `length` tells from that whether the tail joins.
    follows_batch: bool = False

    name = "steps"
    resume = Resume.MARK

    def identity(self) -> str:
        return ""

    def length(self, scan: bool = False) -> Length:
        batch, batches = batch_above(self.input), self.input.length(scan)
        if batch is None or batch.size < self.world or not isinstance(rows := batch.input.length(scan), int):
            return None if isinstance(batches, int) and self.world > 1 else batches
        assert batches is not None
        return batches - (not batch.drop_remainder and batches > 1 and 0 < rows % batch.size < self.world)

    def stream(self, run: Run) -> Iterator[Chunk]:
        (position, mark), earlier_world, *rest = run.mark or (START, self.world, self.follows_batch)
        size = self.of_batch.size if self.of_batch else 1
        source = run.open(self.input, (position * size, mark))
        # The steps already taken are counted as the ranks that took them did.
        while run.surplus and self._next_step(source, earlier_world, any(rest)):
            run.surplus -= 1
        while True:
            position, mark = source.place()
            if not (step := self._next_step(source, self.world, self.follows_batch)):
                return
            if not step[0].failed and (rows := sum(map(self._rows_in, step))) < self.world:
                raise ValueError(
                    f"for_rank cannot share {rows} rows among {self.world} ranks, at {self.site}"
                )
            own_mark = (position // size, mark), self.world, self.follows_batch
            yield Chunk(Objects([step]), step[0].tags[:1], None, False, own_mark)

    def _next_step(self, source: Cursor, world: int, as_batched: bool) -> list[Chunk]:
        """With `as_batched`, the rows that a map added to a batch do not count."""
        batch, rows = self.of_batch, 0
        step: list[Chunk] = []
        while (chunk := source.gather(batch.size if batch else 1)) is not None:
            if batch and batch.drop_remainder and len(chunk) < batch.size and not chunk.failed:
                break
            is_error = chunk.failed and (not batch or len(chunk) < batch.size)
            count = world if is_error else self._rows_in(chunk)
            if as_batched and not batch and not is_error and (members := _members_of(chunk)) is not None:
                count = min(count, len(members))
            if step and (is_error or (rows >= world and count >= world)):
                source.put_back(chunk)
                break
            step.append(chunk)
            if len(step) > world + _MOST_JOINED:
                raise ValueError(f"the batches are too small to share among {world} ranks, at {self.site}")
            rows += count
            if is_error or world == 1:
                break
        return step

    def _rows_in(self, chunk: Chunk) -> int:
        if self.of_batch:
            return len(chunk)
        [batch] = chunk.rows()
        if type(batch) is list and _holds_fields(batch, chunk):
            raise ValueError(
                f"for_rank, at {self.site}, would share out the items of a list, but these look like the "
                "parts of one batch. Give them as a tuple: .map(tuple), or a collate_fn that returns one"
            )
        try:
            return batch_length(batch)
        except ValueError as error:
            raise ValueError(f"for_rank, at {self.site}, goes after batching: {error}") from None


def _members_of(chunk: Chunk) -> Any:
    """The tags of the rows that went into a chunk's one batch, or None."""
    return None if chunk.members is None else chunk.members.rows()[0]


def _holds_fields(items: list[Any], chunk: Chunk) -> bool:
    """Whether a list is like the [images, labels] of PyTorch's collate function, and not a list of rows."""
    try:
        rows = batch_length(tuple(items))
    except ValueError:
        return False
    members = _members_of(chunk)
    if members is not None and len(items) != len(members) == rows:
        return True
    return len({(type(item), getattr(item, "ndim", 0), getattr(item, "dtype", "")) for item in items}) > 1


@node_class
class Share(Transform):
    rank: int
    world: int
    count: Dice
    stacker: Stacker  # joins batches whose shapes differ

    def label(self) -> str:
        return f"for_rank({self.rank}, {self.world})"

    def identity(self) -> str:
        return "for_rank()"

    @property
    def own_count(self) -> Dice | None:
        return self.count

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        return concatenate([self._share(step) for step in chunk.rows()]).with_mark(chunk.mark)

    def _share(self, step: list[Chunk]) -> Chunk:
        whole = join_batches(step, self.stacker)
        if whole.failed:
            return whole
        [batch], members = whole.rows(), _members_of(whole)
        rows = batch_length(batch)
        own = own_slice(rows, self.rank, self.world)
        # A copy, so that holding a slice does not hold the global batch.
        data = Objects([tree.map_leaves(lambda leaf: ownership.detached(leaf[own]), batch)])
        if members is not None and len(members) == rows:
            return Chunk(data, members[own][:1], Dense(members[None, own]))
        tags = whole.tags.copy()
        tags[:, KEY] = hashing.mix(hashing.derive("rank", self.rank), whole.keys)
        return Chunk(data, tags)


def join_batches(chunks: Sequence[Chunk], stacker: Stacker) -> Chunk:
    """Chunks of one batch each, as a chunk of one longer batch."""
    first = next((chunk for chunk in chunks if chunk.failed), chunks[0])
    if len(chunks) == 1 or first.failed:
        return first
    batches = [chunk.rows()[0] for chunk in chunks]
    leaves = list(zip(*map(tree.leaves, batches)))
    if all(
        len({np.shape(part)[1:] for part in parts}) == 1 for parts in leaves if type(parts[0]) is not list
    ):
        joined = tree.with_leaves(batches[0], map(_end_to_end, leaves))
    else:
        rows = [tree.with_leaves(batch, row) for batch in batches for row in zip(*tree.leaves(batch))]
        joined = stacker.stack(rows)
    tags = [_members_of(chunk) for chunk in chunks]
    members = None if any(part is None for part in tags) else Dense(np.concatenate(tags)[None])
    return Chunk(Objects([joined]), first.tags, members, False, first.mark)


def _end_to_end(parts: Sequence[Any]) -> Any:
    if type(parts[0]) is list:
        return [item for part in parts for item in part]
    return sys.modules["torch"].cat(list(parts)) if ownership.is_tensor(parts[0]) else np.concatenate(parts)


@node_class
class OwnRows(Unary):
    """This rank's rows of each step, to be batched `size` at a time."""

    rank: int
    world: int
    size: int
    # By turn, the step that has one row more because the tail joined it. `JoinTail` reads this.
    longer_steps: dict[int, int] = field(default_factory=dict)

    resume = Resume.SEEK

    def label(self) -> str:
        return f"for_rank({self.rank}, {self.world}): own rows only"

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start // self.size, run.mark))
        while (chunk := source.pull(1)) is not None:
            rows = concatenate(chunk.rows()[0])
            own = rows.take(own_slice(len(rows), self.rank, self.world))
            if rows.failed and not own.failed:
                # An error that every rank has met is raised on every rank.
                culprit = int(np.argmax(rows.failures()))
                own = concatenate([rows.take(slice(culprit, culprit + 1)), own.take(slice(1, None))])
            if len(own) > self.size:
                self.longer_steps[run.turn] = source.position - 1
            yield own.with_mark(chunk.mark)


@node_class
class JoinTail(Unary):
    longer_steps: dict[int, int]

    resume = Resume.SEEK

    def label(self) -> str:
        return "for_rank: join the tail to the last batch"

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start, run.mark))
        while (chunk := source.pull(1)) is not None:
            if self.longer_steps.get(run.turn) == source.position - 1 and (tail := source.pull(1)):
                del self.longer_steps[run.turn]
                chunk = join_batches([chunk, tail], Stacker())
            yield chunk

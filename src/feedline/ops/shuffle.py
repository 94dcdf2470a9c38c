"""`shuffle` with a buffer: each output is picked from the buffer, and the next input takes its place."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from feedline.core import buffers, tree
from feedline.core import keys as hashing
from feedline.core.chunk import Chunk
from feedline.core.columns import Array, Bytes, Column, Dense, Objects, object_array
from feedline.core.node import START, Length, Place, Resume, Run, Unary, node_class

Slots = NDArray[np.intp]


@node_class
class Shuffle(Unary):
    size: int

    name = "shuffle"
    resume = Resume.MARK
    picks_rows = keeps_values = True

    def arguments(self) -> str:
        return str(self.size)

    def length(self, scan: bool = False) -> Length:
        return self.input.length(scan)

    def why_not_indexable(self) -> str:
        return "has a buffer, so it gives its elements only in order"

    def stream(self, run: Run) -> Iterator[Chunk]:
        seed = self.seed_in(run.turn).flat()
        # The newest input is a candidate too, without being stored.
        held = self.size - 1
        # Which slot each input goes to does not depend on the data. So a mark only says where the oldest
        # element in the buffer was read: reading again from there refills every slot.
        mark: Place = run.mark if run.mark and run.mark[0] >= held else START
        source = run.open(self.input, mark)
        first = source.gather(held if mark[0] == 0 else 1, _out_of_blocks) if held else None
        if held and first is None:
            return
        if first is not None and mark[0]:
            source.put_back(first)
            first = first.take(np.zeros(held, np.intp))
        store = _Store(first) if first is not None else None
        read_at = np.arange(len(first or ())) if mark[0] == 0 else np.full(held, mark[0])
        places = deque([mark])
        given = source.position - len(read_at)
        read = source.gather if self.input.pure else source.pull  # an exchange costs as much for few rows

        while len(read_at) == held:
            place = source.place()
            catching_up = run.start - given
            if (chunk := read(min(catching_up, 4096) if catching_up > 0 else run.want)) is None:
                break
            if place[0] > places[-1][0] + held // 4:
                places.append(place)
                oldest = read_at.min(initial=place[0])
                while len(places) > 1 and places[1][0] <= oldest:
                    places.popleft()
            steps = np.arange(given, given + len(chunk))
            given += len(chunk)
            if store is not None:
                slots = (hashing.mix(seed, steps) % np.uint64(self.size)).astype(np.intp)
                chunk, stored = store.exchange(chunk, slots)
                read_at[slots[stored]] = steps[stored] + held
            if catching_up <= 0:
                yield chunk.with_mark(places[0])

        if store is not None:
            order = np.argsort(hashing.mix(hashing.derive(seed), np.arange(len(read_at))))
            order = order[max(0, run.start - given) :]
            while len(order):
                picked, order = order[: run.want], order[run.want :]
                yield store.read(picked).with_mark(places[0])


def _out_of_blocks(chunk: Chunk) -> Chunk:
    """Records as `bytes`, as the buffer holds them. Joining their blocks first would copy them twice."""

    def loose(column: Column) -> Column:
        return Objects(column.rows()) if isinstance(column, Bytes) else column

    return chunk if chunk.failed else chunk.with_data(tree.map_leaves(loose, chunk.data))


class _Store:
    """The buffer: one array for each column, so that many rows are exchanged at once."""

    def __init__(self, chunk: Chunk) -> None:
        self._fill(chunk)

    def _fill(self, chunk: Chunk) -> None:
        self._form = _form(chunk)
        self._nesting = tree.map_leaves(lambda _: None, chunk.data)
        self._dense = [isinstance(column, Dense) for column in tree.leaves(chunk.data)]
        self._arrays = [buffers.copy(array) for array in _arrays(chunk)]
        self._size = len(chunk)

    def read(self, slots: Slots) -> Chunk:
        return self._chunk([Dense(array).take(slots).array for array in self._arrays])

    def exchange(self, chunk: Chunk, slots: Slots) -> tuple[Chunk, Slots]:
        """What leaves as row i enters `slots[i]`, and the rows that stay. Past the last slot, rows pass."""
        if _form(chunk) != self._form:
            chunk = self._adopt(chunk)
        order = np.argsort(slots, kind="stable")
        ordered = slots[order]
        stores = ordered < self._size
        again = (ordered[1:] == ordered[:-1]) & stores[1:]
        stays = order[stores & np.append(~again, True)]
        # These outputs are rows of this same chunk: pushed out by a later one, or passing through.
        outputs = np.concatenate([order[1:][again], order[~stores]])
        inputs = np.concatenate([order[:-1][again], order[~stores]])
        leaving = []
        for stored, incoming in zip(self._arrays, _arrays(chunk)):
            out = Dense(stored).take(np.minimum(slots, self._size - 1)).array
            out[outputs] = incoming[inputs]
            stored[slots[stays]] = incoming if len(incoming) == len(stays) == 1 else incoming[stays]
            leaving.append(out)
        return self._chunk(leaving), stays

    def _adopt(self, chunk: Chunk) -> Chunk:
        """Brings a chunk of another form and the buffer to one form, which holds whole elements."""
        batches = self._form[1] or chunk.members is not None
        if self._form != (None, batches):
            self._fill(_as_objects(self.read(np.arange(self._size)), batches))
        return _as_objects(chunk, batches)

    def _chunk(self, arrays: list[Array]) -> Chunk:
        tags, *rest = arrays
        columns = [Dense(a) if dense else Objects(a.tolist()) for a, dense in zip(rest, self._dense)]
        members = Objects(rest[-1].tolist()) if len(rest) > len(columns) else None
        if self._nesting is None and not self._dense[0]:
            return Chunk.of_rows(columns[0].rows(), tags, members)
        return Chunk(tree.with_leaves(self._nesting, columns), tags, members)


def _as_objects(chunk: Chunk, batches: bool) -> Chunk:
    members = Objects([None] * len(chunk)) if batches and chunk.members is None else chunk.members
    return Chunk.of_rows(chunk.rows(), chunk.tags, members)


def _form(chunk: Chunk) -> tuple[object, bool]:
    nesting = tree.outline(chunk.data, lambda column: column.signature if isinstance(column, Dense) else None)
    return nesting, chunk.members is not None


def _arrays(chunk: Chunk) -> list[Array]:
    # Bytes are copied out of their block: one record would otherwise keep the whole block alive.
    columns: list[Column] = tree.leaves(chunk.data)
    arrays = [c.array if isinstance(c, Dense) else object_array(c.rows()) for c in columns]
    members = [] if chunk.members is None else [object_array(chunk.members.rows())]
    return [chunk.tags, *arrays, *members]

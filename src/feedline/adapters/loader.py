"""A loader: a dataset that remembers its current pass, so that a training loop can save and resume it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self

from feedline.core.node import Node
from feedline.core.options import Options
from feedline.runtime.iterator import DatasetIterator

VERSION = 1


class DatasetLike(Protocol):
    """What the adapters need of a `Dataset`."""

    _node: Node
    _options: Options

    def __iter__(self) -> DatasetIterator: ...

    def __len__(self) -> int: ...

    def set_epoch(self, epoch: int) -> None: ...

    def cardinality(self) -> Any: ...

    def to_host(self) -> DatasetLike: ...

    @property
    def element_spec(self) -> Any: ...


def uncounted_pass(dataset: DatasetLike) -> DatasetIterator:
    """Gives what the next pass will, and leaves that pass still to come."""
    return DatasetIterator(dataset._node, dataset._options, counts_as_pass=False)


class Feed:
    """One pass, in a framework's values."""

    def __init__(self, elements: DatasetIterator) -> None:
        self.elements = elements

    def __next__(self) -> Any:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return self.elements.state_dict()


class Loader:
    """Each `iter` is a new pass, except that the first after `load_state_dict` goes on from the saved place.

    `epoch` is the number of the pass under way, or else of the next. It rises when a pass runs to its end.
    """

    def __init__(self, dataset: DatasetLike) -> None:
        self.epoch = 0
        self._dataset = dataset
        self._resumed: DatasetIterator | None = None  # restored, and waiting for the next `iter`
        self._current: Feed | None = None  # the pass that gave the last batch, until it ends

    def _feed(self, elements: DatasetIterator) -> Feed:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self)

    def __len__(self) -> int:
        return len(self._dataset)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass draw as pass number `epoch` does. A restored place in that epoch is kept."""
        if self._resumed is None or epoch != self.epoch:
            self._dataset.set_epoch(epoch)
            self.epoch, self._resumed, self._current = int(epoch), None, None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed over. It is small, and JSON can hold it."""
        source = self._resumed or self._current or uncounted_pass(self._dataset)
        return {"version": VERSION, "epoch": self.epoch, "pass": source.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"version", "epoch", "pass"} <= state.keys():
            raise ValueError("this is not a state that a Feedline loader's state_dict() gave")
        if state["version"] != VERSION:
            raise ValueError(
                f"the state has format version {state['version']}; this Feedline reads {VERSION}"
            )
        # A state that is refused must not use up a pass.
        uncounted_pass(self._dataset).load_state_dict(state["pass"])
        elements = iter(self._dataset)
        elements.load_state_dict(state["pass"])
        self.epoch, self._resumed, self._current = int(state["epoch"]), elements, None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resumed": self._resumed and self._resumed.state_dict(), "_current": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _resumed=None)
        if state["_resumed"] is not None:
            self.load_state_dict({"version": VERSION, "epoch": self.epoch, "pass": state["_resumed"]})


class _Pass:
    """It starts at its first batch, since trainers call `iter` just to see whether they can."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._feed: Feed | None = None
        self._ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        loader = self._loader
        if self._ended:
            raise StopIteration
        if self._feed is None:
            self._feed = loader._feed(loader._resumed or iter(loader._dataset))
            loader._resumed = None
        loader._current = self._feed
        try:
            return next(self._feed)
        except StopIteration:
            self._ended, loader._current = True, None
            loader.epoch += 1
            raise

    def close(self) -> None:
        """Stops the workers. The loader still knows the place."""
        self._ended = True
        if self._feed is not None:
            self._feed.elements.close()

    def __del__(self) -> None:
        self.close()

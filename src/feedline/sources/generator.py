"""`from_generator`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.core import ownership
from feedline.core.chunk import Chunk, Mark, source_tags
from feedline.core.columns import Objects
from feedline.core.digest import digest_of_sample
from feedline.core.failure import Failure
from feedline.core.function import ElementScope, name_of
from feedline.core.node import Node, Resume, Run, node_class
from feedline.core.primitive import current_scope
from feedline.core.spec import conform

# A generator is resumed by running it again. These elements are digested, to see that it repeats itself.
_FIRST_DIGESTED, _THEN_EVERY = 8, 16


@node_class
class Generator(Node):
    function: Callable[..., Iterable[Any]]
    args: tuple[Any, ...]
    signature: Any

    name = "from_generator"
    resume = Resume.SEEK

    def label(self) -> str:
        return f"from_generator({name_of(self.function)})"

    def identity(self) -> str:
        return "from_generator()"

    @property
    def has_effects(self) -> bool:
        return True

    def stream(self, run: Run) -> Iterator[Chunk]:
        run.surplus += run.start
        # Marks name this one run of the generator, so that it can find its own among those of a replay.
        name = f"{self.seed_in(run.turn).flat():x}.{self.number}"
        checked_at, expected, *_ = run.mark or _mark_named(name, run.replayed_marks()) or (0, 0)
        elements = self._elements()
        position = digest = 0
        try:
            while True:
                count = min(run.surplus, 256) or run.want
                rows: list[Any] = []
                chunk = Chunk(Objects(rows), source_tags(position, count))
                scope = ElementScope(self.seed_in(run.turn), chunk, self)
                token = current_scope.set(scope)
                try:
                    for scope.row in range(count):
                        scope.calls = 0
                        try:
                            rows.append(next(elements))
                        except StopIteration:
                            break
                        if position < _FIRST_DIGESTED or position % _THEN_EVERY == 0:
                            digest = digest_of_sample(rows[-1], digest)
                        position += 1
                        if position == checked_at and digest != expected:
                            raise self._differs("gives other elements than it did")
                        if len(rows) == 1:
                            chunk.mark = position, digest, name
                finally:
                    current_scope.reset(token)
                if len(rows) < count and position < checked_at:
                    raise self._differs("ends sooner than it did")
                yield Chunk.of_rows(rows, chunk.tags[: len(rows)], None, chunk.mark)
                if len(rows) < count:
                    return
        finally:
            elements.close()

    def _elements(self) -> Any:
        """The generator's elements as copies, then the error that ended it, if one did."""
        position = 0
        try:
            values = self.function(*ownership.writable(ownership.independent(self.args)))
            for value in values:
                try:
                    yield ownership.detached(
                        value if self.signature is None else conform(value, self.signature)
                    )
                except (TypeError, ValueError, OverflowError) as error:
                    yield Failure(error, str(self), position)
                position += 1
        except Exception as error:
            yield Failure(error, str(self), position, lost_tail=True)

    def _differs(self, how: str) -> ValueError:
        return ValueError(f"cannot resume: {self} {how} when the state was saved")


def _mark_named(name: str, marks: Mark) -> Mark:
    """Other operators nest their inputs' marks in their own."""
    if not isinstance(marks, list | tuple):
        return None
    if len(marks) == 3 and isinstance(marks[2], str) and marks[2] == name:
        return marks
    return next(filter(None, (_mark_named(name, mark) for mark in marks)), None)

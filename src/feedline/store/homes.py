"""Where a cache keeps its table between passes, and how it knows that the table is still right."""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash

from feedline.core import witness
from feedline.core.errors import DataError
from feedline.core.node import Node, Notes
from feedline.store.paths import ENDING
from feedline.store.progress import warn_once
from feedline.store.sinks import Draft, Memory
from feedline.store.stamps import stamp_files
from feedline.store.table import NotOurs, Table, open_table
from feedline.store.writer import Writer

if TYPE_CHECKING:
    from feedline.store.fingerprint import Fingerprint


class Seeds(NamedTuple):
    """Digests of the seeds above a cache."""

    order: str  # of the operators that pick or order elements at random
    draws: str  # of all: these matter only if a function drew

    def agree_with(self, about: dict[str, Any]) -> bool:
        return bool(about["order"] == self.order and about["draws"] in (None, self.draws))

    def record(self, seen: witness.Witness) -> dict[str, Any]:
        return {"order": self.order, "draws": self.draws if seen.random_calls else None}


@dataclass(eq=False)
class MemoryHome:
    """One pass's view of a cache. Each kind of home has these methods."""

    notes: Notes  # shared by all passes
    seeds: Seeds
    title: str
    budget: int | None
    table: Table | None = None

    def find(self) -> Table | None:
        if self.table is None and (kept := self.notes.get("table")) and self.seeds.agree_with(kept.about):
            self.table = kept
        return self.table

    def begin(self, budget: int) -> Writer:
        return Writer(Memory(self.budget or budget, self.title), self.title)

    def keep(self, writer: Writer, seen: witness.Witness, started: float) -> None:
        table = writer.table(self.seeds.record(seen))
        # Of two passes that ran side by side, the first to end decides what later ones give.
        if not self.seeds.agree_with(self.notes.setdefault("table", table).about):
            self.notes["table"] = table
        self.table = self.notes["table"]


@dataclass(eq=False)
class FileHome:
    notes: Notes
    seeds: Seeds
    title: str
    place: str  # the file, or with `by_contents` its folder
    by_contents: bool
    source: Node  # as the user wrote it
    version: str | None
    may_freeze: bool
    table: Table | None = None
    stale: str | None = None  # why the file that is there will not do

    @cached_property
    def fingerprint(self) -> Fingerprint:
        from feedline.store.fingerprint import fingerprint

        now = fingerprint(self.source, self.version)
        # A function that changed its own state while the cache was written is still the same function.
        before, after = self.notes.get("changed itself", (None, None))
        return before if after == now.digests else now

    @cached_property
    def contents(self) -> str:
        return xxhash.xxh3_64_hexdigest(f"{self.fingerprint.digests}{self.seeds.order}".encode())

    @cached_property
    def path(self) -> str:
        return os.path.join(self.place, self.contents + ENDING) if self.by_contents else self.place

    def find(self) -> Table | None:
        if self.table is None and (table := self._open()) is not None:
            self.stale = self._why_stale(table.about)
            if self.stale:
                # Another pipeline that uses this path has replaced the file, but the old one is still mapped.
                known = self.notes.get("table")
                table = None if known in (None, table) or self._why_stale(known.about) else known
            self.table = table
            self.notes["table"] = self.table
        return self.table

    def begin(self, budget: int) -> Writer:
        from feedline.core.opened import watch_opened_files

        watch_opened_files()
        contents = self.contents
        if self.fingerprint.unknown and self.version is None:
            contents = os.urandom(8).hex()  # no other process's file would do, so none is waited for
            self._warn_of_unknown(self.fingerprint.unknown)
        elif self.stale:
            warn_once(self.notes, "%s is written again: %s", self.title, self.stale)
        return Writer(Draft(self.path, contents), self.title)

    def keep(self, writer: Writer, seen: witness.Witness, started: float) -> None:
        from feedline.store.fingerprint import fingerprint

        before, after = self.fingerprint, fingerprint(self.source, self.version)
        changed = [part for part, later in zip(before.parts, after.parts) if part.digest != later.digest]
        stamps = stamp_files(sorted(seen.files.copy()), started)
        if edited := stamps.changed or [part.label for part in changed if not part.has_effects]:
            warn_once(
                self.notes, "%s is not kept, since %s changed while it was written", self.title, edited[0]
            )
            self.table = writer.table({})
            return
        unknown = [f"what {part.label} uses changed while it ran" for part in changed]
        unknown += [f"the server of {name} does not say when it changes" for name in stamps.unversioned[:1]]
        if unknown and not before.unknown and self.version is None:
            self._warn_of_unknown(unknown)
        about = self.seeds.record(seen) | {
            "fingerprint": [[part.label, part.digest] for part in before.parts],
            "unknown": before.unknown + unknown,
            "files": stamps.by_name,
        }
        self.table = self.notes["table"] = writer.commit(about)
        self.notes["own file"] = self.table.about["id"]
        if changed:
            self.notes["changed itself"] = before, after.digests

    def _open(self) -> Table | None:
        try:
            # The table of an earlier pass knows which of its blocks were checked already.
            known, status = self.notes.get("table"), os.stat(self.path)
            if known is not None and known.is_file(status):
                return known  # type: ignore[no-any-return]
            return open_table(self.path)
        except FileNotFoundError:
            return None
        except NotOurs:
            raise
        except DataError as error:
            self.stale = error.cause
            return None

    def _why_stale(self, about: dict[str, Any]) -> str | None:
        if "fingerprint" not in about:
            raise FileExistsError(f"{self.path} was written by save(); give {self.title} a path of its own")
        if len(about["fingerprint"]) != len(self.fingerprint.parts):
            return "the operators above it have changed"
        for (_, digest), part in zip(about["fingerprint"], self.fingerprint.parts):
            if digest != part.digest:
                return f"{part.label} has changed"
        if not self.seeds.agree_with(about):
            return "a seed above it has changed"
        if about["draws"] and not self.may_freeze:
            return "it holds random draws"
        unknown = about["unknown"] + self.fingerprint.unknown
        if unknown and self.version is None and about["id"] != self.notes.get("own file"):
            return str(unknown[0])
        now = stamp_files(about["files"]).by_name
        return next(
            (f"{name} has changed" for name, stamp in about["files"].items() if now[name] != stamp), None
        )

    def _warn_of_unknown(self, reasons: list[str]) -> None:
        warn_once(
            self.notes,
            "%s cannot be fingerprinted, so each run writes it again: %s. To vouch for it, pass version=, "
            "and change that when the data changes.",
            self.title,
            "; ".join(itertools.islice(reasons, 3)),
        )

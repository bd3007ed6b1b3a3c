"""Follow a wrong value back through the copies that brought it, to where it went wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from kvproof.harness.properties.facts import Copied
from kvproof.reference.vocabulary import NO_SLOT, Tier

STEP = "a step"

_Cell = tuple[int, Tier, int]  # A pool, a tier and a slot.


class Write(NamedTuple):
    """What a step, a load or a draft model put into one request's slots of one group."""

    what: str
    author: str
    group: int
    slots: list[int]
    prefixes: list[int]
    is_draft: bool = False


class _Version(NamedTuple):
    """One value that a cell has held."""

    value: int | None
    writer: str
    time: int  # Its writer's place in the log.
    source: tuple[_Cell, int] | None = None  # For a copy: a cell, and which of its versions.


class _Read(NamedTuple):
    """A step or a copy read one cell."""

    reader: _Version
    past: list[_Version]  # The cell's versions, up to the one that was read.
    following: _Version | None


class _Misorder(NamedTuple):
    """Two things that came in the wrong order."""

    earlier: _Version
    later: _Version
    words: str


_NEW = _Version(None, "nothing", -1)


class Lineage:
    """A log of all that changed the memory. It is only replayed after a violation."""

    def __init__(self, *, is_one_pool: bool) -> None:
        self.log: list[Write | Copied] = []
        self.in_flight: list[Copied] = []
        self._is_one_pool = is_one_pool

    def land(self, copied: Copied) -> None:
        """Log copies that have been made. Those of a sleep were never in flight."""
        if copied in self.in_flight:
            self.in_flight.remove(copied)
        self.log.append(copied)

    def mishap(self, group: int, slot: int, wanted: int, *, is_draft: bool = False) -> str | None:
        """Say which two things came in the wrong order, unless steps alone were involved.

        Some cell on the way may once have held the value by chance. So name the closest pair.
        """
        versions = self._replayed(is_draft=is_draft)
        cell = self._cell(group, "device", slot)
        now = len(self.log)
        latest = sum(version.time < now for version in versions[cell]) - 1
        last_read = _Version(None, STEP, now, (cell, latest))
        misorders: list[_Misorder] = []
        for read in _reads_behind(last_read, versions):
            misorders += filter(None, (_filled_too_late(read, wanted), _overwritten(read, wanted)))
        remoteness = partial(self._remoteness, is_draft=is_draft)
        return min(misorders, key=remoteness).words if misorders else None

    def _remoteness(self, misorder: _Misorder, *, is_draft: bool) -> tuple[int, bool, int]:
        """Of two that are as near, blame the copies: a step overwrites its own state by design."""
        earlier, later, _ = misorder
        between = self.log[earlier.time + 1 : later.time]
        writes = sum(isinstance(entry, Write) and entry.is_draft == is_draft for entry in between)
        return writes, STEP in (earlier.writer, later.writer), len(between)

    def _replayed(self, *, is_draft: bool) -> defaultdict[_Cell, list[_Version]]:
        """The copies in flight come last, since a step may have run just ahead of one."""
        entries = [*self.log, *self.in_flight]
        versions: defaultdict[_Cell, list[_Version]] = defaultdict(lambda: [_NEW])
        if not any(isinstance(entry, Copied) or entry.what != STEP for entry in entries):
            return versions
        other_model = "target" if is_draft else "draft"
        for time, entry in enumerate(entries):
            if isinstance(entry, Copied):
                if entry.layers == other_model:
                    continue
                for cell, version in self._results_of(entry, time, versions):
                    versions[cell].append(version)
            elif entry.is_draft == is_draft:
                for slot, prefix in zip(entry.slots, entry.prefixes, strict=True):
                    cell = self._cell(entry.group, "device", slot)
                    versions[cell].append(_Version(prefix + entry.group, entry.what, time))
        return versions

    def _results_of(
        self, copied: Copied, time: int, versions: defaultdict[_Cell, list[_Version]]
    ) -> list[tuple[_Cell, _Version]]:
        results = []
        for copy in copied.copies:
            for offset in range(copy.length):
                version = _Version(None, copied.what, time)
                if copy.source != NO_SLOT:
                    source = self._cell(copy.group, copy.source_tier, copy.source + offset)
                    latest = len(versions[source]) - 1
                    value = versions[source][latest].value
                    version = _Version(value, copied.what, time, (source, latest))
                target = self._cell(copy.group, copy.target_tier, copy.target + offset)
                results.append((target, version))
        return results

    def _cell(self, group: int, tier: Tier, slot: int) -> _Cell:
        return 0 if self._is_one_pool else group, tier, slot


def _reads_behind(last: _Version, versions: Mapping[_Cell, list[_Version]]) -> Iterator[_Read]:
    """Yield the last read, and that of each copy which brought its value, or came just too late."""
    readers, seen = [last], set()
    while readers:
        reader = readers.pop()
        if reader.source is None or reader in seen:
            continue
        seen.add(reader)
        cell, index = reader.source
        past, future = versions[cell][: index + 1], versions[cell][index + 1 :]
        following = future[0] if future else None
        yield _Read(reader, past, following)
        readers.append(past[-1])
        if following:  # It may have lost the value on its own way too.
            readers.append(following)


def _filled_too_late(read: _Read, wanted: int) -> _Misorder | None:
    reader, filler = read.reader, read.following
    if filler is None or filler.value != wanted or filler.writer == STEP:
        return None
    return _Misorder(reader, filler, f"{reader.writer} read it before {filler.writer} filled it")


def _overwritten(read: _Read, wanted: int) -> _Misorder | None:
    losses = [(old, new) for old, new in pairwise(read.past) if old.value == wanted]
    if not losses:
        return None
    right, culprit = losses[-1]
    reader = read.reader
    if {right.writer, culprit.writer, reader.writer} == {STEP}:
        return None
    words = f"{culprit.writer} overwrote it before {reader.writer} read it"
    return _Misorder(culprit, reader, words)

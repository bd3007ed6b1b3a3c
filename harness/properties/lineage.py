"""Follow a wrong value back through the copies that brought it, to where it went wrong."""

from collections import defaultdict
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
    source: tuple[_Cell, int] | None = None  # For a copy: a cell, and which of its versions.


_NEW = _Version(None, "nothing")


class Lineage:
    """A log of all that changed the memory. It is only replayed after a violation."""

    def __init__(self, *, is_one_pool: bool) -> None:
        self.log: list[Write | Copied] = []
        self._is_one_pool = is_one_pool

    def mishap(self, group: int, slot: int, wanted: int, *, is_draft: bool = False) -> str | None:
        """Say which two things came in the wrong order, unless steps alone were involved."""
        versions = self._replayed(is_draft=is_draft)
        cell = self._cell(group, "device", slot)
        index, reader = len(versions[cell]) - 1, STEP
        earliest = None
        while True:  # Each pass moves to a version that was written earlier.
            earliest = _misorder(versions[cell], index, reader, wanted) or earliest
            version = versions[cell][index]
            if version.source is None:
                return earliest
            (cell, index), reader = version.source, version.writer

    def _replayed(self, *, is_draft: bool) -> defaultdict[_Cell, list[_Version]]:
        versions: defaultdict[_Cell, list[_Version]] = defaultdict(lambda: [_NEW])
        if not any(isinstance(entry, Copied) or entry.what != STEP for entry in self.log):
            return versions
        for entry in self.log:
            if isinstance(entry, Copied):
                for cell, version in self._results_of(entry, versions):
                    versions[cell].append(version)
            elif entry.is_draft == is_draft:
                for slot, prefix in zip(entry.slots, entry.prefixes, strict=True):
                    cell = self._cell(entry.group, "device", slot)
                    versions[cell].append(_Version(prefix + entry.group, entry.what))
        return versions

    def _results_of(
        self, copied: Copied, versions: defaultdict[_Cell, list[_Version]]
    ) -> list[tuple[_Cell, _Version]]:
        results = []
        for copy in copied.copies:
            for offset in range(copy.length):
                version = _Version(None, copied.what)
                if copy.source != NO_SLOT:
                    source = self._cell(copy.group, copy.source_tier, copy.source + offset)
                    latest = len(versions[source]) - 1
                    version = _Version(versions[source][-1].value, copied.what, (source, latest))
                target = self._cell(copy.group, copy.target_tier, copy.target + offset)
                results.append((target, version))
        return results

    def _cell(self, group: int, tier: Tier, slot: int) -> _Cell:
        return 0 if self._is_one_pool else group, tier, slot


def _misorder(versions: list[_Version], index_read: int, reader: str, wanted: int) -> str | None:
    """Say why a cell did not hold the wanted value when it was read, if it did at another time."""
    following = versions[index_read + 1 : index_read + 2]
    if following and following[0].value == wanted and following[0].writer != STEP:
        return f"{reader} read it before {following[0].writer} filled it"
    for index in reversed(range(index_read)):
        if versions[index].value == wanted:
            culprit = versions[index + 1].writer
            if {versions[index].writer, culprit, reader} == {STEP}:
                return None
            return f"{culprit} overwrote it before {reader} read it"
    return None

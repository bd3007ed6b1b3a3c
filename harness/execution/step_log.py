"""What happened inside each op of a scheduler's case. It is put into words only for a finding."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from kvproof.harness.cases.wording import plural
from kvproof.harness.execution.effects import (
    BlankRead,
    Chore,
    Compute,
    Drafting,
    Effect,
    Fill,
    Move,
    Send,
)
from kvproof.reference.vocabulary import NO_SLOT, Config, Tier, Work

_ENTRIES_TOLD_MAX = 2000  # The last ones.
_BLOCKS_AT_EACH_END = 12
_UNITS = {"full": "blocks", "window": "window blocks", "state": "state slots"}


class InFlight(NamedTuple):
    """What had yet to end when a turn did."""

    effects: Sequence[Effect]


class Said(NamedTuple):
    """A few words about a request, or about none."""

    words: str
    request: str = ""


Entry = Effect | InFlight | Said


class StepLog:
    """Entries in the order in which they took effect."""

    def __init__(self, config: Config, *, is_one_pool: bool) -> None:
        self._config = config
        self._is_one_pool = is_one_pool
        self._entries: list[Entry] = []
        self._op_ends = [0]
        self.add = self._entries.append

    def end_op(self) -> None:
        """Note that the entries since the last time belong to one op."""
        self._op_ends.append(len(self._entries))

    def details(self) -> list[list[str]]:
        """Return the lines of each op."""
        first_told = len(self._entries) - _ENTRIES_TOLD_MAX
        details = []
        for start, end in pairwise(self._op_ends):
            told = self._entries[max(start, first_told) : end]
            lines = [line for entry in told for line in self._lines(entry)]
            if left_out := end - start - len(told):
                lines.insert(0, f"... {left_out:,} earlier events")
            details.append(list(_without_repeats(lines)))
        return details

    def _lines(self, entry: Entry) -> Iterator[str]:
        match entry:
            case Said(words, request):
                yield f"{request} {words}" if request else words
            case InFlight(effects):
                yield from (f"in flight: {line}" for each in effects for line in self._lines(each))
            case Compute(number, batch):
                yield from (f"step {number}: {self._work(work, 'computes')}" for work in batch)
            case Drafting(_, drafts):
                yield f"the draft model runs for {', '.join(each.request for each in drafts)}"
            case BlankRead(request, group, slot) if self._config.groups[group].kind == "state":
                yield f"{request} starts from state slot {slot}"
            case Chore(what):
                yield what
            case Fill(work):
                yield self._work(work, "loads from outside")
            case Send(work):
                yield self._work(work, "sends")
            case Move():
                yield self._move(entry)

    def _work(self, work: Work, verb: str) -> str:
        start = work.start or 0
        end = start + work.count
        drafts = f" with {plural(work.drafts, 'draft')}" if work.drafts else ""
        groups = zip(self._config.groups, work.slots, strict=True)
        tables = [
            self._states(slots, start, end) if group.kind == "state" else self._table(slots[:end])
            for group, slots in groups
        ]
        return f"{work.request} {verb} {start} to {end}{drafts}, in {' and '.join(tables)}"

    def _table(self, slots: Sequence[int]) -> str:
        """A dash stands for a block that the request does not have."""
        size = self._config.block_size
        names: list[str] = []
        for position, slot in enumerate(slots):
            name = "-" if slot < 0 else str(slot // size)
            starts_a_block = (position if slot < 0 else slot) % size == 0
            if starts_a_block or names[-1:] != [name]:
                names.append(name)
        return f"blocks {_listed(names)}"

    def _states(self, slots: Sequence[int], start: int, end: int) -> str:
        """A cache with a pool of its own for states may number those, and not their blocks."""
        unit, size = ("blocks", self._config.block_size) if self._is_one_pool else ("slots", 1)
        written = _listed([str(slot // size) for slot in slots[start:end] if slot >= 0])
        if not 0 < start <= len(slots) or slots[start - 1] < 0:
            return f"state {unit} {written}"
        return f"state {unit} {written} after {slots[start - 1] // size}"

    def _move(self, move: Move) -> str:
        if not move.copies:
            return f"{move.what} of nothing"
        first = move.copies[0]
        targets = self._blocks(first.group, first.target_tier, [c.target for c in move.copies])
        if first.source == NO_SLOT:
            return f"{move.what} of {targets}"
        sources = self._blocks(first.group, first.source_tier, [c.source for c in move.copies])
        return f"{move.what} from {sources} to {targets}"

    def _blocks(self, group: int, tier: Tier, slots: list[int]) -> str:
        """Where each group has a pool of its own, say which one it is."""
        kind = "full" if self._is_one_pool else self._config.groups[group].kind
        size = 1 if kind == "state" else self._config.block_size
        listed = f"{_UNITS[kind]} {_listed([str(slot // size) for slot in slots])}"
        return listed if tier == "device" else f"{tier} {listed}"


def _listed(names: list[str]) -> str:
    if len(names) > 3 * _BLOCKS_AT_EACH_END:
        gap = f"...{len(names) - 2 * _BLOCKS_AT_EACH_END} more..."
        names = [*names[:_BLOCKS_AT_EACH_END], gap, *names[-_BLOCKS_AT_EACH_END:]]
    return f"[{' '.join(names)}]"


def _without_repeats(lines: list[str]) -> Iterator[str]:
    for line, repeats in groupby(lines):
        count = len(list(repeats))
        yield line if count == 1 else f"{line} ({count:,} times)"

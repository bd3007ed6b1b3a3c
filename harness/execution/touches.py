"""Which slots a thing on the simulated device may read and write, to tell which of them race."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kvproof.harness.execution.effects import BlankRead, Compute, Drafting, Effect, Fill, Move, Send
from kvproof.reference.vocabulary import NO_SLOT, Tier, Work

_Cell = tuple[int, Tier, int]  # A pool, a tier and a slot.
_Run = tuple[int, Tier, Sequence[int]]  # A group, a tier and slots.


class Touches(NamedTuple):
    """A draft model's KV counts as part of the slot beside which it lies."""

    read: set[_Cell]
    written: set[_Cell]

    def conflicts_with(self, other: "Touches") -> bool:
        """Say whether one of the two writes a slot that the other touches."""
        return bool(
            self.written & other.written or self.written & other.read or self.read & other.written
        )


def touches_of(effect: Effect | None, *, is_one_pool: bool) -> Touches:
    """Return what an effect touches. An event and a chore touch nothing."""
    read: Iterable[_Run] = ()
    written: Iterable[_Run] = ()
    match effect:
        case Compute(_, batch):
            read, written = _runs_of(batch, only_new=False), _runs_of(batch, only_new=True)
        case Drafting(group, drafts):
            written = [(group, "device", each.slots) for each in drafts]
        case BlankRead(_, group, slot):
            read = [(group, "device", [slot])]
        case Fill(work):
            written = _runs_of([work], only_new=True)
        case Send(work):
            read = _runs_of([work], only_new=True)
        case Move(_, copies):
            read = [(c.group, c.source_tier, _slots_from(c.source, c.length)) for c in copies]
            written = [(c.group, c.target_tier, _slots_from(c.target, c.length)) for c in copies]
    return Touches(_cells(read, is_one_pool=is_one_pool), _cells(written, is_one_pool=is_one_pool))


def _runs_of(batch: Sequence[Work], *, only_new: bool) -> Iterator[_Run]:
    for work in batch:
        start = work.start or 0
        for group, slots in enumerate(work.slots):
            yield group, "device", slots[start if only_new else 0 : start + work.count]


def _slots_from(first: int, length: int) -> range:
    return range(0) if first == NO_SLOT else range(first, first + length)


def _cells(runs: Iterable[_Run], *, is_one_pool: bool) -> set[_Cell]:
    return {
        (0 if is_one_pool else group, tier, slot)
        for group, tier, slots in runs
        for slot in slots
        if slot != NO_SLOT
    }

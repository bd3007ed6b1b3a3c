"""The stand-in for the model and its device. It writes and reads fingerprints, and judges none."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from kvproof.harness.execution.door import Tell
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.requests import Reader
from kvproof.reference.lifecycle import positions_read
from kvproof.reference.vocabulary import NO_SLOT, Copy, Tier

UNWRITTEN = 0


class Memory(Protocol):
    """Holds one integer in each slot: a target's own tensors, or a `PlainMemory`."""

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        """Store a value in each slot."""

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        """Return the value in each slot."""


class PlainMemory:
    """Storage for a target that has no tensors."""

    def __init__(self, context: CaseContext) -> None:
        self._is_one_pool = context.rules.shared_pool
        self._reached = context.reached
        self._pools: defaultdict[tuple[int, Tier], dict[int, int]] = defaultdict(dict)

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        """Store a value in each slot of the device."""
        self._pool(group, "device").update(zip(slots, values, strict=True))

    def read(self, group: int, slots: Sequence[int]) -> list[int]:
        """Return the value in each slot of the device."""
        pool = self._pool(group, "device")
        return [pool.get(slot, UNWRITTEN) for slot in slots]

    def apply(self, copies: Iterable[Copy]) -> None:
        """Make the copies that a target has ordered, one after another."""
        for copy in copies:
            source = self._pool(copy.group, copy.source_tier)
            values = [source.get(copy.source + offset, UNWRITTEN) for offset in range(copy.length)]
            self._pool(copy.group, copy.target_tier).update(enumerate(values, copy.target))
            if copy.source_tier != "device" and copy.target_tier == "device":
                self._reached[f"{copy.source_tier}_hit_blocks"] += 1

    def apply_at_once(self, copies: Iterable[Copy]) -> None:
        """Read every source before any target is written. A source of `NO_SLOT` wipes."""
        if not self._pools:
            return
        results = []
        for copy in copies:
            source = {} if copy.source == NO_SLOT else self._pool(copy.group, copy.source_tier)
            slots = range(copy.source, copy.source + copy.length)
            results.append((copy, [source.get(slot, UNWRITTEN) for slot in slots]))
        for copy, values in results:
            self._pool(copy.group, copy.target_tier).update(enumerate(values, copy.target))

    def _pool(self, group: int, tier: Tier) -> dict[int, int]:
        return self._pools[0 if self._is_one_pool else group, tier]


class FakeWorker:
    """Runs steps and loads on a memory, and tells the judge what each touched."""

    def __init__(self, context: CaseContext, memory: Memory, tell: Tell) -> None:
        self.memory = memory
        self._groups = list(enumerate(context.config.groups))
        self._kinds_read_first = ("state", "window") if context.rules.ring_windows else ("state",)
        self._tell = tell

    def step(
        self,
        batch: Sequence[Reader],
        bystanders: Sequence[Reader],
        *,
        is_filler: bool = False,
        unheard: Collection[str] = (),
    ) -> None:
        """Read the states and the rings, write for the whole batch, and then read for attention.

        A filler step leaves attention out, or a scale case would take quadratic time. The
        requests that are `unheard` only write.
        """
        readers = [each for each in batch if each.name not in unheard] if unheard else batch
        for index, group in self._groups:
            if group.kind == "state":
                for reader in readers:
                    self._read(reader, index, range(max(reader.start - 1, 0), reader.start))
            elif group.kind in self._kinds_read_first:
                for reader in readers:
                    for positions in positions_read(group, reader.start, reader.start):
                        self._read(reader, index, positions)

        self._tell(facts.Launched(batch, bystanders, is_filler))
        for index, _ in self._groups:
            writes: dict[int, int] = {}
            for reader in batch:
                writes.update(reader.writes(index))
            self.memory.write(index, list(writes), list(writes.values()))

        for index, group in self._groups:
            if group.kind not in self._kinds_read_first and not is_filler:
                for reader in readers:
                    for positions in positions_read(group, reader.start, reader.end):
                        self._read(reader, index, positions)

    def load(self, reader: Reader, bystanders: Sequence[Reader], *, succeeded: bool) -> None:
        """Fill the reader's slots from outside. A failed load leaves them as if unwritten."""
        self._tell(facts.Loaded(reader, bystanders, succeeded))
        for index, _ in self._groups:
            writes = reader.writes(index)
            values = list(writes.values()) if succeeded else [UNWRITTEN] * len(writes)
            self.memory.write(index, list(writes), values)

    def _read(self, reader: Reader, group: int, positions: range) -> None:
        slots = reader.slots[group][positions.start : positions.stop]
        if slots:
            values = self.memory.read(group, slots) if min(slots) >= 0 else ()
            self._tell(facts.Read(reader, group, positions, values))

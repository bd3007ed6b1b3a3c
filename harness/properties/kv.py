"""The stand-in for the model, which checks `sole-writer` and `right-kv` at every step."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties.fingerprints import Fingerprints
from kvproof.reference.lifecycle import positions_read
from kvproof.reference.vocabulary import NO_SLOT, Config, Copy


@dataclass(eq=False, slots=True)
class Reader:
    """A request as the model sees it. The step computes the positions from `start` up to `end`."""

    name: str
    prefixes: list[int]  # The fingerprint of each position, in group 0.
    start: int = 0
    end: int = 0
    drafts: int = 0
    slots: list[list[int]] = field(default_factory=list)  # By group.


class Memory(Protocol):
    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None: ...

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]: ...


class PlainMemory:
    """Storage for a target that has no tensors."""

    def __init__(self, shared_pool: bool, reached: Counter[str]) -> None:
        self._shared_pool = shared_pool
        self._reached = reached
        self._pools: defaultdict[tuple[int, str], dict[int, int]] = defaultdict(dict)

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        self._pool(group, "device").update(zip(slots, values, strict=True))

    def read(self, group: int, slots: Sequence[int]) -> list[int]:
        pool = self._pool(group, "device")
        return [pool.get(slot, 0) for slot in slots]

    def apply(self, copies: Iterable[Copy]) -> None:
        for copy in copies:
            source = self._pool(copy.group, copy.source_tier)
            values = [source.get(copy.source + i, 0) for i in range(copy.length)]
            self._pool(copy.group, copy.target_tier).update(enumerate(values, copy.target))
            if copy.source_tier != "device" and copy.target_tier == "device":
                self._reached[f"{copy.source_tier}_hit_blocks"] += 1

    def _pool(self, group: int, tier: str) -> dict[int, int]:
        return self._pools[0 if self._shared_pool else group, tier]


Writes = dict[int, tuple[int, Reader]]
"""For each slot: the fingerprint, and who writes it."""


class Model:
    def __init__(self, config: Config, memory: Memory, shared_pool: bool) -> None:
        self.fingerprints = Fingerprints(len(config.groups))
        self.memory = memory
        self._groups = config.groups
        self._shared_pool = shared_pool
        self._authors: dict[int, str] = {}

    def step(self, batch: Sequence[Reader], others: Sequence[Reader], check: bool = True) -> None:
        """Read states, write for the whole batch, then read for attention."""
        groups = list(enumerate(self._groups))
        for index, group in groups:
            for reader in batch if group.kind == "state" else ():
                self._read(index, reader, [range(max(reader.start - 1, 0), reader.start)])
        writes = [self._writes(index, batch) for index, _ in groups]
        if check:
            pooled = (
                {slot: w for each in writes for slot, w in each.items()}
                if self._shared_pool
                else None
            )
            for index, _ in groups:
                for reader in (*batch, *others):
                    self._check_sole_writer(index, reader, pooled or writes[index])
        for index, _ in groups:
            self.memory.write(index, list(writes[index]), [w[0] for w in writes[index].values()])
        for index, group in groups if check else ():
            for reader in batch if group.kind != "state" else ():
                self._read(index, reader, positions_read(group, reader.start, reader.end))

    def load(self, reader: Reader, others: Sequence[Reader], succeeded: bool) -> None:
        """Fill the reader's slots from outside. A load that fails leaves rubbish in them."""
        for index in range(len(self._groups)):
            slots, span = reader.slots[index], range(reader.start, reader.end)
            writes = {
                slots[at]: (reader.prefixes[at] + index, reader) for at in span if slots[at] >= 0
            }
            for group in range(len(self._groups)) if self._shared_pool else (index,):
                for other in others:
                    self._check_sole_writer(group, other, writes)
            self._authors.update((value, reader.name) for value, _ in writes.values())
            self.memory.write(
                index, list(writes), [w[0] if succeeded else 0 for w in writes.values()]
            )

    def still_read(self, index: int, reader: Reader) -> list[range]:
        """Return the positions that the reader needs once this step has written."""
        group = self._groups[index]
        if group.kind == "state":
            return [range(max(reader.end - reader.drafts - 1, 0), reader.end)]
        return positions_read(group, reader.start, reader.end)

    def _writes(self, index: int, batch: Sequence[Reader]) -> Writes:
        writes: Writes = {}
        is_state = self._groups[index].kind == "state"
        for reader in batch:
            slots, prefixes, name = reader.slots[index], reader.prefixes, reader.name
            for position in range(reader.start, reader.end):
                if slots[position] >= 0:
                    writes[slots[position]] = (prefixes[position] + index, reader)
                    self._authors[prefixes[position] + index] = name
                elif not is_state or position >= reader.end - reader.drafts - 1:
                    raise self._no_slot(index, reader, position, "writes")
        return writes

    def _check_sole_writer(self, index: int, reader: Reader, writes: Writes) -> None:
        slots, prefixes = reader.slots[index], reader.prefixes
        for span in self.still_read(index, reader):
            if writes.keys().isdisjoint(slots[span.start : span.stop]):
                continue
            for position in span:
                write = writes.get(slots[position])
                if write and write[0] != prefixes[position] + index:
                    evidence = self._evidence(index, reader, position, write[0], write[1].name)
                    raise Violation(
                        "sole-writer",
                        self._mismatch(prefixes[position] + index, write[0]),
                        f"{write[1].name} writes {evidence['found']} into slot {slots[position]},"
                        f" which {reader.name} still reads as {evidence['expected']}",
                        evidence=evidence,
                    )

    def _read(self, index: int, reader: Reader, spans: list[range]) -> None:
        for span in spans:
            slots = reader.slots[index][span.start : span.stop]
            if not slots:
                continue
            if min(slots) < 0:
                raise self._no_slot(index, reader, span[slots.index(min(slots))], "reads")
            expected = reader.prefixes[span.start : span.stop]
            if index:
                expected = [prefix + index for prefix in expected]
            found = self.memory.read(index, slots)
            if found != expected:
                for position, wanted, value in zip(span, expected, found, strict=True):
                    if value != wanted:
                        raise self._wrong_kv(index, reader, position, value)

    def _wrong_kv(self, index: int, reader: Reader, position: int, value: int) -> Violation:
        writer = self._authors.get(value)
        evidence = self._evidence(index, reader, position, value, writer or "nobody")
        signature = self._mismatch(reader.prefixes[position] + index, value)
        holds = (
            f"holds what {writer} computed for {evidence['found']}"
            if writer
            else "was never written"
        )
        message = (
            f"{reader.name} reads slot {evidence['slot']} for {evidence['expected']},"
            f" but that slot {holds}"
        )
        return Violation("right-kv", signature, message, evidence=evidence)

    def _mismatch(self, wanted: int, value: int) -> str:
        expected, found = self.fingerprints.meaning(wanted), self.fingerprints.meaning(value)
        return (
            f"differs in {' and '.join(expected.differences(found))}"
            if expected and found
            else "never written"
        )

    def _no_slot(self, index: int, reader: Reader, position: int, verb: str) -> Violation:
        message = (
            f"{reader.name} {verb} position {position} in group {index}, but has no slot for it"
        )
        evidence = self._evidence(index, reader, position, NO_SLOT, "nobody")
        return Violation(
            "right-kv", f"no slot in a {self._groups[index].kind} group", message, evidence=evidence
        )

    def _evidence(
        self, index: int, reader: Reader, position: int, value: int, writer: str
    ) -> dict[str, str]:
        expected = self.fingerprints.meaning(reader.prefixes[position] + index)
        found = self.fingerprints.meaning(value)
        return {
            "group": str(index),
            "slot": str(reader.slots[index][position]),
            "position": str(position),
            "reader": reader.name,
            "expected": expected.describe() if expected else "nothing",
            "writer": writer,
            "found": found.describe() if found else "nothing",
        }

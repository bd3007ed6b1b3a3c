"""What each thing on the simulated device does to its memory, once it ends."""

from collections.abc import Sequence

from msgspec.structs import replace

from kvproof.harness.execution.door import Tell
from kvproof.harness.execution.effects import BlankRead, Move
from kvproof.harness.execution.fake_worker import UNWRITTEN, PlainMemory
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.requests import Reader
from kvproof.reference.device import Draft
from kvproof.reference.lifecycle import positions_read
from kvproof.reference.vocabulary import NO_SLOT, Copy

_TIERS = ("device", "host", "disk")


class DeviceWorker:
    """Does what `FakeWorker` does not: copies, a draft model's KV, and sends."""

    def __init__(self, context: CaseContext, memory: PlainMemory, tell: Tell) -> None:
        self._context = context
        self._groups = context.config.groups
        self._memory = memory
        self._draft_memory = PlainMemory(context)  # The draft model's layer in each block.
        self._tell = tell

    def move(self, move: Move) -> None:
        """Copy or wipe blocks: the target model's part of them, the draft model's, or both."""
        self._tell(facts.Copied(move.what, move.copies, move.layers))
        if move.layers != "draft":
            self._memory.apply_at_once(move.copies)
        if move.layers != "target":
            self._draft_memory.apply_at_once(move.copies)
        for copy in move.copies:
            if _TIERS.index(copy.source_tier) > _TIERS.index(copy.target_tier):
                self._context.reached[f"{copy.source_tier}_hit_blocks"] += 1

    def read_blank(self, read: BlankRead) -> None:
        """Read the state that a request starts from."""
        (value,) = self._memory.read(read.group, [read.slot])
        self._tell(facts.BlankStateRead(read.request, read.group, read.slot, value))

    def discard(self) -> None:
        """Wipe the whole device."""
        config, rules = self._context.config, self._context.rules
        slots = (sum(config.capacities) + (rules.extra_blocks or 0)) * config.block_size
        pools = range(1 if rules.shared_pool else len(self._groups))
        self.move(Move("a sleep", [Copy(NO_SLOT, 0, slots, group) for group in pools]))

    def draft(self, group: int, drafts: Sequence[Draft], readers: Sequence[Reader]) -> None:
        """Write every request's draft KV, read it back with all before it, and write guesses."""
        pairs = list(zip(drafts, readers, strict=True))
        for draft, reader in pairs:
            guesses = range(reader.end, reader.end + draft.lookahead)
            slots = [*draft.slots[: guesses.stop]]
            slots += [NO_SLOT] * (guesses.stop - len(slots))
            all_slots = [*reader.slots[:group], slots, *reader.slots[group + 1 :]]
            self._tell(facts.DraftWritten(replace(reader, slots=all_slots), group, guesses))
            self._write_draft_kv(reader, group)
            self._draft_memory.write(group, slots[reader.end :], [UNWRITTEN] * len(guesses))
        for draft, reader in pairs:
            for positions in positions_read(self._groups[group], reader.start, reader.end):
                slots = reader.slots[group][positions.start : positions.stop]
                values = self._draft_memory.read(group, slots)
                self._tell(facts.DraftRead(reader, group, positions, values, draft.is_keyed))

    def load_draft_kv(self, reader: Reader) -> None:
        """An outside store holds the draft model's layer too."""
        for index, group in enumerate(self._groups):
            if group.kind != "state":
                self._write_draft_kv(reader, index)

    def send(self, reader: Reader) -> None:
        """Read each of the reader's positions that has a slot."""
        for group, slots in enumerate(reader.slots):
            held = [at for at in range(reader.start, reader.end) if slots[at] != NO_SLOT]
            if held:
                positions = range(held[0], held[-1] + 1)
                values = self._memory.read(group, slots[positions.start : positions.stop])
                self._tell(facts.Read(reader, group, positions, values))

    def _write_draft_kv(self, reader: Reader, group: int) -> None:
        writes = reader.writes(group)
        self._draft_memory.write(group, list(writes), list(writes.values()))

"""`right-kv` and `sole-writer`: what a step reads is what was computed for that same prefix."""

import sys
from collections.abc import Sequence

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.fingerprints import Fingerprints
from kvproof.harness.properties.requests import Reader
from kvproof.reference.lifecycle import positions_read
from kvproof.reference.vocabulary import NO_SLOT

_NOBODY = "nobody"


class SlotsInPool(Check):
    """Every slot that a request is given exists."""

    name = "right-kv"
    needs = (facts.Located,)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        config, rules = context.config, context.rules
        pools = config.capacities
        if rules.shared_pool:
            pools = (sum(pools),) * len(pools)
        extra_blocks = sys.maxsize if rules.extra_blocks is None else rules.extra_blocks
        self._last_slots = [(blocks + extra_blocks) * config.block_size - 1 for blocks in pools]

    @hears(facts.Located)
    def _located(self, fact: facts.Located) -> None:
        last_slot = self._last_slots[fact.group]
        if fact.highest_slot > last_slot:
            message = (
                f"{fact.request} has slot {fact.highest_slot}, but the pool's last is {last_slot};"
                " if it has more blocks than the config gives, declare Rules(extra_blocks=...)"
            )
            raise Violation(self.name, "slot outside the pool", message)


class RightKv(Check):
    """Every position that a step needs has a slot, and one that it reads holds its fingerprint."""

    name = "right-kv"
    needs = (facts.Launched, facts.Read)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._groups = context.config.groups
        self._history = context.slot_history

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        self._history.restart(fact.reader.name)
        self._history.start(fact.reader)

    @hears(facts.Scheduled)
    def _scheduled(self, fact: facts.Scheduled) -> None:
        if fact.tokens is not None:
            self._history.restart(fact.request)

    @hears(facts.Forked)
    def _forked(self, fact: facts.Forked) -> None:
        self._history.fork(fact.child)

    @hears(facts.Launched)
    def _launched(self, fact: facts.Launched) -> None:
        for reader in fact.batch:
            self._history.start(reader)
            self._history.write(reader)
        for index, group in enumerate(self._groups):
            for reader in fact.batch:
                slots = reader.slots[index]
                for position in range(reader.start, reader.end):
                    if slots[position] >= 0:
                        continue
                    if group.kind != "state" or position in reader.states_kept():
                        raise self._no_slot(reader, index, position, "writes")

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        self._history.write(fact.reader, "an outside load")

    @hears(facts.CopyLaunched)
    def _copy_launched(self, fact: facts.CopyLaunched) -> None:
        self._history.lineage.in_flight.append(fact.copied)

    @hears(facts.Copied)
    def _copied(self, fact: facts.Copied) -> None:
        self._history.lineage.land(fact)

    @hears(facts.Read)
    def _read(self, fact: facts.Read) -> None:
        reader, group, positions = fact.reader, fact.group, fact.positions
        expected = reader.prefixes[positions.start : positions.stop]
        if group:
            expected = [prefix + group for prefix in expected]
        if fact.values == expected:
            return
        slots = reader.slots[group][positions.start : positions.stop]
        if min(slots) < 0:
            raise self._no_slot(reader, group, positions[slots.index(min(slots))], "reads")
        for position, wanted, value in zip(positions, expected, fact.values, strict=True):
            if value != wanted:
                raise self._wrong_kv(reader, group, position, value)

    @hears(facts.BlankStateRead)
    def _read_blank(self, fact: facts.BlankStateRead) -> None:
        found = self.context.fingerprints.meaning(fact.value)
        is_state = self._groups[fact.group].kind == "state"
        if found and not is_state and found.group != fact.group:
            message = (
                f"{fact.request}'s attention reads and masks slot {fact.slot}, which was not wiped"
                f" when its block passed from group {found.group} to group {fact.group}"
            )
            raise Violation(self.name, "a block keeps another group's bytes", message)
        if found and is_state:
            message = (
                f"{fact.request} starts from the state in slot {fact.slot},"
                f" which was not wiped, and holds that of {found.describe()}"
            )
            raise Violation(self.name, "a first state is not blank", message)

    def _wrong_kv(self, reader: Reader, group: int, position: int, value: int) -> Violation:
        fingerprints = self.context.fingerprints
        writer = self._history.author_of(value, found_in=reader.slots[group][position])
        evidence = _evidence(fingerprints, reader, group, position, value, writer or _NOBODY)
        if writer:
            flaw = f"holds what {writer} computed for {evidence['found']}"
        else:
            flaw = "was never written"
        wanted = reader.prefixes[position] + group
        message = (
            f"{reader.name} reads slot {evidence['slot']} for {evidence['expected']},"
            f" but that slot {flaw}{_hidden_difference(fingerprints, wanted, value)}"
        )
        signature = _mismatch(fingerprints, wanted, value)
        cause = self._history.lineage.mishap(group, reader.slots[group][position], wanted)
        if cause:
            message = message.replace("was never written", "holds no KV") + f": {cause}"
        else:
            cause = self._cause(reader, group, position, value)
        return Violation(self.name, signature, message, evidence=evidence, cause=cause)

    def _cause(self, reader: Reader, group: int, position: int, value: int) -> str:
        """Say how the reader came by the slot, and how the slot came by its value."""
        self._history.start(reader)  # A state is read before its step is launched.
        origin = self._history.origin(reader, group, position)
        wanted = reader.prefixes[position] + group
        written = self._history.values_written(group, reader.slots[group][position])
        was_written_there = written[-1:] == [value]
        if not was_written_there and self._history.author_of(value):
            return f"{origin} was filled by a copy"
        if wanted in written:
            return f"{origin} was overwritten"
        if self._differs_only_earlier(wanted, value):
            return f"{origin} holds the same block after another prefix"
        return f"{origin} never held this KV"

    def _differs_only_earlier(self, wanted: int, value: int) -> bool:
        """Say whether two fingerprints are of equal tokens at one position, within their block."""
        expected, found = map(self.context.fingerprints.meaning, (wanted, value))
        if expected is None or found is None or expected.symbols == found.symbols:
            return False
        size = self.context.config.block_size
        block_start = (len(expected.symbols) - 1) // size * size
        return expected.symbols[block_start:] == found.symbols[block_start:]

    def _no_slot(self, reader: Reader, group: int, position: int, verb: str) -> Violation:
        return Violation(
            self.name,
            f"no slot in a {self._groups[group].kind} group",
            f"{reader.name} {verb} position {position} in group {group}, but has no slot for it",
            evidence=_evidence(
                self.context.fingerprints, reader, group, position, NO_SLOT, _NOBODY
            ),
            cause=f"a step {verb} it",
        )


class SoleWriter(Check):
    """No write changes a slot that a live request will still read."""

    name = "sole-writer"
    needs = (facts.Launched,)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._groups = context.config.groups
        every_group = range(len(self._groups))
        self._groups_by_pool: list[Sequence[int]] = [[group] for group in every_group]
        if context.rules.shared_pool:
            self._groups_by_pool = [every_group]

    @hears(facts.Launched)
    def _launched(self, fact: facts.Launched) -> None:
        if fact.is_filler:
            return
        readers = (*fact.batch, *fact.bystanders)
        for groups in self._groups_by_pool:
            self._check(fact.batch, groups, readers, groups)

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        for groups in self._groups_by_pool:
            for group in groups:
                self._check([fact.reader], [group], fact.bystanders, groups)

    def _check(
        self,
        writers: Sequence[Reader],
        groups_written: Sequence[int],
        readers: Sequence[Reader],
        groups_read: Sequence[int],
    ) -> None:
        """Judge the writes to one pool. That of the fingerprint which a reader expects is fine."""
        writes: dict[int, int] = {}
        for group in groups_written:
            for writer in writers:
                writes.update(writer.writes(group))
        for group in groups_read:
            for reader in readers:
                position = self._first_overwritten(writes, reader, group)
                if position is not None:
                    slot = reader.slots[group][position]
                    name = _last_writer(writers, groups_written, slot)
                    raise self._overwritten(name, writes[slot], reader, group, position)

    def _first_overwritten(self, writes: dict[int, int], reader: Reader, group: int) -> int | None:
        slots, prefixes = reader.slots[group], reader.prefixes
        if self._groups[group].kind == "state":
            still_read = [reader.states_kept()]
        elif self._groups[group].kind == "window" and self.context.rules.ring_windows:
            # This step has read its window already, so only the next step's must survive.
            last_certain = reader.end - reader.drafts
            still_read = positions_read(self._groups[group], last_certain, reader.end)
        else:
            still_read = positions_read(self._groups[group], reader.start, reader.end)
        for positions in still_read:
            if writes.keys().isdisjoint(slots[positions.start : positions.stop]):
                continue
            for position in positions:
                slot = slots[position]
                if slot in writes and writes[slot] != prefixes[position] + group:
                    return position
        return None

    def _overwritten(
        self, writer: str, value: int, reader: Reader, group: int, position: int
    ) -> Violation:
        fingerprints = self.context.fingerprints
        evidence = _evidence(fingerprints, reader, group, position, value, writer)
        wanted = reader.prefixes[position] + group
        message = (
            f"{writer} writes {evidence['found']} into slot {evidence['slot']},"
            f" which {reader.name} still reads as {evidence['expected']}"
            f"{_hidden_difference(fingerprints, wanted, value)}"
        )
        is_own_window = writer == reader.name and self._groups[group].kind == "window"
        if is_own_window and not self.context.rules.ring_windows:
            message += "; if the window is a ring buffer, declare Rules(ring_windows=True)"
        signature = _mismatch(fingerprints, wanted, value)
        cause = f"{self.context.slot_history.origin(reader, group, position)} is written to"
        return Violation(self.name, signature, message, evidence=evidence, cause=cause)


def _last_writer(writers: Sequence[Reader], groups: Sequence[int], slot: int) -> str:
    names = [each.name for group in groups for each in writers if slot in each.writes(group)]
    return names[-1]


def _mismatch(fingerprints: Fingerprints, wanted: int, value: int) -> str:
    expected, found = fingerprints.meaning(wanted), fingerprints.meaning(value)
    if expected is None or found is None:
        return "never written"
    return f"differs in {' and '.join(expected.differences(found))}"


def _hidden_difference(fingerprints: Fingerprints, wanted: int, value: int) -> str:
    """Long prefixes are shown by their ends, so near twins would look the same."""
    expected, found = fingerprints.meaning(wanted), fingerprints.meaning(value)
    position = expected.hidden_difference(found) if expected and found else None
    return "" if position is None else f"; they first differ at position {position}"


def _evidence(
    fingerprints: Fingerprints, reader: Reader, group: int, position: int, value: int, writer: str
) -> dict[str, str]:
    expected = fingerprints.meaning(reader.prefixes[position] + group)
    found = fingerprints.meaning(value)
    return {
        "group": str(group),
        "slot": str(reader.slots[group][position]),
        "position": str(position),
        "reader": reader.name,
        "expected": expected.describe() if expected else "nothing",
        "writer": writer,
        "found": found.describe() if found else "nothing",
    }

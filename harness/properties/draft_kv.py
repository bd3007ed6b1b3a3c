"""`right-kv` for a draft model, such as EAGLE, whose KV also depends on the next token."""

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import Check, hears
from kvproof.harness.properties.fingerprints import Meaning
from kvproof.harness.properties.lineage import STEP, Write

_NEXT_TOKEN = "differs in the next token"


class RightDraftKv(Check):
    """Every position that a draft model writes has a slot, and one that it reads is right."""

    name = "right-kv"
    needs = (facts.DraftWritten, facts.DraftRead)

    @hears(facts.DraftWritten)
    def _written(self, fact: facts.DraftWritten) -> None:
        reader, group = fact.reader, fact.group
        slots = reader.slots[group][reader.start : fact.guesses.stop]
        if min(slots, default=0) < 0:
            position = reader.start + slots.index(min(slots))
            message = (
                f"the draft model writes position {position} of {reader.name} in group {group},"
                " but has no slot for it"
            )
            raise Violation(self.name, "no slot for the draft model", message)
        prefixes = reader.prefixes[reader.start : reader.end] + [-1 - group] * len(fact.guesses)
        write = Write(STEP, reader.name, group, slots, prefixes, is_draft=True)
        self.context.slot_history.lineage.log.append(write)

    @hears(facts.DraftRead)
    def _read(self, fact: facts.DraftRead) -> None:
        reader, group = fact.reader, fact.group
        for position, value in zip(fact.positions, fact.values, strict=True):
            wanted = reader.prefixes[position] + group
            if value == wanted:
                continue
            if fact.is_keyed or not self._may_end_anothers_prefix(position, wanted, value):
                raise self._wrong_kv(fact, position, wanted, value)

    def _may_end_anothers_prefix(self, position: int, wanted: int, value: int) -> bool:
        """Say whether it is a block's last position, and only its next token is wrong."""
        expected, found = map(self.context.fingerprints.meaning, (wanted, value))
        assert expected is not None
        ends_a_block = (position + 1) % self.context.config.block_size == 0
        return ends_a_block and _mismatch(expected, found) == _NEXT_TOKEN

    def _wrong_kv(self, fact: facts.DraftRead, position: int, wanted: int, value: int) -> Violation:
        expected, found = map(self.context.fingerprints.meaning, (wanted, value))
        assert expected is not None
        slot = fact.reader.slots[fact.group][position]
        lineage = self.context.slot_history.lineage
        cause = lineage.mishap(fact.group, slot, wanted, is_draft=True) or ""
        message = (
            f"the draft model reads slot {slot} for position {position} of {fact.reader.name},"
            f" which with its next token is {expected.describe()}, but that slot holds"
            f" {f'the draft KV of {found.describe()}' if found else 'no draft KV, or a guess'}"
        )
        signature = f"draft KV {_mismatch(expected, found)}"
        return Violation(
            self.name, signature, f"{message}: {cause}" if cause else message, cause=cause
        )


def _mismatch(expected: Meaning, found: Meaning | None) -> str:
    if found is None:
        return "never written"
    if found._replace(symbols=found.symbols[:-1]) == expected._replace(
        symbols=expected.symbols[:-1]
    ):
        return _NEXT_TOKEN
    return f"differs in {' and '.join(expected.differences(found))}"

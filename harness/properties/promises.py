"""`reuses` and `admits`: what any correct cache owes its scheduler."""

from dataclasses import dataclass, replace

from kvproof.harness.cases.configs import layout_of
from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import Reader
from kvproof.harness.properties.room import Room, Span
from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

_ExcuseChange = facts.Faulted | facts.Damaged | facts.Cleared | facts.Probing


def _excuses(fact: _ExcuseChange) -> bool:
    """Say whether the cache owes nothing from this fact until the next of these four kinds."""
    if isinstance(fact, facts.Cleared):
        return bool(fact.live)  # A busy clear may keep or drop anything.
    if isinstance(fact, facts.Probing):
        return not fact.has_counters  # Without them, `Capacity` reports a refusal as a leak.
    return True  # After a fault, it may drop anything.


def _describe_groups(config: Config) -> str:
    return f"{' and '.join(sorted(set(layout_of(config))))} groups"


class Reuses(Check):
    """Until the pool may have been full, a hit reaches the deepest boundary that was published."""

    name = "reuses"
    needs = (facts.Admitted, facts.Committed, facts.Released)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        config, rules = context.config, context.rules
        layout = layout_of(config)
        self._room = Room(config, rules)
        self._size = config.block_size
        self._has_states = "state" in layout
        drops_windows = "window" in layout and not rules.keeps_windows
        drops_states = self._has_states and not rules.keeps_states
        self._keeps_everything = not (rules.evicts_early or drops_windows or drops_states)
        self._blocks_on_all_tiers = (
            max(self._room.capacities) + config.host_blocks + config.disk_blocks
        )
        self._is_excused = False
        self._forget()

    @staticmethod
    def waiver(rules: Rules) -> str | None:
        """A cache that evicts while empty blocks remain owes no hit."""
        return "the rules say that it evicts early" if rules.evicts_early else None

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        reader = fact.reader
        hit, owed = reader.start, self._owed(reader)
        if hit < owed:
            message = (
                f"{reader.name} reuses {hit} of its tokens, but its first {owed} were committed,"
                " and the pool has always had an empty block to use before a cached one"
            )
            raise Violation(self.name, f"with {_describe_groups(self.context.config)}", message)
        if owed:
            self.context.reached["owed_hits"] += 1
        # A cache may give slots to the whole prompt at once, whatever the budget.
        self._allocate(hit - hit % self._size, len(reader.prefixes))

    @hears(facts.Extended)
    def _extended(self, fact: facts.Extended) -> None:
        start, end = fact.reader.start, fact.reader.end
        counted_on_admission = min(end, fact.prompt_length)
        self._allocate(max(start, counted_on_admission), end)

    @hears(facts.Drafted)
    def _drafted(self, fact: facts.Drafted) -> None:
        reader = fact.reader
        self._allocate(reader.end - reader.drafts, reader.end, reader.drafts)

    @hears(facts.Forked)
    def _forked(self, fact: facts.Forked) -> None:
        self._allocate(0, fact.child.end)

    @hears(facts.Moved)
    def _moved(self, fact: facts.Moved) -> None:
        self._allocate(0, fact.reader.end)

    @hears(facts.Committed)
    def _committed(self, fact: facts.Committed) -> None:
        if self.context.rules.publishes_at == "commit":
            self._publish(fact.reader, fact.reader.start)

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        if self.context.rules.publishes_at == "release" and not fact.is_abandoned:
            self._publish(fact.reader, 0)

    @hears(facts.Faulted, facts.Damaged, facts.Cleared, facts.Probing)
    def _excuse_changes(self, fact: _ExcuseChange) -> None:
        self._is_excused = _excuses(fact)
        if isinstance(fact, facts.Cleared):
            self._forget()

    def _forget(self) -> None:
        self._allocated = [0] * len(self._room.capacities)  # By group, with no credit for frees.
        self._boundaries: set[int] = set()  # Published prefixes that end with a block.
        self._snapshots: set[int] = set()  # Those of them whose state was kept.

    def _owed(self, reader: Reader) -> int:
        """Return the least hit that a new request must get."""
        if self._is_excused or not self._keeps_everything or not self._room.fits(self._allocated):
            return 0
        kept = self._snapshots if self._has_states else self._boundaries
        reusable_blocks = (len(reader.prefixes) - self.context.rules.hit_margin) // self._size
        for end in range(reusable_blocks * self._size, 0, -self._size):
            if reader.prefixes[end - 1] in kept:
                return end
        return 0

    def _allocate(self, start: int, end: int, drafts: int = 0) -> None:
        """Count the most blocks that giving slots to these positions can have taken."""
        blocks = blocks_needed(end, self._size) - blocks_needed(start, self._size)
        states = self.context.rules.states_per_request + drafts
        for index, group in enumerate(self.context.config.groups):
            self._allocated[index] += states if group.kind == "state" else blocks

    def _publish(self, reader: Reader, start: int) -> None:
        """Note that the reader's positions from `start` up to its end are now reusable."""
        size = self._size
        block_ends = range((start // size + 1) * size, reader.end + 1, size)
        boundaries = [reader.prefixes[end - 1] for end in block_ends]
        if not boundaries:
            return
        known_before = len(self._boundaries)
        self._boundaries.update(boundaries)
        self._snapshots.add(boundaries[-1])
        if len(self._boundaries) > max(known_before, self._blocks_on_all_tiers):
            self.context.reached["evictions"] += 1  # More were published than can be kept.


@dataclass(slots=True)
class _Holding:
    """What a cache may rightly keep for one live request."""

    start: int
    end: int  # It covers the whole prompt, and drafts that were rejected.
    previous_start: int = 0
    is_suspended: bool = False


class Admits(Check):
    """A request that comes first in its step, and that fits with no reuse, is not refused."""

    name = "admits"
    needs = (facts.Admitted, facts.Refused)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._room = Room(context.config, context.rules)
        self._live: dict[str, _Holding] = {}
        self._is_excused = False

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        self._live[fact.reader.name] = _Holding(fact.reader.start, len(fact.reader.prefixes))

    @hears(facts.Extended, facts.Drafted)
    def _grew(self, fact: facts.Extended | facts.Drafted) -> None:
        holding = self._live[fact.reader.name]
        holding.end = max(holding.end, fact.reader.end)

    @hears(facts.Committed)
    def _committed(self, fact: facts.Committed) -> None:
        holding = self._live[fact.reader.name]
        holding.previous_start, holding.start = fact.reader.start, fact.reader.end

    @hears(facts.Forked)
    def _forked(self, fact: facts.Forked) -> None:
        self._live[fact.child.name] = replace(self._live[fact.parent], end=fact.child.end)

    @hears(facts.Moved)
    def _moved(self, fact: facts.Moved) -> None:
        self._live[fact.reader.name].is_suspended = fact.is_suspended

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        del self._live[fact.reader.name]

    @hears(facts.Faulted, facts.Damaged, facts.Cleared, facts.Probing)
    def _excuse_changes(self, fact: _ExcuseChange) -> None:
        self._is_excused = _excuses(fact)

    @hears(facts.Refused)
    def _refused(self, fact: facts.Refused) -> None:
        if self._is_excused or not fact.is_first_in_step:
            return
        needs = self._room.needs(self._spans(fact))
        if self._room.fits(needs):
            message = (
                f"{fact.call} refuses {fact.request}, although it and the other live requests"
                f" need only {sum(needs)} of the {sum(self._room.capacities)} blocks"
            )
            signature = f"{fact.call} with {_describe_groups(self.context.config)}"
            raise Violation(self.name, signature, message)

    def _spans(self, refusal: facts.Refused) -> list[Span]:
        """Return what each request on the device would hold, had this one been granted."""
        frees_windows_at = self.context.rules.frees_windows_at
        own = self._live.get(refusal.request, _Holding(0, 0))
        spans = [Span(own.start, max(own.end, refusal.end))]
        for other in self._live.values():
            if other is not own and not other.is_suspended:
                start = other.start if frees_windows_at == "commit" else other.previous_start
                spans.append(Span(start, other.end))
        if frees_windows_at == "release":
            return [Span(0, span.end) for span in spans]
        return spans

"""The part of `reuses` that counters show: a cache evicts no more than it says."""

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears


class EvictsNoMore(Check):
    """The tree loses no more blocks than were taken, and the surplus that the rules allow."""

    name = "reuses"
    title = "reuses' count of evictions"
    needs = (facts.CountersSeen, facts.Launched)
    declarations = ("eviction_surplus",)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        config = context.config
        # Elsewhere a block can take others with it: its node's other groups, or a whole subtree.
        self._applies = len(config.groups) == 1 and not (config.host_blocks or config.disk_blocks)
        self._surplus = (context.limits.eviction_surplus or 0) + context.rules.headroom_blocks
        self._in_tree: int | None = None  # None if the next count cannot be compared with it.
        self._allowed = 0
        self._lengths: dict[str, int] = {}  # Of a scheduler's live requests, at their longest.

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        self._allow(len(fact.reader.prefixes) - fact.reader.start)

    @hears(facts.Launched)
    def _launched(self, fact: facts.Launched) -> None:
        for reader in fact.batch:
            if reader.name in self._lengths:
                self._allow(reader.drafts, drafts=reader.drafts)

    @hears(facts.Extended, facts.Drafted)
    def _grew(self, fact: facts.Extended | facts.Drafted) -> None:
        self._allow(fact.reader.end - fact.reader.start, drafts=fact.reader.drafts)

    @hears(facts.Refused)
    def _refused(self, fact: facts.Refused) -> None:
        self._allow(fact.end)

    @hears(facts.Answered)
    def _answered(self, fact: facts.Answered) -> None:
        is_refused_draft = fact.call == "speculate" and not fact.answer
        if is_refused_draft or fact.call in ("fork", "suspend", "resume", "shutdown"):
            self._in_tree = None

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if fact.is_queued:
            self._lengths[fact.request] = fact.length_asked
            self._allow(self._lengths[fact.request])

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        for length in self._lengths.values():
            self._allow(length)

    @hears(facts.ReportedEnded)
    def _ended(self, fact: facts.ReportedEnded) -> None:
        self._lengths.pop(fact.request, None)

    @hears(facts.Aborted, facts.Preempted)
    def _cut_short(self, fact: facts.Aborted | facts.Preempted) -> None:
        self._in_tree = None  # It may withdraw blocks that it had published ahead of their step.
        if isinstance(fact, facts.Aborted):
            del self._lengths[fact.request]

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        if fact.is_abandoned:
            self._in_tree = None

    @hears(facts.Cleared, facts.ClearRefused, facts.Faulted, facts.Loaded)
    def _may_drop_anything(self, fact: object) -> None:
        self._in_tree = None

    @hears(facts.CountersSeen)
    def _seen(self, fact: facts.CountersSeen) -> None:
        before, allowed = self._in_tree, self._allowed
        self._in_tree = sum(pool.shared + pool.cached for pool in fact.pools.values())
        self._allowed = 0
        if self._applies and before is not None and before - self._in_tree > allowed:
            message = (
                f"{fact.after} evicts at least {before - self._in_tree} blocks, but what it takes"
                f" and the declared surplus come to at most {allowed}"
            )
            raise Violation(self.name, "evicts more than it needs", message)

    def _allow(self, tokens: int, *, drafts: int = 0) -> None:
        """Count the blocks of a run of positions, which may begin inside one and end in drafts."""
        if tokens:
            last_in_block = self.context.config.block_size - 1
            taken = self.context.room.taken(0, last_in_block + tokens, drafts)
            self._allowed += sum(taken) + self._surplus

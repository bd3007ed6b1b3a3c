"""`bounded` for a scheduler that is at work: its steps and its requests keep to its limits."""

from collections import deque
from dataclasses import dataclass, field

from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import counted
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import STEPS_TO_LET_GO
from kvproof.reference.room import Span


class TokenBudget(Check):
    """No step computes more positions than the budget."""

    name = "bounded"
    title = "bounded's token budget"
    needs = (facts.Planned,)
    declarations = ("token_budget",)

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        budget = self.context.limits.token_budget or 0
        if fact.positions > budget:
            message = f"a step computes {fact.positions} positions, and the budget is {budget}"
            raise Violation(self.name, "a step exceeds the token budget", message)


class BatchSize(Check):
    """No step has more requests than may be live."""

    name = "bounded"
    title = "bounded's batch size"
    needs = (facts.Planned,)
    declarations = ("live_requests_max",)

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        most = self.context.limits.live_requests_max or 0
        count = len({reader.name for reader in fact.batch})
        if count > most:
            message = f"a step has {count} requests, and at most {most} may be live"
            raise Violation(self.name, "a step has too many requests", message)


class StopsWhenAborted(Check):
    """An aborted request soon stops generating, wherever it was when the abort came."""

    name = "bounded"
    title = "bounded's steps after an abort"
    needs = (facts.Sampled,)
    declarations = ("steps_after_abort",)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._steps: dict[str, int] = {}  # Of each aborted request, since then.

    @hears(facts.Aborted)
    def _aborted(self, fact: facts.Aborted) -> None:
        self._steps[fact.request] = 0

    @hears(facts.Preempted)
    def _preempted(self, fact: facts.Preempted) -> None:
        if fact.request in self._steps:  # The token that was to end it may have been dropped.
            self._steps[fact.request] = 0

    @hears(facts.Sampled)
    def _sampled(self, fact: facts.Sampled) -> None:
        if fact.request not in self._steps:
            return
        steps = self._steps[fact.request] = self._steps[fact.request] + 1
        most = self.context.limits.steps_after_abort or 0
        if steps > most:
            message = (
                f"{fact.request} has generated in {counted(steps, 'step')} since it was aborted,"
                f" and the rules allow {most}"
            )
            raise Violation(self.name, "an aborted request runs on", message)


@dataclass(slots=True)
class _Holding:
    end: int
    drafts: int = 0  # The most that it has had.
    # A window may lag, by a step for the commit and another if steps overlap.
    starts: deque[int] = field(default_factory=lambda: deque([0] * STEPS_TO_LET_GO))
    steps_since_end: int | None = None
    awaits_last_step: bool = False  # It is aborted, and others may be scheduled first.


class HoldsWhatItNeeds(Check):
    """The blocks in use are no more than the live requests need, if they share none."""

    name = "bounded"
    title = "bounded's count of blocks in use"
    needs = (facts.Submitted, facts.Planned, facts.CountersSeen)
    declarations = ("preallocates",)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._holdings: dict[str, _Holding] = {}

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if fact.is_queued:
            self._holdings[fact.request] = _Holding(fact.script.prompt_length)

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        for reader in fact.batch:
            holding = self._holdings.setdefault(reader.name, _Holding(0, steps_since_end=0))
            holding.end = max(holding.end, reader.end + 1)  # It also knows the token it samples.
            holding.drafts = max(holding.drafts, reader.drafts)
            holding.starts.append(reader.start)
            holding.starts.popleft()
        in_use = {*(reader.name for reader in fact.batch), *fact.loading}
        for name, holding in list(self._holdings.items()):
            if holding.steps_since_end is not None:
                if name in in_use or not fact.batch:
                    holding.awaits_last_step = False
                is_held = name in in_use or holding.awaits_last_step
                holding.steps_since_end = 0 if is_held else holding.steps_since_end + 1
                if holding.steps_since_end > STEPS_TO_LET_GO:
                    del self._holdings[name]

    @hears(facts.Preempted)
    def _preempted(self, fact: facts.Preempted) -> None:
        if holding := self._holdings.get(fact.request):
            holding.starts = deque([0] * STEPS_TO_LET_GO)

    @hears(facts.ReportedEnded, facts.Aborted)
    def _ended(self, fact: facts.ReportedEnded | facts.Aborted) -> None:
        if holding := self._holdings.get(fact.request):
            holding.steps_since_end = 0
            may_run_on = bool(self.context.limits.steps_after_abort)
            holding.awaits_last_step = may_run_on and isinstance(fact, facts.Aborted)

    @hears(facts.CountersSeen)
    def _seen(self, fact: facts.CountersSeen) -> None:
        config = self.context.config
        in_use = sum(pool.held + pool.shared for pool in fact.pools.values())
        tiers = 1 + bool(config.host_blocks) + bool(config.disk_blocks)
        allowed = tiers * self._blocks_needed()
        if in_use > allowed:
            message = (
                f"after {fact.after}, {in_use} blocks are in use,"
                f" but the live requests need at most {allowed}"
            )
            raise Violation(self.name, "requests hold more blocks than they need", message)

    def _blocks_needed(self) -> int:
        holdings = self._holdings.values()
        keeps_all = self.context.rules.frees_windows_at == "release"
        spans = [Span(0 if keeps_all else min(each.starts), each.end) for each in holdings]
        state_groups = [group for group in self.context.config.groups if group.kind == "state"]
        states_of_drafts = len(state_groups) * sum(each.drafts for each in holdings)
        return sum(self.context.room.needs(spans)) + states_of_drafts

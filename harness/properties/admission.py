"""`admits`: what fits is not turned away, or left waiting."""

from dataclasses import dataclass, replace

from kvproof.harness.cases.configs import describe_groups
from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import counted
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import Reader
from kvproof.reference.room import Span

_LIVE_REQUESTS_OF_ANY_ENGINE = 4  # More are owed only up to a declared `live_requests_max`.
_STEPS_LEFT_WAITING_MAX = 8


def _has_a_place(context: CaseContext, live: int) -> bool:
    """Say whether the target must be able to take one request more than these."""
    declared = context.limits.live_requests_max
    return live < (_LIVE_REQUESTS_OF_ANY_ENGINE if declared is None else declared)


@dataclass(slots=True)
class _Holding:
    """What a cache may rightly keep for one live request."""

    start: int
    end: int  # It covers the whole prompt, and drafts that were rejected.
    previous_start: int = 0
    is_suspended: bool = False
    states_in_flight: tuple[int, ...] = ()  # The most that each launched step may write.


class Admits(Check):
    """A request that comes first in its step, and that fits with no reuse, is not refused."""

    name = "admits"
    needs = (facts.Admitted, facts.Refused)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._room = context.room
        self._live: dict[str, _Holding] = {}
        self._is_excused = False

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        self._live[fact.reader.name] = _Holding(fact.reader.start, len(fact.reader.prefixes))

    @hears(facts.Extended, facts.Drafted)
    def _grew(self, fact: facts.Extended | facts.Drafted) -> None:
        holding = self._live[fact.reader.name]
        holding.end = max(holding.end, fact.reader.end)

    @hears(facts.LeftInFlight)
    def _left_in_flight(self, fact: facts.LeftInFlight) -> None:
        states = self.context.rules.states_per_request + fact.reader.drafts
        self._live[fact.reader.name].states_in_flight += (states,)

    @hears(facts.Committed)
    def _committed(self, fact: facts.Committed) -> None:
        holding = self._live[fact.reader.name]
        holding.previous_start, holding.start = fact.reader.start, fact.reader.end
        holding.states_in_flight = holding.states_in_flight[1:]

    @hears(facts.Forked)
    def _forked(self, fact: facts.Forked) -> None:
        self._live[fact.child.name] = replace(self._live[fact.parent], end=fact.child.end)

    @hears(facts.Moved)
    def _moved(self, fact: facts.Moved) -> None:
        self._live[fact.reader.name].is_suspended = fact.is_suspended

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        del self._live[fact.reader.name]

    @hears(facts.Faulted, facts.Damaged)
    def _failed(self, fact: facts.Faulted | facts.Damaged) -> None:
        self._is_excused = True

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        self._is_excused = bool(fact.live)  # A busy clear may keep or drop anything.

    @hears(facts.Probing)
    def _probing(self, fact: facts.Probing) -> None:
        self._is_excused = not fact.has_counters  # Then `Capacity` reports a refusal, as a leak.

    @hears(facts.Refused)
    def _refused(self, fact: facts.Refused) -> None:
        if self._is_excused or not fact.is_first_in_step:
            return
        if fact.call == "admit" and not _has_a_place(self.context, len(self._live)):
            return
        needs = self._room.needs(self._spans(fact))
        for index, group in enumerate(self.context.config.groups):
            if group.kind == "state":
                needs[index] += sum(sum(each.states_in_flight) for each in self._live.values())
        if self._room.fits(needs):
            message = (
                f"{fact.call} refuses {fact.request}, although it and the other live requests"
                f" need only {sum(needs)} of the {sum(self._room.capacities)} blocks"
            )
            signature = f"{fact.call} with {describe_groups(self.context.config)}"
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


class SchedulerAdmits(Check):
    """`submit` refuses only what cannot fit.

    With no declared context length, any length may be too long, but then it always is.
    """

    name = "admits"
    needs = (facts.Submitted,)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._live: set[str] = set()
        self._most_live_when_queued: dict[tuple[int, int], int] = {}  # By a request's two lengths.

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        lengths, live = (fact.script.prompt_length, fact.max_tokens), len(self._live)
        most_live = self._most_live_when_queued.get(lengths, -1)
        if fact.is_queued:
            if not fact.forgoes_output:  # It is shorter than its lengths say.
                self._most_live_when_queued[lengths] = max(most_live, live)
            self._live.add(fact.request)
            return
        # Media have a budget of their own, samples may have a limit, and a queue may have a length.
        if not fact.is_plain or fact.samples > 1 or not _has_a_place(self.context, live):
            return
        prompt = counted(lengths[0], "token")
        what = f"submit refuses {fact.request}, of {prompt} and {lengths[1]} to generate"
        if self._must_fit(sum(lengths)):
            message = f"{what}, although the pool and the declared context length can hold it"
            raise Violation(self.name, "submit refuses a request that fits", message)
        if live <= most_live:
            message = f"{what}, although it has queued one of the same lengths before"
            raise Violation(self.name, "submit refuses what it has taken before", message)

    @hears(facts.ReportedEnded, facts.Aborted)
    def _ended(self, fact: facts.ReportedEnded | facts.Aborted) -> None:
        self._live.discard(fact.request)

    def _must_fit(self, length: int) -> bool:
        context_length = self.context.limits.context_length
        if context_length is None or length > context_length:
            return False
        return not self.context.room.may_refuse([Span(0, length)])


class StartsWhatFits(Check):
    """While all the live requests fit at their longest, and budget is left, none waits for long."""

    name = "admits"
    title = "admits' check of waiting requests"
    needs = (facts.Submitted, facts.Planned)
    declarations = ("token_budget", "live_requests_max", "preallocates")

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._spans: dict[str, Span] = {}
        self._waiting: dict[str, list[int]] = {}  # Each one's fingerprints, in order of arrival.
        self._steps_left_waiting = 0

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if fact.is_queued:
            self._spans[fact.request] = Span(0, fact.length_asked)
        # Media may wait for a budget of their own, and a sample for the one that has its prompt.
        if fact.is_queued and fact.is_plain and fact.samples == 1:
            self._waiting[fact.request] = fact.prefixes

    @hears(facts.ReportedEnded, facts.Aborted)
    def _ended(self, fact: facts.ReportedEnded | facts.Aborted) -> None:
        self._spans.pop(fact.request, None)
        self._waiting.pop(fact.request, None)

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        waiting_before = len(self._waiting)
        for name in (*(reader.name for reader in fact.batch), *fact.loading):
            self._waiting.pop(name, None)
        has_started_one = len(self._waiting) < waiting_before
        if has_started_one or not self._could_have_started_any(fact):
            self._steps_left_waiting = 0
            return
        self._steps_left_waiting += 1
        if self._steps_left_waiting > _STEPS_LEFT_WAITING_MAX:
            message = (
                f"{next(iter(self._waiting))} has waited for {self._steps_left_waiting} steps,"
                " although the pool, the token budget and the number of live requests allow it"
            )
            raise Violation(self.name, "a request that fits is left waiting", message)

    def _could_have_started_any(self, fact: facts.Planned) -> bool:
        # A scheduler that runs nothing at all is left to `progress`.
        if not self._waiting or not fact.batch or fact.loading:
            return False
        budget_left = (self.context.limits.token_budget or 0) - fact.positions
        return (
            _has_a_place(self.context, len(self._spans) - 1)
            and max(map(len, self._waiting.values())) <= budget_left
            and not self.context.room.may_refuse(list(self._spans.values()))
            and not any(map(self._computes_a_waiting_prompt, fact.batch))
        )

    def _computes_a_waiting_prompt(self, reader: Reader) -> bool:
        """A request may wait for another to compute what it can then reuse."""
        last = reader.end - 1
        return any(
            last < len(prompt) and prompt[last] == reader.prefixes[last]
            for prompt in self._waiting.values()
        )

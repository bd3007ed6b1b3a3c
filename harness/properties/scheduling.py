"""What only a scheduler can get wrong: `progress`, and what it gives the model to run."""

import re
from dataclasses import dataclass

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import Script
from kvproof.reference.room import Room

_NAME_OR_NUMBER = re.compile(r"[\d=']")
_SLACK_STEPS = 20
_IDLE_STEPS_OF_A_STANDSTILL = 10


def is_too_large(room: Room, fact: facts.Submitted) -> bool:
    """Say whether an engine may give up a request that it has queued."""
    is_too_long = not room.is_within_context(len(fact.script.symbols))
    return is_too_long or room.cannot_hold(fact.length_asked, fact.samples)


@dataclass(slots=True)
class _Job:
    script: Script
    length_asked: int  # With all of its `max_tokens`, for which an engine may want room.
    last_sampled: int = 0
    last_delivered: int = 0
    computed: int = 0  # The furthest end of its steps, or of those since its abort.
    has_last_token: bool = False  # The scheduler was given it, and has had no cause to drop it.
    may_end_early: bool = False  # Its load failed, it is too long, or it wants no output.
    has_had_company: bool = False  # Another request may have held blocks, or waited for its own.


@dataclass(slots=True)
class _Place:
    arrival: int
    priority: int
    has_started: bool = False
    overtakes: int = 0


class Progress(Check):
    """Every request that was queued generates all its output, and no more."""

    name = "progress"
    needs = (facts.Submitted, facts.Sampled, facts.Delivered, facts.ReportedEnded, facts.DrainStep)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._live: dict[str, _Job] = {}
        self._stalled_steps_max = 0
        self._stalled_steps = 0  # Since a request last got further, or ended.
        self._idle_steps = 0
        self._steps_since_a_copy = _IDLE_STEPS_OF_A_STANDSTILL
        self._has_progressed = False
        self._aborted_jobs: dict[str, _Job] = {}  # There is no telling how long these linger.

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if fact.is_queued:
            may_end_early = is_too_large(self.context.room, fact) or fact.forgoes_output
            job = _Job(fact.script, fact.length_asked, may_end_early=may_end_early)
            job.has_had_company = bool(self._live or self._aborted_jobs)
            if len(self._live) == 1:
                next(iter(self._live.values())).has_had_company = True
            self._live[fact.request] = job

    @hears(facts.Sampled)
    def _sampled(self, fact: facts.Sampled) -> None:
        if job := self._live.get(fact.request):
            # Running on past the end is no progress.
            position = min(fact.position, len(job.script.symbols))
            if position > job.last_sampled:
                job.last_sampled, self._has_progressed = position, True

    @hears(facts.Delivered)
    def _delivered(self, fact: facts.Delivered) -> None:
        job = self._live.get(fact.reader.name)
        if job is None or fact.position is None:
            return
        if job.has_last_token and not fact.is_stale:
            stop = "its stop token" if job.script.stops_by(job.last_delivered) else "max_tokens"
            message = f"{fact.reader.name} has reached {stop}, but generates another token"
            raise Violation(self.name, f"a request runs past {stop}", message)
        job.last_delivered = max(job.last_delivered, fact.position)
        job.has_last_token = (
            job.script.is_done(fact.position) and not fact.is_stale and not job.may_end_early
        )

    @hears(facts.Preempted)
    def _preempted(self, fact: facts.Preempted) -> None:
        if job := self._live.get(fact.request):
            job.has_last_token = False

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        job = self._live.get(fact.reader.name)
        if job and not fact.succeeded:
            job.may_end_early = True

    @hears(facts.Aborted)
    def _aborted(self, fact: facts.Aborted) -> None:
        job = self._aborted_jobs[fact.request] = self._live.pop(fact.request)
        job.computed = 0

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        """A prefill that gets further is progress, however slow.

        So is that of an aborted request, which an engine may take to its next token.
        """
        for reader in fact.batch:
            if job := self._live.get(reader.name) or self._aborted_jobs.get(reader.name):
                end = min(reader.end, len(job.script.symbols))
                if end > job.computed:
                    job.computed, self._has_progressed = end, True

    @hears(facts.ReportedEnded)
    def _ended(self, fact: facts.ReportedEnded) -> None:
        job = self._live.pop(fact.request, None)
        if job is None:
            return
        self._has_progressed = True
        if job.may_end_early or (job.has_had_company and self.context.rules.sheds_requests):
            return
        if fact.error:
            message = f"the engine gives up {fact.request}, which fits, and says: {fact.error}"
            cause = " ".join(
                word for word in fact.error.split() if not _NAME_OR_NUMBER.search(word)
            )
            raise Violation(self.name, "a request is dropped", message, cause=cause)
        if not job.script.is_done(job.last_delivered):
            message = f"{fact.request} is reported as ended before it has generated its output"
            if self.context.limits.context_length is None:
                message += "; if the context length ended it, declare Rules(context_length=...)"
            raise Violation(self.name, "a request is dropped", message)

    @hears(facts.Copied)
    def _copied(self, fact: facts.Copied) -> None:
        self._steps_since_a_copy = 0

    @hears(facts.Draining)
    def _draining(self, fact: facts.Draining) -> None:
        # That is time to compute every token twice, at one a step.
        tokens = sum(len(job.script.symbols) for job in self._live.values())
        self._stalled_steps_max = _SLACK_STEPS + 2 * tokens
        self._stalled_steps, self._has_progressed = 0, False

    @hears(facts.DrainStep)
    def _drain_step(self, fact: facts.DrainStep) -> None:
        self._stalled_steps = 0 if self._has_progressed else self._stalled_steps + 1
        self._idle_steps = self._idle_steps + 1 if fact.is_idle else 0
        self._steps_since_a_copy += 1
        self._has_progressed = False
        if self._stalled_steps <= self._stalled_steps_max:
            return
        is_standstill = self._idle_steps >= _IDLE_STEPS_OF_A_STANDSTILL
        how = "nothing is scheduled" if is_standstill else "the same work is done again and again"
        message = (
            f"the scheduler took {' and '.join(self._live)},"
            f" which gained no token in {self._stalled_steps_max} steps: {how}"
        )
        raise Violation(self.name, how, message, cause=self._clue(is_standstill=is_standstill))

    def _clue(self, *, is_standstill: bool) -> str:
        if is_standstill and self._steps_since_a_copy < _IDLE_STEPS_OF_A_STANDSTILL:
            return "copies go on all the while"
        longest = max((len(job.script.symbols) for job in self._live.values()), default=0)
        longest_prompt = max((job.script.prompt_length for job in self._live.values()), default=0)
        longest_asked = max((job.length_asked for job in self._live.values()), default=0)
        room = self.context.room
        for what, length in ("prompt", longest_prompt), ("request", longest_asked):
            if kind := room.own_pool_too_small_for(length):
                return f"a {what} nearly fills the {kind} pool"
        return "" if room.fits_with_ease(longest) else "the pool has little room to spare"


class Fairness(Check):
    """While a request waits, few that came after it with the same priority start ahead of it."""

    name = "progress"
    title = "progress's fairness"
    needs = (facts.Submitted, facts.Planned)
    declarations = ("overtakes_max",)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._places: dict[str, _Place] = {}  # Of every live request.
        self._waiting: dict[str, _Place] = {}
        self._arrivals = 0

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        self._arrivals += 1
        # Others may pass while it waits for a load, or for another sample to compute its prompt.
        if fact.is_queued and not fact.is_loaded and fact.samples == 1:
            place = _Place(self._arrivals, fact.priority)
            self._places[fact.request] = self._waiting[fact.request] = place

    @hears(facts.Preempted)
    def _preempted(self, fact: facts.Preempted) -> None:
        if fact.request in self._places:
            self._waiting[fact.request] = self._places[fact.request]

    @hears(facts.ReportedEnded, facts.Aborted)
    def _ended(self, fact: facts.ReportedEnded | facts.Aborted) -> None:
        self._places.pop(fact.request, None)
        self._waiting.pop(fact.request, None)

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        names = [reader.name for reader in fact.batch if reader.name in self._waiting]
        starting = {name: self._waiting.pop(name) for name in names}
        for name, place in starting.items():
            if not place.has_started:
                place.has_started = True
                self._overtake(name, place)

    def _overtake(self, newcomer: str, place: _Place) -> None:
        allowed = self.context.limits.overtakes_max or 0
        for name, other in self._waiting.items():
            if other.arrival < place.arrival and other.priority == place.priority:
                other.overtakes += 1
                if other.overtakes > allowed:
                    message = (
                        f"{newcomer} starts while {name}, which came first, still waits;"
                        f" that makes {other.overtakes}, and the rules allow {allowed}"
                    )
                    raise Violation(self.name, "a request is overtaken", message)


class RestartsFromItsTokens(Check):
    """A request starts, and starts again, from its prompt and what it has generated."""

    name = "matches-spec"
    needs = (facts.Submitted, facts.Scheduled)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._scripts: dict[str, Script] = {}

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        self._scripts[fact.request] = fact.script

    @hears(facts.Scheduled)
    def _scheduled(self, fact: facts.Scheduled) -> None:
        if fact.tokens is None:
            return
        script, tokens = self._scripts[fact.request], list(fact.tokens)
        if tokens != [script.token(position) for position in range(len(tokens))]:
            message = f"{fact.request} starts again from {tokens}, which is not what it generated"
            raise Violation(self.name, "tokens change on restart", message)


class FeedsItsTokens(Check):
    """The model is fed a request's own tokens, and a token is sampled only from a computed one."""

    name = "matches-spec"
    needs = (facts.Submitted, facts.Fed)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._scripts: dict[str, Script] = {}
        self._one_of_several: set[str] = set()

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        self._scripts[fact.request] = fact.script
        if fact.samples > 1:
            self._one_of_several.add(fact.request)

    @hears(facts.Fed)
    def _fed(self, fact: facts.Fed) -> None:
        reader, script = fact.reader, self._scripts[fact.reader.name]
        certain = range(reader.start, reader.end - reader.drafts)  # The harness picks the drafts.
        # The first tokens of all a prompt's samples may come from one computed position.
        shares_logits = reader.name in self._one_of_several and reader.start == script.prompt_length
        if fact.samples and not certain and not shares_logits:
            message = f"{reader.name} samples a token at {reader.start}, but computes none for it"
            raise Violation(self.name, "samples with nothing computed", message)
        for position, token in zip(certain, fact.inputs or (), strict=False):
            if token >= 0 and token != script.token(position):
                whom = reader.name if fact.model == "model" else f"{reader.name}'s {fact.model}"
                message = (
                    f"{whom} is fed {token} at position {position},"
                    f" where its token is {script.token(position)}"
                )
                raise Violation(self.name, f"the {fact.model} is fed a wrong token", message)


class StopsWhenPreempted(Check):
    """A request that has lost its blocks does not run until it starts again."""

    name = "right-kv"
    needs = (facts.Scheduled, facts.Preempted)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._started: set[str] = set()

    @hears(facts.Preempted)
    def _preempted(self, fact: facts.Preempted) -> None:
        self._started.discard(fact.request)

    @hears(facts.Scheduled)
    def _scheduled(self, fact: facts.Scheduled) -> None:
        if fact.tokens is not None:
            self._started.add(fact.request)
        elif fact.request not in self._started:
            message = f"{fact.request} goes on running after it was preempted, with no new blocks"
            raise Violation(self.name, "runs after preemption", message)


class IdleSchedulerClears(Check):
    """A scheduler that refuses a clear when all has ended still holds something."""

    name = "no-leak"
    needs = (facts.LastClearRefused,)

    @hears(facts.LastClearRefused)
    def _refused(self, fact: facts.LastClearRefused) -> None:
        message = "clear refuses, but every request has ended"
        raise Violation(self.name, "an idle scheduler refuses clear", message)

"""What only a scheduler can get wrong: `progress`, and its share of three other properties."""

from dataclasses import dataclass

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import Script

_SLACK_STEPS = 20
_IDLE_STEPS_OF_A_STANDSTILL = 10


@dataclass(slots=True)
class _Job:
    script: Script
    last_sampled: int = 0
    may_end_early: bool = False  # An engine may give up on a request whose load failed.


class Progress(Check):
    """Every request that was queued generates all its output."""

    name = "progress"
    needs = (facts.Submitted, facts.Sampled, facts.ReportedEnded, facts.DrainStep)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._live: dict[str, _Job] = {}
        self._stalled_steps_max = 0
        self._stalled_steps = 0  # Since a request last gained a token, or ended.
        self._idle_steps = 0
        self._last_progress: dict[str, int] = {}

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if fact.is_queued:
            self._live[fact.request] = _Job(fact.script)

    @hears(facts.Sampled)
    def _sampled(self, fact: facts.Sampled) -> None:
        if job := self._live.get(fact.request):
            # Running on past the end is no progress.
            position = min(fact.position, len(job.script.symbols))
            job.last_sampled = max(job.last_sampled, position)

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        job = self._live.get(fact.reader.name)
        if job and not fact.succeeded:
            job.may_end_early = True

    @hears(facts.Aborted)
    def _aborted(self, fact: facts.Aborted) -> None:
        del self._live[fact.request]

    @hears(facts.ReportedEnded)
    def _ended(self, fact: facts.ReportedEnded) -> None:
        job = self._live.pop(fact.request, None)
        if job and not job.may_end_early and not job.script.is_done(job.last_sampled):
            message = f"{fact.request} is reported as ended before it has generated its output"
            raise Violation(self.name, "a request is dropped", message)

    @hears(facts.Draining)
    def _draining(self, fact: facts.Draining) -> None:
        # That is time to compute every token twice, at one a step.
        tokens = sum(len(job.script.symbols) for job in self._live.values())
        self._stalled_steps_max = _SLACK_STEPS + 2 * tokens
        self._last_progress = self._progress()

    @hears(facts.DrainStep)
    def _drain_step(self, fact: facts.DrainStep) -> None:
        progress = self._progress()
        self._stalled_steps = self._stalled_steps + 1 if progress == self._last_progress else 0
        self._idle_steps = self._idle_steps + 1 if fact.is_idle else 0
        self._last_progress = progress
        if self._stalled_steps <= self._stalled_steps_max:
            return
        if self._idle_steps >= _IDLE_STEPS_OF_A_STANDSTILL:
            how = "nothing is scheduled"
        else:
            how = "the same work is done again and again"
        message = (
            f"{' and '.join(self._live)} can fit,"
            f" but gained no token in {self._stalled_steps_max} steps: {how}"
        )
        raise Violation(self.name, how, message)

    def _progress(self) -> dict[str, int]:
        return {name: job.last_sampled for name, job in self._live.items()}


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

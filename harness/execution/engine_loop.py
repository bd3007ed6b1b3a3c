"""The engine's side of the Scheduler contract: ask for a plan, run it, and hand back the tokens."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kvproof.harness.cases import ops
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.door import Door, Tell
from kvproof.harness.execution.fake_worker import FakeWorker, PlainMemory
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.reached import shown_by_scheduled_hit
from kvproof.harness.properties.requests import STEPS_TO_LET_GO, Reader, Script
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import NO_SLOT, STOP_TOKEN, Plan, Work

_TOKENS_ALLOWED_PAST_THE_STOP = 3
_IDLE = "idle"


@dataclass(eq=False)
class Job:
    """A request that was submitted."""

    prompt: PromptData
    script: Script
    max_tokens: int
    submitted_at: int  # In steps.
    hit: int | None = None  # Once it has had its first step.
    reader: Reader | None = None  # While it runs.
    preemptions: int = 0
    prefixes: dict[int, list[int]] = field(default_factory=dict)  # The script's, by weights.


class _Load(NamedTuple):
    work: Work
    first_step: int


class _Result(NamedTuple):
    """One request's part in a step that is in flight."""

    reader: Reader
    tokens: list[int]
    preemptions: int  # The request's, when the step was planned.


class EngineLoop:
    """Keeps the requests, the loads and the steps that are in flight."""

    def __init__(self, context: CaseContext, door: Door, tell: Tell, meter: GrowthMeter) -> None:
        self.submitted: dict[str, Job] = {}
        self.live: dict[str, Job] = {}
        self.loads: dict[str, _Load] = {}
        self.sequences: list[list[int]] = []  # The tokens that each request may have computed.
        self.last_ended: Job | None = None
        self.steps = self.steps_with_work = 0
        self._context = context
        self._reached = context.reached
        self._door = door
        self._tell = tell
        self._meter = meter
        self._memory = PlainMemory(context)
        self.worker = FakeWorker(context, self._memory, tell)
        self._in_flight: deque[dict[str, _Result]] = deque()
        self._overlaps = False
        self._has_given_tokens = False
        self._quiet_steps = STEPS_TO_LET_GO

    @property
    def has_work_in_flight(self) -> bool:
        """Whether some step that computes anything is yet to be completed."""
        return any(self._in_flight)

    @property
    def is_quiet(self) -> bool:
        """Whether nothing is live, and the scheduler has had time to be done with the last."""
        return not self.live and not self.loads and self._quiet_steps >= STEPS_TO_LET_GO

    def readers(self) -> list[Reader]:
        """Return the requests that are running, as their last step left them."""
        return [job.reader for job in self.live.values() if job.reader]

    def submit(self, op: ops.Submit) -> Job:
        """Offer a request. It is live afterwards, unless it was refused."""
        self.catch_up()
        prompt, output, max_tokens = op.prompt, op.output, len(op.output)
        if op.stops:
            output += (STOP_TOKEN,)
            max_tokens = len(output) + _TOKENS_ALLOWED_PAST_THE_STOP
        script = Script(len(prompt.tokens), prompt.symbols() + output)
        job = self.submitted[op.request] = Job(prompt, script, max_tokens, self.steps)
        if op.external:
            self._door.call("offer", op.request, op.external)
        is_queued = self._door.consents("submit", op.request, prompt.build(), max_tokens)
        fact = facts.Submitted(
            op.request,
            script,
            is_queued,
            max_tokens,
            prefixes=self._prefixes_of(job)[: script.prompt_length],
            priority=prompt.priority,
            is_plain=not prompt.media and not prompt.extra_ids,
            is_loaded=op.external > 0,
        )
        self._tell(fact)
        if is_queued:
            self.live[op.request] = job
            self.sequences.append([*prompt.tokens, *output])
            self._quiet_steps = 0
            self._meter.count_request()
        return job

    def abort(self, name: str) -> None:
        """End a live request from outside."""
        self._door.call("abort", name)
        del self.live[name]
        self._tell(facts.Aborted(name))

    def drain(self) -> None:
        """Let every load succeed, and run until every request has ended."""
        self._tell(facts.Draining())
        while self.live or self.loads:  # The judge ends it if too many turns bring no progress.
            for name in list(self.loads):
                self.finish_load(name, succeeded=True)
            note = self.step(accepted=0)
            self.catch_up()
            self._tell(facts.DrainStep(is_idle=note == _IDLE))

    def let_go(self) -> None:
        """Give the scheduler the steps that it may need to be done with what has ended."""
        for _ in range(STEPS_TO_LET_GO):
            self.step(accepted=0)
        self._complete_steps(may_stay_in_flight=0)

    def catch_up(self) -> None:
        """Complete steps until the engine's loop would look at its input again."""
        self._complete_steps(may_stay_in_flight=1 if self._overlaps else 0)

    def step(self, accepted: int) -> str:
        """Ask for a plan, run it and describe it. Up to `accepted` drafts of each are right."""
        self.catch_up()
        self.steps += 1
        plan = self._next_plan()
        self._overlaps = plan.overlaps
        for name in plan.preempted:
            self._preempted(name)
        for load in plan.loads:
            self.loads[load.request] = _Load(load, self.steps)
        batch = [self._prepare(work, accepted) for work in plan.work]
        in_step = {reader.name for reader in batch}
        self._memory.apply(plan.copies)
        self.worker.step(batch, [r for r in self._bystanders() if r.name not in in_step])
        self._tell_of_step(plan, batch)

        self._reached["preemptions"] += len(plan.preempted)
        if len(batch) > 1:
            self._reached["batches"] += 1
        if batch and self.has_work_in_flight:
            self._reached["overlapped_steps"] += 1
        if batch:
            self.steps_with_work += 1
        self._quiet_steps = 0 if batch or self.live else self._quiet_steps + 1
        self._in_flight.append({work.request: self._sample(work, accepted) for work in plan.work})
        return _describe_step(plan, batch)

    def finish_load(self, name: str, *, succeeded: bool) -> None:
        """Fill the slots of a load that is in flight, and report its end."""
        work = self.loads.pop(name).work
        reader = self._new_reader(work, work.start or 0, right_drafts=0)
        self._tell_slots(reader)
        self.worker.load(reader, self._bystanders(), succeeded=succeeded)
        self._door.call("finish_load", name, succeeded)

    def _complete_steps(self, may_stay_in_flight: int) -> None:
        while len(self._in_flight) > may_stay_in_flight:
            results = self._in_flight.popleft()
            ended = self._door.complete({name: list(r.tokens) for name, r in results.items()})
            for name, (reader, tokens, preemptions) in results.items():
                position = reader.end - reader.drafts + len(tokens) - 1 if tokens else None
                is_stale = preemptions != self.submitted[name].preemptions
                self._tell(facts.Delivered(reader, position, is_stale))
            for name in ended:
                job = self.live.pop(name, None)
                self._tell(facts.ReportedEnded(name))
                if job:
                    self.last_ended = job
                    self._reached["finished"] += 1

    def _next_plan(self) -> Plan:
        plan = self._door.schedule()
        names = [*plan.preempted, *(work.request for work in (*plan.work, *plan.loads))]
        for name in names:
            if name not in self.submitted:
                raise UsageError(f"the adapter's plan names {name!r}, which was never submitted")
        if plan.work and not self._has_given_tokens:
            if all(work.tokens is None for work in plan.work):
                raise UsageError(
                    "the adapter's first Work has no tokens. Pass Work(..., tokens=...) with all"
                    " that a request knows, whenever it starts or starts again."
                )
            self._has_given_tokens = True
        return plan

    def _preempted(self, name: str) -> None:
        job = self.submitted[name]
        job.reader = None
        job.preemptions += 1
        self._tell(facts.Preempted(name))

    def _bystanders(self) -> list[Reader]:
        """Return the running requests if their slots stay put. A plan shows only its batch's."""
        return self.readers() if self._context.rules.keeps_slots else []

    def _tell_of_step(self, plan: Plan, batch: list[Reader]) -> None:
        """These come after the step, so that wrong KV is reported as that."""
        for work, reader in zip(plan.work, batch, strict=True):
            self._tell(facts.Fed(reader, work.inputs, work.samples))
        self._tell(facts.Planned(batch, list(self.loads)))
        for reader in batch:
            job = self.submitted[reader.name]
            if job.hit is None:
                job.hit = reader.start
                self._tell(facts.Started(reader, self.steps - 1 - job.submitted_at))
                self._meter.count_tokens(job.script.prompt_length - reader.start)
                if reader.start:  # A request that goes on from its own KV shows no reuse.
                    self._reached.update(shown_by_scheduled_hit(self._context.config))

    # The model's part in a step.

    def _prepare(self, work: Work, accepted: int) -> Reader:
        """Set the request's reader to what this work computes, and return it."""
        job = self.submitted[work.request]
        goes_back = job.reader and work.start is not None and work.start < job.reader.end
        if goes_back and work.tokens is not None:  # It starts again, though no plan said so.
            self._preempted(work.request)
        self._tell(facts.Scheduled(work.request, work.tokens))
        start = work.start
        if start is None:
            start = job.reader.end if job.reader else 0
        job.reader = self._new_reader(work, start, _right_drafts(work, accepted))
        self._tell_slots(job.reader)
        return job.reader

    def _new_reader(self, work: Work, start: int, right_drafts: int) -> Reader:
        job = self.submitted[work.request]
        end = start + work.count
        if min(start, work.count, work.drafts) < 0 or work.drafts > end:
            raise UsageError(
                f"the adapter's Work for {work.request!r} has start {start}, count {work.count}"
                f" and drafts {work.drafts}. None may be negative, and count includes the drafts."
            )
        first_wrong = end - work.drafts + right_drafts
        prefixes = self._prefixes_of(job)[:first_wrong]
        if len(prefixes) < end:
            more = [job.script.token(at) for at in range(len(prefixes), first_wrong)]
            more += [job.script.wrong_draft(at) for at in range(first_wrong, end)]
            prefixes += self._fingerprints_after(job, prefixes, more)
        slots = [list(given[:end]) + [NO_SLOT] * (end - len(given)) for given in work.slots]
        return Reader(work.request, prefixes, start, end, work.drafts, slots)

    def _fingerprints_after(self, job: Job, prefixes: list[int], tokens: list[int]) -> list[int]:
        """Number tokens that are not the script's: wrong drafts, or any past its end."""
        if self._context.config.events:
            self.sequences.append([job.script.token(at) for at in range(len(prefixes))] + tokens)
        if prefixes:
            return self._context.fingerprints.after(prefixes[-1], tokens)
        return self._context.fingerprints.of(job.prompt.scope.build(), tokens)

    def _prefixes_of(self, job: Job) -> list[int]:
        fingerprints = self._context.fingerprints
        if fingerprints.weights not in job.prefixes:
            numbered = fingerprints.of(job.prompt.scope.build(), job.script.symbols)
            job.prefixes = {fingerprints.weights: numbered}
        return job.prefixes[fingerprints.weights]

    def _tell_slots(self, reader: Reader) -> None:
        for group, slots in enumerate(reader.slots):
            self._tell(facts.Located(reader.name, group, max(slots, default=0)))

    def _sample(self, work: Work, accepted: int) -> _Result:
        """Drop the rejected drafts, and return the accepted ones and one new token."""
        job = self.submitted[work.request]
        reader = job.reader
        assert reader is not None  # It was prepared for this step.
        right_drafts = _right_drafts(work, accepted)
        first_draft = reader.end - work.drafts
        end = first_draft + right_drafts
        job.reader = replace(reader, start=end, end=end, drafts=0)
        self._reached["accepted_drafts"] += right_drafts
        self._reached["rejected_drafts"] += work.drafts - right_drafts
        if not work.samples:
            self._reached["chunked_prefills"] += 1
            return _Result(reader, [], job.preemptions)
        self._tell(facts.Sampled(work.request, end))
        tokens = [job.script.token(at) for at in range(first_draft, end + 1)]
        return _Result(reader, tokens, job.preemptions)


def _right_drafts(work: Work, accepted: int) -> int:
    return 0 if work.pads else min(accepted, work.drafts)


def _describe_step(plan: Plan, batch: list[Reader]) -> str:
    parts = [f"{name} is preempted" for name in plan.preempted]
    parts += [f"{reader.name} computes {reader.start} to {reader.end}" for reader in batch]
    parts += [f"{load.request} waits for a load" for load in plan.loads]
    return ", ".join(parts) or _IDLE

"""What the Scheduler contract is, whoever runs the loop: requests come, take steps, and end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from kvproof.harness.cases import ops
from kvproof.harness.execution.door import Door, Tell
from kvproof.harness.execution.fake_worker import FakeWorker, PlainMemory
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.execution.model import Job, Model, Result
from kvproof.harness.execution.step_log import Said, StepLog
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.reached import shown_by_scheduled_hit
from kvproof.harness.properties.requests import STEPS_TO_LET_GO, Reader, Script
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import STOP_TOKEN, Work

IDLE = "idle"
_TOKENS_ALLOWED_PAST_THE_STOP = 3


class EngineLoop(ABC):
    """Keeps the requests and the loads. A subclass keeps the steps that are in flight."""

    def __init__(
        self, context: CaseContext, door: Door, tell: Tell, meter: GrowthMeter, log: StepLog
    ) -> None:
        self.model = Model(context, tell)
        self.submitted = self.model.jobs
        self.live: dict[str, Job] = {}
        self.loads: dict[str, int] = {}  # The step in which each began.
        self.last_ended: Job | None = None
        self.steps = self.steps_with_work = 0
        self.is_paused = False
        self._context = context
        self._reached = context.reached
        self._door = door
        self._tell = tell
        self._meter = meter
        self._log = log
        self._memory = PlainMemory(context)
        self.worker = FakeWorker(context, self._memory, tell)
        self._quiet_steps = STEPS_TO_LET_GO
        self._has_given_tokens = False

    @property
    @abstractmethod
    def has_work_in_flight(self) -> bool:
        """Whether some step that computes anything is yet to be completed."""

    @abstractmethod
    def run_steps(self, op: ops.Schedule) -> list[str]:
        """Run the op's steps, and describe each in a few words."""

    @abstractmethod
    def catch_up(self) -> None:
        """Go on until the engine's loop would look at its input again."""

    @abstractmethod
    def let_go(self) -> None:
        """Give the scheduler the steps that it may need to be done with what has ended."""

    @abstractmethod
    def finish_load(self, name: str, *, succeeded: bool) -> None:
        """End a load that is in flight."""

    @property
    def is_quiet(self) -> bool:
        """Whether nothing is live, and the scheduler has had time to be done with the last."""
        return not self.live and not self.loads and self._quiet_steps >= STEPS_TO_LET_GO

    def readers(self) -> list[Reader]:
        """Return the requests that are running, as their last step left them."""
        return [job.reader for job in self.live.values() if job.reader]

    def submit(self, op: ops.Submit) -> Job:
        """Offer a request, and return its first sample. It is live, unless it was refused."""
        self.catch_up()
        prompt, names = op.prompt, op.names()
        effects = [self._context.rules.request_flags.get(flag) for flag in op.flags]
        outputs, max_tokens = _outputs_of(op, ignores_stop="ignores stop" in effects)
        for name, output in zip(names, outputs, strict=True):
            script = Script(len(prompt.tokens), prompt.symbols() + output)
            self.submitted[name] = Job(prompt, script, max_tokens, self.steps, op.request)
        is_queued = self._offer(op, max_tokens)
        for name, output in zip(names, outputs, strict=True):
            job = self.submitted[name]
            fact = facts.Submitted(
                name,
                job.script,
                is_queued,
                max_tokens,
                prefixes=self.model.prefixes_of(job)[: job.script.prompt_length],
                priority=prompt.priority,
                is_plain=not prompt.media and not prompt.extra_ids,
                is_loaded=op.external > 0,
                forgoes_hit="no hit" in effects,
                forgoes_output="no output" in effects,
                samples=len(names),
            )
            self._tell(fact)
            if is_queued:
                self.live[name] = job
                self.model.sequences.append([*prompt.tokens, *output])
                self._quiet_steps = 0
                self._meter.count_request()
        return self.submitted[op.request]

    def _offer(self, op: ops.Submit, max_tokens: int) -> bool:
        if op.external:
            self._door.call("offer", op.request, op.external)
        if op.flags:
            self._door.call("flag", op.request, op.flags)
        if op.samples:
            return self._door.consents("submit_samples", op.names(), op.prompt.build(), max_tokens)
        return self._door.consents("submit", op.request, op.prompt.build(), max_tokens)

    def abort(self, name: str) -> None:
        """End a live request from outside."""
        self._door.call("abort", name)
        del self.live[name]
        self._tell(facts.Aborted(name))

    def clear(self, op: ops.Clear) -> bool:
        """Ask the engine to forget what is reusable, and say whether it did."""
        return self._door.consents("clear_device" if op.keeps_host else "clear", op.preempt)

    def drain(self) -> None:
        """Let every load succeed, and run until every request has ended."""
        self._tell(facts.Draining())
        while self.live or self.loads:  # The judge ends it if too many turns bring no progress.
            self._finish_loads()
            (note,) = self.run_steps(ops.Schedule())
            self._tell(facts.DrainStep(is_idle=note == IDLE))

    def _finish_loads(self) -> None:
        for name in list(self.loads):
            self.finish_load(name, succeeded=True)

    # The parts of a step.

    def _insist_on_tokens(self, work: Sequence[Work]) -> None:
        if work and not self._has_given_tokens:
            if all(each.tokens is None for each in work):
                raise UsageError(
                    "the adapter's first Work has no tokens. Pass Work(..., tokens=...) with all"
                    " that a request knows, whenever it starts or starts again."
                )
            self._has_given_tokens = True

    def _bystanders(self, batch: Sequence[Reader] = ()) -> list[Reader]:
        """Return the running requests if their slots stay put. A plan shows only its batch's."""
        if not self._context.rules.keeps_slots:
            return []
        in_step = {reader.name for reader in batch}
        return [reader for reader in self.readers() if reader.name not in in_step]

    def _preempt(self, names: Sequence[str]) -> None:
        for name in names:
            self._log.add(Said("is preempted", name))
            self.model.preempt(name)
        self._reached["preemptions"] += len(names)

    def _tell_of_plan(self, work: Sequence[Work], batch: Sequence[Reader]) -> None:
        for each, reader in zip(work, batch, strict=True):
            self._tell(facts.Fed(reader, each.inputs, each.samples))
        self._tell(facts.Planned(batch, list(self.loads)))
        if len(batch) > 1:
            self._reached["batches"] += 1
        if batch and self.has_work_in_flight:
            self._reached["overlapped_steps"] += 1
        if batch:
            self.steps_with_work += 1
            self._reached["steps"] += 1
        self._quiet_steps = 0 if batch or self.live else self._quiet_steps + 1

    def _starts_in(self, batch: Sequence[Reader]) -> list[facts.Started]:
        """Note the hit of each request whose first step this is."""
        starts = []
        for reader in batch:
            job = self.submitted[reader.name]
            if job.hit is None:
                job.hit = reader.start
                starts.append(facts.Started(reader, self.steps - 1 - job.submitted_at))
                self._meter.count_tokens(job.script.prompt_length - reader.start)
                # Going on from its own KV, or from another sample's, shows no reuse.
                if reader.start and reader.name == job.request:
                    self._reached.update(shown_by_scheduled_hit(self._context.config))
        return starts

    def _deliver(self, result: Result, *, may_be_dropped: bool = False) -> None:
        was_preempted = result.preemptions != self.submitted[result.reader.name].preemptions
        is_stale = may_be_dropped or was_preempted
        self._tell(facts.Delivered(result.reader, result.last_position, is_stale))

    def _end(self, name: str, error: str = "") -> None:
        job = self.live.pop(name, None)
        self._log.add(Said("fails" if error and job else "ends", name))
        self._tell(facts.ReportedEnded(name, error))
        if job:
            self.last_ended = job
            self._reached["finished"] += 1


def _outputs_of(op: ops.Submit, *, ignores_stop: bool) -> tuple[list[tuple[int, ...]], int]:
    """Return all that each sample generates, and the `max_tokens` that they share."""
    first, max_tokens = op.output, len(op.output)
    if op.stops and not ignores_stop:
        first += (STOP_TOKEN,)
        max_tokens = len(first) + _TOKENS_ALLOWED_PAST_THE_STOP
    ending = (1,) * max_tokens if ignores_stop else (STOP_TOKEN,)
    return [first, *((output + ending)[:max_tokens] for output in op.samples)], max_tokens


def describe_step(preempted: Sequence[str], batch: Sequence[Reader], loads: Sequence[str]) -> str:
    """Say in a few words what one step was planned to do."""
    parts = [f"{name} is preempted" for name in preempted]
    parts += [f"{reader.name} computes {reader.start} to {reader.end}" for reader in batch]
    parts += [f"{name} waits for a load" for name in loads]
    return ", ".join(parts) or IDLE

"""Run ops under the Scheduler contract, where the harness is only the model."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.ops import Kind, Op, name_of
from kvproof.harness.execution.fake_worker import FakeWorker, PlainMemory
from kvproof.harness.execution.run import REFUSED, Action, Run
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties import facts
from kvproof.harness.properties.reached import shown_by_scheduled_hit
from kvproof.harness.properties.requests import Reader, Script
from kvproof.reference.target import Rules, UsageError
from kvproof.reference.vocabulary import NO_SLOT, STOP_TOKEN, Config, Plan, Scope, Work

_TOKENS_ALLOWED_PAST_THE_STOP = 3
_STEPS_TO_LET_GO = 3  # An engine may need further steps to let go of what has ended.
_STEPS_IN_A_NOTE_MAX = 8
_IDLE = "idle"


@dataclass(eq=False)
class _Job:
    scope: Scope
    script: Script
    reader: Reader | None = None  # While it runs.


class _Load(NamedTuple):
    work: Work
    first_step: int


class SchedulerRun(Run):
    """Feeds a scheduler requests, runs the model on each plan, and hands back the tokens."""

    contract = "scheduler"

    def __init__(
        self, factory: Callable[[Config], object], rules: Rules, config: Config, guard: Guard
    ) -> None:
        super().__init__(factory, rules, config, guard)
        self.door.connect_failpoints()
        self.submitted: dict[str, _Job] = {}
        self.live: dict[str, _Job] = {}
        self._loads: dict[str, _Load] = {}
        self._memory = PlainMemory(self.context)
        self.worker = FakeWorker(self.context, self._memory, self._tell)
        self._in_flight: deque[dict[str, list[int]]] = deque()  # What each step sampled.
        self._overlaps = False
        self._steps = 0

    def finish(self, doing: Callable[[Op], None]) -> None:
        """Let every load succeed, and run until every request has ended."""
        self.reached.update(self.door.statistics())
        reached_by_ops = self.reached.copy()
        steps_before = self._steps
        try:
            self._drain()
            for _ in range(_STEPS_TO_LET_GO):
                self._step(accepted=0)
            self._complete_steps(may_stay_in_flight=0)
            self._look_at_counters("the last request ended", is_idle=True)
        finally:
            doing(ops.Schedule(max(self._steps - steps_before, 1)))
        doing(ops.Clear())
        preempt = False
        if not self.door.call("clear", preempt):
            self._tell(facts.LastClearRefused())
        self.reached = reached_by_ops  # What every case does by rote says nothing of the search.

    def readers(self) -> list[Reader]:
        """Return the requests that are running, as their last step left them."""
        return [job.reader for job in self.live.values() if job.reader]

    def _observe(self, op: Op, note: str) -> None:
        self._look_at_counters(name_of(op), is_idle=False)

    # When each op may run.

    def _live_requests(self) -> Collection[str]:
        return self.live

    def _loading_requests(self) -> Collection[str]:
        return self._loads

    # What each op does.

    def _submit(self, op: ops.Submit) -> str:
        if op.request in self.submitted:
            return SKIPPED
        self._catch_up()
        output, max_tokens = op.output, len(op.output)
        if op.stops:
            output += (STOP_TOKEN,)
            max_tokens = len(output) + _TOKENS_ALLOWED_PAST_THE_STOP
        script = Script(len(op.prompt.tokens), op.prompt.symbols() + output)
        job = self.submitted[op.request] = _Job(op.prompt.scope.build(), script)
        self.history += [op.prompt, op.prompt.followed_by(op.output)]
        if op.external:
            self.door.call("offer", op.request, op.external)
        is_queued = bool(self.door.call("submit", op.request, op.prompt.build(), max_tokens))
        self._tell(facts.Submitted(op.request, script, is_queued))
        if not is_queued:
            return "too long"
        self.live[op.request] = job
        if op.prompt.priority:
            self.reached["priorities"] += 1
        return ""

    def _schedule(self, op: ops.Schedule) -> str:
        notes = [self._step(op.accepted) for _ in range(op.steps)]
        if not op.in_flight:
            self._catch_up()
        return "; ".join(notes[:_STEPS_IN_A_NOTE_MAX])

    def _abort(self, op: ops.Abort) -> str:
        self.door.call("abort", op.request)
        del self.live[op.request]
        self._tell(facts.Aborted(op.request))
        self.reached["aborts"] += 1
        return ""

    def _load(self, op: ops.Load) -> str:
        if self._steps > self._loads[op.request].first_step:
            self.reached["late_loads"] += 1
        if op.fails:
            self.reached["failed_loads"] += 1
        self._finish_load(op.request, succeeded=not op.fails)
        return ""

    def _clear(self, op: ops.Clear) -> str:
        self._catch_up()
        was_busy = bool(self.readers())
        if not self.door.call("clear", op.preempt):
            return REFUSED
        self.reached["clears"] += 1
        if was_busy:
            self.reached["busy_clears"] += 1
        old_kv_is_in_use = bool(self._loads) or (was_busy and not op.preempt)
        if op.new_weights and not old_kv_is_in_use:
            self.context.fingerprints.weights += 1
            self.reached["weights_updates"] += 1
        return ""

    actions: ClassVar[Mapping[Kind, Action["SchedulerRun"]]] = {
        ops.Submit: Action(_submit),
        ops.Schedule: Action(_schedule),
        ops.Abort: Action(_abort, requests=_live_requests),
        ops.Load: Action(_load, requests=_loading_requests),
        ops.Clear: Action(_clear),
    }

    # The engine's loop.

    def _drain(self) -> None:
        self._tell(facts.Draining())
        while self.live or self._loads:  # The judge ends it if too many turns bring no progress.
            for name in list(self._loads):
                self._finish_load(name, succeeded=True)
            note = self._step(accepted=0)
            self._catch_up()
            self._tell(facts.DrainStep(is_idle=note == _IDLE))

    def _catch_up(self) -> None:
        """Complete steps until the engine's loop would look at its input again."""
        self._complete_steps(may_stay_in_flight=1 if self._overlaps else 0)

    def _complete_steps(self, may_stay_in_flight: int) -> None:
        while len(self._in_flight) > may_stay_in_flight:
            for name in self.door.listing("complete", self._in_flight.popleft()):
                job = self.live.pop(name, None)
                self._tell(facts.ReportedEnded(name))
                if job:
                    self.reached["finished"] += 1

    def _step(self, accepted: int) -> str:
        """Ask for a plan and run it. Up to `accepted` of each request's drafts are right."""
        self._catch_up()
        self._steps += 1
        plan = self._next_plan()
        self._overlaps = plan.overlaps
        for name in plan.preempted:
            self.submitted[name].reader = None
            self._tell(facts.Preempted(name))
        for load in plan.loads:
            self._loads[load.request] = _Load(load, self._steps)
        batch = [self._prepare(work, accepted) for work in plan.work]
        in_step = {reader.name for reader in batch}
        self._memory.apply(plan.copies)
        self.worker.step(batch, [r for r in self._bystanders() if r.name not in in_step])

        self.reached["preemptions"] += len(plan.preempted)
        if len(batch) > 1:
            self.reached["batches"] += 1
        if batch and any(self._in_flight):
            self.reached["overlapped_steps"] += 1
        self._in_flight.append({work.request: self._sample(work, accepted) for work in plan.work})
        return _describe_step(plan, batch)

    def _next_plan(self) -> Plan:
        plan = self.door.schedule()
        names = [*plan.preempted, *(work.request for work in (*plan.work, *plan.loads))]
        for name in names:
            if name not in self.submitted:
                raise UsageError(f"the adapter's plan names {name!r}, which was never submitted")
        return plan

    def _bystanders(self) -> list[Reader]:
        """Return the running requests if their slots stay put. A plan shows only its batch's."""
        return self.readers() if self.rules.keeps_slots else []

    # The model's part in a step.

    def _prepare(self, work: Work, accepted: int) -> Reader:
        """Set the request's reader to what this work computes, and return it."""
        job = self.submitted[work.request]
        self._tell(facts.Scheduled(work.request, work.tokens))
        if work.tokens is not None:
            job.reader = Reader(work.request, [], 0, 0)
            if work.start:
                self.reached.update(shown_by_scheduled_hit(self.config))
        start = self._reader_of(work).end if work.start is None else work.start
        job.reader = self._new_reader(work, start, _right_drafts(work, accepted))
        self._tell_slots(job.reader)
        return job.reader

    def _reader_of(self, work: Work) -> Reader:
        reader = self.submitted[work.request].reader
        assert reader is not None  # The judge lets no request run before it has started.
        return reader

    def _new_reader(self, work: Work, start: int, right_drafts: int) -> Reader:
        job = self.submitted[work.request]
        script = job.script
        end = start + work.count
        first_wrong = end - work.drafts + right_drafts
        symbols = list(script.symbols[:first_wrong])
        symbols += [script.token(at) for at in range(len(script.symbols), first_wrong)]
        symbols += [script.wrong_draft(at) for at in range(first_wrong, end)]
        prefixes = self.context.fingerprints.of(job.scope, symbols)
        slots = [list(given[:end]) + [NO_SLOT] * (end - len(given)) for given in work.slots]
        return Reader(work.request, prefixes, start, end, work.drafts, slots)

    def _tell_slots(self, reader: Reader) -> None:
        for group, slots in enumerate(reader.slots):
            self._tell(facts.Located(reader.name, group, max(slots, default=0)))

    def _sample(self, work: Work, accepted: int) -> list[int]:
        """Drop the rejected drafts, and return the accepted ones and one new token."""
        job, reader = self.submitted[work.request], self._reader_of(work)
        right_drafts = _right_drafts(work, accepted)
        first_draft = reader.end - work.drafts
        end = first_draft + right_drafts
        job.reader = replace(reader, start=end, end=end, drafts=0)
        self.reached["accepted_drafts"] += right_drafts
        self.reached["rejected_drafts"] += work.drafts - right_drafts
        if not work.samples:
            self.reached["chunked_prefills"] += 1
            return []
        self._tell(facts.Sampled(work.request, end))
        return [job.script.token(at) for at in range(first_draft, end + 1)]

    def _finish_load(self, name: str, *, succeeded: bool) -> None:
        work = self._loads.pop(name).work
        reader = self._new_reader(work, work.start or 0, right_drafts=0)
        self._tell_slots(reader)
        self.worker.load(reader, self._bystanders(), succeeded=succeeded)
        self.door.call("finish_load", name, succeeded)

    def _look_at_counters(self, after: str, *, is_idle: bool) -> None:
        if "counters" in self.door.has:
            self._tell(facts.CountersSeen(self.door.counters(), after, is_idle))


def _right_drafts(work: Work, accepted: int) -> int:
    return 0 if work.pads else min(accepted, work.drafts)


def _describe_step(plan: Plan, batch: list[Reader]) -> str:
    parts = [f"{name} is preempted" for name in plan.preempted]
    parts += [f"{reader.name} computes {reader.start} to {reader.end}" for reader in batch]
    parts += [f"{load.request} waits for a load" for load in plan.loads]
    return ", ".join(parts) or _IDLE

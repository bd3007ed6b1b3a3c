"""Run ops under the Scheduler contract, where the harness is only the model."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.ops import Op, name_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.door import Calls
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties.accounting import check_counters
from kvproof.harness.properties.kv import Model, PlainMemory, Reader
from kvproof.reference.contracts import Scheduler
from kvproof.reference.target import Rules, UsageError
from kvproof.reference.vocabulary import NO_SLOT, STOP_TOKEN, Config, Plan, Symbols, Work

_SLACK_TOKENS = 3  # How far past its stop token a request would be allowed to run.
_SLACK_STEPS = 20
_IDLE = "idle"


@dataclass(eq=False)
class Job:
    """The model is deterministic, so a request's tokens are fixed however often it restarts."""

    prompt: PromptData
    symbols: Symbols  # The prompt, then all that it will generate.
    reader: Reader | None = None  # While it runs.
    generated: int = 0  # The furthest position that it has sampled.
    may_end_early: bool = False  # An engine may give up on a request whose load failed.

    def is_done(self) -> bool:
        stops = STOP_TOKEN in self.symbols[len(self.prompt.tokens) : self.generated + 1]
        return stops or self.generated >= len(self.symbols) - 1

    def token(self, position: int) -> int:
        symbol = self.symbols[position] if position < len(self.symbols) else 1
        return symbol if isinstance(symbol, int) else symbol.token


class SchedulerRun:
    def __init__(
        self, build: Callable[[Config], Scheduler], rules: Rules, config: Config, guard: Guard
    ) -> None:
        self.config = config
        self.reached: Counter[str] = Counter()
        self.history: list[PromptData] = []
        self.submitted: dict[str, Job] = {}
        self.live: dict[str, Job] = {}
        self.loads: dict[str, tuple[Work, int]] = {}  # With the step that began each.
        self.calls = Calls(build, rules, config, guard)
        self._memory = PlainMemory(rules.shared_pool, self.reached)
        self.model = Model(config, self._memory, rules.shared_pool)
        self._in_flight: deque[dict[str, list[int]]] = deque()
        self._overlaps = False
        self._steps = 0
        self._keeps_slots = rules.keeps_slots

    def apply(self, op: Op) -> str:
        note = self._dispatch(op)
        if note != SKIPPED:
            self._check_counters(name_of(op), idle=False)
        return note

    def finish(self, doing: Callable[[Op], None]) -> None:
        """Let every load succeed, and run until every request has ended."""
        if "statistics" in self.calls.has:
            self.reached.update(self.calls.call("statistics"))
        reached = self.reached.copy()
        first_step = self._steps
        try:
            self._run_to_the_end()
            for _ in range(3):  # An engine may need further steps to let go of what has ended.
                self._step(accepted=0)
            self._settle(completely=True)
            self._check_counters("the last request ended", idle=True)
        finally:
            doing(ops.Schedule(max(self._steps - first_step, 1)))
        doing(ops.Clear())
        if not self.calls.call("clear", False):
            raise Violation(
                "no-leak",
                "an idle scheduler refuses clear",
                "clear refuses, but every request has ended",
            )
        self.reached = reached

    def _run_to_the_end(self) -> None:
        limit = _SLACK_STEPS + 2 * sum(len(job.symbols) for job in self.live.values())
        stalled: list[str] = []  # What each step did, since a request last gained a token.
        while self.live or self.loads:
            before = self._progress()
            for name in list(self.loads):
                self._finish_load(name, succeeded=True)
            stalled.append(self._step(accepted=0))
            self._settle()
            if self._progress() != before:
                stalled.clear()
            elif len(stalled) > limit:
                is_idle = set(stalled[-_SLACK_STEPS // 2 :]) == {_IDLE}
                how = "nothing is scheduled" if is_idle else "the same work is done again and again"
                message = f"{' and '.join(self.live)} can fit, but gained no token in {limit} steps"
                raise Violation("progress", how, f"{message}: {how}")

    def _progress(self) -> dict[str, int]:
        return {name: job.generated for name, job in self.live.items()}

    def _dispatch(self, op: Op) -> str:
        match op:
            case ops.Submit() if op.request not in self.submitted:
                return self._submit(op)
            case ops.Schedule():
                notes = [self._step(op.accepted) for _ in range(op.steps)]
                if not op.in_flight:
                    self._settle()
                return "; ".join(notes[:8])
            case ops.Abort() if op.request in self.live:
                self.calls.call("abort", op.request)
                del self.live[op.request]
                self.reached["aborts"] += 1
            case ops.Load() if op.request in self.loads:
                self.reached["late_loads"] += self._steps > self.loads[op.request][1]
                self.reached["failed_loads"] += op.fails
                self._finish_load(op.request, not op.fails)
            case ops.Clear():
                return self._clear(op)
            case _:
                return SKIPPED
        return ""

    def _submit(self, op: ops.Submit) -> str:
        self._settle()
        output = (*op.output, STOP_TOKEN) if op.stops else op.output
        job = self.submitted[op.request] = Job(op.prompt, op.prompt.build().symbols() + output)
        self.history += [op.prompt, op.prompt.followed_by(op.output)]
        if op.external:
            self.calls.call("offer", op.request, op.external)
        if not self.calls.call(
            "submit", op.request, op.prompt.build(), len(output) + _SLACK_TOKENS * op.stops
        ):
            return "too long"
        self.live[op.request] = job
        self.reached["priorities"] += bool(op.prompt.priority)
        return ""

    def _clear(self, op: ops.Clear) -> str:
        self._settle()
        was_busy = bool(self._running())
        if not self.calls.call("clear", op.preempt):
            return "refused"
        self.reached.update(clears=1, busy_clears=was_busy)
        if op.new_weights and (op.preempt or not was_busy) and not self.loads:
            self.model.fingerprints.weights += 1
            self.reached["weights_updates"] += 1
        return ""

    def _running(self) -> list[Reader]:
        return [job.reader for job in self.live.values() if job.reader]

    def _bystanders(self) -> list[Reader]:
        """A plan shows only the slots of its own batch, so the others' may be out of date."""
        return self._running() if self._keeps_slots else []

    def _settle(self, completely: bool = False) -> None:
        """Complete steps until the engine's loop would look at its input again."""
        while len(self._in_flight) > (self._overlaps and not completely):
            for name in self.calls.listing("complete", self._in_flight.popleft()):
                job = self.live.pop(name, None)
                if job and not job.is_done() and not job.may_end_early:
                    message = f"{name} is reported as ended before it has generated its output"
                    raise Violation("progress", "a request is dropped", message)
                self.reached["finished"] += job is not None

    def _step(self, accepted: int) -> str:
        self._settle()
        self._steps += 1
        plan = self.calls.call("schedule")
        if not isinstance(plan, Plan):
            raise UsageError(
                f"the adapter's schedule gave {plan!r:.80}, but it must return a kvproof.Plan"
            )
        names = {*plan.preempted, *(work.request for work in (*plan.work, *plan.loads))}
        for name in names - self.submitted.keys():
            raise UsageError(f"the adapter's plan names {name!r}, which was never submitted")
        self._overlaps = plan.overlaps
        for name in plan.preempted:
            self.submitted[name].reader = None
        self.loads.update((load.request, (load, self._steps)) for load in plan.loads)
        batch = [self._reader_for(work, accepted) for work in plan.work]
        note = ", ".join(
            [f"{name} is preempted" for name in plan.preempted]
            + [f"{r.name} computes {r.start} to {r.end}" for r in batch]
            + [f"{load.request} waits for a load" for load in plan.loads]
        )
        self._memory.apply(plan.copies)
        self.model.step(batch, [reader for reader in self._bystanders() if reader not in batch])
        self.reached.update(
            preemptions=len(plan.preempted),
            batches=len(batch) > 1,
            overlapped_steps=bool(batch and any(self._in_flight)),
        )
        self._in_flight.append({work.request: self._sample(work, accepted) for work in plan.work})
        return note or _IDLE

    def _reader_for(self, work: Work, accepted: int) -> Reader:
        job = self.submitted[work.request]
        if work.tokens is not None:
            if list(work.tokens) != [job.token(at) for at in range(len(work.tokens))]:
                message = (
                    f"{work.request} starts again from {list(work.tokens)},"
                    " which is not what it generated"
                )
                raise Violation("matches-spec", "tokens change on restart", message)
            job.reader = Reader(work.request, [])
            self._count_start(work)
        if job.reader is None:
            message = f"{work.request} goes on running after it was preempted, with no new blocks"
            raise Violation("right-kv", "runs after preemption", message)
        start = job.reader.end if work.start is None else work.start
        self._place(job.reader, job, work, start, right_drafts=0 if work.pads else accepted)
        return job.reader

    def _place(
        self, reader: Reader, job: Job, work: Work, start: int, right_drafts: int = 0
    ) -> None:
        end = start + work.count
        right = min(end, end - work.drafts + right_drafts)
        symbols = [*job.symbols[:right], *(job.token(at) for at in range(len(job.symbols), right))]
        symbols += [2 if job.token(at) == 1 else 1 for at in range(right, end)]
        fingerprints = self.model.fingerprints
        reader.prefixes = fingerprints.after(fingerprints.root(job.prompt.scope.build()), symbols)
        reader.start, reader.end, reader.drafts = start, end, work.drafts
        reader.slots = [[*slots[:end], *[NO_SLOT] * (end - len(slots))] for slots in work.slots]
        for group, slots in enumerate(reader.slots):
            self.calls.check_in_pool(reader.name, group, max(slots, default=0))

    def _sample(self, work: Work, accepted: int) -> list[int]:
        job = self.submitted[work.request]
        reader = job.reader
        assert reader is not None
        kept = 0 if work.pads else min(accepted, work.drafts)
        first = reader.end - work.drafts
        reader.start = reader.end = first + kept
        reader.drafts = 0
        self.reached.update(
            rejected_drafts=work.drafts - kept,
            accepted_drafts=kept,
            chunked_prefills=not work.samples,
        )
        if not work.samples:
            return []
        job.generated = min(max(job.generated, reader.end), len(job.symbols))
        return [job.token(at) for at in range(first, reader.end + 1)]

    def _finish_load(self, name: str, succeeded: bool) -> None:
        work, _ = self.loads.pop(name)
        self.submitted[name].may_end_early |= not succeeded
        reader = Reader(name, [])
        self._place(reader, self.submitted[name], work, work.start or 0)
        self.model.load(reader, self._bystanders(), succeeded)
        self.calls.call("finish_load", name, succeeded)

    def _count_start(self, work: Work) -> None:
        if work.start:
            kinds = {group.kind for group in self.config.groups}
            self.reached.update(
                hits=1,
                hybrid_hits=len(kinds) > 1,
                window_hits="window" in kinds,
                state_hits="state" in kinds,
            )

    def _check_counters(self, after: str, idle: bool) -> None:
        if "counters" in self.calls.has:
            check_counters(self.calls.call("counters"), after, idle, cleared=False)

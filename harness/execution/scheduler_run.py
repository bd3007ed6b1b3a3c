"""Run ops under the Scheduler contract, where the harness is only the model."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.ops import Kind, Op, name_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.device_loop import DeviceLoop
from kvproof.harness.execution.engine_loop import EngineLoop
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.execution.model import Job
from kvproof.harness.execution.plan_loop import PlanLoop
from kvproof.harness.execution.probes import Doing, Prober, Server, unsaid
from kvproof.harness.execution.run import REFUSED, UNUSED_TOKEN, Action, Run
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties import facts
from kvproof.harness.properties.reached import shown_by_faults
from kvproof.harness.properties.requests import Reader
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

_STEPS_IN_A_NOTE_MAX = 8
_REQUESTS_TO_HIDE_A_LEAK = 30  # After so many, counters that add up are not taken on trust.
_TOKENS_ANY_ENGINE_MAY_PREALLOCATE = 32
_LARGER_POOL_FACTOR = 8
_LARGER_POOL_SLOTS_MAX = 2**16


class SchedulerRun(Run):
    """Feeds a scheduler requests, and has the engine's loop run its plans."""

    contract = "scheduler"

    def __init__(
        self, factory: Callable[[Config], object], rules: Rules, config: Config, guard: Guard
    ) -> None:
        super().__init__(factory, rules, config, guard)
        self.door.find_scheduler_capabilities()
        self.door.connect_failpoints()
        self._meter = GrowthMeter(config, self.door)
        loop = DeviceLoop if "loop" in self.door.has else PlanLoop
        self._loop: EngineLoop = loop(self.context, self.door, self._tell, self._meter, self.log)
        self.submitted = self._loop.submitted
        self.live = self._loop.live
        self.worker = self._loop.worker
        self._own_names = (f"P{number}" for number in count(1))
        self._doubtful_refusal: Job | None = None

    def apply(self, op: Op) -> str:
        """Only an abort can overtake a turn of an engine's own loop."""
        if isinstance(self._loop, DeviceLoop) and not isinstance(op, ops.Abort):
            self._loop.catch_up()
        return super().apply(op)

    def finish(self, doing: Doing) -> None:
        """Run until every request has ended, and see that the idle scheduler is as good as new."""
        self.reached.update(self.door.statistics())
        self.reached.update(shown_by_faults(self.door.failpoints.fired))
        self.door.failpoints.paused = True
        reached_by_ops = self.reached.copy()
        if not self._loop.has_work_in_flight:
            self._audit()
        if self._loop.is_paused:
            doing(ops.Unpause())
            self.apply(ops.Unpause())
        self._run_to_idle(doing)
        self._look("the last request ended", is_idle=True)
        self._audit()
        if growth := self._meter.growth(self._loop.model.sequences):
            self._tell(growth)
        if self._loop.steps_with_work:
            self._probe(doing)
        if self._doubtful_refusal and self._fits_a_larger_pool(self._doubtful_refusal):
            reached_by_ops["doubtful_refusals"] += 1
        if self._can_clear():
            doing(ops.Clear())
            preempt = False
            if not self.door.consents("clear", preempt):
                self._tell(facts.LastClearRefused())
        self._keep_counts(reached_by_ops)

    def readers(self) -> list[Reader]:
        """Return the requests that are running, as their last step left them."""
        return self._loop.readers()

    def _observe(self, op: Op, note: str) -> None:
        self._look(name_of(op), is_idle=False)

    # When each op may run.

    def _live_requests(self) -> Collection[str]:
        return dict.fromkeys(job.request for job in self.live.values())

    def _can_abort(self) -> bool:
        return "abort" in self.door.has

    def _can_clear(self) -> bool:
        return "clear" in self.door.has

    def _loading_requests(self) -> Collection[str]:
        return self._loop.loads

    def _has_no_requests(self) -> bool:
        return not self.live and not self._loop.loads and not self._loop.is_paused

    def _is_paused(self) -> bool:
        return self._loop.is_paused

    def _is_not_paused(self) -> bool:
        return not self._loop.is_paused

    def _has_own_loop(self) -> bool:
        return isinstance(self._loop, DeviceLoop)

    def _has_copies_in_flight(self) -> bool:
        return isinstance(self._loop, DeviceLoop) and bool(self._loop.copies_in_flight())

    @property
    def _own_loop(self) -> DeviceLoop:
        """For the ops whose capability only an engine with a loop of its own has."""
        assert isinstance(self._loop, DeviceLoop)
        return self._loop

    # What each op does.

    def _submit(self, op: ops.Submit) -> str:
        is_taken = any(name in self.submitted for name in op.names())
        if is_taken or (op.samples and "samples" not in self.door.has):
            return SKIPPED
        job = self._loop.submit(op)
        self.history += [op.prompt, *(self.submitted[n].with_its_answer() for n in op.names())]
        if self.context.room.cannot_hold(len(op.prompt.tokens) + job.max_tokens):
            self.reached["oversize_requests"] += 1
        if op.request not in self.live:
            self.reached["refusals"] += 1
            if not self.live and not op.samples and self._fits_with_ease(job):
                self._doubtful_refusal = job
            return "too long"
        self.reached.update(f"flag:{flag}" for flag in op.flags)
        if op.prompt.priority:
            self.reached["priorities"] += 1
        self.reached["samples"] += len(op.samples)
        return ""

    def _schedule(self, op: ops.Schedule) -> str:
        return "; ".join(self._loop.run_steps(op)[:_STEPS_IN_A_NOTE_MAX])

    def _abort(self, op: ops.Abort) -> str:
        for name in [name for name, job in self.live.items() if job.request == op.request]:
            self._loop.abort(name)
        self.reached["aborts"] += 1
        return ""

    def _load(self, op: ops.Load) -> str:
        if self._loop.steps > self._loop.loads[op.request]:
            self.reached["late_loads"] += 1
        if op.fails:
            self.reached["failed_loads"] += 1
        self._loop.finish_load(op.request, succeeded=not op.fails)
        return ""

    def _clear(self, op: ops.Clear) -> str:
        self._loop.catch_up()
        was_busy = bool(self.readers())
        if not self._loop.clear(op):
            return self._refused_to_clear()
        self.reached["clears"] += 1
        if was_busy:
            self.reached["busy_clears"] += 1
        self._cleared(op, keeps_running=was_busy and not op.preempt)
        return ""

    def _sleep(self, op: ops.Sleep) -> str:
        if not self._own_loop.sleep(op):
            return self._refused_to_clear()
        self.reached["sleeps"] += 1
        self._cleared(op, keeps_running=False)
        return ""

    def _refused_to_clear(self) -> str:
        self._tell(facts.ClearRefused(is_idle=False))  # Only the last clear must succeed.
        return REFUSED

    def _cleared(self, op: ops.Clear | ops.Sleep, *, keeps_running: bool) -> None:
        self._tell(facts.Cleared(is_quiet=self._loop.is_quiet and not op.keeps_host))
        old_kv_is_in_use = bool(self._loop.loads) or keeps_running or op.keeps_host
        if op.new_weights and not old_kv_is_in_use:
            self.context.fingerprints.weights += 1
            self.reached["weights_updates"] += 1

    def _pause(self, op: ops.Pause) -> str:
        self._own_loop.pause(op)
        self.reached["pauses"] += 1
        return ""

    def _unpause(self, op: ops.Unpause) -> str:
        self._own_loop.unpause()
        return ""

    def _deliver(self, op: ops.Deliver) -> str:
        copies = self._own_loop.copies_in_flight()
        self._own_loop.deliver(copies[op.index % len(copies)])
        self.reached["late_copies"] += 1
        return ""

    def _close(self, op: ops.Close) -> str:
        self._own_loop.close_sessions()
        return ""

    def _fault(self, op: ops.Fault) -> str:
        self.door.failpoints.arm(op)
        return ""

    def _repeat(self, op: ops.Repeat) -> str:
        *many, last = op.prompts_to_serve(self.config.block_size)
        for prompt in many:
            self._submit_own(prompt)
            self._loop.drain()
        for prompt in (last, last, self._with_a_late_change(last)):
            self._serve_alone(prompt, unsaid)
        self.reached["repeats"] += 1
        return ""

    actions: ClassVar[Mapping[Kind, Action["SchedulerRun"]]] = {
        ops.Submit: Action(_submit),
        ops.Schedule: Action(_schedule),
        ops.Abort: Action(_abort, enabled=_can_abort, requests=_live_requests),
        ops.Load: Action(_load, requests=_loading_requests),
        ops.Clear: Action(_clear, enabled=_can_clear),
        ops.Deliver: Action(_deliver, enabled=_has_copies_in_flight),
        ops.Pause: Action(_pause, enabled=_is_not_paused),
        ops.Unpause: Action(_unpause, enabled=_is_paused),
        ops.Sleep: Action(_sleep),
        ops.Close: Action(_close),
        ops.Fault: Action(_fault, enabled=_has_own_loop),
        ops.Repeat: Action(_repeat, enabled=_has_no_requests),
    }

    # Requests of the harness's own.

    def _submit_own(self, prompt: PromptData, doing: Doing = unsaid) -> Job:
        op = ops.Submit(next(n for n in self._own_names if n not in self.submitted), prompt)
        doing(op)
        return self._loop.submit(op)

    def _serve_alone(self, prompt: PromptData, doing: Doing) -> int | None:
        job = self._submit_own(prompt, doing)
        if self.live:
            self._run_to_idle(doing)
        return job.hit

    def _run_to_idle(self, doing: Doing) -> None:
        steps_before = self._loop.steps
        try:
            self._loop.drain()
            self._loop.let_go()
        finally:
            doing(ops.Schedule(max(self._loop.steps - steps_before, 1)))

    def _probe(self, doing: Doing) -> None:
        is_long_lived = len(self.submitted) >= _REQUESTS_TO_HIDE_A_LEAK
        if self._loop.last_ended:
            self._serve_alone(self._loop.last_ended.prompt, doing)
        if is_long_lived or "counters" not in self.door.has:
            self._fill_the_pool(doing)
        prober = Prober(self.context, self._highest_priority(), self._as_server(), self._new_server)
        for fact in prober.shortfalls(doing):
            self._tell(fact)
        self._look("the last request ended", is_idle=True)

    def _as_server(self) -> Server:
        return Server(self._serve_alone, self._blocks_read_from)

    def _new_server(self) -> AbstractContextManager[Server]:
        return nullcontext(self._another(self.config)._as_server())

    def _fill_the_pool(self, doing: Doing) -> None:
        """Serve about the longest request that it takes, which a lost block would stall."""
        longest, size = self.context.room.longest_prompt(), self.config.block_size
        shorter_by = 0
        while shorter_by < longest:  # The gap doubles with each refusal.
            prompt = PromptData((UNUSED_TOKEN,) * (longest - shorter_by))
            if self._serve_alone(prompt, doing) is not None:
                return
            shorter_by = max(2 * shorter_by, size)

    # Refusals that no rule explains.

    def _fits_with_ease(self, job: Job) -> bool:
        if self.context.limits.context_length is not None or job.prompt.media:
            return False
        length = job.script.prompt_length + job.max_tokens
        if self.context.limits.preallocates is None:
            # It may also want room for a whole window, however short the request is.
            widest = max(group.sinks + group.window for group in self.config.groups)
            length = max(length, widest) + _TOKENS_ANY_ENGINE_MAY_PREALLOCATE
        return self.context.room.fits_with_ease(length)

    def _fits_a_larger_pool(self, job: Job) -> bool:
        """If so, it was refused for want of room, and not for a context length."""
        groups = tuple(dataclasses.replace(group, num_blocks=None) for group in self.config.groups)
        blocks = _LARGER_POOL_FACTOR * max(self.config.capacities)
        larger = dataclasses.replace(self.config, num_blocks=blocks, groups=groups)
        if slots_in(larger) > _LARGER_POOL_SLOTS_MAX:
            return False
        door = self._another(larger).door
        return door.consents("submit", "A", job.prompt.build(), job.max_tokens)

    # What it shows of itself.

    def _look(self, after: str, *, is_idle: bool) -> None:
        door = self.door
        if "counters" in door.has:
            self._tell(facts.CountersSeen(door.counters(), after, is_idle))
        if self.config.events:
            # A scheduler may announce its blocks only with a later step.
            entries, events = door.entries() if is_idle else [], door.take_events()
            sequences = self._loop.model.sequences
            self._tell(facts.EventsSeen(events, entries, sequences, is_complete=is_idle))

    def _audit(self) -> None:
        if "audit" in self.door.has:
            self._tell(facts.AuditSeen(self.door.audit()))

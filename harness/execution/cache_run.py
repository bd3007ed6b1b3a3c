"""Run ops under the Cache contract, where the harness is both the scheduler and the model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.ops import Kind, Op, name_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.batching import Batcher, Request
from kvproof.harness.execution.faults import damage
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.execution.inspection import Inspector
from kvproof.harness.execution.probes import Doing, Prober, Server, unsaid
from kvproof.harness.execution.run import REFUSED, UNUSED_TOKEN, Action, Run
from kvproof.harness.execution.tree_run import sorted_branches
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties import facts
from kvproof.harness.properties.exactness import CacheMirror
from kvproof.harness.properties.reached import shown_by_admission, shown_by_faults
from kvproof.harness.properties.requests import Reader
from kvproof.harness.properties.reuse import Reuses
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config


class CacheRun(Run):
    """Turns each op into admits, extends and steps."""

    contract = "cache"

    def __init__(
        self, factory: Callable[[Config], object], rules: Rules, config: Config, guard: Guard
    ) -> None:
        super().__init__(factory, rules, config, guard)
        self.door.connect_failpoints()
        self._meter = GrowthMeter(config, self.door)
        self._batcher = Batcher(self.context, self.door, self._tell, self._meter)
        self._inspector = Inspector(config, self.door, self._batcher, self._judge)
        self.live = self._batcher.live
        self.worker = self._batcher.worker

    @property
    def steps_in_flight(self) -> int:
        """How many steps are launched and not yet committed."""
        return len(self._batcher.in_flight)

    def finish(self, doing: Doing) -> None:
        """Release everything, and see that the whole capacity is there to be had again."""
        if self.is_over:
            return
        if self._has_open_step():
            doing(ops.Step())
            self._batcher.step()
        while self._has_step_in_flight():
            doing(ops.Commit())
            self._batcher.commit_oldest()
        self._count_totals()
        reached_by_ops = self.reached.copy()

        self._inspector.look_at_structure()
        for request in list(self.live.values()):
            doing(ops.Release(request.name))
            self._batcher.release(request)
        self._inspector.look("release")
        self._inspector.look_at_structure()
        self._inspector.look_at_size()
        if growth := self._meter.growth(self._batcher.sequences):
            self._tell(growth)

        self.door.failpoints.paused = True
        is_worth_probing = self._may_have_lost_its_reuse()
        self._fill_the_pool(doing)
        if is_worth_probing:
            self._probe(doing)
        self.door.failpoints.paused = False

        doing(ops.Clear())
        self._clear(ops.Clear())
        self._inspector.look("clear", has_cleared=True)
        if "shutdown" in self.door.has:
            doing(ops.Shutdown())
            self._call_shutdown()
        self._keep_counts(reached_by_ops)

    def readers(self) -> list[Reader]:
        """Return the requests on the device, with the slots that they have now."""
        return self._batcher.on_device()

    def state(self) -> object | None:
        """Return what the spec holds and where each request stands, if the spec is exact."""
        spec = self._judge.find(CacheMirror).spec
        if spec is None:
            return None
        requests = []
        for name, request in sorted(self.live.items()):
            slots = self._batcher.locate(request).slots
            requests.append((name, request.tokens, request.start, request.end, slots))
        return (
            requests,
            [request.name for request in self._batcher.batch],
            [[(each.name, each.end) for each in step.values()] for step in self._batcher.in_flight],
            [sorted_branches(branches) for branches in spec.snapshot().values()],
            [block.path() for block in spec.eviction_order()],
            sorted(self.door.failpoints.armed),
        )

    def _observe(self, op: Op, note: str) -> None:
        # Signatures hold this name. A repeat ends in a release, and shares its signatures.
        last_change = "release" if isinstance(op, ops.Repeat) else name_of(op)
        self._inspector.look(last_change, has_cleared=isinstance(op, ops.Clear) and note != REFUSED)

    # When each op may run.

    def _has_open_step(self) -> bool:
        return bool(self._batcher.batch)

    def _has_step_in_flight(self) -> bool:
        return bool(self._batcher.in_flight)

    def _is_between_steps(self) -> bool:
        return not self._has_open_step() and not self._has_step_in_flight()

    def _live_requests(self) -> list[str]:
        return list(self.live)

    def _requests_that_can_step(self) -> list[str]:
        """Return those that are on the device, and neither in the step nor waiting on drafts."""
        batch = self._batcher.batch
        return [
            name
            for name, request in self.live.items()
            if not request.is_suspended and not request.drafts and request not in batch
        ]

    def _decoding_requests(self) -> list[str]:
        """Return those that can step, and have slots for every token that they know."""
        ready = [self.live[name] for name in self._requests_that_can_step()]
        return [request.name for request in ready if request.end == len(request.tokens)]

    def _requests_that_can_fork(self) -> list[str]:
        return [name for name in self._decoding_requests() if not self.live[name].steps_in_flight]

    def _requests_that_can_suspend(self) -> list[str]:
        names = self._requests_that_can_step()
        return [name for name in names if not self.live[name].steps_in_flight]

    def _suspended_requests(self) -> list[str]:
        return [name for name, request in self.live.items() if request.is_suspended]

    def _rule_to_release(self, name: str | None) -> str | None:
        is_in_step = name is not None and self.live[name] in self._batcher.batch
        return "abandons" if is_in_step else None

    def _rule_to_clear(self, name: str | None) -> str | None:
        return "clears_while_busy" if self.live else None

    # What each op does.

    def _admit(self, op: ops.Admit) -> str:
        if op.request in self.live:
            return SKIPPED
        self.history.append(op.prompt)
        note = REFUSED
        if request := self._batcher.admit(op.request, op.prompt, op.budget):
            hit = request.start
            note = f"reuses {hit}"
            for feature in shown_by_admission(self.config, op.prompt, hit, request.end):
                self.reached[feature] += 1
        if not op.batched:
            self._batcher.step()
        return note

    def _extend(self, op: ops.Extend) -> str:
        request = self.live[op.request]
        is_granted = self._batcher.extend(request, op.tokens[0], op.budget)
        for token in op.tokens[1:]:
            if not is_granted:
                break
            self._batcher.step()
            is_granted = self._batcher.extend(request, token, op.budget)
        if not op.batched:
            self._batcher.step()
        return "" if is_granted else REFUSED

    def _speculate(self, op: ops.Speculate) -> str:
        request = self.live[op.request]
        is_granted = self._batcher.extend(request, op.token, budget=None)
        if is_granted:
            is_granted = self._batcher.speculate(request, op.drafts, op.accepted)
        if not op.batched:
            self._batcher.step()
        return "" if is_granted else REFUSED

    def _step(self, op: ops.Step) -> str:
        self._batcher.step()
        return ""

    def _launch(self, op: ops.Launch) -> str:
        self._batcher.launch()
        return ""

    def _commit(self, op: ops.Commit) -> str:
        self._batcher.commit_oldest()
        return ""

    def _release(self, op: ops.Release) -> str:
        request = self.live[op.request]
        self.reached["interruptions" if request in self._batcher.batch else "releases"] += 1
        self._end(request)
        return ""

    def _preempt(self, op: ops.Preempt) -> str:
        request = self.live[op.request]
        self._end(request)
        self.reached["preemptions"] += 1
        return self._admit(ops.Admit(request.name, request.as_prompt()))

    def _fork(self, op: ops.Fork) -> str:
        if op.child in self.live:
            return SKIPPED
        if not self._batcher.fork(self.live[op.request], op.child):
            return REFUSED
        self.reached["forks"] += 1
        return ""

    def _move(self, op: ops.Suspend | ops.Resume) -> str:
        call, request = name_of(op), self.live[op.request]
        if not self.door.ask(call, request.name):
            return REFUSED
        request.is_suspended = isinstance(op, ops.Suspend)
        self._tell(facts.Moved(request.as_reader(), request.is_suspended))
        self.reached[f"{call}s"] += 1
        return ""

    def _clear(self, op: ops.Clear) -> str:
        if not self.door.ask("clear"):
            self._tell(facts.ClearRefused(is_idle=not self.live))
            return REFUSED
        self._tell(facts.Cleared([request.as_reader() for request in self.live.values()]))
        self.reached["clears"] += 1
        if op.new_weights and not self.live:
            self.context.fingerprints.weights += 1
            self.reached["weights_updates"] += 1
        return ""

    def _shut_down(self, op: ops.Shutdown) -> str:
        self._count_totals()
        self._call_shutdown()
        self.is_over = True
        self.reached["shutdowns"] += 1
        return ""

    def _fault(self, op: ops.Fault) -> str:
        self.door.failpoints.arm(op)
        return ""

    def _deliver(self, op: ops.Deliver) -> str:
        if not self.door.call("deliver", op.index):
            return SKIPPED
        self.reached["late_copies"] += 1
        return ""

    def _damage(self, op: ops.Damage) -> str:
        if not damage(self.door.call("disk_files"), op.how):
            return SKIPPED
        self._tell(facts.Damaged())
        self.reached["disk_damage"] += 1
        return ""

    def _repeat(self, op: ops.Repeat) -> str:
        size = self.config.block_size
        budget = size if op.shape == "deep" and self.rules.chunked_prefill else None
        prompts = op.prompts_to_serve(size)
        for prompt in prompts:
            self._serve_alone(prompt, unsaid, budget)
        # The same again must hit, and a change near the end must not go unseen.
        self._serve_alone(prompts[-1], unsaid)
        self._serve_alone(self._with_a_late_change(prompts[-1]), unsaid)
        self.reached["repeats"] += 1
        return ""

    actions: ClassVar[Mapping[Kind, Action["CacheRun"]]] = {
        ops.Admit: Action(_admit),
        ops.Extend: Action(_extend, requests=_requests_that_can_step),
        ops.Speculate: Action(_speculate, requests=_decoding_requests),
        ops.Step: Action(_step, enabled=_has_open_step),
        ops.Launch: Action(_launch, enabled=_has_open_step),
        ops.Commit: Action(_commit, enabled=_has_step_in_flight),
        ops.Release: Action(_release, requests=_live_requests, rule=_rule_to_release),
        ops.Preempt: Action(_preempt, requests=_requests_that_can_step),
        ops.Fork: Action(_fork, requests=_requests_that_can_fork),
        ops.Suspend: Action(_move, requests=_requests_that_can_suspend),
        ops.Resume: Action(_move, requests=_suspended_requests),
        ops.Clear: Action(_clear, enabled=_is_between_steps, rule=_rule_to_clear),
        ops.Shutdown: Action(_shut_down),
        ops.Fault: Action(_fault),
        ops.Deliver: Action(_deliver),
        ops.Damage: Action(_damage),
        ops.Repeat: Action(_repeat, enabled=_is_between_steps),
    }

    # The parts that several ops share.

    def _end(self, request: Request) -> None:
        has_generated = len(request.tokens) > len(request.prompt.tokens)
        if has_generated:
            self.history.append(request.as_prompt())
        self._batcher.release(request)

    def _serve_alone(
        self, prompt: PromptData, doing: Doing, budget: int | None = None
    ) -> int | None:
        longest_name = max(map(len, self.live), default=0)
        unused_name = "R" + "'" * longest_name
        doing(ops.Admit(unused_name, prompt))
        request = self._batcher.admit(unused_name, prompt, budget)
        if request is None:
            return None
        hit = request.start
        if hit > 0:
            self.reached["hits"] += 1
        while self._has_open_step():  # Each pass computes a chunk, and a refusal leaves no step.
            has_more_chunks = request.end < len(prompt.tokens)
            self._batcher.step(is_filler=has_more_chunks)
            if has_more_chunks:
                self._batcher.extend(request, UNUSED_TOKEN, budget)
        doing(ops.Release(unused_name))
        self._batcher.release(request)
        return hit

    def _may_have_lost_its_reuse(self) -> bool:
        """Say whether it has evicted or cleared. After a fault, it may give up a tier for good."""
        if self.door.failpoints.count or self.reached["disk_damage"]:
            return False
        has_evicted = self.rules.evicts_early or self._judge.find(Reuses).may_have_evicted
        return has_evicted or self.reached["clears"] > 0

    def _probe(self, doing: Doing) -> None:
        prober = Prober(self.context, self._highest_priority(), self._as_server(), self._new_server)
        for fact in prober.shortfalls(doing):
            self._tell(fact)
        self._inspector.look("release")

    def _as_server(self) -> Server:
        return Server(self._serve_alone, self._blocks_read_from)

    @contextmanager
    def _new_server(self) -> Iterator[Server]:
        other = self._another(self.config)
        yield other._as_server()
        if "shutdown" in other.door.has:
            other.door.order("shutdown")

    def _fill_the_pool(self, doing: Doing) -> None:
        length = self.context.room.longest_prompt()
        if length == 0:
            return
        self._tell(facts.Probing(length, has_counters="counters" in self.door.has))
        probe = ops.Admit("Z", PromptData((UNUSED_TOKEN,) * length))
        doing(probe)
        if request := self._batcher.admit(probe.request, probe.prompt, budget=None):
            self._batcher.step()
            doing(ops.Release(request.name))
            self._batcher.release(request)
            self._inspector.look("release")

    def _call_shutdown(self) -> None:
        self.door.order("shutdown")
        if self.rules.exact and "counters" in self.door.has:
            pools = self.door.counters()
            self._tell(facts.CountersSeen(pools, "shutdown", is_idle=True, is_cleared=True))

    def _count_totals(self) -> None:
        self.reached.update(shown_by_faults(self.door.failpoints.fired))
        self.reached.update(self.door.statistics())

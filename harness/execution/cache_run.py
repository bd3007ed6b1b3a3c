"""Run ops under the Cache contract."""

from collections import Counter
from collections.abc import Callable

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.ops import Op, name_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.batching import Request, Stepper
from kvproof.harness.execution.books import Books
from kvproof.harness.execution.door import Calls
from kvproof.harness.execution.faults import damage
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties.kv import Reader
from kvproof.reference.contracts import Cache
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

REFUSED = "refused"
_UNUSED_TOKEN = 77


class CacheRun:
    def __init__(
        self, build: Callable[[Config], Cache], rules: Rules, config: Config, guard: Guard
    ) -> None:
        self.config = config
        self.reached: Counter[str] = Counter()
        self.history: list[PromptData] = []
        self.undeclared: set[str] = set()
        self.is_shut_down = False
        self.calls = Calls(build, rules, config, guard)
        self.stepper = Stepper(self.calls, rules, config, self.reached)
        self.live = self.stepper.live
        self._books = Books(self.calls, self.stepper, rules, config, self.reached)
        self._rules = rules

    def apply(self, op: Op) -> str:
        note = SKIPPED if self.is_shut_down else self._dispatch(op)
        if note != SKIPPED and not self.is_shut_down:
            call = "release" if isinstance(op, ops.Repeat) else name_of(op)
            self._books.check(call, cleared=isinstance(op, ops.Clear) and note != REFUSED)
        return note

    def finish(self, doing: Callable[[Op], None]) -> None:
        """Release everything, and see that the whole capacity is there to be had again."""
        if self.is_shut_down:
            return
        if self.stepper.batch:
            doing(ops.Step())
            self.stepper.step()
        self._books.count_reached()
        reached = self.reached.copy()
        self._books.check_structure()
        for request in list(self.live.values()):
            doing(ops.Release(request.name))
            self.stepper.release(request)
        self._books.check("release")
        self._books.check_idle()
        self.calls.failpoints.paused = True
        self._fill(doing)
        self.calls.failpoints.paused = False
        doing(ops.Clear())
        self._clear(new_weights=False)
        self._books.check("clear", cleared=True)
        if "shutdown" in self.calls.has:
            doing(ops.Shutdown())
            self._books.shut_down()
        self.reached = reached  # What every case does by rote says nothing about the search.

    def is_ready(self, request: Request) -> bool:
        return not request.suspended and request not in self.stepper.batch

    def _declares(self, rule: str) -> bool:
        if not getattr(self._rules, rule):
            self.undeclared.add(rule)
        return rule not in self.undeclared

    def _dispatch(self, op: Op) -> str:
        stepper, calls = self.stepper, self.calls
        request = self.live.get(getattr(op, "request", None))  # type: ignore[arg-type]
        if request is not None:
            return self._dispatch_on(request, op)
        match op:
            case ops.Admit():
                return self._admit(op)
            case ops.Step() if stepper.batch:
                stepper.step()
            case ops.Clear() if not stepper.batch and (
                not self.live or self._declares("clears_while_busy")
            ):
                return self._clear(op.new_weights)
            case ops.Shutdown():
                self._books.count_reached()
                self._books.shut_down()
                self.is_shut_down = True
                self.reached["shutdowns"] += 1
            case ops.Fault():
                calls.failpoints.arm(op)
            case ops.Deliver() if calls.call("deliver", op.index):
                self.reached["late_copies"] += 1
            case ops.Damage() if damage(calls.call("disk_files"), op.how):
                calls.disk_is_damaged = stepper.promises.are_void = True
                self.reached["disk_damage"] += 1
            case ops.Repeat() if not stepper.batch:
                self._repeat(op)
            case _:
                return SKIPPED
        return ""

    def _dispatch_on(self, request: Request, op: Op) -> str:
        ready = self.is_ready(request)
        decoding = ready and request.end == len(request.tokens)
        match op:
            case ops.Release() if request not in self.stepper.batch or self._declares("abandons"):
                self.reached["interruptions" if request in self.stepper.batch else "releases"] += 1
                self._release(request)
                return ""
            case ops.Extend() if ready:
                return self._extend(request, op)
            case ops.Speculate() if decoding:
                granted = self.stepper.extend(request, op.token, None)
                granted = granted and self.stepper.speculate(request, op.drafts, op.accepted)
                self._step_unless(op.batched)
                return "" if granted else REFUSED
            case ops.Preempt() if ready:
                self._release(request)
                self.reached["preemptions"] += 1
                return self._admit(ops.Admit(request.name, request.sequence()))
            case ops.Fork() if decoding and op.child not in self.live:
                return self._fork(request, op.child)
            case ops.Suspend() if ready:
                return self._move(request, "suspend")
            case ops.Resume() if request.suspended:
                return self._move(request, "resume")
        return SKIPPED

    def _admit(self, op: ops.Admit) -> str:
        prompt = op.prompt
        self.history.append(prompt)
        hit = self.stepper.admit(op.request, prompt, op.budget)
        if hit is not None:
            request = self.live[op.request]
            self._books.count_admission(prompt, hit, is_chunked=request.end < len(prompt.tokens))
        self._step_unless(op.batched)
        return REFUSED if hit is None else f"reuses {hit}"

    def _extend(self, request: Request, op: ops.Extend) -> str:
        for count, token in enumerate(op.tokens, 1):
            granted = self.stepper.extend(request, token, op.budget)
            self._step_unless(op.batched and (count == len(op.tokens) or not granted))
            if not granted:
                return REFUSED
        return ""

    def _step_unless(self, batched: bool) -> None:
        if not batched:
            self.stepper.step()

    def _release(self, request: Request) -> None:
        if len(request.tokens) > len(request.prompt.tokens):
            self.history.append(request.sequence())
        self.stepper.release(request)

    def _fork(self, parent: Request, name: str) -> str:
        if not self.calls.ask("fork", parent.name, name):
            return REFUSED
        child = self.live[name] = Request(
            name, list(parent.prefixes), parent.end, parent.end, prompt=parent.prompt
        )
        child.tokens, child.last_start = list(parent.tokens), parent.last_start
        self.stepper.sequences.append(child.tokens)
        self.stepper.promises.allocated(0, child.end)
        self.reached["forks"] += 1
        return ""

    def _move(self, request: Request, call: str) -> str:
        if not self.calls.ask(call, request.name):
            return REFUSED
        request.suspended = call == "suspend"
        self.stepper.promises.allocated(0, request.end)
        self.reached[f"{call}s"] += 1
        return ""

    def _clear(self, new_weights: bool) -> str:
        live: list[Reader] = list(self.live.values())
        if not self.calls.ask("clear"):
            if not live:
                raise Violation(
                    "matches-spec",
                    "an idle cache refuses clear",
                    "clear refuses, but no request is live",
                )
            return REFUSED
        self.stepper.notice_faults()
        self.stepper.promises.cleared(live)
        self.reached["clears"] += 1
        if not live:
            self.calls.restart_spec()
            self.stepper.model.fingerprints.weights += new_weights
            self.reached["weights_updates"] += new_weights
        return ""

    def _repeat(self, op: ops.Repeat) -> None:
        name = self._unused_name()
        size = self.config.block_size
        budget = size if op.shape == "deep" and self._rules.chunked_prefill else None
        prompts = [prompt.followed_by(op.tokens[:1] * size) for prompt in op.prompts()]
        for prompt in prompts:
            self._run_alone(name, prompt, budget)
        # The same again must hit, and a change near the end must not go unseen.
        late = max(len(prompt.tokens) - 2 * size - 1, 0)
        self._run_alone(name, prompt, None)
        self._run_alone(name, prompt.spliced(late, late + 1, (_UNUSED_TOKEN,)), None)
        self.reached["repeats"] += 1

    def _run_alone(self, name: str, prompt: PromptData, budget: int | None) -> None:
        hit = self.stepper.admit(name, prompt, budget)
        if hit is None:
            return
        self.reached["hits"] += bool(hit)
        request = self.live[name]
        while self.stepper.batch:
            is_last = request.end == len(prompt.tokens)
            self.stepper.step(check=is_last)
            if not is_last:
                self.stepper.extend(request, 0, budget)
        self.stepper.release(request)

    def _fill(self, doing: Callable[[Op], None]) -> None:
        stepper = self.stepper
        length = stepper.promises.longest_prompt()
        if not length:
            return
        probe = ops.Admit("Z", PromptData((_UNUSED_TOKEN,) * length))
        # If counters have just shown that nothing leaked, a refusal is for `admits` to report.
        stepper.promises.are_void = "counters" not in self.calls.has
        doing(probe)
        if stepper.admit(probe.request, probe.prompt, None) is None:
            message = f"with every request released, a prompt of {length} tokens no longer fits"
            raise Violation("no-leak", "capacity is lost", message)
        stepper.step()
        doing(ops.Release(probe.request))
        stepper.release(self.live[probe.request])
        self._books.check("release")

    def _unused_name(self) -> str:
        return "R" + "'" * max(map(len, self.live), default=0)

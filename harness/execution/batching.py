"""The scheduler's side of the Cache contract: form a batch, run the model on it, and commit."""

from collections import Counter
from dataclasses import dataclass, field

from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.door import Calls
from kvproof.harness.properties.exactness import check_result
from kvproof.harness.properties.kv import Model, PlainMemory, Reader
from kvproof.harness.properties.promises import Promises, Span
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Copy


@dataclass(eq=False, slots=True, kw_only=True)
class Request(Reader):
    prompt: PromptData
    tokens: list[int] = field(default_factory=list)  # All that are known, computed or not.
    hit: int = 0  # Until its first step has run.
    accepted: int = 0
    last_start: int = 0
    drafted_to: int = 0  # A cache may keep the blocks of rejected drafts for the next tokens.
    suspended: bool = False

    def may_hold(self) -> int:
        """Return the length up to which a cache may rightly have given it slots."""
        return max(self.end, self.drafted_to, len(self.prompt.tokens))

    def sequence(self) -> PromptData:
        generated = tuple(self.tokens[len(self.prompt.tokens) :])
        return self.prompt.followed_by(generated) if generated else self.prompt


class Stepper:
    def __init__(self, calls: Calls, rules: Rules, config: Config, reached: Counter[str]) -> None:
        self.live: dict[str, Request] = {}
        self.batch: list[Request] = []
        self.sequences: list[list[int]] = []  # Of every request so far.
        self.promises = Promises(config, rules, reached)
        self._memory = None if "tensors" in calls.has else PlainMemory(rules.shared_pool, reached)
        self.model = Model(config, self._memory or calls, rules.shared_pool)
        self._calls = calls
        self._rules = rules
        self._config = config
        self._reached = reached
        self._faults_seen = 0
        has_states = any(group.kind == "state" for group in config.groups)
        self._aligns_chunks = rules.aligns_state_chunks and has_states

    def admit(self, name: str, prompt: PromptData, budget: int | None) -> int | None:
        fingerprints, length = self.model.fingerprints, len(prompt.tokens)
        symbols = prompt.build().symbols() if prompt.extra_ids or prompt.media else prompt.tokens
        prefixes = fingerprints.after(fingerprints.root(prompt.scope.build()), symbols)
        request = Request(name, prefixes, prompt=prompt, tokens=list(prompt.tokens))
        self.sequences.append(request.tokens)
        self._begin_step()
        hit = self._calls.admit(name, prompt, budget or length)
        self.notice_faults()
        if hit is None:
            self._refused("admit", request, (0, length))
            return None
        self.promises.check_hit(request, hit, self.promises.owed(request))
        request.hit = request.start = hit
        request.end = min(length, hit + (budget or length))
        # A cache may give slots to the whole prompt at once, whatever the budget.
        self.promises.allocated(hit - hit % self._config.block_size, length)
        self.live[name] = request
        self.batch.append(request)
        return hit

    def extend(self, request: Request, token: int, budget: int | None) -> bool:
        if request.end == len(request.tokens):
            self._append(request, (token,))
        end = min(len(request.tokens), request.end + (budget or len(request.tokens)))
        if self._aligns_chunks and request.end % self._config.block_size:
            end = min(end, request.end + -request.end % self._config.block_size)
        self._begin_step()
        granted = self._calls.grow("extend", request.name, request.tokens[request.end : end])
        self.notice_faults()
        if not granted:
            self._refused("extend", request, (request.start, max(end, request.may_hold())))
            return False
        self.promises.allocated(max(request.end, min(end, len(request.prompt.tokens))), end)
        request.end = end
        self.batch.append(request)
        return True

    def speculate(self, request: Request, drafts: tuple[int, ...], accepted: int) -> bool:
        if not self._calls.grow("speculate", request.name, drafts):
            return False
        self._append(request, drafts)
        self.promises.allocated(request.end, request.end + len(drafts), len(drafts))
        request.end += len(drafts)
        request.drafted_to = max(request.drafted_to, request.end)
        request.drafts, request.accepted = len(drafts), min(accepted, len(drafts))
        return True

    def step(self, check: bool = True) -> None:
        batch = self.batch
        if not batch:
            return
        others = [r for r in self.live.values() if not r.suspended and r not in batch]
        for request in (*batch, *others):
            self.locate(request)
        if self._memory is None:
            self._check_slot_mapping()
        elif "copies" in self._calls.has:
            self._memory.apply(self._calls.items("take_copies", Copy))
        self.model.step(batch, others, check)
        for request in batch:
            self.promises.computed(request)
        for request in batch:
            self.promises.check_origin(request, request.hit)
            self._commit(request)
        self._reached["batches"] += len(batch) > 1
        self.batch = []

    def release(self, request: Request) -> None:
        self._calls.tell("release", request.name)
        del self.live[request.name]
        if request in self.batch:
            self.batch.remove(request)
        elif self._rules.publishes_at == "release":
            self.promises.published(request, 0)

    def locate(self, request: Request) -> None:
        """Ask for the request's slots again, since any op may have moved them."""
        groups = range(len(self._config.groups))
        request.slots = [self._calls.slots(request.name, group, request.end) for group in groups]

    def notice_faults(self) -> None:
        if self._calls.failpoints.count != self._faults_seen:
            self._faults_seen = self._calls.failpoints.count
            self.promises.are_void = True

    def _begin_step(self) -> None:
        if not self.batch:
            self._calls.call("begin_step")

    def _append(self, request: Request, tokens: tuple[int, ...]) -> None:
        request.tokens += tokens
        request.prefixes += self.model.fingerprints.after(request.prefixes[-1], tokens)

    def _refused(self, call: str, request: Request, wanted: Span) -> None:
        self._reached["refusals"] += 1
        if not self.batch:
            frees = self._rules.frees_windows_at
            others = [r for r in self.live.values() if r is not request and not r.suspended]
            spans = [(r.start if frees == "commit" else r.last_start, r.may_hold()) for r in others]
            if frees == "release":
                wanted, *spans = [(0, end) for _, end in (wanted, *spans)]
            self.promises.check_refusal(call, request.name, wanted, spans)

    def _check_slot_mapping(self) -> None:
        names = [request.name for request in self.batch]
        for index, group in enumerate(self._config.groups):
            written = [s for r in self.batch for s in r.slots[index][r.start : r.end] if s >= 0]
            mapping = self._calls.listing("slot_mapping", names, index)
            check_result(f"slot_mapping of a {group.kind} group", mapping, written)

    def _commit(self, request: Request) -> None:
        if request.drafts:
            self.sequences.append(list(request.tokens))
            request.end -= request.drafts - request.accepted
            self._reached["rejected_drafts"] += request.drafts - request.accepted
            del request.tokens[request.end :], request.prefixes[request.end :]
            self._calls.tell("truncate", request.name, request.end)
        self._calls.tell("commit", request.name)
        self.notice_faults()
        if self._rules.publishes_at == "commit":
            self.promises.published(request, request.start)
        request.last_start, request.start = request.start, request.end
        request.hit = request.drafts = 0

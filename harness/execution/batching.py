"""The scheduler's side of the Cache contract: form a batch, run the model on it, and commit."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from kvproof.harness.cases.configs import layout_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.door import Door, Tell
from kvproof.harness.execution.fake_worker import FakeWorker, PlainMemory
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.requests import Reader
from kvproof.reference.lifecycle import blocks_needed


@dataclass(eq=False, slots=True)
class Request:
    """A live request. The positions from `start` up to `end` have slots, and await their step."""

    name: str
    prompt: PromptData
    tokens: list[int]  # All that are known, computed or not.
    prefixes: list[int]  # Their fingerprints. Facts share the list, so it is never changed.
    start: int = 0
    end: int = 0
    drafts: int = 0
    accepted_drafts: int = 0
    is_suspended: bool = False
    steps_in_flight: int = 0  # They end at `start`, but for the drafts of the last.
    unsampled: list[int] = field(default_factory=list)  # Positions whose tokens the cache lacks.
    slots: list[list[int]] = field(default_factory=list)  # By group, as last asked for.

    def as_reader(self) -> Reader:
        """Return the request as it stands now, for a fact."""
        return Reader(self.name, self.prefixes, self.start, self.end, self.drafts, self.slots)

    def as_prompt(self) -> PromptData:
        """Return its prompt, followed by all that it has generated."""
        generated = tuple(self.tokens[len(self.prompt.tokens) :])
        return self.prompt.followed_by(generated) if generated else self.prompt


Step = dict[Request, Reader]
"""A step that has run: each of its requests, as it stood then."""


class Batcher:
    """Keeps the live requests, the step that is being formed, and those in flight."""

    def __init__(self, context: CaseContext, door: Door, tell: Tell, meter: GrowthMeter) -> None:
        self.live: dict[str, Request] = {}
        self.batch: list[Request] = []
        self.in_flight: deque[Step] = deque()  # Oldest first.
        self.sequences: list[list[int]] = []  # The tokens of every request so far.
        self._plain_memory = None if "tensors" in door.has else PlainMemory(context)
        self.worker = FakeWorker(context, self._plain_memory or door, tell)
        self._door = door
        self._tell = tell
        self._meter = meter
        self._limits = context.limits
        self._fingerprints = context.fingerprints
        self._reached = context.reached
        self._block_size = context.config.block_size
        self._groups = range(len(context.config.groups))
        has_states = "state" in layout_of(context.config)
        self._aligns_chunks = has_states and context.rules.aligns_state_chunks

    def admit(self, name: str, prompt: PromptData, budget: int | None) -> Request | None:
        """Add a new request to the step, and return it unless it is refused."""
        length = len(prompt.tokens)
        if self._is_too_long(length) or self._has_most_requests():
            return None
        budget = budget or length
        prefixes = self._fingerprints.of(prompt.scope.build(), prompt.symbols())
        request = Request(name, prompt, list(prompt.tokens), prefixes)
        self.sequences.append(request.tokens)
        self._begin_step()
        hit = self._door.admit(name, prompt, budget)
        if hit is None:
            self._refused("admit", name, length)
            return None
        request.start, request.end = hit, min(hit + budget, length)
        self._tell(facts.Admitted(request.as_reader(), prompt.priority))
        self._meter.count_tokens(length - hit)
        self._meter.count_request()
        self.live[name] = request
        self.batch.append(request)
        return request

    def extend(self, request: Request, token: int, budget: int | None) -> bool:
        """Add a request to the step: with its next known tokens, or else with `token`."""
        if self._is_too_long(request.end + 1):
            return False
        if request.end == len(request.tokens):
            self._append(request, (token,))
        end = self._end_of_next_chunk(request, budget)
        self._begin_step()
        if not self._ask_for_slots(request, end):
            self._refused("extend", request.name, end)
            return False
        request.end = end
        self._tell(facts.Extended(request.as_reader(), len(request.prompt.tokens)))
        self.batch.append(request)
        return True

    def speculate(self, request: Request, drafts: tuple[int, ...], accepted: int) -> bool:
        """Add drafts to a request that is in the step."""
        if self._is_too_long(request.end + len(drafts)):
            return False
        if not self._door.grow("speculate", request.name, drafts):
            return False
        self._append(request, drafts)
        request.end += len(drafts)
        request.drafts = len(drafts)
        request.accepted_drafts = min(accepted, len(drafts))
        self._tell(facts.Drafted(request.as_reader()))
        return True

    def fork(self, parent: Request, name: str) -> bool:
        """Start a copy of a request that has computed all its tokens."""
        if self._has_most_requests() or not self._door.ask("fork", parent.name, name):
            return False
        child = Request(
            name, parent.prompt, list(parent.tokens), parent.prefixes, parent.end, parent.end
        )
        self.live[name] = child
        self.sequences.append(child.tokens)
        self._tell(facts.Forked(parent.name, child.as_reader()))
        return True

    def step(self, *, is_filler: bool = False) -> None:
        """Run the model on the batch, if there is one. Commit the steps in flight, and then it."""
        if not self.batch:
            return
        step = self._run_model(is_filler=is_filler)
        while self.in_flight:
            self.commit_oldest()
        for request, reader in step.items():
            self._commit(request, reader)
            request.start = request.end
        self.batch = []

    def launch(self) -> None:
        """Run the model on the batch, and leave the commits for later.

        Steps run in the order of their launch, so it makes no odds that this one runs at once.
        """
        step = self._run_model(is_filler=False)
        for request, reader in step.items():
            self._door.order("launch", request.name)
            self._tell(facts.LeftInFlight(reader))
            request.steps_in_flight += 1
            request.start = request.end - request.drafts
        self.in_flight.append(step)
        self.batch = []

    def commit_oldest(self) -> None:
        """End the oldest step in flight, and give the cache the tokens that it sampled."""
        for request, reader in self.in_flight.popleft().items():
            request.steps_in_flight -= 1
            if request.end > reader.end:
                self._reached["overlapped_commits"] += 1
            self._commit(request, reader)
            if reader.drafts:
                request.start = request.end
            if reader.end in request.unsampled:
                request.unsampled.remove(reader.end)
                self._door.order("fill", request.name, request.tokens[reader.end])

    def release(self, request: Request) -> None:
        """End a request, even one that is in the step or in flight."""
        self._door.order("release", request.name)
        del self.live[request.name]
        is_abandoned = request in self.batch or request.steps_in_flight > 0
        if request in self.batch:
            self.batch.remove(request)
        if request.steps_in_flight:
            for step in self.in_flight:
                step.pop(request, None)
            self.in_flight = deque(step for step in self.in_flight if step)
        self._tell(facts.Released(request.as_reader(), is_abandoned))

    def on_device(self) -> list[Reader]:
        """Return the live requests that are not suspended, with the slots that they have now."""
        return [self.locate(request) for request in self.live.values() if not request.is_suspended]

    def locate(self, request: Request) -> Reader:
        """Ask for the request's slots again, since any op may have moved them."""
        request.slots = []
        for group in self._groups:
            request.slots.append(self._door.slots(request.name, group, request.end))
        return request.as_reader()

    # A scheduler keeps within its cache's declared limits, and makes no call that would pass one.

    def _is_too_long(self, length: int) -> bool:
        longest = self._limits.context_length
        return longest is not None and length > longest

    def _has_most_requests(self) -> bool:
        most = self._limits.live_requests_max
        return most is not None and len(self.live) >= most

    def _begin_step(self) -> None:
        if not self.batch:
            self._door.call("begin_step")

    def _append(self, request: Request, tokens: tuple[int, ...]) -> None:
        request.tokens += tokens
        more = self._fingerprints.after(request.prefixes[-1], tokens)
        request.prefixes = request.prefixes + more

    def _ask_for_slots(self, request: Request, end: int) -> bool:
        """The harness knows what a step in flight will sample, but a scheduler would not."""
        is_unsampled = request.steps_in_flight and request.end >= len(request.prompt.tokens)
        if not is_unsampled:
            return self._door.grow("extend", request.name, request.tokens[request.end : end])
        is_granted = self._door.ask("extend_unsampled", request.name)
        if is_granted:
            request.unsampled.append(request.end)
            self._reached["unsampled_tokens"] += 1
        return is_granted

    def _end_of_next_chunk(self, request: Request, budget: int | None) -> int:
        end = len(request.tokens)
        if budget:
            end = min(end, request.end + budget)
        if self._aligns_chunks and request.end % self._block_size:
            end_of_block = blocks_needed(request.end, self._block_size) * self._block_size
            end = min(end, end_of_block)
        return end

    def _refused(self, call: Literal["admit", "extend"], name: str, end: int) -> None:
        self._reached["refusals"] += 1
        self._tell(facts.Refused(call, name, end, is_first_in_step=not self.batch))

    def _run_model(self, *, is_filler: bool) -> Step:
        batch = [self.locate(request) for request in self.batch]
        bystanders = []
        for request in self.live.values():
            if not request.is_suspended and request not in self.batch:
                bystanders.append(self.locate(request))
        if self._plain_memory:
            self._plain_memory.apply(self._door.take_copies())
        else:
            self._prepare_tensors(batch)
        self.worker.step(batch, bystanders, is_filler=is_filler)
        if len(batch) > 1:
            self._reached["batches"] += 1
        return dict(zip(self.batch, batch, strict=True))

    def _prepare_tensors(self, batch: list[Reader]) -> None:
        names = [reader.name for reader in batch]
        for group in self._groups:
            slots = self._door.listing("slot_mapping", names, group)
            self._tell(facts.MappingSeen(group, batch, slots))

    def _commit(self, request: Request, reader: Reader) -> None:
        self._tell(facts.Finished(reader))
        if reader.drafts:
            self._drop_rejected_drafts(request)
            reader = replace(reader, prefixes=request.prefixes, end=request.end, drafts=0)
        self._door.order("commit", request.name)
        self._tell(facts.Committed(reader))

    def _drop_rejected_drafts(self, request: Request) -> None:
        self.sequences.append(list(request.tokens))
        rejected = request.drafts - request.accepted_drafts
        self._reached["rejected_drafts"] += rejected
        request.end -= rejected
        request.drafts = 0
        del request.tokens[request.end :]
        request.prefixes = request.prefixes[: request.end]
        self._door.order("truncate", request.name, request.end)

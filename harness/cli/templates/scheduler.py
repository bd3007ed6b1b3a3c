"""A kvproof adapter to edit. Check it with `kvproof check FILE.py:target`.

`ToyScheduler` stands in for your engine's. Replace it with an import, and make `Adapter` translate.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kvproof import STOP_TOKEN, Config, Plan, Prompt, Rules, Target, Work


@dataclass(eq=False)
class ToyRequest:
    """What an engine keeps of a request."""

    name: str
    tokens: list[int]  # The prompt, and then all that it has generated.
    length_max: int
    computed: int = 0
    blocks: list[int] = field(default_factory=list)


class ToyScheduler:
    """First come, first served, with a prefix cache. It preempts the youngest to make room."""

    def __init__(self, block_size: int, num_blocks: int) -> None:
        self.size = block_size
        self.readers = [0] * num_blocks
        self.unread = list(range(num_blocks))  # Oldest first.
        self.cached: dict[int, int] = {}  # The hash of a prefix, and its last block.
        self.waiting: list[ToyRequest] = []
        self.running: list[ToyRequest] = []

    def schedule(self) -> tuple[list[ToyRequest], list[ToyRequest]]:
        """Return the requests to run, and those that were preempted for them."""
        preempted: list[ToyRequest] = []
        for request in list(self.running):
            while request in self.running and not self._grow(request):
                preempted.append(self.running.pop())
                self._release(preempted[-1])
                self.waiting.insert(0, preempted[-1])
        while self.waiting and not preempted and self._admit(self.waiting[0]):
            self.running.append(self.waiting.pop(0))
        return list(self.running), preempted

    def update(self, request: ToyRequest, token: int) -> bool:
        """Take a request's next token, and say whether it has ended."""
        request.computed = len(request.tokens)
        for key, block in zip(self._keys(request.tokens), request.blocks, strict=False):
            self.cached.setdefault(key, block)
        request.tokens.append(token)
        has_ended = token == STOP_TOKEN or len(request.tokens) == request.length_max
        if has_ended:
            self.running.remove(request)
            self._release(request)
        return has_ended

    def _admit(self, request: ToyRequest) -> bool:
        for key in self._keys(request.tokens[:-1]):
            if key not in self.cached:
                break
            self._take(request, self.cached[key])
        request.computed = len(request.blocks) * self.size
        if self._grow(request):
            return True
        self._release(request)
        return False

    def _grow(self, request: ToyRequest) -> bool:
        missing = math.ceil(len(request.tokens) / self.size) - len(request.blocks)
        if missing > len(self.unread):
            return False
        for block in self.unread[:missing]:
            self.cached = {key: other for key, other in self.cached.items() if other != block}
            self._take(request, block)
        return True

    def _take(self, request: ToyRequest, block: int) -> None:
        if not self.readers[block]:
            self.unread.remove(block)
        self.readers[block] += 1
        request.blocks.append(block)

    def _release(self, request: ToyRequest) -> None:
        for block in reversed(request.blocks):
            self.readers[block] -= 1
            if not self.readers[block]:
                self.unread.append(block)
        request.blocks = []

    def _keys(self, tokens: list[int]) -> list[int]:
        keys = [0]
        for end in range(self.size, len(tokens) + 1, self.size):
            keys.append(hash((keys[-1], *tokens[end - self.size : end])))
        return keys[1:]


class Adapter:
    """kvproof builds a new one for each case. It plays the clients and the model."""

    def __init__(self, config: Config) -> None:
        self.engine = ToyScheduler(config.block_size, config.num_blocks)
        self.size = config.block_size
        self.capacity = config.num_blocks * config.block_size
        self.started: set[str] = set()  # Those that have run since they last got their blocks.
        self.batch: list[ToyRequest] = []

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        """Queue a request. Return False only for what your engine, or its front end, refuses."""
        length_max = len(prompt.tokens) + max_tokens
        if length_max > self.capacity:
            return False
        self.engine.waiting.append(ToyRequest(request, list(prompt.tokens), length_max))
        return True

    def schedule(self) -> Plan:
        """Say what the next step computes. With nothing to do, that is a plan with no work."""
        self.batch, preempted = self.engine.schedule()
        names = [request.name for request in preempted]
        self.started.difference_update(names)
        return Plan([self.work(request) for request in self.batch], preempted=names)

    def work(self, request: ToyRequest) -> Work:
        """Describe one request's part, from what the engine would hand to its model."""
        slots = [block * self.size + i for block in request.blocks for i in range(self.size)]
        is_starting = request.name not in self.started
        self.started.add(request.name)
        return Work(
            request.name,
            start=request.computed,
            count=len(request.tokens) - request.computed,
            slots=[slots],  # One list for each group of layers, from position 0 on.
            samples=True,  # False for a chunk that does not end the prompt.
            tokens=list(request.tokens) if is_starting else None,
        )

    def complete(self, sampled: Mapping[str, Sequence[int]]) -> list[str]:
        """Hand the step's tokens to the engine, and return the requests that have ended."""
        ended = []
        for request in self.batch:
            (token,) = sampled[request.name]  # The list is empty where `samples` was False.
            if self.engine.update(request, token):
                ended.append(request.name)
        self.started.difference_update(ended)
        return ended

    # Define these only if your engine has such a call:
    #   def abort(self, request: str) -> None
    #   def clear(self, preempt: bool) -> bool
    #   def submit_samples(self, requests: Sequence[str], prompt: Prompt, max_tokens: int) -> bool


# Rules say what the engine supports, and kvproof draws nothing else. `sources` names the modules
# that `--coverage` measures, as in ("my_engine.scheduler",).
target = Target(scheduler=Adapter, rules=Rules(block_sizes=(1, 2, 3, 4)), sources=())

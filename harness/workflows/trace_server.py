"""Serve a trace's requests from a cache, first come, first served, with fingerprints for a model.

A prefill step checks all that it reads. A decode step would read the same slots again and again,
so they are checked once more when the request ends or is preempted.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.door import Door
from kvproof.harness.files.trace_file import Tokens, TraceRequest, expand, mix
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.judge import Judge
from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.target import Rules, Target, UsageError
from kvproof.reference.vocabulary import Config, Copy, Prompt, Tier

Array = NDArray[np.int64]

_GROUP = 0  # A trace runs on one group, of full attention.


@dataclass
class Totals:
    """What a trace has come to so far. The names are those of `--json`."""

    requests: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    output_tokens: int = 0
    preemptions: int = 0
    too_long: int = 0
    target_seconds: float = 0.0
    hit_tokens_by_tier: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Workload:
    """How requests are put to the cache."""

    decodes: bool  # Each request also generates its output, a token a step.
    concurrency: int


@dataclass(eq=False, slots=True)
class _Job:
    name: str
    tokens: Tokens  # The prompt, then all that it will generate.
    fingerprints: Array
    known: int  # How many of the tokens the cache may be told of yet.
    computed: int = 0
    is_new: bool = True


def _fingerprints_of(tokens: Tokens) -> Array:
    """Return a 64-bit hash of each prefix: the running sum of a hash of (position, token)."""
    positions = np.arange(1, len(tokens) + 1, dtype=np.uint64)
    pairs = positions << np.uint64(32) | tokens
    return np.cumsum(mix(pairs), dtype=np.uint64).view(np.int64)


def _blocks_by_tier(config: Config) -> dict[Tier, int]:
    return {"device": config.num_blocks, "host": config.host_blocks, "disk": config.disk_blocks}


class _ArrayMemory:
    """Storage for a target with no tensors."""

    def __init__(self, config: Config, extra_blocks: int, hits_by_tier: Counter[str]) -> None:
        self._tiers = {
            tier: np.zeros((blocks + extra_blocks) * config.block_size, np.int64)
            for tier, blocks in _blocks_by_tier(config).items()
        }
        self._hits_by_tier = hits_by_tier

    def write(self, slots: Array, values: Array) -> None:
        self._tiers["device"][slots] = values

    def read(self, slots: Array) -> Array:
        return self._tiers["device"][slots]

    def apply(self, copy: Copy) -> None:
        values = self._tiers[copy.source_tier][copy.source : copy.source + copy.length]
        self._tiers[copy.target_tier][copy.target : copy.target + copy.length] = values
        if copy.source_tier != "device" and copy.target_tier == "device":
            self._hits_by_tier[copy.source_tier] += copy.length


class Server:
    """Plays the scheduler and the model for one pass over a trace, and fills in `totals`."""

    def __init__(
        self, target: Target, config: Config, workload: Workload, guard: Guard, totals: Totals
    ) -> None:
        assert target.cache is not None
        extra_blocks = target.rules.extra_blocks or 0
        self._tell = Judge("trace", CaseContext(config, Rules(extra_blocks=extra_blocks))).hear
        try:
            self._door = Door(target.cache, config, target.rules, guard, self._tell)
            self._door.connect_failpoints()
        except Violation as violation:
            raise UsageError(
                f"with --block-size {config.block_size}, {violation.message}"
            ) from None
        self._memory: _ArrayMemory | None = None
        if "tensors" not in self._door.has:
            self._memory = _ArrayMemory(config, extra_blocks, totals.hit_tokens_by_tier)
        self._totals = totals
        self._rules = target.rules
        self._config = config
        self._workload = workload
        self._requests_read = 0
        self._running: list[_Job] = []
        self._waiting: deque[_Job] = deque()

    def serve(self, requests: Iterator[TraceRequest], progress: Callable[[], None]) -> None:
        """Serve every request, and call `progress` after each step that admits one."""
        while self._running or self._next_waiting(requests):
            self._timed("begin_step")
            decoding = self._extend_all()
            prefilling = self._admit_all(requests)
            self._compute(decoding, prefilling)
            for job in decoding:
                self._commit(job, was_just_read=False)
            for job in prefilling:
                self._commit(job, was_just_read=True)
            while "deliver" in self._door.has and self._door.call("deliver", 0):
                pass  # A copy is late for one step, and not for the whole trace.
            if prefilling:
                progress()
        if "counters" in self._door.has:
            self._tell(facts.CountersSeen(self._door.counters(), "the trace", is_idle=True))
        self._split_hits_by_tier()

    def _timed(self, name: str, *args: object) -> Any:
        started = time.process_time()
        answer = self._door.call(name, *args)
        self._totals.target_seconds += time.process_time() - started
        return answer

    # The scheduler's part.

    def _next_waiting(self, requests: Iterator[TraceRequest]) -> _Job | None:
        """Return the job that is first in line, reading on in the trace if none is waiting."""
        usable_blocks = self._config.num_blocks - self._rules.headroom_blocks
        while not self._waiting and (request := next(requests, None)):
            self._requests_read += 1
            name = f"request {self._requests_read} on line {request.line}"
            tokens = self._tokens_of(request, name)
            if blocks_needed(len(tokens), self._config.block_size) > usable_blocks:
                self._totals.too_long += 1
            else:
                job = _Job(name, tokens, _fingerprints_of(tokens), known=len(request.tokens))
                self._waiting.append(job)
        return self._waiting[0] if self._waiting else None

    def _tokens_of(self, request: TraceRequest, name: str) -> Tokens:
        tokens = request.tokens
        if self._workload.decodes:
            if request.output_length is None:
                raise UsageError(
                    f"--decode needs an output_length, and {name} of the trace has none"
                )
            fed_back = max(request.output_length - 1, 0)  # The last token is only sampled.
            unique_output_id = -self._requests_read
            tokens = np.concatenate([tokens, expand([unique_output_id], fed_back, fed_back)])
        if tokens.max() > self._rules.token_max:
            raise UsageError(f"{name} has a token id above the target's Rules.token_max")
        return tokens

    def _extend_all(self) -> list[_Job]:
        """Give each running job a slot for one token, preempting the newest to make room."""
        extended = 0
        while extended < len(self._running):
            job = self._running[extended]
            if self._timed("extend", job.name, [int(job.tokens[job.computed])]):
                extended += 1
                continue
            if len(self._running) == 1:
                self._tell(facts.TraceRefused("extend", job.name))
            newest = self._running[-1]
            self._totals.preemptions += 1
            self._waiting.appendleft(newest)
            self._check_once_more(newest)
            self._release(newest)
        self._totals.output_tokens += extended
        return list(self._running)

    def _admit_all(self, requests: Iterator[TraceRequest]) -> list[_Job]:
        admitted = []
        while len(self._running) < self._workload.concurrency and (
            job := self._next_waiting(requests)
        ):
            tokens: Any = job.tokens[: job.known]
            prompt = Prompt(tokens if self._rules.takes_arrays else tokens.tolist())
            hit = self._timed("admit", job.name, prompt, job.known)
            if hit is None:
                if not self._running:
                    self._tell(facts.TraceRefused("admit", job.name))
                break
            self._count_admission(job, hit)
            job.computed, job.is_new = hit, False
            self._running.append(self._waiting.popleft())
            admitted.append(job)
        return admitted

    def _count_admission(self, job: _Job, hit: int) -> None:
        totals = self._totals
        if job.is_new:
            totals.requests += 1
            totals.prompt_tokens += job.known
            totals.hit_tokens += hit
        if self._workload.decodes:
            totals.output_tokens += 1
        totals.hit_tokens_by_tier["device"] += hit

    def _commit(self, job: _Job, *, was_just_read: bool) -> None:
        self._timed("commit", job.name)
        job.computed = job.known
        if job.computed < len(job.tokens):
            job.known += 1
            return
        if not was_just_read:
            self._check_once_more(job)
        self._release(job)

    def _release(self, job: _Job) -> None:
        self._timed("release", job.name)
        self._running.remove(job)

    def _split_hits_by_tier(self) -> None:
        """Every hit was counted for the device, so those that came from below move."""
        hits, statistics = self._totals.hit_tokens_by_tier, self._door.statistics()
        for tier, blocks in _blocks_by_tier(self._config).items():
            if tier != "device" and blocks:
                hits[tier] += statistics.get(f"{tier}_hit_blocks", 0) * self._config.block_size
                hits["device"] -= hits[tier]

    # The model's part.

    def _compute(self, decoding: list[_Job], prefilling: list[_Job]) -> None:
        batch = [*decoding, *prefilling]
        if not batch:
            return
        values = np.concatenate([job.fingerprints[job.computed : job.known] for job in batch])
        if self._memory is None:
            slots = {job: self._slots(job, job.known) for job in prefilling}
            mapping = self._door.call("slot_mapping", [job.name for job in batch], _GROUP)
            self._door.call("write", _GROUP, np.asarray(mapping), values)
        else:
            slots = {job: self._slots(job, job.known) for job in batch}
            written = np.concatenate([slots[job][job.computed :] for job in batch])
            for copy in self._door.take_copies():
                self._memory.apply(copy)
            # The slots and the hit are the target's, so a failure here is its own.
            self._door.guarded("write", self._memory.write, written, values)
        for job in prefilling:
            self._read(job, slots[job])

    def _check_once_more(self, job: _Job) -> None:
        if self._memory is None:  # It gets the tensors ready, as for a step.
            self._door.call("slot_mapping", [job.name], _GROUP)
        self._read(job, self._slots(job, job.computed))

    def _slots(self, job: _Job, length: int) -> Array:
        slots = np.asarray(self._door.call("slots", job.name, _GROUP), dtype=np.int64)[:length]
        self._tell(facts.TraceLocated(job.name, slots, length))
        self._tell(facts.Located(job.name, _GROUP, int(slots.max())))
        return slots

    def _read(self, job: _Job, slots: Array) -> None:
        if self._memory is None:
            values = np.asarray(self._door.call("read", _GROUP, slots))
        else:
            values = self._memory.read(slots)
        self._tell(facts.TraceRead(job.name, slots, values, job.fingerprints[: len(slots)]))

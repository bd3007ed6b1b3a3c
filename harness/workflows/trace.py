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
from kvproof.harness.execution.door import Calls
from kvproof.harness.files.trace_file import Tokens, TraceRequest, expand, mix
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties.accounting import check_counters
from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.target import Rules, Target, UsageError
from kvproof.reference.vocabulary import Config, Copy, Prompt

Array = NDArray[np.int64]


@dataclass
class Totals:
    requests: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    output_tokens: int = 0
    preemptions: int = 0
    too_long: int = 0
    target_seconds: float = 0.0
    hit_tokens_by_tier: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False, slots=True)
class _Job:
    name: str
    tokens: Tokens  # The prompt, then all that it will generate.
    prints: Array
    known: int
    computed: int = 0
    is_new: bool = True


def fingerprints_of(tokens: Tokens) -> Array:
    """Return a 64-bit hash of each prefix: the running sum of a hash of (position, token)."""
    pairs = np.arange(1, len(tokens) + 1, dtype=np.uint64) << np.uint64(32) | tokens
    return np.cumsum(mix(pairs), dtype=np.uint64).view(np.int64)


class _ArrayMemory:
    """Storage for a target with no tensors."""

    def __init__(self, config: Config, extra_blocks: int, hits: Counter[str]) -> None:
        blocks = {
            "device": config.num_blocks,
            "host": config.host_blocks,
            "disk": config.disk_blocks,
        }
        self._tiers = {
            tier: np.zeros((n + extra_blocks) * config.block_size, np.int64)
            for tier, n in blocks.items()
        }
        self._hits = hits

    def write(self, group: int, slots: Array, values: Array) -> None:
        self._tiers["device"][slots] = values

    def read(self, group: int, slots: Array) -> Array:
        return self._tiers["device"][slots]

    def apply(self, copy: Copy) -> None:
        values = self._tiers[copy.source_tier][copy.source : copy.source + copy.length]
        self._tiers[copy.target_tier][copy.target : copy.target + copy.length] = values
        if copy.target_tier == "device" != copy.source_tier:
            self._hits[copy.source_tier] += copy.length


class Server:
    def __init__(
        self,
        target: Target,
        config: Config,
        guard: Guard,
        totals: Totals,
        decode: bool,
        concurrency: int,
    ) -> None:
        assert target.cache is not None
        self.totals = totals
        extra_blocks = target.rules.extra_blocks or 0
        try:
            self._calls = Calls(target.cache, Rules(extra_blocks=extra_blocks), config, guard)
        except Violation as violation:
            raise UsageError(
                f"with --block-size {config.block_size}, {violation.message}"
            ) from None
        self._has_tensors = "tensors" in self._calls.has
        self._memory: Any = (
            self._calls.cache
            if self._has_tensors
            else _ArrayMemory(config, extra_blocks, self.totals.hit_tokens_by_tier)
        )
        self._guard = guard
        self._rules = target.rules
        self._config = config
        self._decode = decode
        self._concurrency = concurrency
        self._read = 0
        self._running: list[_Job] = []
        self._waiting: deque[_Job] = deque()

    def serve(self, requests: Iterator[TraceRequest], progress: Callable[[], None]) -> None:
        while self._running or self._peek(requests):
            self._timed("begin_step")
            decoding = self._extend_all()
            prefilling = self._admit_all(requests)
            self._compute(decoding, prefilling)
            for job in (*decoding, *prefilling):
                self._timed("commit", job.name)
                job.computed = job.known
                if job.computed == len(job.tokens):
                    self._release(job, check=job not in prefilling)
                job.known = job.computed + 1
            while "deliver" in self._calls.has and self._calls.call("deliver", 0):
                pass  # A copy is late for one step, and not for the whole trace.
            if prefilling:
                progress()
        self._conclude()

    def _timed(self, name: str, *args: object) -> Any:
        started = time.process_time()
        result = self._calls.call(name, *args)
        self.totals.target_seconds += time.process_time() - started
        return result

    def _peek(self, requests: Iterator[TraceRequest]) -> _Job | None:
        config = self._config
        while not self._waiting and (request := next(requests, None)):
            self._read += 1
            tokens, name = request.tokens, f"request {self._read} on line {request.line}"
            if self._decode:
                if request.output_length is None:
                    raise UsageError(
                        f"--decode needs an output_length, and {name} of the trace has none"
                    )
                computed = max(request.output_length - 1, 0)  # The last token is never fed back.
                tokens = np.concatenate([tokens, expand([-self._read], computed, computed)])
            if tokens.max() > self._rules.token_max:
                raise UsageError(f"{name} has a token id above the target's Rules.token_max")
            usable = config.num_blocks - self._rules.headroom_blocks
            if blocks_needed(len(tokens), config.block_size) > usable:
                self.totals.too_long += 1
            else:
                self._waiting.append(
                    _Job(name, tokens, fingerprints_of(tokens), len(request.tokens))
                )
        return self._waiting[0] if self._waiting else None

    def _extend_all(self) -> list[_Job]:
        index = 0
        while index < len(self._running):
            job = self._running[index]
            if self._timed("extend", job.name, [int(job.tokens[job.computed])]):
                index += 1
            elif len(self._running) == 1:
                raise Violation(
                    "admits", "extend", f"extend refuses {job.name}, which is alone and fits"
                )
            else:
                self.totals.preemptions += 1
                self._waiting.appendleft(self._running[-1])
                self._release(self._running[-1], check=True)
        self.totals.output_tokens += index
        return list(self._running)

    def _admit_all(self, requests: Iterator[TraceRequest]) -> list[_Job]:
        admitted = []
        while len(self._running) < self._concurrency and (job := self._peek(requests)):
            tokens: Any = job.tokens[: job.known]
            hit = self._timed(
                "admit",
                job.name,
                Prompt(tokens if self._rules.takes_arrays else tokens.tolist()),
                job.known,
            )
            if hit is None:
                if not self._running:
                    raise Violation(
                        "admits", "admit", f"admit refuses {job.name}, which is alone and fits"
                    )
                break
            if job.is_new:
                self.totals.requests += 1
                self.totals.prompt_tokens += job.known
            self.totals.output_tokens += self._decode
            self.totals.hit_tokens += hit * job.is_new
            self.totals.hit_tokens_by_tier["device"] += hit
            job.computed, job.is_new = hit, False
            self._running.append(self._waiting.popleft())
            admitted.append(job)
        return admitted

    def _compute(self, decoding: list[_Job], prefilling: list[_Job]) -> None:
        batch = [*decoding, *prefilling]
        if not batch:
            return
        tables = {
            job: self._slots(job, job.known) for job in (prefilling if self._has_tensors else batch)
        }
        if self._has_tensors:
            slots = np.asarray(self._calls.call("slot_mapping", [job.name for job in batch], 0))
        else:
            slots = np.concatenate([tables[job][job.computed :] for job in batch])
            for copy in (
                self._calls.items("take_copies", Copy) if "copies" in self._calls.has else ()
            ):
                self._memory.apply(copy)
        values = np.concatenate([job.prints[job.computed : job.known] for job in batch])
        self._guard.call("write", self._memory.write, 0, slots, values)
        for job in prefilling:
            self._check(job, tables[job])

    def _slots(self, job: _Job, length: int) -> Array:
        slots = np.asarray(self._calls.call("slots", job.name, 0), dtype=np.int64)[:length]
        if len(slots) < length or slots.min() < 0:
            raise Violation("right-kv", "no slot", f"{job.name} has a position with no slot")
        self._calls.check_in_pool(job.name, 0, int(slots.max()))
        return slots

    def _check(self, job: _Job, slots: Array) -> None:
        wrong = (
            np.asarray(self._guard.call("read", self._memory.read, 0, slots))
            != job.prints[: len(slots)]
        )
        if wrong.any():
            position = int(wrong.argmax())
            message = (
                f"{job.name} reads slot {slots[position]} for position {position},"
                " but it holds other KV"
            )
            raise Violation("right-kv", "trace", message)

    def _release(self, job: _Job, check: bool) -> None:
        if check:
            if self._has_tensors:
                self._calls.call("slot_mapping", [job.name], 0)
            self._check(job, self._slots(job, job.computed))
        self._timed("release", job.name)
        self._running.remove(job)

    def _conclude(self) -> None:
        calls, tiers = self._calls, self.totals.hit_tokens_by_tier
        if "counters" in calls.has:
            check_counters(calls.call("counters"), "the trace", idle=True, cleared=False)
        statistics = calls.call("statistics") if "statistics" in calls.has else {}
        for tier, blocks in (
            ("host", self._config.host_blocks),
            ("disk", self._config.disk_blocks),
        ):
            if blocks:
                tiers[tier] += statistics.get(f"{tier}_hit_blocks", 0) * self._config.block_size
                tiers["device"] -= tiers[tier]

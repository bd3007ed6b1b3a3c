"""A first-come, first-served scheduler over the plain cache."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kvproof.reference.vocabulary import STOP_TOKEN, Config, Counters, Plan, Prompt, Work
from kvproof.targets.plain.cache import PlainCache

STATES_PER_REQUEST = 3


@dataclass(eq=False)
class Job:
    name: str
    prompt: Prompt
    tokens: list[int]
    limit: int
    computed: int = 0


class PlainScheduler:
    def __init__(self, config: Config) -> None:
        self.cache = PlainCache(config)
        self.chunk = 2 * config.block_size
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.preempted: list[str] = []

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        limit = len(prompt.tokens) + max_tokens
        blocks = -(-limit // self.cache.size)
        needed = sum(STATES_PER_REQUEST if g.kind == "state" else blocks for g in self.cache.groups)
        if needed > len(self.cache.pool.blocks):
            return False
        self.waiting.append(Job(request, prompt, list(prompt.tokens), limit))
        return True

    def schedule(self) -> Plan:
        work = []
        for job in list(self.running):
            tokens = job.tokens[job.computed : job.computed + self.chunk]
            if job in self.running and self.extend(job, tokens):
                work.append(self.work(job, len(tokens)))
        while self.waiting and not self.preempted and (admitted := self.admit(self.waiting[0])):
            self.running.append(self.waiting.popleft())
            work.append(admitted)
        preempted, self.preempted = self.preempted, []
        return Plan(work, preempted, self.cache.take_copies())

    def complete(self, sampled: Mapping[str, Sequence[int]]) -> list[str]:
        finished = []
        for job in [job for job in self.running if job.name in sampled]:
            self.cache.commit(job.name)
            job.tokens += sampled[job.name]
            if STOP_TOKEN in sampled[job.name] or len(job.tokens) >= job.limit:
                self.abort(job.name)
                finished.append(job.name)
        return finished

    def abort(self, request: str) -> None:
        if request in self.cache.requests:
            self.cache.release(request)
        self.running = [job for job in self.running if job.name != request]
        self.waiting = deque(job for job in self.waiting if job.name != request)

    def clear(self, preempt: bool) -> bool:
        while preempt and self.running:
            self.preempt_youngest()
        return self.cache.clear()

    def counters(self) -> dict[str, Counters]:
        return self.cache.counters()

    def admit(self, job: Job) -> Work | None:
        extra_ids = (
            job.prompt.extra_ids and [*job.prompt.extra_ids, *[0] * job.limit][: len(job.tokens)]
        )
        hit = self.cache.admit(
            job.name, job.prompt._replace(tokens=job.tokens, extra_ids=extra_ids), self.chunk
        )
        if hit is None:
            return None
        job.computed = hit
        return replace(
            self.work(job, min(self.chunk, len(job.tokens) - hit)), tokens=list(job.tokens)
        )

    def extend(self, job: Job, tokens: list[int]) -> bool:
        """The oldest request can take everyone's blocks, so it always gets on."""
        while not self.cache.extend(job.name, tokens):
            if self.preempt_youngest() is job:
                return False
        return True

    def preempt_youngest(self) -> Job:
        job = self.running.pop()
        self.cache.release(job.name)
        self.waiting.appendleft(job)
        self.preempted.append(job.name)
        return job

    def work(self, job: Job, count: int) -> Work:
        start, job.computed = job.computed, job.computed + count
        slots = [self.cache.slots(job.name, group) for group in range(len(self.cache.groups))]
        return Work(job.name, start, count, slots, samples=job.computed == len(job.tokens))

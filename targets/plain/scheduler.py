"""A first-come, first-served scheduler over the plain cache."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.vocabulary import STOP_TOKEN, Config, Counters, Plan, Prompt, Work
from kvproof.targets.plain.cache import PlainCache

STATES_PER_REQUEST = 3  # A step reads one, and writes one at a block's end and one at its own.
CHUNK_BLOCKS = 2  # The most of a prompt that one step computes.


@dataclass(eq=False)
class Job:
    """A request from its submission to its end, across any preemptions."""

    name: str
    prompt: Prompt
    tokens: list[int]  # The prompt's, and then those generated.
    limit: int  # The length at which it ends.
    computed: int = 0  # Counting the step in flight.


class PlainScheduler:
    """A Scheduler that makes room by preempting the youngest request, to recompute it later."""

    def __init__(self, config: Config) -> None:
        self.cache = PlainCache(config)
        self.chunk = CHUNK_BLOCKS * config.block_size
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.preempted: list[str] = []

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        limit = len(prompt.tokens) + max_tokens
        blocks = blocks_needed(limit, self.cache.size)
        needed = sum(
            STATES_PER_REQUEST if group.kind == "state" else blocks for group in self.cache.groups
        )
        if needed > len(self.cache.pool.blocks):
            return False
        self.waiting.append(Job(request, prompt, list(prompt.tokens), limit))
        return True

    def schedule(self) -> Plan:
        work = []
        for job in list(self.running):
            tokens = job.tokens[job.computed : job.computed + self.chunk]
            if job not in self.running:  # An older job has just preempted it.
                continue
            if self.extend(job, tokens):
                work.append(self.work(job, len(tokens)))
        while self.waiting and not self.preempted:
            admitted = self.admit(self.waiting[0])
            if admitted is None:
                break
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

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        while preempt and self.running:
            self.preempt_youngest()
        return self.cache.clear()

    def counters(self) -> dict[str, Counters]:
        return self.cache.counters()

    def admit(self, job: Job) -> Work | None:
        """Start a job, or start it again, and return its first chunk. None means no room."""
        extra_ids = job.prompt.extra_ids
        if extra_ids:  # Generated tokens have none.
            extra_ids = [*extra_ids] + [0] * (len(job.tokens) - len(extra_ids))
        prompt = job.prompt._replace(tokens=job.tokens, extra_ids=extra_ids)
        hit = self.cache.admit(job.name, prompt, self.chunk)
        if hit is None:
            return None
        job.computed = hit
        first_chunk = self.work(job, min(self.chunk, len(job.tokens) - hit))
        return replace(first_chunk, tokens=list(job.tokens))

    def extend(self, job: Job, tokens: list[int]) -> bool:
        """Preempt until the tokens fit. Return False if that took the job itself.

        The oldest request can take everyone's blocks, so it always gets on.
        """
        while not self.cache.extend(job.name, tokens):
            if self.preempt_youngest() is job:
                return False
        return True

    def preempt_youngest(self) -> Job:
        """Send the job that was admitted last to the front of the queue, and return it."""
        job = self.running.pop()
        self.cache.release(job.name)
        self.waiting.appendleft(job)
        self.preempted.append(job.name)
        return job

    def work(self, job: Job, count: int) -> Work:
        """Describe the job's next `count` positions, and count them as computed."""
        start, job.computed = job.computed, job.computed + count
        slots = [self.cache.slots(job.name, group) for group in range(len(self.cache.groups))]
        return Work(job.name, start, count, slots, samples=job.computed == len(job.tokens))

"""A first-come, first-served scheduler over the plain cache."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.vocabulary import (
    STOP_TOKEN,
    Config,
    Counters,
    Entry,
    Event,
    Plan,
    Prompt,
    Work,
)
from kvproof.targets.plain.cache import PlainCache

STATES_PER_REQUEST = 3  # A step reads one, and writes one at a block's end and one at its own.
CHUNK_BLOCKS = 2  # The most of a prompt that one step computes.
STEP_BLOCKS = 6  # The most that one step computes in all.


def token_budget(config: Config) -> int:
    """Return how many positions one step may compute."""
    return STEP_BLOCKS * config.block_size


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

    cache_type = PlainCache

    def __init__(self, config: Config) -> None:
        self.cache = self.cache_type(config)
        self.chunk = CHUNK_BLOCKS * config.block_size
        self.budget = token_budget(config)
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.preempted: list[str] = []

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        limit = len(prompt.tokens) + max_tokens
        if not self.fits(limit):
            return False
        self.queue(Job(request, prompt, list(prompt.tokens), limit))
        return True

    def submit_samples(self, requests: Sequence[str], prompt: Prompt, max_tokens: int) -> bool:
        # Each is a job of its own, and the cache finds what they share. All fit, or none does.
        return all(self.submit(request, prompt, max_tokens) for request in requests)

    def schedule(self) -> Plan:
        work: list[Work] = []
        for job in list(self.running):
            tokens = job.tokens[job.computed : job.computed + self.next_chunk(work)]
            if job not in self.running:  # An older job has just preempted it.
                continue
            if tokens and self.extend(job, tokens):
                work.append(self.work(job, len(tokens)))
        while self.waiting and self.may_admit() and (chunk := self.next_chunk(work)):
            admitted = self.admit(self.waiting[0], chunk)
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
            if self.is_over(job, sampled[job.name]):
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

    def take_events(self) -> list[Event]:
        return self.cache.take_events()

    def entries(self) -> list[Entry]:
        return self.cache.entries()

    def fits(self, length: int) -> bool:
        """Say whether the empty pool could hold a request of this length."""
        blocks = blocks_needed(length, self.cache.size)
        needed = sum(
            STATES_PER_REQUEST if group.kind == "state" else blocks for group in self.cache.groups
        )
        return needed <= len(self.cache.pool.blocks)

    def queue(self, job: Job) -> None:
        """Put a new job behind all that wait."""
        self.waiting.append(job)

    def next_chunk(self, work: list[Work]) -> int:
        """Return the most that one more request may compute in this step."""
        return min(self.chunk, self.budget - sum(each.count for each in work))

    def may_admit(self) -> bool:
        """A step that had to preempt has no room for more."""
        return not self.preempted

    def is_over(self, job: Job, sampled: Sequence[int]) -> bool:
        """Say whether a job ends with the tokens that it has just been given."""
        return STOP_TOKEN in sampled or len(job.tokens) >= job.limit

    def admit(self, job: Job, chunk: int) -> Work | None:
        """Start a job, or start it again, and return its first chunk. None means no room."""
        extra_ids = job.prompt.extra_ids
        if extra_ids:  # Generated tokens have none.
            extra_ids = [*extra_ids] + [0] * (len(job.tokens) - len(extra_ids))
        prompt = job.prompt._replace(tokens=job.tokens, extra_ids=extra_ids)
        hit = self.cache.admit(job.name, prompt, chunk)
        if hit is None:
            return None
        job.computed = hit
        first_chunk = self.work(job, min(chunk, len(job.tokens) - hit))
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
        samples, inputs = job.computed == len(job.tokens), job.tokens[start : job.computed]
        return Work(job.name, start, count, slots, samples, inputs=inputs)

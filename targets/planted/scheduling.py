"""Flaws in the scheduler."""

from collections.abc import Sequence
from dataclasses import replace

from kvproof.reference.vocabulary import Config, Prompt, Work
from kvproof.targets.plain.cache import PlainCache, Request
from kvproof.targets.plain.scheduler import Job, PlainScheduler
from kvproof.targets.plain.tree import Node
from kvproof.targets.planted.catalogue import breaks


@breaks("progress")
class LookaheadDeadlock(PlainScheduler):
    """Two requests each hold most of what they need."""

    def extend(self, job: Job, tokens: list[int]) -> bool:
        return self.cache.extend(job.name, tokens)  # It waits for blocks, and never preempts.


@breaks("progress")
class StopIgnored(PlainScheduler):
    """A request runs on past its stop token."""

    def is_over(self, job: Job, sampled: Sequence[int]) -> bool:
        return len(job.tokens) >= job.limit


@breaks("progress")
class NewestFirst(PlainScheduler):
    """New requests go to the front, so an old one can starve."""

    def queue(self, job: Job) -> None:
        self.waiting.appendleft(job)


@breaks("progress")
class OversizeBlocksQueue(PlainScheduler):
    """A prompt that can never fit is queued, and all wait behind it."""

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        if self.fits(len(prompt.tokens)):
            return super().submit(request, prompt, max_tokens)
        self.queue(Job(request, prompt, list(prompt.tokens), len(prompt.tokens) + max_tokens))
        return True


@breaks("bounded")
class AbortMissesQueue(PlainScheduler):
    """An abort looks only among the running requests, so one that waits runs later."""

    def abort(self, request: str) -> None:
        if any(job.name == request for job in self.running):
            super().abort(request)


@breaks("matches-spec")
class SamplesShareTokens(PlainScheduler):
    """The samples of a prompt append to one list of tokens."""

    def submit_samples(self, requests: Sequence[str], prompt: Prompt, max_tokens: int) -> bool:
        is_queued = super().submit_samples(requests, prompt, max_tokens)
        tokens = list(prompt.tokens)
        for job in self.waiting:
            if job.name in requests:
                job.tokens = tokens
        return is_queued


@breaks("admits")
class RefusesWhatFits(PlainScheduler):
    """A request's tokens are compared with the pool's blocks."""

    def fits(self, length: int) -> bool:
        return super().fits(length * self.cache.size)


@breaks("admits")
class AdmitsOnlyWhenIdle(PlainScheduler):
    """No request starts while another runs."""

    def may_admit(self) -> bool:
        return not self.running and super().may_admit()


@breaks("reuses")
class HalfTheHit(PlainScheduler):
    """The scheduler's cache uses half of each hit."""

    class Cache(PlainCache):
        def look_up(self, request: Request) -> list[Node]:
            path = super().look_up(request)
            return self.servable(path[: len(path) // 2])

    cache_type = Cache


@breaks("bounded")
class BudgetPerRequest(PlainScheduler):
    """The token budget holds for each request, and not for the step."""

    def next_chunk(self, work: list[Work]) -> int:
        return self.chunk


@breaks("bounded")
class BlocksHoarded(PlainScheduler):
    """A window's old blocks are held until its request ends."""

    class Cache(PlainCache):
        def slide(self, request: Request, group: int) -> None:
            if self.groups[group].kind == "state":
                super().slide(request, group)

    cache_type = Cache


@breaks("bounded")
class JobsKept(PlainScheduler):
    """Every job stays in a list after it has ended."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.history: list[Prompt] = []

    def queue(self, job: Job) -> None:
        self.history.append(job.prompt)
        super().queue(job)


@breaks("bounded")
class AbortsKept(PlainScheduler):
    """A job that is aborted while it waits stays in a list."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.aborted: list[Job] = []

    def abort(self, request: str) -> None:
        self.aborted += [job for job in self.waiting if job.name == request]
        super().abort(request)


@breaks("matches-spec")
class StaleInput(PlainScheduler):
    """A decode is fed the prompt's last token again."""

    def work(self, job: Job, count: int) -> Work:
        work = super().work(job, count)
        is_decode = count == 1 and job.computed > len(job.prompt.tokens)
        return replace(work, inputs=job.prompt.tokens[-1:]) if is_decode else work


@breaks("matches-spec")
class SamplesFromNothing(PlainScheduler):
    """A prompt that is hit in full samples with no position computed."""

    class Cache(PlainCache):
        def look_up(self, request: Request) -> list[Node]:
            return self.servable(self.tree.walk(request.scope, request.symbols))

    cache_type = Cache

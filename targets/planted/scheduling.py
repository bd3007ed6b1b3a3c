"""Flaws in the scheduler."""

from kvproof.targets.plain.scheduler import Job, PlainScheduler
from kvproof.targets.planted.catalogue import breaks


@breaks("progress")
class LookaheadDeadlock(PlainScheduler):
    """Two requests each hold most of what they need."""

    def extend(self, job: Job, tokens: list[int]) -> bool:
        return self.cache.extend(job.name, tokens)  # It waits for blocks, and never preempts.

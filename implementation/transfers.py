"""Copy blocks between pools, ordering each copy and each step behind what touches its blocks."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from kvproof.implementation.disk import DiskPool
from kvproof.implementation.pools import Pool
from kvproof.implementation.queues import Completion, CopyQueue
from kvproof.reference.vocabulary import Tier


class _Use(NamedTuple):
    """Blocks of one pool that a copy in flight reads or writes."""

    blocks: set[int]
    completion: Completion


class _Batch:
    """Copies along one route that have not started. None touches a block that another does."""

    def __init__(self, source: Tier, target: Tier) -> None:
        self.source = source
        self.target = target
        self.sources: list[int] = []
        self.targets: list[int] = []
        self.touched: dict[Tier, set[int]] = {source: set(), target: set()}

    def touches(self, tier: Tier, blocks: Iterable[int]) -> bool:
        return tier in self.touched and not self.touched[tier].isdisjoint(blocks)

    def add(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        self.sources += sources
        self.targets += targets
        self.touched[self.source].update(sources)
        self.touched[self.target].update(targets)


class Transfers:
    """Blocks are reallocated without waiting. It is their next use that waits.

    A group's copies gather in a batch, until a step or a copy that cannot join it comes.
    """

    def __init__(self, pools: dict[tuple[int, Tier], Pool | DiskPool], queue: CopyQueue) -> None:
        self.pools = pools
        self._queue = queue
        self._batches: dict[int, _Batch] = {}  # By group.
        self._in_flight: dict[tuple[int, Tier], list[_Use]] = {place: [] for place in pools}

    def copy(
        self, group: int, source: Tier, sources: Sequence[int], target: Tier, targets: Sequence[int]
    ) -> None:
        """Order a copy behind those that touch its blocks. One to or from disk ends at once."""
        uses_disk = "disk" in (source, target)
        if batch := self._batches.get(group):
            takes_other_route = not uses_disk and (source, target) != (batch.source, batch.target)
            if (
                takes_other_route
                or batch.touches(source, sources)
                or batch.touches(target, targets)
            ):
                self._start_batch(group)
        if uses_disk:
            self._copy_now(group, source, sources, target, targets)
            return
        self._batches.setdefault(group, _Batch(source, target)).add(sources, targets)
        if not self._queue.is_asynchronous:
            self._start_batch(group)

    def before_step(self, group: int, tables: Iterable[Iterable[int]]) -> None:
        """Start every batch, and make compute wait for the copies that touch these blocks."""
        for waiting_group in list(self._batches):
            self._start_batch(waiting_group)
        self._queue.compute_after(self._touching(group, "device", chain.from_iterable(tables)))

    def close(self) -> None:
        """Wait for the copies and the steps in flight, then give up every pool and file."""
        if not self.pools:
            return
        self._batches.clear()
        for uses in self._in_flight.values():
            for use in uses:
                use.completion.synchronize()
            uses.clear()
        self._queue.finish_compute()
        for pool in self.pools.values():
            if isinstance(pool, DiskPool):
                pool.file.close()
        self.pools.clear()

    def _start_batch(self, group: int) -> None:
        """A batch that fails to start stays, so that no step can run without it."""
        batch = self._batches[group]
        reader, writer = self.pools[group, batch.source], self.pools[group, batch.target]
        assert isinstance(reader, Pool)
        assert isinstance(writer, Pool)
        after = []
        for tier, blocks in batch.touched.items():
            after += self._touching(group, tier, blocks)
        copy = partial(writer.copy_from, reader, batch.sources, batch.targets)
        completion = self._queue.start(f"{batch.source} to {batch.target}", copy, after)
        del self._batches[group]
        for tier, blocks in batch.touched.items():
            self._in_flight[group, tier].append(_Use(blocks, completion))

    def _copy_now(
        self, group: int, source: Tier, sources: Sequence[int], target: Tier, targets: Sequence[int]
    ) -> None:
        """The disk is synchronous: whether a read is a hit depends on its checksum."""
        tier, blocks = (target, targets) if source == "disk" else (source, sources)
        for completion in self._touching(group, tier, blocks):
            completion.synchronize()
        if tier == "device":
            self._queue.finish_compute()
        try:
            contents = self.pools[group, source].read_blocks(sources)
            self.pools[group, target].write_blocks(targets, contents)
        finally:
            if target == "device":  # It was written on the caller's stream, perhaps in part.
                self._queue.finish_compute()

    def _touching(self, group: int, tier: Tier, blocks: Iterable[int]) -> list[Completion]:
        """Return the copies in flight that touch these blocks, and forget those that have ended."""
        uses = self._in_flight[group, tier]
        uses[:] = [use for use in uses if not use.completion.query()]
        if not uses:  # The usual case, in which `blocks` need not be read at all.
            return []
        wanted = set(blocks)
        return [use.completion for use in uses if not use.blocks.isdisjoint(wanted)]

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

    blocks: frozenset[int]
    completion: Completion


class Transfers:
    """Blocks are reallocated without waiting. It is their next use that waits."""

    def __init__(self, pools: dict[tuple[int, Tier], Pool | DiskPool], queue: CopyQueue) -> None:
        self.pools = pools
        self._queue = queue
        self._in_flight: dict[tuple[int, Tier], list[_Use]] = {place: [] for place in pools}

    def copy(
        self, group: int, source: Tier, sources: Sequence[int], target: Tier, targets: Sequence[int]
    ) -> None:
        """Start a copy behind those that touch its blocks. One to or from disk ends at once."""
        reader, writer = self.pools[group, source], self.pools[group, target]
        after = self._touching(group, source, sources) + self._touching(group, target, targets)
        if isinstance(reader, Pool) and isinstance(writer, Pool):
            copy = partial(writer.copy_from, reader, tuple(sources), tuple(targets))
            completion = self._queue.start(f"{source} to {target}", copy, after)
            if not completion.query():
                self._in_flight[group, source].append(_Use(frozenset(sources), completion))
                self._in_flight[group, target].append(_Use(frozenset(targets), completion))
            return
        # The disk is synchronous: whether a read is a hit depends on its checksum.
        for completion in after:
            completion.synchronize()
        if "device" in (source, target):
            self._queue.finish_compute()
        for read, write in zip(sources, targets, strict=True):
            writer.write_block(write, reader.read_block(read))

    def before_step(self, group: int, tables: Iterable[Iterable[int]]) -> None:
        """Make compute wait for the copies that read or write these device blocks."""
        self._queue.compute_after(self._touching(group, "device", chain.from_iterable(tables)))

    def close(self) -> None:
        """Wait for the copies in flight, then give up every pool and file."""
        for uses in self._in_flight.values():
            while uses:
                uses.pop().completion.synchronize()
        for pool in self.pools.values():
            if isinstance(pool, DiskPool):
                pool.file.close()
        self.pools.clear()

    def _touching(self, group: int, tier: Tier, blocks: Iterable[int]) -> list[Completion]:
        """Return the copies in flight that touch these blocks, and forget those that have ended."""
        uses = self._in_flight[group, tier]
        uses[:] = [use for use in uses if not use.completion.query()]
        if not uses:  # The usual case, in which `blocks` need not be read at all.
            return []
        wanted = set(blocks)
        return [use.completion for use in uses if not use.blocks.isdisjoint(wanted)]

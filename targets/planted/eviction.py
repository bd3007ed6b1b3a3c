"""Flaws that show only once the pool has been full."""

from kvproof.targets.plain.cache import PlainCache, Request
from kvproof.targets.plain.pool import Block
from kvproof.targets.plain.tree import Node
from kvproof.targets.planted.catalogue import breaks


@breaks("reuses")
class ReuseDiesWhenFull(PlainCache):
    """The first eviction turns lookups off."""

    has_evicted = False

    def evict(self, victim: Block) -> None:
        self.has_evicted = True
        super().evict(victim)

    def look_up(self, request: Request) -> list[Node]:
        return [] if self.has_evicted else super().look_up(request)


@breaks("reuses")
class EvictsEverything(PlainCache):
    """To get one block, it evicts all that are cached."""

    def allocate(self) -> Block:
        if not self.pool.free:
            while self.pool.cached:
                self.evict(next(iter(self.pool.cached)))
        return super().allocate()


@breaks("reuses")
class EvictsNewest(PlainCache):
    """Of the blocks with nothing below them, the last to be released goes first."""

    def allocate(self) -> Block:
        if not self.pool.free:
            leaves = [block for block in self.pool.cached if block.node and not block.node.children]
            self.evict((leaves or list(self.pool.cached))[-1])
        return super().allocate()

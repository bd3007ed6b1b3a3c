"""Flaws in how blocks are taken, shared and given back."""

from collections import Counter
from collections.abc import Sequence

from kvproof.reference.vocabulary import Config, Counters, Entry, Removed
from kvproof.targets.plain.cache import PlainCache, Request, Table
from kvproof.targets.plain.pool import Block, Pool
from kvproof.targets.planted.catalogue import breaks


@breaks("bounded")
class StaleLink(PlainCache):
    """A freed block keeps its predecessor."""

    class LinkingPool(Pool):
        def let_go(self, block: Block) -> None:
            previous = block.previous
            super().let_go(block)
            block.previous = previous

    pool_type = LinkingPool


@breaks("no-leak", "right-kv")
class AttachDesync(PlainCache):
    """Attaching to an occupied node fails silently, and the block believes that it is attached."""

    def trade(self, duplicate: Block, original: Block) -> Block:
        duplicate.node = original.node
        return duplicate


@breaks("right-kv")
class PublishUnwritten(PlainCache):
    """A request dropped before its step leaves its blocks reusable."""

    def release(self, request: str) -> None:
        self.publish(self.requests[request], self.requests[request].reserved)
        super().release(request)


@breaks("right-kv")
class StaleIndex(PlainCache):
    """An evicted block stays in the index."""

    class RevivingPool(Pool):
        def acquire(self, block: Block) -> Block:
            if block in self.free:
                self.free.remove(block)
            return super().acquire(block)

    pool_type = RevivingPool

    def evict(self, victim: Block) -> None:
        assert victim.node is not None
        self.announce(Removed(Entry(victim.node.number, victim.group)))
        self.pool.make_free(victim)


@breaks("sole-writer")
class DuplicateFreedInUse(PlainCache):
    """A duplicate is freed while its request still points at it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.pointers: dict[str, list[int]] = {}

    def commit(self, request: str) -> None:
        self.pointers[request] = list(self.slots(request, 0)[: self.requests[request].reserved])
        super().commit(request)

    def slots(self, request: str, group: int) -> Sequence[int]:
        old = self.pointers.get(request, []) if group == 0 else []
        current = super().slots(request, group)
        return [*old, *current[len(old) :]]

    def release(self, request: str) -> None:
        self.pointers.pop(request, None)
        super().release(request)


@breaks("no-leak")
class ShortKey(PlainCache):
    """A key shorter than a block rounds to nothing, and a counter drifts."""

    drift = 0

    def publish(self, request: Request, length: int) -> None:
        if length < self.size:
            self.drift += 1  # Counted as evictable, and never inserted.
        super().publish(request, length)

    def counters(self) -> dict[str, Counters]:
        device = self.pool.counters()
        return {"device": device._replace(cached=device.cached + self.drift)}


@breaks("no-leak")
class RefusalLeaks(PlainCache):
    """A refused admission keeps what it took."""

    def refuse(self, found: list[Table]) -> None:
        for block in found[0].values():
            self.pool.acquire(block)


@breaks("admits")
class CachedCountsAsUsed(PlainCache):
    """Evictable blocks count as taken."""

    def has_room(self, blocks: int) -> bool:
        return blocks <= len(self.pool.free)


@breaks("sole-writer", "right-kv")
class PartialBlockShared(PlainCache):
    """A request writes on into a block that it shares in part."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.aliases: dict[int, Block] = {}  # Until the commit, the source stands in for its copy.

    def copy_on_write(self, source: Block, target: Block) -> None:
        self.aliases[target.number] = source

    def allocate(self) -> Block:
        block = super().allocate()
        self.aliases.pop(block.number, None)
        return block

    def slots(self, request: str, group: int) -> Sequence[int]:
        slots = []
        for slot in super().slots(request, group):
            number, offset = divmod(slot, self.size)
            if number in self.aliases:
                number = self.aliases[number].number
            slots.append(number * self.size + offset)
        return slots

    def commit(self, request: str) -> None:
        for table in self.requests[request].tables:
            for block in table.values():
                if block.number in self.aliases:
                    super().copy_on_write(self.aliases.pop(block.number), block)
        super().commit(request)


@breaks("terminates")
class AllocateSpins(PlainCache):
    """Allocation retries although nothing can be evicted."""

    def refuse(self, found: list[Table]) -> None:
        while not self.pool.available():
            for victim in list(self.pool.cached):
                self.evict(victim)


@breaks("right-kv", "reuses", "events")
class ThirdRollbackLost(PlainCache):
    """A request has room to note two rollbacks, and keeps the tokens of any later one."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.rollbacks: Counter[str] = Counter()

    def truncate(self, request: str, length: int) -> None:
        live = self.requests[request]
        symbols = live.symbols
        super().truncate(request, length)
        self.rollbacks[request] += length < len(symbols)
        if self.rollbacks[request] > 2:
            live.symbols = symbols

    def release(self, request: str) -> None:
        del self.rollbacks[request]
        super().release(request)

"""Flaws in the host tier."""

from collections.abc import Collection, Hashable

from kvproof.reference.vocabulary import Copy, Counters, Scope, Symbols
from kvproof.targets.plain.cache import PlainCache
from kvproof.targets.plain.pool import Block, HostTier
from kvproof.targets.planted.catalogue import breaks


@breaks("right-kv")
class TierKeyDropsScope(PlainCache):
    """The lower tier's key omits the adapter."""

    def host_key(self, scope: Hashable, prefix: Symbols) -> Hashable:
        assert isinstance(scope, Scope)
        return scope.salt, scope.extra_key, prefix


@breaks("right-kv", "matches-spec")
class ClearSparesTier(PlainCache):
    """clear leaves the lower tier reusable."""

    class Host(HostTier):
        def clear(self) -> None:
            pass

    host_type = Host

    def counters(self) -> dict[str, Counters]:
        """As with an external store, nothing shows what the host tier holds."""
        return {"device": self.pool.counters()}


@breaks("no-leak")
class ClearLeaksTier(PlainCache):
    """clear forgets to free host slots."""

    class Host(HostTier):
        def clear(self) -> None:
            self.stored.clear()

    host_type = Host


@breaks("no-leak")
class TierCounter(PlainCache):
    """An offload updates the wrong tier's free list."""

    def offload(self, victim: Block) -> None:
        super().offload(victim)
        if self.host.capacity:
            self.host.free.insert(0, victim.number)


@breaks("reuses")
class TierShrinks(PlainCache):
    """A block that leaves the lower tier is never used again."""

    class Host(HostTier):
        def store(self, key: Hashable, spared: Collection[Hashable]) -> int | None:
            if not self.free and self.stored and not spared:
                del self.stored[next(iter(self.stored))]
                return None
            return super().store(key, spared)

    host_type = Host

    def counters(self) -> dict[str, Counters]:
        """As with an external store, nothing shows what the host tier holds."""
        return {"device": self.pool.counters()}


@breaks("right-kv")
class CopiesCoalesced(PlainCache):
    """Of a step's copies to one block only the last is made, though another reads the first."""

    def take_copies(self) -> list[Copy]:
        copies = super().take_copies()
        last_to = {(copy.target_tier, copy.target): copy for copy in copies}
        return [copy for copy in copies if last_to[copy.target_tier, copy.target] is copy]

"""The spec of which blocks a full pool must still hold. The cache picks its victims.

Under any policy, a block survives while the request that published or hit it is live, and after
that until the next block is taken. Under `evicts_lru` it survives until enough other blocks have
been used to push it out. So the spec keeps a clock, which counts the blocks used, and gives each
block the last time at which it is sure to be there.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from kvproof.reference.limits import Limits
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, GroupKind

_NEVER = -1


@dataclass(slots=True)
class _Request:
    blocks: int = 0  # The most that it holds.
    pinned: list[int] = field(default_factory=list)  # The leading blocks that it surely reads.
    arriving: Sequence[int] = ()  # The rest of its hit, which may be copies of its own for now.
    looked_up_at: int = 0
    looked_up: int = 0  # How many of its blocks the lookup asked for.
    is_adrift: bool = True  # Something before its next block may have been evicted.


class Survivors:
    """Follows one cache from a clear on. A block is known by the key of the prefix that it ends."""

    def __init__(self, config: Config, rules: Rules, limits: Limits) -> None:
        self._rules = rules
        self._surplus = limits.eviction_surplus
        self._groups = config.groups
        self._lower_blocks = config.host_blocks + config.disk_blocks if rules.offloads else 0
        self._room = self._in_tightest_pool(config.capacities) - rules.headroom_blocks
        self._is_lru = rules.evicts_lru
        self.clock = 0
        self._held = 0  # By all the live requests, if they share nothing.
        self._live: dict[str, _Request] = {}
        self._readers: Counter[int] = Counter()
        self._until: dict[GroupKind, dict[int, int]] = {"full": {}, "window": {}, "state": {}}
        self._commits = 0
        self._published_at: dict[int, int] = {}
        # Of two equal blocks, a cache may index either one, and forget the key with either one.
        self._doubled: set[int] = set()

    def has(self, kind: GroupKind, key: int) -> bool:
        """Say whether groups of this kind must have the block now, on some tier."""
        if self._rules.extra_blocks is None and not self._is_lru:
            return False  # Its slots index no pool, so it may have a store with a life of its own.
        if kind == "full" and self._is_pinned(key):
            return True
        return self.clock <= self._until[kind].get(key, _NEVER)

    def take(self, request: str | None, blocks: Sequence[int], *, priority: int = 0) -> None:
        """Use this many blocks of each group, for a request or else for a failed attempt."""
        count = sum(blocks) if self._rules.shared_pool else max(blocks)
        self.clock += count
        if priority and self._is_lru:  # Priorities come before recency.
            self._is_lru = False
            self.lose_idle_blocks()
        if request is not None:
            self._live.setdefault(request, _Request()).blocks += count
            self._held += count

    def reuse(self, request: str, hit: Sequence[int], looked_up: int, *, may_load: bool) -> None:
        """Pin the blocks of a request's hit, up to the first that it may have had to load."""
        live = self._live[request]
        live.looked_up, live.looked_up_at, live.is_adrift = looked_up, self._commits, False
        in_place = list(takewhile(self._is_on_device, hit)) if may_load else hit
        for key in in_place:
            if key not in self._published_at or key in self._doubled:
                live.is_adrift = True
            self._pin(live, key)
        live.arriving = hit[len(in_place) :]
        for key in live.arriving:  # A load may take it out of its tier.
            self._until["full"].pop(key, None)
        if self._lower_blocks:  # A block that comes up may stay below as well.
            self.clock += len(hit) * (len(self._groups) if self._rules.shared_pool else 1)

    def settle(self, request: str) -> None:
        """Offer the cache what a request may have loaded. It need not share that any sooner."""
        live = self._live[request]
        self._commits += 1
        for index, key in enumerate(live.arriving, len(live.pinned)):
            if key in self._published_at:
                self._offer(key, live, index)
            else:
                live.is_adrift = True
        live.arriving = ()

    def publish(self, request: str, keys: Sequence[int], first_index: int) -> None:
        """Offer the cache a run of a request's blocks, and the state after the last."""
        live = self._live[request]
        was_adrift = live.is_adrift
        self._commits += 1
        for index, key in enumerate(keys, first_index):
            if index < len(live.pinned):
                continue
            self._offer(key, live, index)
            if not was_adrift:
                self._keep(key, is_last=key == keys[-1])

    def release(self, request: str) -> None:
        """Let go of a request's blocks."""
        live = self._live.pop(request)
        self._held -= live.blocks
        # Within one release, order is known only if there is one group and no surplus is unsaid.
        is_ordered = len(self._groups) == 1 and self._surplus is not None
        for depth, key in enumerate(live.pinned, 1):
            self._readers[key] -= 1
            if key not in self._doubled:
                self._until["full"][key] = self._last_time(depth if is_ordered else live.blocks)

    def unpin(self, request: str) -> None:
        """Note that a live request may have let go of its blocks, or have copies of its own."""
        live = self._live[request]
        self._readers.subtract(live.pinned)
        live.pinned, live.arriving, live.is_adrift = [], (), True

    def lose_idle_blocks(self) -> None:
        """Note that any block with no reader may have gone."""
        self.clock += self._room + self._lower_blocks + 1

    def _is_on_device(self, key: int) -> bool:
        if self._lower_blocks:  # Then `has` speaks of every tier.
            return self._is_pinned(key)
        return self.has("full", key)

    def _is_pinned(self, key: int) -> bool:
        return self._readers[key] > 0 and key not in self._doubled

    def _offer(self, key: int, live: _Request, index: int) -> None:
        if live.is_adrift or self._may_have(key, live, index):
            self._double(key, live)
        self._published_at[key] = self._commits
        self._pin(live, key)

    def _may_have(self, key: int, live: _Request, index: int) -> bool:
        """Say whether the cache may already have a block that a request has just computed."""
        if key not in self._published_at or (self._is_lru and self._rules.exact):
            return False  # An exact cache trades such a block for its own.
        # The deepest go first, so with full attention alone a miss shows that the rest is gone.
        has_missed = index < live.looked_up and self._published_at[key] <= live.looked_up_at
        is_plain = [group.kind for group in self._groups] == ["full"]
        return key in self._doubled or not (self._is_lru and is_plain and has_missed)

    def _double(self, key: int, live: _Request) -> None:
        live.is_adrift = True
        self._doubled.add(key)
        for until in self._until.values():
            until.pop(key, None)

    def _pin(self, live: _Request, key: int) -> None:
        if not live.is_adrift:
            live.pinned.append(key)
            self._readers[key] += 1

    def _keep(self, key: int, *, is_last: bool) -> None:
        """Set the time of a new block, as if its windows and its state were released at once."""
        until = self._until_next_block() if key in self._doubled else self._last_time(0)
        self._until["full"][key] = until
        # Short of room, a cache may give up a snapshot, or a window that it has not yet published.
        if self._is_lru or self._rules.publishes_at == "commit":
            self._until["window"][key] = until
        if self._is_lru and is_last:
            self._until["state"][key] = until

    def _last_time(self, also_newer: int) -> int:
        """Return how long a block lasts that has the live requests' and some more ahead of it."""
        if not self._is_lru:
            return self._until_next_block()
        older = self._room + self._lower_blocks - self._held - also_newer - (self._surplus or 0)
        return max(self.clock + older, self._until_next_block())

    def _until_next_block(self) -> int:
        # A cache that holds blocks back may evict for that at any time.
        return _NEVER if self._rules.headroom_blocks else self.clock

    def _in_tightest_pool(self, capacities: Sequence[int]) -> int:
        return sum(capacities) if self._rules.shared_pool else min(capacities)

"""The spec of what a cache of any layout may hold, and what it must.

A prefix is known by a key, which equal prefixes share and no others do. A request is a list of
them, with one for each position.
"""

from collections.abc import Iterable, Sequence

from kvproof.reference.lifecycle import blocks_needed, positions_read
from kvproof.reference.limits import Limits
from kvproof.reference.room import Room
from kvproof.reference.survivors import Survivors
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config


class MayReside:
    """Anything that was computed since the last clear, or that a request live then had."""

    def __init__(self, kept_by_clear: Iterable[int] = ()) -> None:
        self._keys = set(kept_by_clear)

    def compute(self, keys: Iterable[int]) -> None:
        """Note that a step or a load has filled these positions."""
        self._keys.update(keys)

    def allows(self, keys: Sequence[int], hit: int) -> bool:
        """Say whether a request can have found its first `hit` tokens."""
        return hit == 0 or keys[hit - 1] in self._keys


class MustReside:
    """All that was published, until a pool may have been full. From then on, only `Survivors`.

    A freed block gives no room back, since a cache may queue it behind the cached ones.
    It covers the time from one clear to the next.
    """

    def __init__(self, config: Config, rules: Rules, limits: Limits) -> None:
        kinds = {group.kind for group in config.groups}
        drops_windows = "window" in kinds and not rules.keeps_windows
        drops_states = "state" in kinds and not rules.keeps_states
        self._owes_nothing = rules.evicts_early or drops_windows or drops_states
        self._has_states = "state" in kinds
        self._groups = config.groups
        self._size = config.block_size
        self._hit_margin = rules.hit_margin
        self._room = Room(config, rules, limits)
        self._taken = [0] * len(config.groups)
        self._snapshots: set[int] = set()  # Published prefixes whose state was kept.
        self.boundaries: set[int] = set()  # Published prefixes that end with a block.
        self.survivors = Survivors(config, rules, limits)

    @property
    def may_have_evicted(self) -> bool:
        """Whether more blocks may have been taken than some pool has."""
        return not self._room.fits(self._taken)

    def least_hit(self, keys: Sequence[int]) -> int:
        """Return how many tokens a new request must reuse: up to its deepest sure boundary."""
        if self._owes_nothing:
            return 0
        ends = self._block_ends(keys, 0, len(keys) - self._hit_margin)
        if self.may_have_evicted:
            return self._deepest_surviving(ends) * self._size
        kept = self._snapshots if self._has_states else self.boundaries
        for blocks in range(len(ends), 0, -1):
            if ends[blocks - 1] in kept:
                return blocks * self._size
        return 0

    def admit(self, request: str, keys: Sequence[int], hit: int, *, priority: int = 0) -> None:
        """Start a request. It may take slots for all its keys at once, whatever its budget."""
        first_new = hit - hit % self._size
        whole = self._room.taken(0, len(keys))
        reused = blocks_needed(first_new, self._size)
        for index, group in enumerate(self._groups):
            self._taken[index] += whole[index] - (0 if group.kind == "state" else reused)
        self.survivors.take(request, whole, priority=priority)
        self.reuse(request, keys, hit)

    def reuse(self, request: str, keys: Sequence[int], hit: int) -> None:
        """Note what a request found, when it was looked up with these keys."""
        if hit % self._size:  # The block that it copies from is used too.
            self.survivors.take(None, [1] * len(self._groups))
        looked_up = (len(keys) - self._hit_margin) // self._size
        self.survivors.reuse(request, self._block_ends(keys, 0, hit), looked_up)

    def grow(self, request: str, start: int, end: int, drafts: int = 0) -> None:
        """Give a request slots for these positions."""
        blocks = self._room.taken(start, end, drafts)
        for index, count in enumerate(blocks):
            self._taken[index] += count
        self.survivors.take(request, blocks)

    def refuse(self, length: int) -> None:
        """Turn a request away. The attempt may have used or evicted blocks of a full pool."""
        self.survivors.take(None, self._room.taken(0, length))

    def publish(self, request: str, keys: Sequence[int], start: int, end: int) -> None:
        """Make the blocks that end among these positions reusable, with the last one's state."""
        if ends := self._block_ends(keys, start, end):
            self.boundaries.update(ends)
            self._snapshots.add(ends[-1])
            self.survivors.publish(request, ends, start // self._size)

    def _block_ends(self, keys: Sequence[int], start: int, end: int) -> Sequence[int]:
        """Return the key of each block whose last position is from `start` up to `end`."""
        first_block = start // self._size
        return keys[(first_block + 1) * self._size - 1 : max(end, 0) : self._size]

    def _deepest_surviving(self, ends: Sequence[int]) -> int:
        """Return the most of these blocks after which every group has what the next step reads."""
        survivors, deepest = self.survivors, 0
        for blocks, key in enumerate(ends, 1):
            if not survivors.has("full", key):  # Any group may hang on a tree of all the blocks.
                break
            has_state = not self._has_states or survivors.has("state", key)
            if has_state and all(survivors.has("window", ends[at]) for at in self._windows(blocks)):
                deepest = blocks
        return deepest

    def _windows(self, blocks: int) -> Iterable[int]:
        """Yield the index of each block that some window reads after a hit of `blocks`."""
        hit = blocks * self._size
        for group in self._groups:
            if group.kind == "window":
                for read in positions_read(group, hit, hit):
                    yield from range(read.start // self._size, blocks_needed(read.stop, self._size))

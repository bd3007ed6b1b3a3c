"""The spec of what a cache of any layout may hold, and what it must.

A prefix is known by a key, which equal prefixes share and no others do. A request is a list of
them, with one for each position.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kvproof.reference.lifecycle import blocks_needed, positions_read
from kvproof.reference.limits import Limits
from kvproof.reference.renewals import Renewals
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


class _Checkpoint(NamedTuple):
    has_state: bool  # A model has a state only where a step ends.
    made_at: int  # In a full pool, it is sure only until the next block is taken.


class MustReside:
    """All that was published, until a pool may have been full. From then on, only `Survivors`.

    A freed block gives no room back, since a cache may queue it behind the cached ones.
    It covers the time from one clear to the next.
    """

    def __init__(self, config: Config, rules: Rules, limits: Limits) -> None:
        kinds = {group.kind for group in config.groups}
        self._rules = rules
        self._has_windows = "window" in kinds
        self._has_states = "state" in kinds
        self._has_lower_tier = bool(config.host_blocks or config.disk_blocks)
        self._groups = config.groups
        self._size = config.block_size
        self._hit_margin = rules.hit_margin
        self._room = Room(config, rules, limits)
        self._taken = [0] * len(config.groups)
        self._prompt_lengths: dict[str, int] = {}
        self._snapshots: set[int] = set()  # Published prefixes whose state was kept.
        self._prompt_checkpoints: dict[int, _Checkpoint] = {}
        self._request_checkpoints: dict[int, _Checkpoint] = {}
        self.boundaries: set[int] = set()  # Published prefixes that end with a block.
        self.survivors = Survivors(config, rules, limits)
        self._renewals = Renewals(self.survivors, config.block_size, applies=rules.renews_nodes)

    @property
    def may_have_evicted(self) -> bool:
        """Whether more blocks may have been taken than some pool has."""
        return not self._room.fits(self._taken)

    def least_hit(self, keys: Sequence[int]) -> int:
        """Return how many tokens a new request must reuse: up to its deepest sure boundary."""
        if self._rules.evicts_early:
            return 0
        ends = self._block_ends(keys, 0, len(keys) - self._hit_margin)
        if self.may_have_evicted:
            return self._deepest_surviving(ends) * self._size
        for blocks in range(len(ends), 0, -1):
            if self._was_kept(ends[blocks - 1]):
                return blocks * self._size
        return 0

    def admit(self, request: str, keys: Sequence[int], hit: int, *, priority: int = 0) -> None:
        """Start a request. It may take slots for all its keys at once, whatever its budget."""
        self._prompt_lengths[request] = len(keys)
        first_new = hit - hit % self._size
        whole = self._room.taken(0, len(keys))
        reused = blocks_needed(first_new, self._size)
        for index, group in enumerate(self._groups):
            self._taken[index] += whole[index] - (0 if group.kind == "state" else reused)
        self.survivors.take(request, whole, priority=priority)
        self._renewals.follow(request, keys)
        self.reuse(request, keys, hit)

    def submit(self, request: str, keys: Sequence[int], length_max: int) -> None:
        """Queue a request with a scheduler, which may take all its slots at any time from now."""
        self._prompt_lengths[request] = len(keys)
        self.grow(request, 0, length_max)
        self._renewals.follow(request, keys)

    def reuse(
        self, request: str, keys: Sequence[int], hit: int, *, is_offered: bool = False
    ) -> None:
        """Note what a request found with these keys. KV from outside may have been on offer."""
        if hit % self._size:  # The block that it copies from is used too.
            self.survivors.take(None, [1] * len(self._groups))
        self._pass_through(self._block_ends(keys, 0, len(keys)))
        looked_up = (len(keys) - self._hit_margin) // self._size
        may_load = self.may_have_evicted and (self._has_lower_tier or is_offered)
        self.survivors.reuse(request, self._block_ends(keys, 0, hit), looked_up, may_load=may_load)

    def grow(self, request: str, start: int, end: int, drafts: int = 0) -> None:
        """Give a request slots for these positions."""
        blocks = self._room.taken(start, end, drafts)
        for index, count in enumerate(blocks):
            self._taken[index] += count
        self.survivors.take(request, blocks)

    def refuse(self, length: int) -> None:
        """Turn a request away. The attempt may have used or evicted blocks of a full pool."""
        self.survivors.take(None, self._room.taken(0, length))

    def look_up_in_vain(self) -> None:
        """Note a lookup of keys that are not known, by a request that is then turned away."""
        self._renewals.look_up_in_vain()

    def publish(self, request: str, keys: Sequence[int], start: int, end: int) -> None:
        """Make the blocks that end among these positions reusable."""
        self.survivors.settle(request)
        ends = self._block_ends(keys, start, end)
        if not ends:
            return
        self.boundaries.update(ends)
        self._pass_through(ends)
        self.survivors.publish(request, ends, start // self._size)
        if self._rules.keeps_states:
            self._snapshots.add(ends[-1])
        if "prompt" in self._rules.keeps_checkpoints:
            longest_hit = self._prompt_lengths.get(request, 0) - self._hit_margin
            boundary = longest_hit - longest_hit % self._size
            if start < boundary <= end:
                checkpoint = _Checkpoint(boundary == end, self.survivors.clock)
                self._prompt_checkpoints[keys[boundary - 1]] = checkpoint

    def release(self, request: str, keys: Sequence[int], computed: int) -> None:
        """End a request that has committed this many positions."""
        prompt_length = self._prompt_lengths.pop(request, None)
        has_finished = prompt_length is not None and computed >= max(prompt_length, self._size)
        if has_finished and "request" in self._rules.keeps_checkpoints:
            boundary = computed - computed % self._size
            checkpoint = _Checkpoint(boundary == computed, self.survivors.clock)
            self._request_checkpoints[keys[boundary - 1]] = checkpoint
        self._renewals.release(request, keys)
        self.survivors.release(request)

    def _pass_through(self, ends: Sequence[int]) -> None:
        """A conversation's next turn may take the place of the checkpoint of its last."""
        if self._request_checkpoints:
            for key in ends:
                self._request_checkpoints.pop(key, None)

    def _was_kept(self, key: int) -> bool:
        """Say whether every group published what a request needs to go on after this block."""
        checkpoints = self._checkpoints_at(key)
        keeps_window = self._rules.keeps_windows or bool(checkpoints)
        keeps_state = key in self._snapshots or any(each.has_state for each in checkpoints)
        lacks_window = self._has_windows and not keeps_window
        lacks_state = self._has_states and not keeps_state
        return key in self.boundaries and not lacks_window and not lacks_state

    def _checkpoints_at(self, key: int) -> list[_Checkpoint]:
        tables = self._prompt_checkpoints, self._request_checkpoints
        made = [table[key] for table in tables if key in table]
        if made and self.may_have_evicted:
            return [each for each in made if each.made_at == self.survivors.clock]
        return made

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
            if not self._was_kept(key):
                continue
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

"""How many blocks requests may take, and whether that many fit."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from kvproof.reference.lifecycle import blocks_needed, positions_read
from kvproof.reference.limits import Limits
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group, GroupKind

_BLOCKS_ANY_ENGINE_MAY_RESERVE = 4


class Span(NamedTuple):
    """A request's next position to compute, and the end of its slots."""

    start: int
    end: int


class Room:
    """Every count errs towards the cache, so that a broken promise is never a matter of policy."""

    def __init__(self, config: Config, rules: Rules, limits: Limits) -> None:
        self._config = config
        self._rules = rules
        self._context_length = limits.context_length
        self._preallocated = limits.preallocates or 0
        self.capacities = config.capacities

    def needs(self, spans: Sequence[Span]) -> list[int]:
        """Return, by group, the most blocks that these requests hold if they share none."""
        return [sum(self._blocks(group, span) for span in spans) for group in self._config.groups]

    def fits(self, needs: Sequence[int]) -> bool:
        """Say whether the device has this many blocks of each group, beyond its headroom."""
        headroom = self._rules.headroom_blocks
        if self._rules.shared_pool:
            return sum(needs) + headroom <= sum(self.capacities)
        pairs = zip(needs, self.capacities, strict=True)
        return all(need + headroom <= capacity for need, capacity in pairs)

    def fits_with_ease(self, length: int) -> bool:
        """Say whether one request of this length fits twice over, and leaves a reserve."""
        needs = self.needs([Span(0, length)])
        return self.fits([2 * need + _BLOCKS_ANY_ENGINE_MAY_RESERVE for need in needs])

    def own_pool_too_small_for(self, length: int) -> GroupKind | None:
        """Name the group with the smallest pool to itself, if that need not hold such a request."""
        if self._rules.shared_pool:
            return None
        groups, capacities = self._config.groups, self.capacities
        needs = self.needs([Span(0, length)])
        smallest_first = sorted(range(len(groups)), key=lambda index: capacities[index])
        for index in smallest_first:
            is_too_small = needs[index] + self._rules.headroom_blocks > capacities[index]
            if is_too_small and groups[index].kind != "state":
                return groups[index].kind
        return None

    def is_within_context(self, length: int) -> bool:
        """Say whether no declared context length stands in the way of a request this long."""
        return self._context_length is None or length <= self._context_length

    def cannot_hold(self, length: int, requests: int = 1) -> bool:
        """Say whether so many requests of this length overflow the device, however they are cut."""
        size, length = self._config.block_size, length + self._preallocated
        needs = []
        for group in self._config.groups:
            kept = min(length, group.sinks + group.window) if group.kind == "window" else length
            needs.append(requests * (1 if group.kind == "state" else blocks_needed(kept, size)))
        return not self.fits(needs)

    def longest_prompt(self) -> int:
        """Return the most tokens that an idle cache must be able to hold for one request."""
        size = self._config.block_size
        lengths = range(size, max(self.capacities) * size + 1, size)
        blocks = bisect_left(lengths, x=True, key=lambda end: self.may_refuse([Span(0, end)]))
        if self._context_length is None:
            return blocks * size
        return min(blocks * size, self._context_length)

    def may_refuse(self, spans: Sequence[Span]) -> bool:
        """Say whether these requests may be too much to hold at once."""
        return not self.fits(self.needs(spans))

    def taken(self, start: int, end: int, drafts: int = 0) -> list[int]:
        """Return, by group, the most blocks that giving slots to these positions takes."""
        size = self._config.block_size
        had = blocks_needed(start + self._preallocated, size) if start else 0
        blocks = blocks_needed(end + self._preallocated, size) - had
        states = self._rules.states_per_request + drafts
        return [states if group.kind == "state" else blocks for group in self._config.groups]

    def _blocks(self, group: Group, span: Span) -> int:
        if group.kind == "state":
            return self._rules.states_per_request
        size = self._config.block_size
        total = 0
        first_uncounted = 0  # The sinks and the window may meet in one block.
        for positions in positions_read(group, span.start, span.end + self._preallocated):
            first_block = max(positions.start // size, first_uncounted)
            first_uncounted = blocks_needed(positions.stop, size)
            total += first_uncounted - first_block
        if group.kind == "window" and self._rules.ring_windows:
            return max(total, self._ring_blocks(group, span.end + self._preallocated))
        return total

    def _ring_blocks(self, group: Group, length: int) -> int:
        """A ring keeps all its blocks, even where what is read would fit in fewer."""
        size = self._config.block_size
        whole_ring = blocks_needed(group.sinks, size) + blocks_needed(group.window, size)
        return min(whole_ring, blocks_needed(length, size))

"""How many blocks requests may take, and whether that many fit."""

from collections.abc import Sequence
from typing import NamedTuple

from kvproof.reference.lifecycle import blocks_needed, positions_read
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group


class Span(NamedTuple):
    """A request's next position to compute, and the end of its slots."""

    start: int
    end: int


class Room:
    """Every count errs towards the cache, so that a broken promise is never a matter of policy."""

    def __init__(self, config: Config, rules: Rules) -> None:
        self._config = config
        self._rules = rules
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

    def longest_prompt(self) -> int:
        """Return the most tokens that an idle cache must be able to hold for one request."""
        for blocks in range(max(self.capacities), 0, -1):
            length = blocks * self._config.block_size
            if self.fits(self.needs([Span(0, length)])):
                return length
        return 0

    def _blocks(self, group: Group, span: Span) -> int:
        if group.kind == "state":
            return self._rules.states_per_request
        size = self._config.block_size
        total = 0
        first_uncounted = 0  # The sinks and the window may meet in one block.
        for positions in positions_read(group, span.start, span.end):
            first_block = max(positions.start // size, first_uncounted)
            first_uncounted = blocks_needed(positions.stop, size)
            total += first_uncounted - first_block
        return total

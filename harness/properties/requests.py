"""A request as facts describe it: where it stands in a step, and what it is going to say."""

from collections.abc import Sequence

from msgspec import Struct

from kvproof.reference.vocabulary import STOP_TOKEN, Symbols

STEPS_TO_LET_GO = 3
"""How many further steps a scheduler may need to be done with a request that has ended."""


class Reader(Struct, frozen=True):
    """A request as the model sees it. The step computes the positions from `start` up to `end`."""

    name: str
    prefixes: list[int]  # The fingerprint of each position, in group 0.
    start: int
    end: int
    drafts: int = 0  # How many of the last positions are drafts.
    slots: Sequence[list[int]] = ()  # By group, with an entry for each position below `end`.

    def writes(self, group: int) -> dict[int, int]:
        """Return the fingerprint that the step puts into each slot of a group."""
        slots, prefixes = self.slots[group], self.prefixes
        writes = {}
        for position in range(self.start, self.end):
            if slots[position] >= 0:
                writes[slots[position]] = prefixes[position] + group
        return writes

    def states_kept(self) -> range:
        """Return the positions whose states it may go on from, as any draft may be rejected."""
        last_certain = self.end - self.drafts - 1
        return range(max(last_certain, 0), self.end)


class Script(Struct, frozen=True):
    """The model is deterministic, so a request's tokens are fixed however often it restarts."""

    prompt_length: int
    symbols: Symbols  # The prompt, then all that it will generate.

    def token(self, position: int) -> int:
        """Return the token at a position. A request that runs past its end generates ones."""
        symbol = self.symbols[position] if position < len(self.symbols) else 1
        return symbol if isinstance(symbol, int) else symbol.token

    def wrong_draft(self, position: int) -> int:
        """Return a token that it will not generate here, to stand for a rejected draft."""
        return 2 if self.token(position) == 1 else 1

    def is_done(self, last_sampled: int) -> bool:
        """Say whether it may end, once it has sampled the token at this position."""
        return last_sampled >= len(self.symbols) - 1 or self.stops_by(last_sampled)

    def stops_by(self, position: int) -> bool:
        """Say whether it has generated the stop token, at this position or before."""
        return STOP_TOKEN in self.symbols[self.prompt_length : position + 1]

"""Measure an instance once it is warm, and again at the end of a long case."""

from collections.abc import Sequence

from kvproof.harness.cases.configs import slots_in
from kvproof.harness.execution.door import Door
from kvproof.harness.execution.footprint import Footprint
from kvproof.harness.properties import facts
from kvproof.reference.vocabulary import Config

# By then a pool that is allocated lazily, and a log of a fixed length, have filled.
_REQUESTS_TO_WARM_UP = 1000
_TURNOVERS_TO_WARM_UP = 2


class GrowthMeter:
    """Counts the requests of one case."""

    def __init__(self, config: Config, door: Door) -> None:
        self._door = door
        self._tokens_to_warm_up = _TURNOVERS_TO_WARM_UP * slots_in(config)
        self._requests = self._tokens = 0
        self._when_warm: Footprint | None = None

    def count_tokens(self, new_tokens: int) -> None:
        """Note that a request has started, with this many tokens that were no hit."""
        self._tokens += new_tokens

    def count_request(self) -> None:
        """Note that the instance has taken a request, which may never start."""
        self._requests += 1
        is_warm = self._requests >= _REQUESTS_TO_WARM_UP and self._tokens >= self._tokens_to_warm_up
        if is_warm and self._when_warm is None:
            self._when_warm, self._requests = self._door.footprint(), 0

    def growth(self, sequences: Sequence[Sequence[int]]) -> facts.GrowthSeen | None:
        """Return what the instance has gained since it was warm, if it ever was."""
        if self._when_warm is None:
            return None
        now, then = self._door.footprint(), self._when_warm
        return facts.GrowthSeen(
            self._requests,
            now.references - then.references,
            now.buffer_bytes - then.buffer_bytes,
            longest_request=max(map(len, sequences)),
        )

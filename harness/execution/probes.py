"""At the end of a case, see whether each tier still gives the hits that a new instance gives."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.reference.vocabulary import Tier

Doing = Callable[[Op], None]
"""Is told of each part of a case's ending, as the op that it amounts to."""

_ROUNDS = 32  # Enough for a policy to adapt, and for random eviction not to miss in them all.
_DEVICE_BLOCKS_MAX = 8
_FILLERS_MAX = 12
_PROBE_TOKENS: dict[Tier, int] = {"device": 78, "host": 79, "disk": 80}
_FILLER_TOKENS = range(110, 256)


def unsaid(op: Op) -> None:
    """Stand for a `Doing` where the ops are not to be listed."""


class Server(NamedTuple):
    """An idle instance."""

    serve: Callable[[PromptData, Doing], int | None]
    """Runs one request alone to its end. It returns the hit, or None for a refusal."""

    blocks_read_from: Callable[[Tier], int]
    """Says how many have come up from a lower tier so far."""


@dataclass(frozen=True)
class _Probe:
    tier: Tier
    prompt: PromptData
    distance: int = 0  # Under LRU order, so many other blocks push it down to its tier.


class Prober:
    """Probes one used instance. It builds new ones only if that falls short, which is rare."""

    def __init__(
        self,
        context: CaseContext,
        priority: int,
        used: Server,
        new: Callable[[], AbstractContextManager[Server]],
    ) -> None:
        self._context = context
        self._priority = priority  # The case's highest, so that no old block outranks a probe's.
        self._used = used
        self._new = new
        self._filler_tokens = cycle(_FILLER_TOKENS)

    def shortfalls(self, doing: Doing) -> Iterator[facts.Probed]:
        """Yield a fact for each tier on which the first try was not a whole hit."""
        for probe in self._probes():
            self._used.serve(probe.prompt, doing)
            when_used = self._hit(probe, self._used, doing)
            when_new = self._most_owed(probe)
            rounds = 0
            while when_used < when_new and rounds < _ROUNDS:
                rounds += 1
                when_new = min(when_new, self._hit_when_new(probe, rounds))
                if when_used < when_new:
                    when_used = max(when_used, self._hit_when_used(probe, rounds))
            if rounds:
                yield facts.Probed(probe.tier, rounds, when_new, when_used)

    def _most_owed(self, probe: _Probe) -> int:
        """Only the device of a cache that evicts as late as it can must give the hit in full."""
        rules = self._context.rules
        if probe.tier == "device" and not rules.evicts_early:
            return len(probe.prompt.tokens) - rules.hit_margin
        return 1

    def _hit_when_new(self, probe: _Probe, round_number: int) -> int:
        """A used device is full, and under some policies only blocks that were hit can fill it."""
        with self._new() as server:
            if probe.distance:
                for filler in self._fillers(min(self._context.config.capacities)):
                    server.serve(filler, unsaid)
                    if round_number % 2 == 0:
                        server.serve(filler, unsaid)
            server.serve(probe.prompt, unsaid)
            return self._hit_from_its_tier(probe, server)

    def _hit_when_used(self, probe: _Probe, round_number: int) -> int:
        """Another policy than LRU may need more blocks to move a prompt down, or fewer."""
        if round_number % 2 or not probe.distance:
            return self._hit(probe, self._used, unsaid)
        distance = max(2 * probe.distance * round_number // _ROUNDS, 1)
        return self._hit_from_its_tier(replace(probe, distance=distance), self._used)

    def _hit_from_its_tier(self, probe: _Probe, server: Server) -> int:
        """Return 0 for a hit on blocks that stayed above, since that says nothing of the tier."""
        if probe.tier == "device":
            return self._hit(probe, server, unsaid)
        before = server.blocks_read_from(probe.tier)
        hit = self._hit(probe, server, unsaid)
        return hit if server.blocks_read_from(probe.tier) > before else 0

    def _hit(self, probe: _Probe, server: Server, doing: Doing) -> int:
        for filler in self._fillers(probe.distance):
            server.serve(filler, doing)
        return server.serve(probe.prompt, doing) or 0

    def _fillers(self, blocks: int) -> Iterator[PromptData]:
        most, size = self._half_pool(), self._context.config.block_size
        for done in range(0, blocks, most):
            tokens = (next(self._filler_tokens),) * (min(most, blocks - done) * size)
            yield PromptData(tokens, priority=self._priority)

    def _probes(self) -> Iterator[_Probe]:
        config = self._context.config
        if config.block_size + self._context.rules.hit_margin > self._context.room.longest_prompt():
            return
        if self._may_lose_its_window_or_state():
            return
        # Twice this, with blocks to spare, does not fill a new pool, so that its hit is owed there.
        blocks = min(max(self._half_pool() - 2, 1), _DEVICE_BLOCKS_MAX)
        yield _Probe("device", self._prompt("device", blocks))

        if self._context.rules.favours_old_blocks:
            return
        # Fillers of just the blocks above a tier make the prompt's one block the last to arrive.
        blocks_above = min(config.capacities)
        lower_tiers: dict[Tier, int] = {"host": config.host_blocks, "disk": config.disk_blocks}
        for tier, capacity in lower_tiers.items():
            if capacity and blocks_above <= _FILLERS_MAX * self._half_pool():
                yield _Probe(tier, self._prompt(tier, 1), blocks_above)
            blocks_above += capacity

    def _may_lose_its_window_or_state(self) -> bool:
        """An overlapped step runs past the prompt, and a full pool may take what it leaves."""
        rules = self._context.rules
        if rules.keeps_checkpoints or not self._context.reached["overlapped_steps"]:
            return False
        is_kept = {"full": True, "window": rules.keeps_windows, "state": rules.keeps_states}
        return not all(is_kept[group.kind] for group in self._context.config.groups)

    def _prompt(self, tier: Tier, blocks: int) -> PromptData:
        length = blocks * self._context.config.block_size + self._context.rules.hit_margin
        return PromptData((_PROBE_TOKENS[tier],) * length, priority=self._priority)

    def _half_pool(self) -> int:
        return max(self._context.room.longest_prompt() // self._context.config.block_size // 2, 1)

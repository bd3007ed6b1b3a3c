"""What any correct cache owes its scheduler: `reuses`, `admits`, and no hit out of nowhere."""

from collections import Counter
from collections.abc import Iterable, Sequence

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties.kv import Reader
from kvproof.reference.lifecycle import blocks_needed, positions_read
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group

Span = tuple[int, int]
"""A request's next position to compute, and the end of its slots."""


class Promises:
    """Every count here errs towards the cache, so a broken promise is never a matter of policy."""

    def __init__(self, config: Config, rules: Rules, reached: Counter[str]) -> None:
        self._config = config
        self._rules = rules
        self._reached = reached
        self._capacities = config.capacities
        kinds = {group.kind for group in config.groups}
        self._has_states = "state" in kinds
        self._keeps_all = (
            not rules.evicts_early
            and (rules.keeps_windows or "window" not in kinds)
            and (rules.keeps_states or not self._has_states)
        )
        self._blocks_in_all = max(self._capacities) + config.host_blocks + config.disk_blocks
        self.cleared(())

    def cleared(self, live: Sequence[Reader]) -> None:
        self.are_void = bool(live)  # Also set by a fault, after which a cache may drop anything.
        self._allocated = [0] * len(self._capacities)
        self._computed = {prefix for reader in live for prefix in reader.prefixes}
        self._committed: set[int] = set()  # Prefixes that end at a block boundary.
        self._snapshots: set[int] = set()

    def allocated(self, start: int, end: int, drafts: int = 0) -> None:
        """Count the most blocks that giving slots to these positions can have taken."""
        size = self._config.block_size
        blocks = blocks_needed(end, size) - blocks_needed(start, size)
        for index, group in enumerate(self._config.groups):
            is_state = group.kind == "state"
            self._allocated[index] += (
                self._rules.states_per_request + drafts if is_state else blocks
            )

    def computed(self, reader: Reader) -> None:
        self._computed.update(reader.prefixes[reader.start : reader.end])

    def published(self, reader: Reader, start: int) -> None:
        """Note that the reader's positions from `start` up to its end are now reusable."""
        size = self._config.block_size
        boundaries = reader.prefixes[start - start % size + size - 1 : reader.end : size]
        before = len(self._committed)
        self._committed.update(boundaries)
        self._snapshots.update(boundaries[-1:])
        if len(self._committed) > max(before, self._blocks_in_all):
            self._reached["evictions"] += 1

    def owed(self, reader: Reader) -> int:
        """Return the least hit that a new request must get."""
        if self.are_void or not self._keeps_all or not self._fits(self._allocated):
            return 0
        size = self._config.block_size
        kept = self._snapshots if self._has_states else self._committed
        longest = (len(reader.prefixes) - self._rules.hit_margin) // size * size
        return next((n for n in range(longest, 0, -size) if reader.prefixes[n - 1] in kept), 0)

    def check_hit(self, reader: Reader, hit: int, owed: int) -> None:
        length = len(reader.prefixes)
        if not 0 <= hit <= length - min(self._rules.hit_margin, 1):
            why = "a refusal is None" if hit < 0 else "that leaves none to compute"
            message = f"{reader.name} reuses {hit} of its {length} tokens, but {why}"
            raise Violation("matches-spec", "hit out of range", message)
        if hit < owed:
            message = (
                f"{reader.name} reuses {hit} of its tokens, but its first {owed} were committed,"
                " and the pool has always had an empty block to use before a cached one"
            )
            raise Violation("reuses", f"with {self._layout()} groups", message)
        self._reached["owed_hits"] += bool(owed)

    def check_origin(self, reader: Reader, hit: int) -> None:
        """Call it after the step, so that a hit on wrong KV is reported as that."""
        if hit and reader.prefixes[hit - 1] not in self._computed:
            message = (
                f"{reader.name} reuses {hit} tokens that no step has computed since the last clear"
            )
            raise Violation("matches-spec", "hit survives clear", message)

    def check_refusal(self, call: str, name: str, wanted: Span, others: Iterable[Span]) -> None:
        """Judge the refusal of a request that came first in its step."""
        spans = [wanted, *others]
        needs = [sum(self._blocks(group, *span) for span in spans) for group in self._config.groups]
        if not self.are_void and self._fits(needs):
            message = (
                f"{call} refuses {name}, although it and the other live requests need only"
                f" {sum(needs)} of the {sum(self._capacities)} blocks"
            )
            raise Violation("admits", f"{call} with {self._layout()} groups", message)

    def longest_prompt(self) -> int:
        """Return the most tokens that an idle cache must be able to hold for one request."""
        size = self._config.block_size
        blocks = range(max(self._capacities), 0, -1)
        groups = self._config.groups
        fitting = (n for n in blocks if self._fits([self._blocks(g, 0, n * size) for g in groups]))
        return next(fitting, 0) * size

    def _blocks(self, group: Group, start: int, end: int) -> int:
        if group.kind == "state":
            return self._rules.states_per_request
        size = self._config.block_size
        total, counted = 0, 0
        for span in positions_read(group, start, end):
            stop = blocks_needed(span.stop, size)
            total, counted = total + stop - max(span.start // size, counted), stop
        return total

    def _fits(self, needs: Sequence[int]) -> bool:
        headroom = self._rules.headroom_blocks
        if self._rules.shared_pool:
            return sum(needs) + headroom <= sum(self._capacities)
        return all(
            need + headroom <= most for need, most in zip(needs, self._capacities, strict=True)
        )

    def _layout(self) -> str:
        return " and ".join(sorted({group.kind for group in self._config.groups}))

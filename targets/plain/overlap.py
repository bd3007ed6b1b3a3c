"""The plain cache, with steps that are planned while earlier ones are in flight."""

from collections import defaultdict

from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.vocabulary import Config
from kvproof.targets.plain.cache import PlainCache, Request

PLACEHOLDER = -1


class OverlappingCache(PlainCache):
    """A commit ends a request's oldest step, and leaves alone all that lies beyond it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.step_ends: defaultdict[str, list[int]] = defaultdict(list)  # Of those in flight.

    def launch(self, request: str) -> None:
        self.step_ends[request].append(self.requests[request].reserved)

    def extend_unsampled(self, request: str) -> bool:
        return self.extend(request, [PLACEHOLDER])

    def fill(self, request: str, token: int) -> None:
        symbols = list(self.requests[request].symbols)
        symbols[symbols.index(PLACEHOLDER)] = token
        self.requests[request].symbols = tuple(symbols)

    def commit(self, request: str) -> None:
        live, ends = self.requests[request], self.step_ends[request]
        # Rejected drafts may have made the step shorter than it was at its launch.
        live.computed = min(ends.pop(0), live.reserved) if ends else live.reserved
        self.publish(live, live.computed)
        for index, group in enumerate(self.groups):
            if group.kind != "full":
                self.slide(live, index)

    def release(self, request: str) -> None:
        self.step_ends.pop(request, None)
        super().release(request)

    def slide(self, request: Request, group: int) -> None:
        table = request.tables[group]
        if self.groups[group].kind == "state":
            behind = [covered for covered in table if covered < request.computed]
        else:
            kept = self.needed(group, request.computed)
            computed_blocks = blocks_needed(request.computed, self.size)
            behind = [depth for depth in table if depth < computed_blocks and depth not in kept]
        self.let_go(table, behind)

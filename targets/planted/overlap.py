"""Flaws that show only while one step is planned and another is in flight."""

from kvproof.targets.plain.cache import PlainCache, Request, token_ids
from kvproof.targets.plain.overlap import PLACEHOLDER, OverlappingCache
from kvproof.targets.planted.catalogue import breaks


@breaks("right-kv")
class CommitRunsAhead(OverlappingCache):
    """A commit also publishes the next chunk of the prompt, which no step has written."""

    def publish(self, request: Request, length: int) -> None:
        known = (*request.symbols, PLACEHOLDER).index(PLACEHOLDER)
        super().publish(request, max(length, min(request.reserved, known)))


@breaks("right-kv", "events", "reuses")
class PlaceholderPublished(OverlappingCache):
    """A token that was planned before it was sampled keeps the id of the token before it."""

    def extend_unsampled(self, request: str) -> bool:
        return self.extend(request, token_ids(self.requests[request].symbols[-1:]))

    def fill(self, request: str, token: int) -> None:
        pass


@breaks("right-kv", "reuses")
class CommitFreesNextStep(OverlappingCache):
    """A commit lets go of the window blocks and the states of the step that follows it."""

    slide = PlainCache.slide

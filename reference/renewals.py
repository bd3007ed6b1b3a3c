"""The spec of `renews_nodes`: how many blocks a request may make recent without using them.

A request that parts from a cached path splits one node, and the rest of that node is renewed. Only
the cache knows where its nodes end, so this counts the rest of the longest such path.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kvproof.reference.tree import shared_length

_Path = tuple[int, ...]  # The key of each whole block.


@dataclass(slots=True)
class _Request:
    path: _Path = ()
    renewed: int = 0

    def further(self, renewed: int) -> int:
        """Return how many of these blocks have not been counted for it yet."""
        counted, self.renewed = self.renewed, max(self.renewed, renewed)
        return self.renewed - counted


class Renewals:
    """Follows the paths of one cache from a clear on."""

    def __init__(self) -> None:
        self._live: defaultdict[str, _Request] = defaultdict(_Request)
        self._released: defaultdict[_Path, set[_Path]] = defaultdict(set)  # By their first block.
        self.longest_released = 0

    def follow(self, request: str, ends: Sequence[int]) -> int:
        """Note a request's blocks so far. Return how many more it may now have renewed."""
        live = self._live[request]
        live.path = max(live.path, tuple(ends), key=len)
        rests = (_rest(other, after=live.path) for other in self._released[live.path[:1]])
        return live.further(max(rests, default=0))

    def release(self, request: str) -> dict[str, int]:
        """End a request. Return how many more blocks each live one may renew, of its path."""
        path = self._live.pop(request).path
        self._released[path[:1]].add(path)
        self.longest_released = max(self.longest_released, len(path))
        return {
            name: live.further(_rest(path, after=live.path)) for name, live in self._live.items()
        }


def _rest(path: _Path, *, after: _Path) -> int:
    shared = shared_length(path, after)
    return len(path) - shared if shared else 0

"""The spec of `renews_nodes`: how many blocks a request may make recent without using them.

A request that parts from a cached path splits one node, and the rest of that node is renewed. Only
the cache knows where its nodes end, so this counts the rest of the longest such path.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kvproof.reference.survivors import Survivors
from kvproof.reference.tree import shared_length

_Path = tuple[int, ...]  # The key of each whole block.


@dataclass(slots=True)
class _Request:
    path: _Path = ()
    renewed: int = 0


class Renewals:
    """Follows one cache's paths from a clear on. A block that is renewed counts as used."""

    def __init__(self, survivors: Survivors, block_size: int, *, applies: bool) -> None:
        self._survivors = survivors
        self._size = block_size
        self._applies = applies
        self._live: defaultdict[str, _Request] = defaultdict(_Request)
        self._released: defaultdict[_Path, set[_Path]] = defaultdict(set)  # By their first block.
        self._longest_released = 0

    def follow(self, request: str, keys: Sequence[int]) -> None:
        """Note a request's keys so far. It may have parted from any path that was released."""
        if not self._applies:
            return
        live = self._live[request]
        path = tuple(keys[self._size - 1 :: self._size])
        if len(path) > len(live.path):
            live.path = path
        relatives = self._released[live.path[:1]]
        longest_rest = max((_rest(other, after=live.path) for other in relatives), default=0)
        self._renew(request, longest_rest)

    def release(self, request: str, keys: Sequence[int]) -> None:
        """End a request. Each live one may yet part from its path."""
        if not self._applies:
            return
        self.follow(request, keys)
        path = self._live.pop(request).path
        self._released[path[:1]].add(path)
        self._longest_released = max(self._longest_released, len(path))
        for name, live in self._live.items():
            self._renew(name, _rest(path, after=live.path))

    def look_up_in_vain(self) -> None:
        """Note a lookup of keys that are not known, which may have parted from any path."""
        if self._longest_released:
            self._survivors.take(None, [self._longest_released])

    def _renew(self, request: str, blocks: int) -> None:
        """A request splits only one node, so only the most that it may have renewed counts."""
        live = self._live[request]
        self._survivors.take(request, [max(blocks - live.renewed, 0)])
        live.renewed = max(live.renewed, blocks)


def _rest(path: _Path, *, after: _Path) -> int:
    shared = shared_length(path, after)
    return len(path) - shared if shared else 0

"""Flaws that need a large case: a crowd, a long prompt or a long life."""

from collections.abc import Hashable, Sequence

from kvproof.reference.vocabulary import Config, Prompt, Scope, Symbols
from kvproof.targets.plain.cache import PlainCache
from kvproof.targets.plain.pool import Block, Pool
from kvproof.targets.planted.catalogue import breaks

_READERS_MAX = 7
_ROWS = 8
_SAMPLED_BLOCKS = 4


@breaks("no-leak", "right-kv", "sole-writer", "bounded")
class ReadersSaturate(PlainCache):
    """A block's count of readers has three bits."""

    class NarrowPool(Pool):
        def acquire(self, block: Block) -> Block:
            block.readers = min(block.readers, _READERS_MAX - 1)
            return super().acquire(block)

    pool_type = NarrowPool


@breaks("right-kv", "sole-writer", "bounded")
class RowsWrap(PlainCache):
    """The block table has eight rows, and a ninth request gets the first's."""

    def slots(self, request: str, group: int) -> Sequence[int]:
        names = list(self.requests)
        return super().slots(names[names.index(request) % _ROWS], group)


@breaks("right-kv")
class KeySkipsMiddle(PlainCache):
    """The lower tier's key covers only the two ends of a long prefix."""

    def host_key(self, scope: Hashable, prefix: Symbols) -> Hashable:
        assert isinstance(scope, Scope)
        span = _SAMPLED_BLOCKS * self.size
        return scope, len(prefix), prefix[:span], prefix[-span:]


@breaks("bounded")
class BufferGrows(PlainCache):
    """Each request adds to a buffer that is never cut."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.log = bytearray()

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        self.log += repr(prompt).encode()
        return super().admit(request, prompt, budget)

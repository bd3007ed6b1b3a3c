"""A kvproof adapter to edit. Check it with `kvproof check FILE.py:target`.

`ToyCache` stands in for your cache. Replace it with an import, and make `Adapter` translate.
"""

import math
from collections.abc import Hashable, Sequence

from kvproof import Config, Prompt, Rules, Target


class ToyCache:
    """Files each whole block under its scope and prefix, and evicts the least recently used."""

    def __init__(self, num_blocks: int) -> None:
        self.readers = [0] * num_blocks
        self.unread = list(range(num_blocks))  # Oldest first.
        self.blocks: dict[Hashable, int] = {}
        self.keys: dict[int, Hashable] = {}

    def acquire(self, hits: list[int], new: int) -> list[int] | None:
        """Return the hit blocks and `new` more, evicting as needed. None means no room."""
        pinned = set(hits)
        others = [block for block in self.unread if block not in pinned]
        if new > len(others):
            return None
        taken, self.unread = others[:new], others[new:]
        for block in taken:
            self.blocks.pop(self.keys.pop(block, None), None)
        for block in hits + taken:
            self.readers[block] += 1
        return hits + taken

    def release(self, blocks: list[int]) -> None:
        """Give up the blocks, last first, so that a prefix outlives what follows it."""
        for block in reversed(blocks):
            self.readers[block] -= 1
            if not self.readers[block]:
                self.unread.append(block)


class Adapter:
    """kvproof builds a new one for each case, and plays both the scheduler and the model."""

    def __init__(self, config: Config) -> None:
        self.cache = ToyCache(config.num_blocks)
        self.size = config.block_size
        self.prompts: dict[str, Prompt] = {}
        self.tokens: dict[str, list[int]] = {}  # Those that have a slot.
        self.tables: dict[str, list[int]] = {}

    def begin_step(self) -> None:
        """Called before each step's admits and extends."""

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        """Return how many tokens are reused, or None to refuse. At least one must be computed."""
        hits: list[int] = []
        for key in self.keys(prompt, prompt.tokens[:-1]):
            if key not in self.cache.blocks:
                break
            hits.append(self.cache.blocks[key])
        tokens = list(prompt.tokens[: len(hits) * self.size + budget])
        needed = math.ceil(len(tokens) / self.size)
        table = self.cache.acquire(hits, needed - len(hits))
        if table is None:
            return None
        self.prompts[request], self.tokens[request], self.tables[request] = prompt, tokens, table
        return len(hits) * self.size

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        """Give slots to the prompt's next chunk or to a generated token, or return False."""
        needed = math.ceil((len(self.tokens[request]) + len(tokens)) / self.size)
        more = self.cache.acquire([], needed - len(self.tables[request]))
        if more is not None:
            self.tokens[request] += tokens
            self.tables[request] += more
        return more is not None

    def slots(self, request: str, group: int) -> Sequence[int]:
        """Return where each position's KV lives."""
        return [block * self.size + i for block in self.tables[request] for i in range(self.size)]

    def commit(self, request: str) -> None:
        """The step has run, so the request's whole blocks may be reused."""
        keys = self.keys(self.prompts[request], self.tokens[request])
        for key, block in zip(keys, self.tables[request], strict=False):
            if self.cache.blocks.setdefault(key, block) == block:
                self.cache.keys[block] = key

    def release(self, request: str) -> None:
        """The request has ended. What it committed stays reusable."""
        self.cache.release(self.tables.pop(request))
        del self.prompts[request], self.tokens[request]

    def clear(self) -> bool:
        """Forget all that is reusable. A cache may return False while requests are live."""
        self.cache.blocks.clear()
        self.cache.keys.clear()
        return True

    def keys(self, prompt: Prompt, tokens: Sequence[int]) -> list[Hashable]:
        """Chain a hash through the whole blocks. Leave out the scope to see a finding."""
        keys: list[Hashable] = [prompt.scope]
        for end in range(self.size, len(tokens) + 1, self.size):
            keys.append(hash((keys[-1], *tokens[end - self.size : end])))
        return keys[1:]


# Rules say what the cache supports. kvproof draws nothing else.
target = Target(cache=Adapter, rules=Rules(scope_fields=("lora", "salt"), abandons=True))

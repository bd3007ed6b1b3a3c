"""One pool of device blocks for all groups, and a host tier that is keyed by prefix."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from kvproof.reference.vocabulary import Counters, Link
from kvproof.targets.plain.tree import Node


@dataclass(eq=False, repr=False)
class Block:
    """A device block. `node` is where it believes that it is published."""

    number: int
    readers: int = 0
    group: int = 0
    node: Node | None = None
    previous: "Block | None" = None  # The block before it in its sequence.

    @property
    def is_in_tree(self) -> bool:
        """Whether its node points back to it."""
        return self.node is not None and self.node.values.get(self.group) is self


class Pool:
    """Counts each block's readers. It never evicts: the cache does."""

    def __init__(self, capacity: int) -> None:
        self.blocks = [Block(number) for number in range(capacity)]
        self.free = list(self.blocks)  # The front of the queue is the end of the list.
        self.cached: dict[Block, None] = {}  # Least recently released first.

    def available(self) -> int:
        """Return how many blocks are free, or could be evicted."""
        return len(self.free) + len(self.cached)

    def acquire(self, block: Block) -> Block:
        """Give a block one more reader, which saves it from eviction, and return it."""
        self.cached.pop(block, None)
        block.readers += 1
        return block

    def let_go(self, block: Block) -> None:
        """Take a reader away. After the last, a published block is cached, and another freed."""
        block.readers -= 1
        if block.readers == 0 and block.node:
            self.cached[block] = None
        elif block.readers == 0:
            self.make_free(block)

    def make_free(self, block: Block) -> None:
        """Put a block in the free queue, with no link to its old sequence."""
        self.cached.pop(block, None)
        block.node = block.previous = None
        self.free.append(block)

    def counters(self) -> Counters:
        """Count each state apart from the others, so that a lost block shows in the sum."""
        in_use = [block for block in self.blocks if block.readers > 0]
        held = [block for block in in_use if not block.is_in_tree]
        shared = [block for block in in_use if block.is_in_tree]
        cached = [block for block in self.cached if block.is_in_tree and block.readers == 0]
        return Counters(len(self.blocks), len(self.free), len(held), len(shared), len(cached))

    def links(self) -> list[Link]:
        """List every block with its predecessor, whatever its state."""
        links = []
        for block in self.blocks:
            predecessor = block.previous.number if block.previous else None
            if block.is_in_tree:
                links.append(Link(block.number, "tree", predecessor))
            elif block.readers or block.node:
                links.append(Link(block.number, "held", predecessor))
            else:
                links.append(Link(block.number, "free", predecessor))
        return links


class HostTier:
    """Copies of evicted blocks. When it is full, the oldest makes way."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.free = list(range(capacity))
        self.stored: dict[Hashable, int] = {}  # Oldest first.

    def store(self, key: Hashable, spared: Collection[Hashable]) -> int | None:
        """Return the block to copy into, if the key is new and there is room for it."""
        if key in self.stored:
            return None
        if not self.free:
            victim = next((old for old in self.stored if old not in spared), None)
            if victim is None:
                return None
            self.free.append(self.stored.pop(victim))
        self.stored[key] = self.free.pop()
        return self.stored[key]

    def clear(self) -> None:
        """Forget every key, and free its block."""
        self.free += self.stored.values()
        self.stored.clear()

    def counters(self) -> Counters:
        """Count every stored block as cached, since no request reads one in place."""
        return Counters(self.capacity, len(self.free), cached=len(self.stored))

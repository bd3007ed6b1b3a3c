"""One pool of device blocks for all groups, and a host tier that is keyed by prefix."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from kvproof.reference.vocabulary import Counters, Link
from kvproof.targets.plain.tree import Node


@dataclass(eq=False, repr=False)
class Block:
    number: int
    readers: int = 0
    group: int = 0
    node: Node | None = None
    previous: "Block | None" = None

    @property
    def is_in_tree(self) -> bool:
        return self.node is not None and self.node.values.get(self.group) is self


class Pool:
    def __init__(self, capacity: int) -> None:
        self.blocks = [Block(number) for number in range(capacity)]
        self.free = list(self.blocks)  # The front of the queue is the end of the list.
        self.cached: dict[Block, None] = {}  # Least recently released first.

    def available(self) -> int:
        return len(self.free) + len(self.cached)

    def acquire(self, block: Block) -> Block:
        self.cached.pop(block, None)
        block.readers += 1
        return block

    def let_go(self, block: Block) -> None:
        block.readers -= 1
        if block.readers == 0 and block.node:
            self.cached[block] = None
        elif block.readers == 0:
            self.make_free(block)

    def make_free(self, block: Block) -> None:
        self.cached.pop(block, None)
        block.node = block.previous = None
        self.free.append(block)

    def counters(self) -> Counters:
        in_use = [block.is_in_tree for block in self.blocks if block.readers > 0]
        cached = sum(block.is_in_tree and block.readers == 0 for block in self.cached)
        return Counters(
            len(self.blocks), len(self.free), in_use.count(False), in_use.count(True), cached
        )

    def links(self) -> list[Link]:
        return [
            Link(
                block.number,
                "tree" if block.is_in_tree else "held" if block.readers or block.node else "free",
                block.previous.number if block.previous else None,
            )
            for block in self.blocks
        ]


class HostTier:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.free = list(range(capacity))
        self.stored: dict[Hashable, int] = {}  # Oldest first.

    def store(self, key: Hashable, spared: Collection[Hashable]) -> int | None:
        """Return the block to copy into, if the key is new and there is room for it."""
        victim = next((old for old in self.stored if old not in spared), None)
        if key not in self.stored and not self.free and victim is not None:
            self.free.append(self.stored.pop(victim))
        if key in self.stored or not self.free:
            return None
        return self.stored.setdefault(key, self.free.pop())

    def clear(self) -> None:
        self.free += self.stored.values()
        self.stored.clear()

    def counters(self) -> Counters:
        return Counters(self.capacity, len(self.free), cached=len(self.stored))

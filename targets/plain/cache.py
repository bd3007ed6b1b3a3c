"""A cache with one small method for each decision, so that a planted bug can override just one.

Group 0 is always full attention.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from kvproof.reference.vocabulary import (
    NO_SLOT,
    Cleared,
    Config,
    Copy,
    Counters,
    Entry,
    Event,
    Link,
    Marked,
    Prompt,
    Removed,
    Scope,
    Stored,
    Symbols,
)
from kvproof.targets.plain.pool import Block, HostTier, Pool
from kvproof.targets.plain.tree import Node, PlainTree

Table = dict[int, Block]
"""Blocks by their index. In a state group, states by the number of tokens that each covers."""


@dataclass(eq=False)
class Request:
    scope: Scope
    symbols: Symbols
    tables: list[Table]
    path: list[Node] = field(default_factory=list)
    computed: int = 0
    reserved: int = 0


class PlainCache:
    tree_type = PlainTree
    pool_type = Pool
    host_type = HostTier

    def __init__(self, config: Config) -> None:
        self.config = config
        self.size = config.block_size
        self.groups = config.groups
        self.tree = self.tree_type(config)
        self.pool = self.pool_type(sum(config.capacities))
        self.host = self.host_type(config.host_blocks if len(config.groups) == 1 else 0)
        self.requests: dict[str, Request] = {}
        self.loading: list[Hashable] = []  # Host keys that the admission under way will read.
        self.copies: list[Copy] = []
        self.events: list[Event] = []

    def begin_step(self) -> None:
        pass

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        new = Request(prompt.scope, prompt.symbols(), [{} for _ in self.groups])
        new.path = self.look_up(new)
        new.computed = new.reserved = len(new.path) * self.size
        self.loading = self.host_hits(new)
        found = [self.hit_table(new.path, index) for index in range(len(self.groups))]
        unread = sum(not block.readers for table in found for block in table.values())
        # The source of a partial hit is pinned while its copy is allocated, which takes room too.
        may_copy = self.has_room(unread + self.missing(new, len(new.symbols)) + len(self.groups))
        source, part = self.partial_hit(new) if may_copy and not self.loading else (None, 0)
        hit = new.computed + len(self.loading) * self.size + part
        end = min(len(new.symbols), hit + budget)
        if not self.has_room(unread + self.missing(new, end)):
            self.refuse(found)
            return None
        sources = [self.pool.acquire(block) for block in source.values.values()] if source else []
        self.take(new, found, end)
        for index, key in enumerate(self.loading, len(new.path)):
            target = new.tables[0][index].number * self.size
            self.copies.append(
                Copy(self.host.stored[key] * self.size, target, self.size, 0, "host")
            )
        for block in sources:
            self.copy_on_write(block, new.tables[block.group][len(new.path)])
            self.pool.let_go(block)
        new.computed = hit
        self.requests[request] = new
        return hit

    def extend(self, request: str, tokens: Sequence[int], drafts: bool = False) -> bool:
        live = self.requests[request]
        end = live.reserved + len(tokens)
        if not self.has_room(self.missing(live, end, drafts)):
            return False
        live.symbols += tuple(tokens[len(live.symbols) - live.reserved :])
        for group in range(len(self.groups)):
            self.reserve(live, group, end, drafts)
        live.reserved = end
        return True

    def speculate(self, request: str, drafts: Sequence[int]) -> bool:
        return self.extend(request, drafts, drafts=True)

    def truncate(self, request: str, length: int) -> None:
        live = self.requests[request]
        live.symbols, live.reserved = live.symbols[:length], length
        for group, table in zip(self.groups, live.tables, strict=True):
            last = length if group.kind == "state" else (length - 1) // self.size
            self.let_go(table, [index for index in table if index > last])

    def slots(self, request: str, group: int) -> Sequence[int]:
        live = self.requests[request]
        slots = [NO_SLOT] * (live.reserved + self.size)
        for index, block in live.tables[group].items():
            start = block.number * self.size
            if self.groups[group].kind == "state":
                slots[index - 1] = start
            else:
                slots[index * self.size : (index + 1) * self.size] = range(start, start + self.size)
        return slots

    def commit(self, request: str) -> None:
        live = self.requests[request]
        live.computed = live.reserved
        self.publish(live, live.computed)
        for index, group in enumerate(self.groups):
            if group.kind != "full":
                self.slide(live, index)

    def release(self, request: str) -> None:
        for table in self.requests.pop(request).tables:
            self.let_go(table, sorted(table, reverse=True))

    def clear(self) -> bool:
        if self.requests:
            return False
        self.tree.clear()
        for block in list(self.pool.cached):
            self.pool.make_free(block)
        self.host.clear()
        self.announce(Cleared())
        return True

    def take_copies(self) -> list[Copy]:
        copies, self.copies = self.copies, []
        return copies

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def entries(self) -> list[Entry]:
        return [Entry(b.node.number, b.group) for b in self.pool.blocks if b.node and b.is_in_tree]

    def counters(self) -> dict[str, Counters]:
        return {"device": self.pool.counters(), "host": self.host.counters()}

    def links(self) -> list[Link]:
        return self.pool.links()

    # Finding a hit.

    def look_up(self, request: Request) -> list[Node]:
        return self.servable(self.tree.walk(request.scope, request.symbols[:-1]))

    def servable(self, path: list[Node]) -> list[Node]:
        """Return the longest part of the path that every group can serve."""
        for depth in range(len(path), 0, -1):
            groups = range(1, len(self.groups))
            if all(g in path[i].values for g in groups for i in self.needed(g, depth * self.size)):
                return path[:depth]
        return []

    def needed(self, index: int, computed: int) -> list[int]:
        """Return the depths at which a group still reads a block, after `computed` tokens."""
        group, blocks = self.groups[index], -(-computed // self.size)
        if group.kind == "state":
            return [blocks - 1] if blocks else []
        first = (computed - group.window + 1) // self.size if group.window else 0
        return [i for i in range(blocks) if i >= first or i * self.size < group.sinks]

    def hit_table(self, path: list[Node], group: int) -> Table:
        depths = [i for i in self.needed(group, len(path) * self.size) if group in path[i].values]
        is_state = self.groups[group].kind == "state"
        return {(i + 1) * self.size if is_state else i: path[i].values[group] for i in depths}

    def partial_hit(self, request: Request) -> tuple[Node | None, int]:
        if not self.config.partial_reuse or any(group.kind == "state" for group in self.groups):
            return None, 0
        node, shared = self.tree.closest(request.scope, request.path, request.symbols[:-1])
        is_usable = (
            node is not None and 0 < shared < self.size and len(node.values) == len(self.groups)
        )
        return (node, shared) if is_usable else (None, 0)

    def host_hits(self, request: Request) -> list[Hashable]:
        ends = range(request.computed + self.size, len(request.symbols), self.size)
        keys = (self.host_key(request.scope, request.symbols[:end]) for end in ends)
        return list(takewhile(self.host.stored.__contains__, keys))

    def host_key(self, scope: Hashable, prefix: Symbols) -> Hashable:
        return scope, prefix

    # Taking blocks.

    def wanted(self, request: Request, group: int, end: int, drafts: bool = False) -> Sequence[int]:
        """Return the entries that the group's table must gain to reach `end`."""
        start = request.reserved
        if self.groups[group].kind != "state":
            return range(-(-start // self.size), -(-end // self.size))
        kept = range(start + 1, end + 1) if drafts else {end - end % self.size, end}
        return sorted(length for length in kept if length > start)

    def missing(self, request: Request, end: int, drafts: bool = False) -> int:
        return sum(
            len(self.wanted(request, group, end, drafts)) for group in range(len(self.groups))
        )

    def has_room(self, blocks: int) -> bool:
        return blocks <= self.pool.available()

    def refuse(self, found: list[Table]) -> None:
        """Nothing was taken, so there is nothing to give back."""

    def take(self, request: Request, found: list[Table], end: int) -> None:
        """Pin every group's hit before any group allocates."""
        request.tables = [{i: self.pool.acquire(b) for i, b in table.items()} for table in found]
        for group in range(len(self.groups)):
            self.reserve(request, group, end)
        request.reserved = end

    def reserve(self, request: Request, group: int, end: int, drafts: bool = False) -> None:
        table = request.tables[group]
        for index in self.wanted(request, group, end, drafts):
            block = table[index] = self.allocate()
            block.group, block.previous = group, table.get(index - 1)

    def allocate(self) -> Block:
        if not self.pool.free:
            self.evict(next(iter(self.pool.cached)))
        return self.pool.acquire(self.pool.free.pop())

    def copy_on_write(self, source: Block, target: Block) -> None:
        self.copies.append(Copy(source.number * self.size, target.number * self.size, self.size))

    # Publishing.

    def publish(self, request: Request, length: int) -> None:
        path = request.path
        for depth in range(len(path), length // self.size):
            parent = path[-1] if path else self.tree.add_or_get_existing(request.scope)
            end = (depth + 1) * self.size
            path.append(self.tree.child(parent, request.symbols[end - self.size : end]))
            for group, table in enumerate(request.tables):
                index = end if self.groups[group].kind == "state" else depth
                if index in table:
                    table[index] = self.offer(path[-1], table[index])

    def offer(self, node: Node, block: Block) -> Block:
        """Return the block that the request reads from now on."""
        if block.group in node.values:
            return self.trade(block, node.values[block.group])
        assert node.parent is not None
        node.values[block.group], block.node = block, node
        block.previous = node.parent.values.get(block.group)
        tokens = tuple(s.token if isinstance(s, Marked) else s for s in node.content)
        self.announce(Stored(Entry(node.number, block.group), node.parent.number or None, tokens))
        return block

    def trade(self, duplicate: Block, original: Block) -> Block:
        self.pool.let_go(duplicate)
        return self.pool.acquire(original)

    def announce(self, event: Event) -> None:
        if self.config.events:
            self.events.append(event)

    # Letting go.

    def slide(self, request: Request, group: int) -> None:
        is_state = self.groups[group].kind == "state"
        kept = [request.computed] if is_state else self.needed(group, request.computed)
        self.let_go(request.tables[group], [i for i in request.tables[group] if i not in kept])

    def let_go(self, table: Table, indices: list[int]) -> None:
        for index in indices:
            self.pool.let_go(table.pop(index))

    def evict(self, victim: Block) -> None:
        assert victim.node is not None
        if victim.group:
            self.unpublish(victim.node, victim.group)
            return
        self.offload(victim)
        for node in self.tree.remove_subtree(victim.node):
            for group in list(node.values):
                self.unpublish(node, group)

    def unpublish(self, node: Node, group: int) -> None:
        self.pool.make_free(node.values.pop(group))
        self.announce(Removed(Entry(node.number, group)))

    def offload(self, victim: Block) -> None:
        node = victim.node if self.host.capacity else None
        prefix: Symbols = ()
        while node and node.parent:
            node, prefix = node.parent, node.content + prefix
        target = self.host.store(self.host_key(node.key, prefix), self.loading) if node else None
        if target is not None:
            size = self.size
            self.copies.append(Copy(victim.number * size, target * size, size, target_tier="host"))

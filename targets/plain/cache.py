"""A cache with one small method for each decision, so that a planted bug can override just one.

Group 0 is always full attention.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from kvproof.reference.lifecycle import blocks_needed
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


def token_ids(symbols: Symbols) -> tuple[int, ...]:
    """Return the bare tokens, which are all that an event tells of a block."""
    return tuple(symbol.token if isinstance(symbol, Marked) else symbol for symbol in symbols)


@dataclass(eq=False)
class Request:
    """A live request. Positions from `computed` up to `reserved` are in the step."""

    scope: Scope
    symbols: Symbols
    tables: list[Table]  # By group.
    path: list[Node] = field(default_factory=list)  # The nodes that it has hit or published.
    computed: int = 0
    reserved: int = 0


class PlainCache:
    """A Cache with windows, states, drafts, partial hits, events and a host tier."""

    tree_type = PlainTree
    pool_type = Pool
    host_type = HostTier

    def __init__(self, config: Config) -> None:
        self.config = config
        self.size = config.block_size
        self.groups = config.groups
        self.tree = self.tree_type(config)
        self.pool = self.pool_type(sum(config.capacities))
        # The host tier stores only group 0, which alone is no hit if there are others.
        self.host = self.host_type(config.host_blocks if len(config.groups) == 1 else 0)
        self.requests: dict[str, Request] = {}
        self.loading: dict[Hashable, int] = {}  # What the admission under way reads from the host.
        self.copies: list[Copy] = []
        self.events: list[Event] = []

    def begin_step(self) -> None:
        pass

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        new = Request(prompt.scope, prompt.symbols(), [{} for _ in self.groups])

        # Find the hit: whole blocks on the device, then either blocks on the host or part of one.
        new.path = self.look_up(new)
        new.computed = new.reserved = len(new.path) * self.size
        self.loading = self.host_hits(new)
        found = [self.hit_table(new.path, index) for index in range(len(self.groups))]
        # A cached block counts as room, until this hit pins it.
        unread = len([block for table in found for block in table.values() if not block.readers])
        # The source of a partial hit is pinned while its copy is allocated, which takes room too.
        may_copy = self.has_room(unread + self.missing(new, len(new.symbols)) + len(self.groups))
        source, part = self.partial_hit(new) if may_copy and not self.loading else (None, 0)
        hit = new.computed + len(self.loading) * self.size + part

        # Take the blocks, if there is room for them all.
        end = min(len(new.symbols), hit + budget)
        if not self.has_room(unread + self.missing(new, end)):
            self.refuse(found)
            return None
        sources = [self.pool.acquire(block) for block in source.values.values()] if source else []
        self.take(new, found, end)

        # Order the copies that fill the rest of the hit.
        for index, on_host in enumerate(self.loading.values(), len(new.path)):
            target = new.tables[0][index].number * self.size
            self.copies.append(Copy(on_host * self.size, target, self.size, source_tier="host"))
        for block in sources:
            self.copy_on_write(block, new.tables[block.group][len(new.path)])
            self.pool.let_go(block)
        new.computed = hit
        self.requests[request] = new
        return hit

    def extend(self, request: str, tokens: Sequence[int], *, drafts: bool = False) -> bool:
        live = self.requests[request]
        end = live.reserved + len(tokens)
        if not self.has_room(self.missing(live, end, drafts=drafts)):
            return False
        already_known = len(live.symbols) - live.reserved  # What is left of the prompt.
        live.symbols += tuple(tokens[already_known:])
        for group in range(len(self.groups)):
            self.reserve(live, group, end, drafts=drafts)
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
        return [
            Entry(block.node.number, block.group)
            for block in self.pool.blocks
            if block.node and block.is_in_tree
        ]

    def counters(self) -> dict[str, Counters]:
        return {"device": self.pool.counters(), "host": self.host.counters()}

    def links(self) -> list[Link]:
        return self.pool.links()

    # Finding a hit.

    def look_up(self, request: Request) -> list[Node]:
        """Return the nodes of the request's hit. Its last token must be computed, for logits."""
        return self.servable(self.tree.walk(request.scope, request.symbols[:-1]))

    def servable(self, path: list[Node]) -> list[Node]:
        """Return the longest part of the path that every group can serve."""
        other_groups = range(1, len(self.groups))
        for length in range(len(path), 0, -1):
            has_all_needed = all(
                group in path[depth].values
                for group in other_groups
                for depth in self.needed(group, length * self.size)
            )
            if has_all_needed:
                return path[:length]
        return []

    def needed(self, index: int, computed: int) -> list[int]:
        """Return the depths at which a group still reads a block, after `computed` tokens."""
        group = self.groups[index]
        depths = range(blocks_needed(computed, self.size))
        if group.kind == "full":
            return list(depths)
        if group.kind == "state":
            return list(depths[-1:])
        first_in_window = (computed - group.window + 1) // self.size
        sink_blocks = blocks_needed(group.sinks, self.size)
        return [depth for depth in depths if depth < sink_blocks or depth >= first_in_window]

    def hit_table(self, path: list[Node], group: int) -> Table:
        """Return the group's table for a request that starts from the end of `path`."""
        is_state = self.groups[group].kind == "state"
        table = {}
        for depth in self.needed(group, len(path) * self.size):
            if group in path[depth].values:
                index = (depth + 1) * self.size if is_state else depth
                table[index] = path[depth].values[group]
        return table

    def partial_hit(self, request: Request) -> tuple[Node | None, int]:
        """Return a node whose start the request can copy after its hit, and how many tokens."""
        if not self.config.partial_reuse or any(group.kind == "state" for group in self.groups):
            return None, 0
        node, shared = self.tree.closest(request.scope, request.path, request.symbols[:-1])
        is_usable = (
            node is not None and 0 < shared < self.size and len(node.values) == len(self.groups)
        )
        return (node, shared) if is_usable else (None, 0)

    def host_hits(self, request: Request) -> dict[Hashable, int]:
        """Return, by key, the blocks on the host that go on from the hit on the device."""
        blocks = {}
        for end in range(request.computed + self.size, len(request.symbols), self.size):
            key = self.host_key(request.scope, request.symbols[:end])
            if key not in self.host.stored:
                break
            blocks[key] = self.host.stored[key]
        return blocks

    def host_key(self, scope: Hashable, prefix: Symbols) -> Hashable:
        """Return what the host tier files the last block of this prefix under."""
        return scope, prefix

    # Taking blocks.

    def wanted(
        self, request: Request, group: int, end: int, *, drafts: bool = False
    ) -> Sequence[int]:
        """Return the entries that the group's table must gain to reach `end`."""
        start = request.reserved
        if self.groups[group].kind != "state":
            return range(blocks_needed(start, self.size), blocks_needed(end, self.size))
        if drafts:  # Any draft may turn out to be the last that is accepted.
            return range(start + 1, end + 1)
        last_boundary = end - end % self.size
        return sorted(length for length in {last_boundary, end} if length > start)

    def missing(self, request: Request, end: int, *, drafts: bool = False) -> int:
        """Return how many new blocks all the groups together need to reach `end`."""
        return sum(
            len(self.wanted(request, group, end, drafts=drafts))
            for group in range(len(self.groups))
        )

    def has_room(self, blocks: int) -> bool:
        """Say whether this many blocks can be had, counting those that can be evicted."""
        return blocks <= self.pool.available()

    def refuse(self, found: list[Table]) -> None:
        """Nothing was taken, so there is nothing to give back."""

    def take(self, request: Request, found: list[Table], end: int) -> None:
        """Pin every group's hit before any group allocates."""
        request.tables = [
            {index: self.pool.acquire(block) for index, block in table.items()} for table in found
        ]
        for group in range(len(self.groups)):
            self.reserve(request, group, end)
        request.reserved = end

    def reserve(self, request: Request, group: int, end: int, *, drafts: bool = False) -> None:
        """Fill the group's table up to `end` with new blocks. There must be room."""
        table = request.tables[group]
        for index in self.wanted(request, group, end, drafts=drafts):
            block = table[index] = self.allocate()
            block.group, block.previous = group, table.get(index - 1)

    def allocate(self) -> Block:
        """Return a held block. With none free, evict the one that was released longest ago."""
        if not self.pool.free:
            self.evict(next(iter(self.pool.cached)))
        return self.pool.acquire(self.pool.free.pop())

    def copy_on_write(self, source: Block, target: Block) -> None:
        """Order a copy of a block that is hit in part, so that the request writes to its own."""
        self.copies.append(Copy(source.number * self.size, target.number * self.size, self.size))

    # Publishing.

    def publish(self, request: Request, length: int) -> None:
        """Offer the tree each whole block of the first `length` tokens that is not yet there."""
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
        """Make a block its node's value, unless it has one. Return the block to read now."""
        if block.group in node.values:
            return self.trade(block, node.values[block.group])
        assert node.parent is not None
        node.values[block.group], block.node = block, node
        block.previous = node.parent.values.get(block.group)
        parent_key = node.parent.number or None  # A root is no block.
        self.announce(Stored(Entry(node.number, block.group), parent_key, token_ids(node.content)))
        return block

    def trade(self, duplicate: Block, original: Block) -> Block:
        """Give up a block for the equal one that is already in the tree, and return that."""
        self.pool.let_go(duplicate)
        return self.pool.acquire(original)

    def announce(self, event: Event) -> None:
        """Queue an event for `take_events`, if the config has events on."""
        if self.config.events:
            self.events.append(event)

    # Letting go.

    def slide(self, request: Request, group: int) -> None:
        """Let go of the blocks of a window or state group that no later step will read."""
        is_state = self.groups[group].kind == "state"
        kept = [request.computed] if is_state else self.needed(group, request.computed)
        table = request.tables[group]
        self.let_go(table, [index for index in table if index not in kept])

    def let_go(self, table: Table, indices: list[int]) -> None:
        """Take these entries out of a table. Those that go first are evicted first."""
        for index in indices:
            self.pool.let_go(table.pop(index))

    def evict(self, victim: Block) -> None:
        """Free a cached block. One of full attention takes its node and all below with it."""
        assert victim.node is not None
        if victim.group != 0:
            self.unpublish(victim.node, victim.group)
            return
        self.offload(victim)
        for node in self.tree.remove_subtree(victim.node):
            for group in list(node.values):
                self.unpublish(node, group)

    def unpublish(self, node: Node, group: int) -> None:
        """Free the node's block of this group, and announce that it is gone."""
        self.pool.make_free(node.values.pop(group))
        self.announce(Removed(Entry(node.number, group)))

    def offload(self, victim: Block) -> None:
        """Order a copy of a victim to the host tier, if that will take it."""
        if not self.host.capacity or victim.node is None:
            return
        node = victim.node
        blocks: list[Symbols] = []
        while node.parent:
            blocks.append(node.content)
            node = node.parent
        prefix = tuple(chain.from_iterable(reversed(blocks)))
        # The walk has ended at the root, whose key stands for the scope.
        target = self.host.store(self.host_key(node.key, prefix), spared=self.loading)
        if target is not None:
            size = self.size
            self.copies.append(Copy(victim.number * size, target * size, size, target_tier="host"))

"""The spec of a cache with one group of full attention on one tier."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from kvproof.reference.lifecycle import (
    CACHED,
    FREE,
    HELD,
    SHARED,
    block_state,
    blocks_needed,
    is_legal,
)
from kvproof.reference.tree import blocks_of, shared_length
from kvproof.reference.vocabulary import (
    Branches,
    Config,
    Copy,
    Counters,
    Link,
    Prompt,
    Scope,
    Snapshot,
    Symbols,
)

UNSAMPLED = -1
"""Stands for a token that a step in flight has yet to sample."""


@dataclass(eq=False, repr=False)
class Block:
    """One block of the pool. Its state follows from its place and its readers."""

    number: int
    readers: int = 0
    place: "Place | None" = None  # None outside the tree.
    priority: int = 0
    released_at: int = 0

    @property
    def state(self) -> str:
        """Free, held, shared or cached."""
        return block_state(self.place is not None, self.readers)

    def path(self) -> Symbols:
        """Return the prefix that a block in the tree ends."""
        symbols: Symbols = ()
        above: Block | Scope = self
        while isinstance(above, Block) and above.place is not None:
            above, content = above.place
            symbols = content + symbols
        return symbols

    def become(self, place: "Place | None", readers: int) -> None:
        """Change the block's place and readers, by a move that the lifecycle allows."""
        before = self.state
        self.place, self.readers = place, readers
        assert is_legal(before, self.state)


Place = tuple[Block | Scope, Symbols]
"""Where a block stands in the tree: what precedes it, and what it holds."""


@dataclass
class Request:
    """A live request, and the blocks that it reads, in order."""

    scope: Scope
    priority: int
    symbols: Symbols
    reserved: int = 0  # How many positions have a slot.
    blocks: list[Block] = field(default_factory=list)
    in_flight: list[int] = field(default_factory=list)  # Where each launched step ends.


class SpecCache:
    """Predicts every hit, refusal and victim. It is also a correct Cache in its own right."""

    def __init__(self, config: Config) -> None:
        self.block_size = config.block_size
        self.partial_reuse = config.partial_reuse
        self.blocks = [Block(number) for number in range(config.capacities[0])]
        self.free = list(self.blocks)  # The front of the queue is the end of the list.
        self.tree: dict[Place, Block] = {}
        self.requests: dict[str, Request] = {}
        self.copies: list[Copy] = []
        self.clock = 0

    def begin_step(self) -> None:
        """Steps mean nothing to the spec: only commits make blocks reusable."""

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        new = Request(prompt.scope, prompt.priority, prompt.symbols())
        reusable = new.symbols[:-1]  # The last token must be computed, for its logits.
        path = self._stored_path(new.scope, reusable)
        whole = len(path) * self.block_size  # Tokens in shared blocks. `part` more are copied.
        parent = path[-1] if path else new.scope
        source, part = self._closest_child(parent, reusable[whole:])
        end = min(len(new.symbols), whole + part + budget)
        if not self._has_room(blocks_needed(end, self.block_size) - len(path), besides=path):
            return None
        for block in path:
            self._share(new, block)
        self._reserve(new, end)
        if source is not None:
            self._copy(source, new.blocks[len(path)])
        self.requests[request] = new
        return whole + part

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        live = self.requests[request]
        end = live.reserved + len(tokens)
        if not self._has_room(blocks_needed(end, self.block_size) - len(live.blocks)):
            return False
        already_known = len(live.symbols) - live.reserved  # What is left of the prompt.
        live.symbols += tuple(tokens[already_known:])
        self._reserve(live, end)
        return True

    speculate = extend

    def extend_unsampled(self, request: str) -> bool:
        return self.extend(request, [UNSAMPLED])

    def fill(self, request: str, token: int) -> None:
        live = self.requests[request]
        position = live.symbols.index(UNSAMPLED)
        live.symbols = (*live.symbols[:position], token, *live.symbols[position + 1 :])

    def launch(self, request: str) -> None:
        live = self.requests[request]
        live.in_flight.append(live.reserved)

    def truncate(self, request: str, length: int) -> None:
        live = self.requests[request]
        live.symbols, live.reserved = live.symbols[:length], length
        live.in_flight = [min(end, length) for end in live.in_flight]
        while len(live.blocks) > blocks_needed(length, self.block_size):
            self._let_go(live.blocks.pop())

    def fork(self, request: str, child: str) -> bool:
        live = self.requests[request]
        whole = live.reserved // self.block_size
        if not self._has_room(len(live.blocks) - whole):
            return False
        new = self.requests[child] = Request(live.scope, live.priority, live.symbols)
        for block in live.blocks[:whole]:
            self._share(new, block)
        self._reserve(new, live.reserved)
        if len(live.blocks) > whole:
            self._copy(live.blocks[-1], new.blocks[-1])
        return True

    def slots(self, request: str, group: int) -> Sequence[int]:
        size = self.block_size
        blocks = self.requests[request].blocks
        return [block.number * size + offset for block in blocks for offset in range(size)]

    def commit(self, request: str) -> None:
        live = self.requests[request]
        written = live.in_flight.pop(0) if live.in_flight else live.reserved
        for index in range(written // self.block_size):
            block = live.blocks[index]
            if block.place is not None:
                continue
            content = live.symbols[index * self.block_size : (index + 1) * self.block_size]
            place = (live.blocks[index - 1] if index else live.scope, content)
            if place in self.tree:  # Another request got there first, so use its block.
                self._let_go(block)
                live.blocks[index] = self._read(self.tree[place], live.priority)
            else:
                block.become(place, readers=1)
                block.priority = live.priority
                self.tree[place] = block

    def release(self, request: str) -> None:
        for block in reversed(self.requests.pop(request).blocks):
            self._let_go(block)

    def clear(self) -> bool:
        if self.requests:
            return False
        for block in self.eviction_order():
            self._evict(block)
        return True

    def take_copies(self) -> list[Copy]:
        copies, self.copies = self.copies, []
        return copies

    def counters(self) -> dict[str, Counters]:
        states = Counter(block.state for block in self.blocks)
        counts = (states[FREE], states[HELD], states[SHARED], states[CACHED])
        return {"device": Counters(len(self.blocks), *counts)}

    def links(self) -> list[Link]:
        links = []
        for block in self.blocks:
            if block.place is None:
                links.append(Link(block.number, "held" if block.readers else "free", None))
            else:
                above, _ = block.place
                predecessor = above.number if isinstance(above, Block) else None
                links.append(Link(block.number, "tree", predecessor))
        return links

    def snapshot(self) -> Snapshot:
        below: dict[Block | Scope, Branches] = {}
        for (parent, content), block in self.tree.items():
            below.setdefault(parent, {})[content] = below.setdefault(block, {})
        return {scope: branches for scope, branches in below.items() if isinstance(scope, Scope)}

    def eviction_order(self) -> list[Block]:
        """Lowest priority first, then least recently released. A release goes deepest first."""
        cached = (block for block in self.tree.values() if block.state == CACHED)
        return sorted(cached, key=lambda block: (block.priority, block.released_at))

    def _stored_path(self, scope: Scope, symbols: Symbols) -> list[Block]:
        path: list[Block] = []
        for content in blocks_of(symbols, self.block_size):
            place = (path[-1] if path else scope, content)
            if place not in self.tree:
                break
            path.append(self.tree[place])
        return path

    def _closest_child(self, parent: Block | Scope, rest: Symbols) -> tuple[Block | None, int]:
        """Return the first child that shares the most with `rest`, and how many tokens."""
        if not self.partial_reuse:
            return None, 0
        closest, longest = None, 0
        for (above, content), block in self.tree.items():
            if above == parent and shared_length(content, rest) > longest:
                closest, longest = block, shared_length(content, rest)
        return closest, longest

    def _has_room(self, count: int, besides: Sequence[Block] = ()) -> bool:
        """Say whether `count` blocks can be had, without evicting any of `besides`."""
        victims = count - len(self.free)
        return victims <= 0 or victims <= len(set(self.eviction_order()) - set(besides))

    def _reserve(self, request: Request, end: int) -> None:
        missing = blocks_needed(end, self.block_size) - len(request.blocks)
        if missing > len(self.free):
            for block in self.eviction_order()[: missing - len(self.free)]:
                self._evict(block)
        for _ in range(missing):
            request.blocks.append(self.free.pop())
            request.blocks[-1].become(None, readers=1)
        request.reserved = end

    def _share(self, request: Request, block: Block) -> None:
        request.blocks.append(self._read(block, request.priority))

    def _read(self, block: Block, priority: int) -> Block:
        block.become(block.place, block.readers + 1)
        block.priority = max(block.priority, priority)
        return block

    def _let_go(self, block: Block) -> None:
        self.clock += 1
        block.become(block.place, block.readers - 1)
        block.released_at = self.clock
        if block.state == FREE:
            self.free.append(block)

    def _evict(self, block: Block) -> None:
        assert block.place is not None
        del self.tree[block.place]
        block.become(None, readers=0)
        self.free.append(block)

    def _copy(self, source: Block, target: Block) -> None:
        size = self.block_size
        self.copies.append(Copy(source.number * size, target.number * size, size))

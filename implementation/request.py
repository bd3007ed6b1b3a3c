"""One live request: what it shares, what it holds, and how that changes."""

from array import array
from copy import copy

from kvproof.implementation.allocator import Allocator, Run
from kvproof.implementation.keys import TOKEN_BYTES, Key
from kvproof.implementation.store import Store
from kvproof.implementation.tables import AttentionTable, StateTable, Table
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Prompt

Holding = tuple[Allocator, "array[int]"]
"""Blocks that a request holds alone, and the allocator that they came from."""

_NO_BLOCKS = array("i")


def give_back_all(holdings: list[Holding]) -> None:
    """Free held blocks, each on its own tier."""
    for allocator, blocks in holdings:
        allocator.give_back(blocks)


class Request:
    """Positions below `computed` are final.

    Then come those of the steps in flight, and then, up to `reserved`, those of the planned step.

    A decode step inside a block needs only `room`, `slot_offset` and `generated`. With thousands
    of requests live, following pointers to the key and the tables would cost more than the rest.
    """

    __slots__ = (
        "computed",
        "drafts",
        "due",
        "generated",
        "in_flight",
        "key",
        "parked",
        "priority",
        "prompt_length",
        "reserved",
        "room",
        "scope",
        "slot_offset",
        "store",
        "tables",
        "tip",
        "unsampled",
    )

    def __init__(self, store: Store, prompt: Prompt, key: Key, tip: Node[Run] | None) -> None:
        """Describe a request that starts from the end of `tip`. It holds nothing yet."""
        self.store = store
        self.scope = prompt.scope
        self.priority = prompt.priority
        self.key = key
        self.generated = b""  # The latest tokens, until `full_key` moves them into the key.
        self.prompt_length = len(key.data) // TOKEN_BYTES
        self.tip = tip  # The deepest node that it shares. It pins that node.
        self.computed = self.reserved = tip.end * store.tree.block_size if tip else 0
        self.in_flight: tuple[int, ...] = ()  # Where each launched step ends, oldest first.
        self.unsampled: tuple[int, ...] = ()  # The positions whose tokens are placeholders.
        self.drafts = 0  # How many of the last reserved positions may yet be dropped.
        self.room = 0  # Up to this length, decoding needs no block and no check. 0 if unsure.
        self.slot_offset = 0  # With `room`: a slot of group 0's last block, less its position.
        self.due = 0  # Below this length, a commit has nothing to publish or let go.
        self.parked: list[Holding] | None = None  # Each group's blocks, while suspended.
        self.tables: list[Table] = []
        for device in store.devices:
            table_type = StateTable if device.group.kind == "state" else AttentionTable
            self.tables.append(table_type(store, device, tip))

    @property
    def published(self) -> int:
        """How many of its leading blocks are in the tree."""
        return self.tip.end if self.tip else 0

    @property
    def end_of_oldest_step(self) -> int:
        """Where its oldest step ends, whether that is in flight or only planned."""
        return self.in_flight[0] if self.in_flight else self.reserved

    @property
    def has_drafts_in_flight(self) -> bool:
        """Whether a launched step has drafts, so that nobody knows yet where the next starts."""
        return bool(self.in_flight) and self.in_flight[-1] > self.reserved - self.drafts

    def full_key(self) -> Key:
        """Return its key up to the last reserved position, placeholders and drafts included."""
        if self.generated:
            self.key.data += self.generated
            self.generated = b""
        return self.key

    def land(self) -> None:
        """Make the positions of the oldest step in flight final."""
        self.computed, self.in_flight = self.in_flight[0], self.in_flight[1:]
        if self.computed == self.reserved:
            self.drafts = 0

    def fill(self, token: bytes | bytearray) -> None:
        """Put a token in the place of the oldest placeholder."""
        key, position = self.full_key(), self.unsampled[0]
        key.data[key.span(position, position + 1)] = token
        self.unsampled = self.unsampled[1:]

    def drop_drafts(self, length: int) -> None:
        """Forget the drafts from position `length` on. There must be some."""
        self.drafts -= self.reserved - length
        key = self.full_key()
        del key.data[key.span(length, self.reserved)]
        self.in_flight = tuple(min(end, length) for end in self.in_flight)
        self.shorten(length)

    def grow(self, end: int, generated: bytes | bytearray, *, drafts: bool) -> bool:
        """Reserve up to `end`, with the tokens that are past the prompt. False means no room."""
        for table in self.tables:
            if table.needs(self.reserved, end, drafts=drafts) > table.device.available:
                return False
        self.reserve(end, drafts=drafts)
        self.generated += generated
        if drafts:
            self.drafts += len(generated) // TOKEN_BYTES
            self.room = 0
        elif end >= self.prompt_length:
            self._note_room()
        return True

    def shared_runs(self) -> list[list[Run]]:
        """Return each group's runs, deepest first."""
        by_group = []
        for table in self.tables:
            by_group.append(table.shared_runs(self.tip))
        return by_group

    def share(self, shared_runs: list[list[Run]]) -> None:
        """Become a reader of all that the tables share."""
        if self.tip is not None:
            self.tip.pins += 1
        for runs in shared_runs:
            for run in runs:
                run.allocator.add_reader(run, self.priority)

    def reserve(self, end: int, *, drafts: bool = False) -> None:
        """Give every position up to `end` a slot in every group, or fail and give none."""
        start = self.reserved
        try:
            for table in self.tables:
                count = table.needs(start, end, drafts=drafts)
                blocks = self.store.allocate(table.device, count) if count else _NO_BLOCKS
                table.grow(blocks, start, end, drafts=drafts)
        except BaseException:
            self.shorten(start)
            raise
        self.reserved = end

    def shorten(self, length: int) -> None:
        """Give back the slots of the positions from `length` on, none of which is committed."""
        for table in self.tables:
            table.truncate(length)
        self.reserved = length
        self.room = 0

    def publish(self) -> None:
        """Put the computed whole blocks in the tree, and let go of what no step will read."""
        size = self.store.tree.block_size
        depth = self.computed // size
        published = self.tip.end if self.tip else 0
        if depth > published and not self._lengthen_tip(depth):
            self._advance_tip(published, depth)
        due = (depth + 1) * size
        for table in self.tables:
            if table.device.group.kind != "full":
                due = min(due, table.settle(self.tip, self.computed))
        self.due = due

    def release(self) -> None:
        """Free the blocks that it holds alone, and stop reading those that it shares."""
        if self.parked is not None:
            give_back_all(self.parked)
            return
        published = self.tip.end if self.tip else 0
        for table in self.tables:
            table.device.give_back(table.blocks_from(published))
            # Deepest first, which is the order of eviction.
            for run in table.shared_runs(self.tip):
                run.allocator.drop_reader(run)
        if self.tip is not None:
            self.tip.pins -= 1
            if self.tip.values[0] is None:  # Pruning keeps any node that has a value.
                self.store.tree.prune(self.tip)
            self.tip = None

    def fork(self) -> "Request | None":
        """Return a twin that shares what is published, and has its own copy of the rest."""
        depth = self.published
        own = [(table.device, table.blocks_from(depth)) for table in self.tables]
        copies = self._copy_all(own, self.store.devices)
        if copies is None:
            return None
        child = copy(self)
        child.key = Key(self.key.data.copy(), self.key.marks, self.key.start)
        child._use(copies, depth)
        child.share(child.shared_runs())
        return child

    def suspend(self) -> bool:
        """Copy everything that the request reads to blocks of its own on a lower tier."""
        sources = [(table.device, table.blocks_from(0)) for table in self.tables]
        targets = []
        for device, blocks in sources:
            lower = device.lower
            while lower is not None and lower.available < len(blocks):
                lower = lower.lower
            if lower is None:
                return False
            targets.append(lower)
        parked = self._copy_all(sources, targets)
        assert parked is not None
        self.key = self._key_from_the_root()  # The tree may lose its path while it is away.
        self.release()
        self._use(parked, 0)
        self.parked = parked
        return True

    def resume(self) -> bool:
        """Copy the parked blocks back to the device. False means no room."""
        assert self.parked is not None
        copies = self._copy_all(self.parked, self.store.devices)
        if copies is None:
            return False
        give_back_all(self.parked)
        self._use(copies, 0)
        self.parked = None
        self.due = 0  # The next commit publishes the copies, or trades them for the tree's own.
        return True

    def _note_room(self) -> None:
        """Let the next decode steps go without its tables, if it has no states to write."""
        first = self.tables[0]
        if isinstance(first, AttentionTable) and not self.store.has_states:
            self.room = len(first.blocks) * first.block_size
            self.slot_offset = (first.blocks[-1] + 1) * first.block_size - self.room

    def _lengthen_tip(self, depth: int) -> bool:
        """Grow a leaf that it has to itself, so that decoding adds no node. Say whether it did."""
        tip, table = self.tip, self.tables[0]
        if tip is None or tip.children or not self.store.is_plain:
            return False
        run = tip.values[0]
        assert run is not None
        assert isinstance(table, AttentionTable)
        if run.readers > 1 or run.priority != self.priority:
            return False
        table.device.lengthen(run, table.blocks[tip.end : depth])
        self.store.tree.lengthen(tip, self.full_key(), depth)
        return True

    def _advance_tip(self, published: int, depth: int) -> None:
        """Extend its path in the tree from depth `published` to `depth`, and share the blocks."""
        store = self.store
        base = self.tip or store.tree.add_or_get_existing(self.scope)
        try:
            if store.failpoint:
                store.failpoint("attach")
            tip = store.tree.attach(base, self.full_key(), depth)
            tip.pins += 1
            if self.tip is not None:
                self.tip.pins -= 1
            self.tip = tip
            if store.announcer:
                store.announcer.name_blocks(tip)
            for table in self.tables:
                table.publish(tip, published, self.priority)
        finally:
            if base.values[0] is None:
                store.tree.prune(base)  # A root that never got its first block must not stay.

    def _key_from_the_root(self) -> Key:
        """Return its key with the tokens that it has given up to the tree."""
        path = self.tip.path() if self.tip else []
        published = bytearray().join(node.data for node in reversed(path))
        return Key(published[: self.key.start * TOKEN_BYTES] + self.key.data, self.key.marks)

    def _copy_all(self, sources: list[Holding], targets: list[Allocator]) -> list[Holding] | None:
        """Copy each holding to new blocks of its target, or keep none. None means no room."""
        pairs = list(zip(sources, targets, strict=True))
        if any(len(blocks) > target.available for (_, blocks), target in pairs):
            return None
        copies: list[Holding] = []
        try:
            for (source, blocks), target in pairs:
                copied = self.store.copy_to(target, source, blocks) if blocks else blocks
                copies.append((target, copied))
        except BaseException:
            give_back_all(copies)
            raise
        return copies

    def _use(self, holdings: list[Holding], depth: int) -> None:
        """Point each group's table at these blocks, from `depth` on."""
        pairs = zip(self.tables, holdings, strict=True)
        self.tables = [table.replaced(depth, blocks) for table, (_, blocks) in pairs]
        self.room = 0

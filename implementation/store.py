"""The tree and its allocators together: publishing, eviction, and moves between tiers."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from kvproof.implementation.allocator import Allocator, Run
from kvproof.implementation.arithmetic import victim_length
from kvproof.implementation.events import Announcer, Listener
from kvproof.implementation.tree import Node, RadixTree
from kvproof.reference.vocabulary import Config, Tier

_PARTS_OF_A_TIER = 32


class Mover(Protocol):
    """Moves the contents of blocks. It raises `OSError` if a tier fails."""

    def copy(
        self, group: int, source: Tier, sources: Sequence[int], target: Tier, targets: Sequence[int]
    ) -> None:
        """Copy `sources[i]` to `targets[i]`. It may end later, but before either is next used."""


class Store:
    """A node's value for a group lives on one tier at a time. Requests read only device values."""

    def __init__(self, config: Config, mover: Mover | None, listener: Listener | None) -> None:
        self.tree: RadixTree[Run] = RadixTree(config.block_size, len(config.groups), self._discard)
        self.allocators: list[Allocator] = []
        self.devices: list[Allocator] = []  # By group.
        for index, group in enumerate(config.groups):
            lower = None
            # Lowest first, since each allocator is given the one below it.
            tiers: tuple[tuple[Tier, int], ...] = (
                ("disk", config.disk_blocks),
                ("host", config.host_blocks),
                ("device", config.capacities[index]),
            )
            for tier, capacity in tiers:
                if capacity:
                    lower = Allocator(index, group, tier, capacity, lower)
                    self.allocators.append(lower)
            self.devices.append(self.allocators[-1])
        self.statistics: dict[str, int] = defaultdict(int)  # A Counter is slower to add to.
        self.failpoint: Callable[[str], None] | None = None
        self.announcer = Announcer(listener, config.block_size, self.runs) if listener else None
        self._mover = mover
        self.has_states = any(group.kind == "state" for group in config.groups)
        # Then a node has one value and no digests, so a leaf can grow and shrink in place. With a
        # lower tier it must not grow, since a longer run takes more room there to swap with.
        has_one_pool = len(self.allocators) == 1
        self.is_plain = has_one_pool and config.groups[0].kind == "full" and listener is None

    def runs(self) -> Iterator[Run]:
        """Yield every value in the tree, of any group and tier, parents first."""
        for root in self.tree.roots.values():
            for node in root.subtree():
                yield from filter(None, node.values)

    def allocate(self, allocator: Allocator, count: int) -> "array[int]":
        """Return `count` held blocks, evicting as needed. That many must be available."""
        if self.failpoint:
            self.failpoint("allocation")
        self.make_room(allocator, count)
        return allocator.take(count)

    def make_room(self, allocator: Allocator, count: int) -> None:
        """Evict until `count` blocks are free. That many must be available."""
        while (missing := count - len(allocator.free)) > 0:
            # Each pass frees at least one block: it moves down a tier, or else it is dropped.
            self._evict(allocator.victim(), missing)

    def evict_ahead(self, device: Allocator, count: int) -> None:
        """Make room for up to `count` blocks that will come up, so that they move in few batches.

        Until they have, they and the victims both take room below. So it goes only as far as the
        next tier is free, or as a small part of it, which may push out as many of its oldest.
        """
        assert device.lower is not None
        room_below = max(len(device.lower.free), device.lower.capacity // _PARTS_OF_A_TIER)
        self.make_room(device, min(count, len(device.free) + room_below))

    def copy_to(self, target: Allocator, source: Allocator, blocks: Sequence[int]) -> "array[int]":
        """Return new held blocks of `target` with the same contents. A failure keeps none."""
        copies = self.allocate(target, len(blocks))
        try:
            self.copy(source, blocks, target, copies)
        except BaseException:
            target.give_back(copies)
            raise
        return copies

    def copy(
        self, source: Allocator, sources: Sequence[int], target: Allocator, targets: Sequence[int]
    ) -> None:
        """Copy the contents of blocks that are already allocated. The books do not change."""
        if self.failpoint:
            self.failpoint("disk" if "disk" in (source.tier, target.tier) else "copy")
        if self._mover:
            self._mover.copy(source.index, source.tier, sources, target.tier, targets)

    def publish(
        self, device: Allocator, node: Node[Run], blocks: "array[int]", priority: int
    ) -> Run:
        """Offer a request's blocks as a node's value, and return the run that it now reads."""
        run = node.values[device.index]
        if run is None:
            return self._share(device, node, blocks, priority, readers=1)
        run.allocator.add_reader(run, priority)
        if run.allocator is device:
            device.give_back(blocks)  # Another request got there first.
            return run
        return self._replace(run, device, blocks)  # The tree had them only on a lower tier.

    def onboard(self, run: Run) -> Run:
        """Bring a run that has a reader back to the device."""
        device = self.devices[run.allocator.index]
        return self._replace(run, device, self.copy_to(device, run.allocator, run.blocks))

    def drop(self, run: Run) -> None:
        """Forget a cached run. Without full attention's, nothing at or below its node can hit."""
        node = run.node
        if run.allocator.group.kind == "full":
            self.tree.remove_subtree(node)
        else:
            self._discard(run)
            self.tree.prune(node)

    def clear(self) -> None:
        """Empty the tree, and so every tier. No request may be live."""
        announcer, self.announcer = self.announcer, None  # One event stands for all the blocks.
        try:
            self.tree.clear()
        finally:
            self.announcer = announcer
        if announcer:
            announcer.cleared()

    def _evict(self, run: Run, missing: int) -> None:
        """Free up to `missing` blocks from the run's tail: move them down, or else drop them."""
        if self.is_plain and not run.node.children:
            self._drop_from_leaf(run, missing)
            return
        lower = run.allocator.lower
        while lower is not None and not lower.available:
            lower = lower.lower
        length = victim_length(len(run.blocks), missing, lower.available if lower else 0)
        if length < len(run.blocks):
            self.tree.cut(run.node, run.node.end - length)
        if lower is None or not self._offload(run, lower):
            self.statistics["evicted_blocks"] += length
            self.drop(run)

    def _drop_from_leaf(self, run: Run, missing: int) -> None:
        """Drop up to `missing` blocks, with no node made only to be removed."""
        node, count = run.node, len(run.blocks)
        if missing < count:
            count = missing
            run.allocator.shorten(run, count)
            self.tree.shorten(node, node.end - count)
        else:
            run.allocator.discard(run)
            self.tree.prune(node)
        self.statistics["evicted_blocks"] += count

    def _offload(self, run: Run, lower: Allocator) -> bool:
        """Move a cached run down. Return False if it is still where it was."""
        source = run.allocator
        try:
            blocks = self.copy_to(lower, source, run.blocks)
        except OSError:
            self.statistics["failed_offloads"] += 1
            return run.node.values[source.index] is not run
        if run.node.values[source.index] is not run:
            lower.give_back(blocks)  # Making room below dropped an ancestor, and this run with it.
            return True
        # A new run starts with readers, and joins an eviction queue when the last one leaves.
        source.add_reader(run, run.priority)
        lower.drop_reader(self._replace(run, lower, blocks))
        self.statistics[f"{lower.tier}_offloaded_blocks"] += len(blocks)
        return True

    def _replace(self, run: Run, allocator: Allocator, blocks: "array[int]") -> Run:
        """Make these held blocks the node's value in place of `run`, with the same readers."""
        self._discard(run)
        return self._share(allocator, run.node, blocks, run.priority, run.readers)

    def _share(
        self,
        allocator: Allocator,
        node: Node[Run],
        blocks: "array[int]",
        priority: int,
        readers: int,
    ) -> Run:
        run = allocator.share(node, blocks, priority, readers)
        if self.announcer:
            self.announcer.stored(run)
        return run

    def _discard(self, run: Run) -> None:
        run.allocator.discard(run)
        if self.announcer:
            self.announcer.removed(run)

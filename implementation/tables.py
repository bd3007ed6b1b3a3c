"""One request's blocks in one group.

The request shares what lies at or above its `tip` in the tree, and holds the rest alone.
"""

from array import array
from collections.abc import Sequence
from copy import copy

from kvproof.implementation.allocator import Allocator, Run
from kvproof.implementation.arithmetic import blocks_for, first_window_block, next_slide
from kvproof.implementation.store import Store
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import NO_SLOT

_HOLE = array("i", [NO_SLOT])


def state_lengths(start: int, end: int, block_size: int) -> Sequence[int]:
    """Return the lengths at which a step keeps a state: its last block boundary and its end."""
    boundary = end - end % block_size
    return (boundary, end) if start < boundary < end else (end,)


class AttentionTable:
    """A block table. Between its sinks and its window it has a hole, which only grows."""

    __slots__ = ("block_size", "blocks", "device", "first", "sinks", "store")

    def __init__(self, store: Store, device: Allocator, tip: Node[Run] | None) -> None:
        self.store = store
        self.device = device
        self.block_size = size = store.tree.block_size
        self.blocks = _HOLE * (tip.end if tip else 0)
        self.sinks = self.first = 0  # The hole is the blocks from `sinks` up to `first`.
        if device.group.window:
            self.sinks = self.first = blocks_for(device.group.sinks, size)
            if tip is not None:
                self.first = self._first_after(tip.end * size)
                self._align(tip)

    def shared_runs(self, tip: Node[Run] | None, depth: int = 0) -> list[Run]:
        """Return the runs that the request reads, from `tip` up to `depth`: none in the hole."""
        runs = []
        node, index, has_hole = tip, self.device.index, self.first > self.sinks
        while node is not None and node.end > depth:
            run = node.values[index]
            if run is not None and not (has_hole and self.sinks <= node.start < self.first):
                runs.append(run)
            node = node.parent
        return runs

    def adopt(self, runs: list[Run]) -> None:
        """Point at the runs of a hit. Call it again if they then move to the device."""
        for run in runs:
            self.blocks[run.node.start : run.node.end] = run.blocks

    def needs(self, start: int, end: int, *, drafts: bool) -> int:
        """Return how many new blocks it takes to reach `end`."""
        return blocks_for(end, self.block_size) - len(self.blocks)

    def grow(self, blocks: "array[int]", start: int, end: int, *, drafts: bool) -> None:
        """Take the blocks that `needs` asked for."""
        self.blocks += blocks

    def truncate(self, length: int) -> None:
        """Free the blocks that lie wholly at or after position `length`."""
        kept = blocks_for(length, self.block_size)
        self.device.give_back(self.blocks[kept:])
        del self.blocks[kept:]

    def publish(self, tip: Node[Run], published: int, priority: int) -> None:
        """Share the blocks from depth `published` down to `tip`."""
        if self.first > self.sinks:
            self._align(tip)
        is_one_node = tip.start == published
        for node in (tip,) if is_one_node else reversed(tip.path(published)):
            if not self.sinks <= node.start < self.first:
                own = self.blocks[node.start : node.end]
                run = self.store.publish(self.device, node, own, priority)
                if run.blocks is not own:  # They were traded for the tree's own.
                    self.blocks[node.start : node.end] = run.blocks

    def settle(self, tip: Node[Run] | None, computed: int) -> int:
        """Let go of what slid out of the window. Return the length at which to do so next."""
        window = self.device.group.window
        first = self._first_after(computed)
        if first > self.first and tip is not None:
            # Split the path at both ends of what slid out, so that it is made of whole nodes.
            self.store.tree.cut(tip, self.first)
            for run in self.shared_runs(self.store.tree.cut(tip, first), self.first):
                self.device.drop_reader(run)
            self.blocks[self.first : first] = _HOLE * (first - self.first)
            self.first = first
        return next_slide(self.first, window, self.block_size)

    def blocks_from(self, depth: int) -> "array[int]":
        """Return the blocks from `depth` on: from the tip's depth, those that are not shared."""
        if depth >= self.first:
            return self.blocks[depth:]
        return self.blocks[depth : self.sinks] + self.blocks[self.first :]

    def replaced(self, depth: int, blocks: "array[int]") -> "AttentionTable":
        """Return a table like this one, with other blocks for `blocks_from(depth)`."""
        table = copy(self)
        table.blocks = self.blocks[:]
        sinks = len(self.blocks[depth : self.sinks])
        table.blocks[depth : depth + sinks] = blocks[:sinks]
        table.blocks[max(depth, self.first) :] = blocks[sinks:]
        return table

    def _first_after(self, computed: int) -> int:
        window = self.device.group.window
        return max(self.sinks, first_window_block(computed, window, self.block_size))

    def _align(self, tip: Node[Run]) -> None:
        """Split the path so that each node lies wholly inside or outside the hole."""
        if self.first > self.sinks:
            hole_end = self.store.tree.cut(tip, self.first)
            self.store.tree.cut(hole_end, self.sinks)


class StateTable:
    """Recurrent states by the number of tokens that each covers.

    A step never writes the state that it reads, so a snapshot is shared without a copy.
    """

    __slots__ = ("block_size", "device", "shared", "states", "store")

    def __init__(self, store: Store, device: Allocator, tip: Node[Run] | None) -> None:
        self.store = store
        self.device = device
        self.block_size = store.tree.block_size
        self.states: dict[int, int] = {}  # The blocks that the request holds alone.
        self.shared = tip  # The node whose snapshot the request reads.

    def all_states(self) -> dict[int, int]:
        """Return the shared snapshot's block, if there is one, and then the request's own."""
        shared = {run.node.end * self.block_size: run.blocks[0] for run in self.shared_runs()}
        return shared | self.states

    def shared_runs(self, tip: Node[Run] | None = None) -> list[Run]:
        """Return the one snapshot that the request reads, if any. The tip is not needed."""
        run = self.shared and self.shared.values[self.device.index]
        return [run] if run else []

    def adopt(self, runs: list[Run]) -> None:
        """`shared` already leads to the snapshot."""

    def needs(self, start: int, end: int, *, drafts: bool) -> int:
        """Return how many states a step from `start` to `end` writes."""
        return len(self._lengths(start, end, drafts=drafts))

    def grow(self, blocks: "array[int]", start: int, end: int, *, drafts: bool) -> None:
        """Take the blocks that `needs` asked for."""
        self.states.update(zip(self._lengths(start, end, drafts=drafts), blocks, strict=True))

    def truncate(self, length: int) -> None:
        """Free the states that cover more than `length` tokens."""
        self._give_back([covered for covered in self.states if covered > length])

    def publish(self, tip: Node[Run], published: int, priority: int) -> None:
        """Share the state at the end of `tip`, if the request has one there."""
        block = self.states.pop(tip.end * self.block_size, None)
        if block is not None:
            self._unshare()
            self.store.publish(self.device, tip, array("i", [block]), priority)
            self.shared = tip

    def settle(self, tip: Node[Run] | None, computed: int) -> int:
        """Let go of the states before the next step's. Return 0: every commit must do this."""
        if self.shared and self.shared.end * self.block_size != computed:
            self._unshare()
        self._give_back([covered for covered in self.states if covered < computed])
        return 0

    def blocks_from(self, depth: int) -> "array[int]":
        """Return all the states' blocks at depth 0, and at any other those that are not shared."""
        return array("i", (self.states if depth else self.all_states()).values())

    def replaced(self, depth: int, blocks: "array[int]") -> "StateTable":
        """Return a table like this one, with other blocks for `blocks_from(depth)`."""
        table = copy(self)
        lengths = self.states if depth else self.all_states()
        table.states = dict(zip(lengths, blocks, strict=True))
        table.shared = self.shared if depth else None
        return table

    def _lengths(self, start: int, end: int, *, drafts: bool) -> Sequence[int]:
        if drafts:  # Any draft may turn out to be the last that is accepted.
            return range(start + 1, end + 1)
        return state_lengths(start, end, self.block_size)

    def _unshare(self) -> None:
        for run in self.shared_runs():
            self.device.drop_reader(run)
        self.shared = None

    def _give_back(self, lengths: list[int]) -> None:
        self.device.give_back(array("i", map(self.states.pop, lengths)))


Table = AttentionTable | StateTable

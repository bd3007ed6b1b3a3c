"""One group's blocks on one tier: which are free, which are read, and which to evict next."""

from array import array
from collections.abc import Iterator

from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Counters, Group, Tier


class Queued:
    """A place in a circular eviction queue. A queue's own head is a bare one."""

    __slots__ = ("newer", "older")

    def __init__(self) -> None:
        self.newer = self.older = self

    def enter_after(self, older: "Queued") -> None:
        """Join the queue that `older` is in, to be evicted right after it."""
        self.older, self.newer = older, older.newer
        older.newer.older = self
        older.newer = self


class Run(Queued):
    """The blocks that store one node for one group. A state is one block, at the node's end."""

    __slots__ = ("allocator", "blocks", "node", "priority", "readers")

    def __init__(
        self,
        allocator: "Allocator",
        node: "Node[Run]",
        blocks: "array[int]",
        priority: int,
        readers: int,
    ) -> None:
        self.allocator = allocator
        self.node = node
        self.blocks = blocks
        self.priority = priority
        self.readers = readers

    def split_off(self, head: "Node[Run]") -> "Run | None":
        """Give the leading blocks to `head`, as a new run. A state stays with the tail."""
        if self.allocator.group.kind == "state":
            return None
        count = head.end - head.start
        upper = Run(self.allocator, head, self.blocks[:count], self.priority, self.readers)
        del self.blocks[:count]
        if not self.readers:
            upper.enter_after(self)  # Just as recent, but the tail goes first.
        return upper


class Allocator:
    """Free blocks are bare numbers, so none can keep a link to its old sequence."""

    def __init__(
        self, index: int, group: Group, tier: Tier, capacity: int, lower: "Allocator | None"
    ) -> None:
        self.index = index
        self.group = group
        self.tier = tier
        self.capacity = capacity
        self.lower = lower
        self.free = array("i", range(capacity))  # The front of the queue is the end.
        self.held = self.shared = self.cached = 0
        self._queues: dict[int, Queued] = {}  # By priority. A queue goes with its last run.

    @property
    def available(self) -> int:
        """How many blocks are free, or could be evicted."""
        return len(self.free) + self.cached

    def counters(self) -> Counters:
        """Return the running counts. Only an audit recounts them."""
        return Counters(self.capacity, len(self.free), self.held, self.shared, self.cached)

    def take(self, count: int) -> "array[int]":
        """Free to held. The caller has made room."""
        rest = len(self.free) - count
        blocks = self.free[rest:]
        del self.free[rest:]
        self.held += count
        return blocks

    def give_back(self, blocks: "array[int]") -> None:
        """Held to free."""
        self.free += blocks
        self.held -= len(blocks)

    def share(self, node: Node[Run], blocks: "array[int]", priority: int, readers: int) -> Run:
        """Held to shared: the blocks become the node's value."""
        run = node.values[self.index] = Run(self, node, blocks, priority, readers)
        self.held -= len(blocks)
        self.shared += len(blocks)
        return run

    def lengthen(self, run: Run, blocks: "array[int]") -> None:
        """Held to shared: the blocks join the end of a run that has a reader."""
        run.blocks += blocks
        self.held -= len(blocks)
        self.shared += len(blocks)

    def shorten(self, run: Run, count: int) -> None:
        """Cached to free: a run loses its last blocks, but not all."""
        self.free += run.blocks[-count:]
        del run.blocks[-count:]
        self.cached -= count

    def add_reader(self, run: Run, priority: int) -> None:
        """Cached or shared, to shared."""
        if not run.readers:
            self._dequeue(run)
            self.shared += len(run.blocks)
        run.readers += 1
        if priority > run.priority:
            run.priority = priority

    def drop_reader(self, run: Run) -> None:
        """Shared to cached, with the last reader."""
        run.readers -= 1
        if not run.readers:
            queue = self._queues.get(run.priority)
            if queue is None:
                queue = self._queues[run.priority] = Queued()
            newest = queue.older  # In a circle, the newest run comes before the head.
            run.older, run.newer = newest, queue
            newest.newer = queue.older = run
            count = len(run.blocks)
            self.shared -= count
            self.cached += count

    def discard(self, run: Run) -> None:
        """Cached or shared, to free: the node loses its value."""
        if run.readers:
            self.shared -= len(run.blocks)
        else:
            self._dequeue(run)
        self.free += run.blocks
        run.node.values[self.index] = None

    def victim(self) -> Run:
        """Return the cached run of lowest priority that was released longest ago."""
        run = self._queues[min(self._queues)].newer
        assert isinstance(run, Run)
        return run

    def cached_runs(self) -> Iterator[Run]:
        """Yield the cached runs in the order of their eviction."""
        for priority in sorted(self._queues):
            run = self._queues[priority].newer
            while isinstance(run, Run):
                yield run
                run = run.newer

    def _dequeue(self, run: Run) -> None:
        older, newer = run.older, run.newer
        older.newer, newer.older = newer, older
        del run.older, run.newer
        if older is newer:  # Only the head is left.
            del self._queues[run.priority]
        self.cached -= len(run.blocks)

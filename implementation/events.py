"""Tell a cache-aware router what the tree gains and loses."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from kvproof.implementation.allocator import Run
from kvproof.implementation.keys import TOKEN_BYTES, decode_tokens, make_label, pieces_of
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Cleared, Entry, Event, Removed, Stored

Listener = Callable[[Sequence[Event]], None]

_DIGEST_BYTES = 16

_log = logging.getLogger("kvproof")


def entries_of(run: Run) -> list[Entry]:
    """Name a run's blocks as a router knows them. A state is its node's last block."""
    index, tier = run.allocator.index, run.allocator.tier
    return [Entry(digest, index, tier) for digest in run.node.digests[-len(run.blocks) :]]


class Announcer:
    """Collects the events of one call, and delivers them when the cache is consistent again."""

    def __init__(
        self, listener: Listener, block_size: int, all_runs: Callable[[], Iterable[Run]]
    ) -> None:
        self._listener = listener
        self._block_size = block_size
        self._all_runs = all_runs
        self._outbox: list[Event] = []
        self._listener_is_behind = False

    def name_blocks(self, tip: Node[Run]) -> None:
        """Give each new block above `tip` a key: a hash of its scope and its whole prefix."""
        unnamed = []
        node = tip
        while node.parent is not None and not node.digests:
            unnamed.append(node)
            node = node.parent
        # The chain goes on from the last block that has a name, or starts from the scope.
        digest = node.digests[-1] if node.digests else ascii(tuple(node.scope)).encode()
        for node in reversed(unnamed):
            digests = []
            for depth in range(node.start, node.end):
                label = make_label(self._block(node, depth), node.marks, depth * self._block_size)
                chained = digest + ascii(pieces_of(label)).encode()
                digest = hashlib.blake2b(chained, digest_size=_DIGEST_BYTES).digest()
                digests.append(digest)
            node.digests = tuple(digests)

    def stored(self, run: Run) -> None:
        """Queue an event for each of the run's blocks, parents first."""
        self._outbox += self._stored_events(run)

    def removed(self, run: Run) -> None:
        """Queue an event for each of the run's blocks, deepest first."""
        self._outbox += map(Removed, reversed(entries_of(run)))

    def cleared(self) -> None:
        """Replace all that is queued with the one event that makes it void."""
        self._outbox = [Cleared()]

    def flush(self) -> None:
        """Deliver the outbox. A listener that failed starts again from `Cleared`, with everything.

        So a listener that stays down costs no memory, and one that recovers has missed nothing.
        """
        events, self._outbox = self._outbox, []
        was_behind = self._listener_is_behind
        self._listener_is_behind = True  # Until it has taken all of this.
        try:
            if was_behind:
                self._listener([Cleared()])
                events = [event for run in self._all_runs() for event in self._stored_events(run)]
            if events:
                self._listener(events)
        except Exception:
            if not was_behind:
                _log.warning("The event listener failed; it will be sent everything", exc_info=True)
        else:
            self._listener_is_behind = False

    def _stored_events(self, run: Run) -> Iterator[Stored]:
        node = run.node
        above = node.parent.digests[-1] if node.parent and node.parent.digests else None
        parents = (above, *node.digests)
        for depth, entry in enumerate(entries_of(run), node.end - len(run.blocks)):
            tokens = decode_tokens(self._block(node, depth))
            yield Stored(entry, parents[depth - node.start], tokens)

    def _block(self, node: Node[Run], depth: int) -> bytes:
        stride = self._block_size * TOKEN_BYTES
        offset = (depth - node.start) * stride
        return bytes(node.data[offset : offset + stride])


class AnnouncingLock:
    """A lock that delivers a call's events before the outermost holder lets go."""

    def __init__(self, announcer: Announcer) -> None:
        self._lock = threading.RLock()
        self._announcer = announcer
        self._depth = 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        try:
            if self._depth == 1:
                self._announcer.flush()
        finally:
            self._depth -= 1
            self._lock.release()

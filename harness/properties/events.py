"""`events`: a router that replays them knows exactly what the cache holds."""

from collections import Counter
from collections.abc import Iterable

from kvproof.harness.cases.violation import Violation
from kvproof.reference.vocabulary import Cleared, Entry, Event, Removed, Stored


class Router:
    def __init__(self, needs_tokens: bool) -> None:
        self._needs_tokens = needs_tokens
        self._held: Counter[Entry] = Counter()
        self._blocks: dict[bytes | int, tuple[bytes | int | None, tuple[int, ...]]] = {}
        self._paths: dict[bytes | int | None, tuple[int, ...]] = {None: ()}

    def replay(self, events: Iterable[Event], sequences: Iterable[list[int]]) -> int:
        """Apply events, given the tokens of every request so far. Return how many there were."""
        count = 0
        for event in events:
            count += 1
            if isinstance(event, Cleared):
                self._held.clear()
            elif isinstance(event, Removed):
                if not self._held[event.entry]:
                    raise _violation("removes a block that was never stored", event.entry)
                self._held[event.entry] -= 1
            else:
                self._store(event, sequences)
        return count

    def check(self, entries: Iterable[Entry]) -> None:
        held = Counter(entries)
        for entry in self._held - held:
            raise _violation("leaves the router with a block that the cache does not hold", entry)
        for entry in held - self._held:
            raise _violation("leaves out a block that the cache holds", entry)

    def _store(self, event: Stored, sequences: Iterable[list[int]]) -> None:
        key = event.entry.key
        if event.parent == key:
            raise _violation("names a block as its own parent", event.entry)
        self._held[event.entry] += 1
        if not event.tokens:
            if self._needs_tokens:
                raise _violation("stores a block without its tokens", event.entry)
            return
        block = event.parent, event.tokens
        if self._blocks.setdefault(key, block) != block:
            raise _violation("gives one key to two different blocks", event.entry)
        # A window or a state can be stored without its parent, whose tokens are then unknown.
        if key not in self._paths and event.parent in self._paths:
            path = self._paths[key] = self._paths[event.parent] + event.tokens
            if not any(tuple(tokens[: len(path)]) == path for tokens in sequences):
                raise _violation("stores a prefix that no request had", event.entry)


def _violation(flaw: str, entry: Entry) -> Violation:
    key = entry.key.hex()[:12] if isinstance(entry.key, bytes) else entry.key
    message = f"the event stream {flaw}: key {key}, group {entry.group}, on {entry.tier}"
    return Violation("events", flaw, message)

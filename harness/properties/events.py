"""`events`: a router that replays them knows exactly what the cache holds."""

from collections import Counter
from collections.abc import Sequence

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.reference.vocabulary import Cleared, Entry, Removed, Stored

Key = bytes | int
Tokens = tuple[int, ...]


class Router(Check):
    """Replays the events as a cache-aware router would, and compares the result with the cache."""

    name = title = "events"
    needs = (facts.EventsSeen,)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._held: Counter[Entry] = Counter()
        self._blocks: dict[Key, tuple[Key | None, Tokens]] = {}  # Each one's parent and tokens.
        self._prefixes: dict[Key | None, Tokens] = {None: ()}  # The tokens from the root.

    @hears(facts.EventsSeen)
    def _seen(self, fact: facts.EventsSeen) -> None:
        for event in fact.events:
            if isinstance(event, Cleared):
                self._held.clear()
            elif isinstance(event, Removed):
                self._remove(event.entry)
            else:
                self._store(event, fact.sequences)
        self.context.reached["events"] += len(fact.events)
        if fact.is_complete:
            self._compare(Counter(fact.entries))

    def _remove(self, entry: Entry) -> None:
        if self._held[entry] == 0:
            raise self._violation("removes a block that was never stored", entry)
        self._held[entry] -= 1
        if self._held[entry] == 0:
            del self._held[entry]

    def _store(self, event: Stored, sequences: Sequence[Sequence[int]]) -> None:
        entry, key = event.entry, event.entry.key
        if event.parent == key:
            raise self._violation("names a block as its own parent", entry)
        self._held[entry] += 1
        if not event.tokens:
            if self.context.rules.exact:
                raise self._violation("stores a block without its tokens", entry)
            return
        block = (event.parent, event.tokens)
        if self._blocks.setdefault(key, block) != block:
            raise self._violation("gives one key to two different blocks", entry)
        # A window or a state can be stored without its parent, whose tokens are then unknown.
        if key not in self._prefixes and event.parent in self._prefixes:
            prefix = self._prefixes[key] = self._prefixes[event.parent] + event.tokens
            if not any(tuple(tokens[: len(prefix)]) == prefix for tokens in sequences):
                raise self._violation("stores a prefix that no request had", entry)

    def _compare(self, in_cache: Counter[Entry]) -> None:
        if self._held.items() == in_cache.items():  # Far quicker than a difference.
            return
        if stale := list(self._held - in_cache):
            flaw = "leaves the router with a block that the cache does not hold"
            raise self._violation(flaw, stale[0])
        if unannounced := list(in_cache - self._held):
            raise self._violation("leaves out a block that the cache holds", unannounced[0])

    def _violation(self, flaw: str, entry: Entry) -> Violation:
        key = entry.key.hex()[:12] if isinstance(entry.key, bytes) else entry.key
        message = f"the event stream {flaw}: key {key}, group {entry.group}, on {entry.tier}"
        return Violation(self.name, flaw, message)

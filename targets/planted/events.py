"""Flaws in what a router is told."""

from dataclasses import replace

from kvproof.reference.vocabulary import Config, Entry, Event, Removed, Stored
from kvproof.targets.plain.cache import PlainCache, Request, token_ids
from kvproof.targets.planted.catalogue import breaks


@breaks("events")
class EventResurrects(PlainCache):
    """A retired partial key is announced again."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.partial: dict[Request, Stored] = {}  # The event of each request's short last block.

    def publish(self, request: Request, length: int) -> None:
        depth = len(request.path)
        super().publish(request, length)
        if len(request.path) > depth and (retired := self.partial.pop(request, None)):
            self.announce(Removed(retired.entry))
            self.announce(retired)
        if length % self.size and request not in self.partial:
            rest = request.symbols[length - length % self.size : length]
            parent = request.path[-1].number if request.path else None
            self.partial[request] = Stored(Entry(next(self.tree.numbers)), parent, token_ids(rest))
            self.announce(self.partial[request])

    def release(self, request: str) -> None:
        if retired := self.partial.pop(self.requests[request], None):
            self.announce(Removed(retired.entry))
        super().release(request)

    def entries(self) -> list[Entry]:
        return super().entries() + [event.entry for event in self.partial.values()]


@breaks("events")
class EventSelfParent(PlainCache):
    """A stored event names itself as its parent."""

    def announce(self, event: Event) -> None:
        if isinstance(event, Stored) and event.parent:
            event = replace(event, parent=event.entry.key)
        super().announce(event)

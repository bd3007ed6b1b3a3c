"""The implementation's bookkeeping alone, under the Cache contract. It needs no torch."""

import logging
from collections.abc import Callable, Sequence

from kvproof.implementation.events import Listener
from kvproof.implementation.manager import BlockManager
from kvproof.reference.vocabulary import (
    Config,
    Copy,
    Counters,
    Entry,
    Event,
    InjectedFault,
    Link,
    Prompt,
    Snapshot,
)


def _is_news(record: logging.LogRecord) -> bool:
    """The cache logs a listener's failure, which is no news when the harness caused it."""
    return not record.exc_info or record.exc_info[0] is not InjectedFault


logging.getLogger("kvproof").addFilter(_is_news)


class BareManager:
    """A `BlockManager`, for which the harness owns the memory and makes the copies."""

    def __init__(self, config: Config) -> None:
        self._events: list[Event] = []
        self.cache = self._build(config, self._events.extend if config.events else None)

    def _build(self, config: Config, listener: Listener | None) -> BlockManager:
        return BlockManager(config, listener=listener)

    def begin_step(self) -> None:
        pass

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        return self.cache.admit(request, prompt, budget)

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        return self.cache.extend(request, tokens)

    def extend_unsampled(self, request: str) -> bool:
        return self.cache.extend_unsampled(request)

    def fill(self, request: str, token: int) -> None:
        self.cache.fill(request, token)

    def speculate(self, request: str, drafts: Sequence[int]) -> bool:
        return self.cache.speculate(request, drafts)

    def truncate(self, request: str, length: int) -> None:
        self.cache.truncate(request, length)

    def slots(self, request: str, group: int) -> Sequence[int]:
        return self.cache.slots(request, group)  # type: ignore[return-value]

    def take_copies(self) -> list[Copy]:
        return self.cache.take_copies()

    def launch(self, request: str) -> None:
        self.cache.launch(request)

    def commit(self, request: str) -> None:
        self.cache.commit(request)

    def release(self, request: str) -> None:
        self.cache.release(request)

    def fork(self, request: str, child: str) -> bool:
        return self.cache.fork(request, child)

    def suspend(self, request: str) -> bool:
        return self.cache.suspend(request)

    def resume(self, request: str) -> bool:
        return self.cache.resume(request)

    def clear(self) -> bool:
        return self.cache.clear()

    def shutdown(self) -> None:
        self.cache.shutdown()

    def counters(self) -> dict[str, Counters]:
        return self.cache.counters()

    def statistics(self) -> dict[str, int]:
        return self.cache.statistics()

    def audit(self) -> list[str]:
        return self.cache.audit()

    def snapshot(self) -> Snapshot:
        return self.cache.snapshot()

    def links(self) -> list[Link]:
        return self.cache._links()

    def entries(self) -> list[Entry]:
        return self.cache._entries()

    def take_events(self) -> list[Event]:
        events = self._events.copy()
        self._events.clear()
        return events

    def set_failpoint(self, failpoint: Callable[[str], None]) -> None:
        self.cache._set_failpoint(failpoint)

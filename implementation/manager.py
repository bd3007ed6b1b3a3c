"""The cache's public calls: each is checked, then run under one lock."""

import operator
import threading
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from sys import maxsize

import numpy as np
from numpy.typing import NDArray

from kvproof.implementation import inspection
from kvproof.implementation.admission import Admission
from kvproof.implementation.audit import find_flaws
from kvproof.implementation.copy_log import CopyLog
from kvproof.implementation.errors import MisuseError
from kvproof.implementation.events import AnnouncingLock, Listener, entries_of
from kvproof.implementation.keys import TOKEN_BYTES, Key, encode_tokens
from kvproof.implementation.request import Request
from kvproof.implementation.roster import Roster
from kvproof.implementation.slots import all_slots, step_slots
from kvproof.implementation.store import Mover, Store
from kvproof.reference.vocabulary import (
    Config,
    Copy,
    Counters,
    Entry,
    Event,
    Link,
    Preview,
    Prompt,
    Snapshot,
)

_PLACEHOLDER = 0  # Any id will do: it is replaced before it can be published.


def _grow(request: Hashable, live: Request, data: bytes | bytearray, *, drafts: bool) -> bool:
    """Check the tokens against what is left of the prompt, and give them slots if they fit."""
    if not data:
        raise MisuseError(f"no tokens were given for request {request!r}")
    if live.drafts and (not drafts or live.has_drafts_in_flight):
        raise MisuseError(f"request {request!r} must commit its drafts before it extends")
    end = live.reserved + len(data) // TOKEN_BYTES
    if live.reserved >= live.prompt_length:
        return live.grow(end, data, drafts=drafts)
    if drafts:
        raise MisuseError(f"request {request!r} must finish its prompt before it speculates")
    expected = live.key.data[live.key.span(live.reserved, end)]
    if not data.startswith(expected):
        raise MisuseError(f"these are not the next tokens of the prompt of request {request!r}")
    return live.grow(end, data[len(expected) :], drafts=False)


def _checked_key(prompt: Prompt, budget: int) -> Key:
    key = Key.of(prompt)
    if not key.data or budget < 1:
        raise MisuseError("a request needs at least one token, and a budget of at least 1")
    return key


class BlockManager:
    """The bookkeeping of a paged prefix cache, with no tensors. Safe to call from any thread.

    A call that raises `MisuseError` has changed nothing. One that fails in any other way leaves
    the cache consistent.
    """

    def __init__(
        self, config: Config, *, listener: Listener | None = None, _mover: Mover | None = None
    ) -> None:
        if config.events != (listener is not None):
            raise MisuseError("set Config.events and pass a listener, or do neither")
        self.config = config
        self._listener = listener
        self._copies = CopyLog(config)
        notify = None if listener is None else self._notify
        self._store = Store(config, _mover or self._copies, notify)
        self._admission = Admission(self._store, config)
        self._running = Roster()
        self._has_overlapped = False  # Until then, a commit has no placeholders to look for.
        announcer = self._store.announcer
        self._lock: AbstractContextManager[object] = (
            AnnouncingLock(announcer) if announcer else threading.RLock()
        )

    def admit(self, request: Hashable, prompt: Prompt, budget: int = maxsize) -> int | None:
        """Reuse the longest cached prefix, and give slots to the next `budget` tokens.

        Return the number of tokens reused, or None if there is no room.
        """
        key = _checked_key(prompt, budget)
        with self._lock:
            self._require_new(request)
            admitted = self._admission.admit(prompt, key, budget)
            if admitted is None:
                return None
            self._running[request] = admitted
            return admitted.computed

    def preview(self, prompt: Prompt, budget: int = maxsize) -> Preview:
        """Say how many tokens `admit` would reuse now, and whether it would find room.

        It changes nothing, not even which block is evicted next.
        """
        key = _checked_key(prompt, budget)
        with self._lock:
            self._running.require_open()
            return self._admission.preview(prompt, key, budget)

    def extend(self, request: Hashable, tokens: Sequence[int]) -> bool:
        """Give slots to the prompt's next chunk, or to generated tokens. False means no room."""
        data = encode_tokens(tokens)
        with self._lock:
            live = self._running[request]
            end = live.reserved + len(tokens)
            if end > live.room or not data:
                return _grow(request, live, data, drafts=False)
            live.reserved = end
            live.generated += data
            return True

    def extend_unsampled(self, request: Hashable) -> bool:
        """Give a slot to a token that is not known until `fill` gives it. False means no room."""
        with self._lock:
            live = self._running[request]
            if live.reserved < live.prompt_length:
                raise MisuseError(f"request {request!r} must finish its prompt before it samples")
            granted = self.extend(request, [_PLACEHOLDER])
            if granted:
                live.unsampled += (live.reserved - 1,)
                self._has_overlapped = True
            return granted

    def fill(self, request: Hashable, token: int) -> None:
        """Give the oldest token from `extend_unsampled`, before the commit of its own step."""
        data = encode_tokens([token])
        with self._lock:
            live = self._running[request]
            if not live.unsampled:
                raise MisuseError(f"request {request!r} has no unsampled token to fill")
            live.fill(data)

    def speculate(self, request: Hashable, drafts: Sequence[int]) -> bool:
        """Give slots to draft tokens, which `truncate` may drop. False means no room."""
        data = encode_tokens(drafts)
        with self._lock:
            return _grow(request, self._running[request], data, drafts=True)

    def truncate(self, request: Hashable, length: int) -> None:
        """Drop the drafts from position `length` on. Call it before `commit`."""
        length = operator.index(length)  # It is kept, so it must not stay a tensor of the caller's.
        with self._lock:
            live = self._running[request]
            firm = live.reserved - live.drafts
            if not firm <= length <= live.reserved:
                raise MisuseError(
                    f"request {request!r} can be cut to between {firm} and {live.reserved} tokens,"
                    f" not to {length}: only drafts that are not yet committed can be dropped"
                )
            if length < live.reserved:
                live.drop_drafts(length)

    def launch(self, *requests: Hashable) -> None:
        """Note that these requests' step is on the device, so that the next can be planned.

        Only steps that overlap need this. Without it, all that is not committed is one step.
        """
        with self._lock:
            for live in {self._running[request] for request in requests}:
                live.in_flight += (live.reserved,)
            self._has_overlapped = True

    def commit(self, *requests: Hashable) -> None:
        """Note that each request's oldest step has written its slots, and publish its blocks.

        A request's slots may change: a block that is already cached replaces its own.
        """
        with self._lock:
            # Every name is looked up first, so that a wrong one changes nothing.
            if self._has_overlapped:
                batch = self._checked_for_commit(requests)
            elif len(requests) == 1:
                batch = (self._running[requests[0]],)
            else:
                batch = tuple(map(self._running.__getitem__, requests))
            for live in batch:
                if live.in_flight:
                    live.land()
                else:  # Its one step was never launched.
                    live.computed, live.drafts = live.reserved, 0
                if live.computed >= live.due:
                    live.publish()

    def release(self, request: Hashable) -> None:
        """End a request. What it committed stays cached. To preempt, release and admit again."""
        with self._lock:
            self._running.remove(request).release()

    def fork(self, request: Hashable, child: Hashable) -> bool:
        """Start `child` from all that `request` has committed. False means no room."""
        with self._lock:
            self._require_new(child)
            forked = self._between_steps(request).fork()
            if forked is not None:
                self._running[child] = forked
            return forked is not None

    def suspend(self, request: Hashable) -> bool:
        """Move a request to a lower tier, where nothing evicts it. False means no room."""
        with self._lock:
            moved = self._between_steps(request).suspend()
            if moved:
                self._running.suspended[request] = self._running.pop(request)
            return moved

    def resume(self, request: Hashable) -> bool:
        """Bring a suspended request back. False means no room.

        If its blocks on disk are damaged this raises `CorruptBlockError`, and it stays suspended.
        """
        with self._lock:
            suspended = self._running.suspended
            if request not in suspended:
                self._running.require_open()
                raise MisuseError(f"request {request!r} is not suspended")
            moved = suspended[request].resume()
            if moved:
                self._running[request] = suspended.pop(request)
            return moved

    def clear(self) -> bool:
        """Empty every tier, as after a weights update. False means that requests are live."""
        with self._lock:
            self._running.require_open()
            if self._running.live():
                return False
            self._store.clear()
            self._copies.clear()
            return True

    def shutdown(self) -> None:
        """Release every request and block. It may be called again."""
        with self._lock:
            if self._running.is_open:
                for request in self._running.live():
                    self._running.remove(request).release()
                self._store.clear()
                self._copies.clear()
                self._running.is_open = False

    def take_copies(self) -> list[Copy]:
        """Return the copies ordered since the last call. A `KVCache` makes its own, and has none.

        Make them one after another, behind the steps launched so far and before the next.
        """
        with self._lock:
            return self._copies.take()

    def slots(self, request: Hashable, group: int = 0) -> NDArray[np.int64]:
        """Return the slot of each of the request's positions, or `NO_SLOT`."""
        with self._lock:
            return all_slots(self._running[request], self._checked(group))

    def step_slots(self, requests: Iterable[Hashable], group: int = 0) -> "array[int]":
        """Return the slots that the planned step of these requests writes, in order."""
        with self._lock:
            batch = map(self._running.__getitem__, requests)
            return step_slots(batch, self._checked(group), self.config.block_size)

    def counters(self) -> dict[str, Counters]:
        """Return how many blocks are in each state, by pool: `device:0`, `host:0` and so on."""
        with self._lock:
            return {f"{pool.tier}:{pool.index}": pool.counters() for pool in self._store.allocators}

    def statistics(self) -> Counter[str]:
        """Return totals of evictions and moves, and the tree's present size. It walks the tree."""
        with self._lock:
            return Counter({**self._store.statistics, **inspection.count_nodes(self._store.tree)})

    def audit(self) -> list[str]:
        """Check the whole structure against itself, and describe each flaw."""
        with self._lock:
            return list(find_flaws(self._store, self._running.live().values()))

    def snapshot(self) -> Snapshot:
        """Return the blocks of the tree, by scope."""
        with self._lock:
            return inspection.snapshot(self._store.tree)

    def _links(self) -> list[Link]:
        with self._lock:
            return inspection.links(self._store)

    def _entries(self) -> list[Entry]:
        with self._lock:
            return [entry for run in self._store.runs() for entry in entries_of(run)]

    def _set_failpoint(self, failpoint: Callable[[str], None]) -> None:
        self._store.failpoint = failpoint

    def _notify(self, events: Sequence[Event]) -> None:
        if self._store.failpoint:
            self._store.failpoint("listener")
        assert self._listener is not None
        self._listener(events)

    def _require_new(self, request: Hashable) -> None:
        running = self._running
        if not running.is_open or request in running or request in running.suspended:
            running.require_open()
            raise MisuseError(f"request {request!r} is already live")

    def _checked_for_commit(self, requests: Iterable[Hashable]) -> tuple[Request, ...]:
        """Return each request once, or raise `MisuseError` if its step has a placeholder."""
        batch = {request: self._running[request] for request in requests}
        for request, live in batch.items():
            if live.unsampled and live.unsampled[0] < live.end_of_oldest_step:
                raise MisuseError(
                    f"request {request!r} must fill the token at position {live.unsampled[0]}"
                    " before it commits that step"
                )
        return tuple(batch.values())

    def _between_steps(self, request: Hashable) -> Request:
        live = self._running[request]
        if live.reserved > live.computed or live.in_flight:
            raise MisuseError(f"request {request!r} is in a step; commit it first")
        return live

    def _checked(self, group: int) -> int:
        if not 0 <= group < len(self.config.groups):
            raise MisuseError(
                f"there is no group {group}; the config has {len(self.config.groups)}"
            )
        return group

"""What vLLM tells a router of its blocks, on the device and on the host, and what it holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from vllm.v1.core import kv_cache_utils
from vllm.v1.kv_offload.base import get_offload_block_hash, get_offload_group_idx

from kvproof import Cleared, Entry, Removed, Stored
from kvproof.kit import Tier
from kvproof.targets.engines.vllm import translate
from kvproof.targets.engines.vllm.core.executor import parts_of


class EventTap:
    """Takes the place of the scheduler's publisher."""

    def __init__(self, scheduler: Any, block_size: int) -> None:
        scheduler.kv_event_publisher = self
        self._scheduler = scheduler
        self._block_size = block_size
        self._events: list[Stored | Removed | Cleared] = []
        self._has_heard_a_clear = False

    def publish(self, batch: Any) -> None:
        """Hear a step's events."""
        self._hear(batch.events)

    def take(self) -> list[Stored | Removed | Cleared]:
        """Return the events since the last call, with those that wait for the next step."""
        self._catch_up()
        events, self._events = self._events, []
        return events

    def _catch_up(self) -> None:
        """Hear the events that wait for the next step, in the order in which it would send them."""
        self._hear(self._scheduler.kv_cache_manager.take_events() or ())
        if self._scheduler.connector:
            self._hear(self._scheduler.connector.take_events() or ())

    def note_that_a_tier_was_kept(self) -> None:
        """`AllBlocksCleared` names no tier, and `Cleared` means all. So list what was not meant."""
        self._catch_up()
        if self._has_heard_a_clear:
            self._events += [Stored(entry, None, ()) for entry in self.entries()]

    def listen_for_a_clear(self) -> None:
        """Call this before each reset."""
        self._catch_up()
        self._has_heard_a_clear = False

    def entries(self) -> list[Entry]:
        """List the reusable blocks, under the keys that the events use."""
        pool = self._scheduler.kv_cache_manager.block_pool
        return [*_entries_of(pool, "device"), *self._host_entries()]

    def _hear(self, events: Any) -> None:
        for event in events:
            tier: Tier = "host" if getattr(event, "medium", None) == "CPU" else "device"
            for each in translate.events_of(event):
                # A smaller block has the key of the larger one that it ends, and other tokens.
                if isinstance(each, Stored) and len(each.tokens) != self._block_size:
                    each = Stored(each.entry, None, ())
                if isinstance(each, Cleared):
                    self._has_heard_a_clear = True
                else:
                    each = replace(each, entry=each.entry._replace(tier=tier))
                self._events.append(each)

    def _host_entries(self) -> Iterator[Entry]:
        for part in parts_of(self._scheduler.connector):
            if simple := getattr(part, "scheduler_manager", None):
                yield from _entries_of(simple.cpu_block_pool, "host")
            elif native := getattr(part, "connector_scheduler", None):
                for key in _stored_keys(native.manager._policy):
                    yield _entry(get_offload_block_hash(key), get_offload_group_idx(key), "host")


def _stored_keys(policy: Any) -> list[bytes]:
    chunks = policy.chunks if hasattr(policy, "chunks") else {**policy.t1, **policy.t2}
    return [key for key, chunk in chunks.items() if chunk.is_ready]


def _entries_of(pool: Any, tier: Tier) -> Iterator[Entry]:
    """With hashes finer than blocks, a block may be known by several."""
    for block in pool.blocks:
        keys = {block.block_hash, *pool.cached_block_hashes_by_block.get(block.block_id, ())}
        for key in keys - {None}:
            yield _entry(kv_cache_utils.get_block_hash(key), kv_cache_utils.get_group_id(key), tier)


def _entry(block_hash: bytes, group: int, tier: Tier) -> Entry:
    return Entry(translate.as_in_events(block_hash), group, tier)

"""The implementation's tree and cache, under the contracts."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from kvproof.implementation import inspection
from kvproof.implementation.cache import KVCache
from kvproof.implementation.disk import DiskPool
from kvproof.implementation.keys import Key
from kvproof.implementation.pools import Layout
from kvproof.implementation.queues import CopyQueue, CpuQueue
from kvproof.implementation.tree import Node, RadixTree
from kvproof.reference.vocabulary import (
    NO_SLOT,
    Config,
    Counters,
    Entry,
    Event,
    InjectedFault,
    Link,
    Prompt,
    Scope,
    Snapshot,
)

# A fingerprint is spread over two layers, so that a copy of too few bytes loses part of it.
# Each layer holds two of its four 16-bit parts.
_LAYERS = _PARTS_PER_LAYER = 2
_FINGERPRINT = Layout(layers=_LAYERS, shape=(_PARTS_PER_LAYER,), dtype=torch.int32)

# Kernels read the block table, so at one block size the slots are worked out from that.
_BLOCK_TABLE_CHECKED_AT = 3


def _is_news(record: logging.LogRecord) -> bool:
    """The cache logs a listener's failure, which is no news when the harness caused it."""
    return not record.exc_info or record.exc_info[0] is not InjectedFault


logging.getLogger("kvproof").addFilter(_is_news)


class _Present:
    """Under the Tree contract every block has a value, so none is pruned for lack of one."""

    def split_off(self, head: "Node[_Present]") -> "_Present":
        return self


class BuiltinTree:
    """The same tree that the manager uses."""

    def __init__(self, config: Config) -> None:
        self.tree: RadixTree[_Present] = RadixTree(
            config.block_size, groups=1, discard=lambda value: None
        )

    def add_or_get_existing(self, scope: Scope) -> object:
        return self.tree.add_or_get_existing(scope)

    def attach(self, root: object, prompt: Prompt) -> None:
        assert isinstance(root, Node)
        leaf = self.tree.attach(root, Key.of(prompt), self._depth(prompt))
        leaf.values[0] = _Present()

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        # Tokens are attached as lists and matched as arrays, so the two encodings must agree.
        key = Key.of(prompt._replace(tokens=np.array(prompt.tokens)))  # type: ignore[arg-type]
        root = self.tree.roots.get(prompt.scope)
        if root is None:
            return 0
        node, depth = self.tree.descend(root, key, self._depth(prompt))
        whole = depth * self.tree.block_size
        if not partial:
            return whole
        _, part = self.tree.closest_child(self.tree.cut(node, depth), key)
        return whole + part

    def remove(self, prompt: Prompt) -> None:
        root = self.tree.roots[prompt.scope]
        node, depth = self.tree.descend(root, Key.of(prompt), self._depth(prompt))
        self.tree.cut(node, depth - 1)  # Now the node starts with the prompt's last block.
        self.tree.remove_subtree(node)

    def clear(self) -> None:
        self.tree.clear()

    def snapshot(self) -> Snapshot:
        return inspection.snapshot(self.tree)

    def _depth(self, prompt: Prompt) -> int:
        return len(prompt.tokens) // self.tree.block_size


class BuiltinCache:
    """A `KVCache` whose pools hold fingerprints in place of keys and values."""

    def __init__(self, config: Config, device: str = "cpu", queue: CopyQueue | None = None) -> None:
        self._events: list[Event] = []
        listener = self._events.extend if config.events else None
        layouts = [_FINGERPRINT] * len(config.groups)
        self.cache = KVCache(config, layouts, device=device, listener=listener, _queue=queue)

    def begin_step(self) -> None:
        pass

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        return self.cache.admit(request, prompt, budget)

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        return self.cache.extend(request, tokens)

    def speculate(self, request: str, drafts: Sequence[int]) -> bool:
        return self.cache.speculate(request, drafts)

    def truncate(self, request: str, length: int) -> None:
        self.cache.truncate(request, length)

    def slots(self, request: str, group: int) -> Sequence[int]:
        size, kind = self.cache.config.block_size, self.cache.config.groups[group].kind
        if size == _BLOCK_TABLE_CHECKED_AT and kind != "state":
            (row,) = self.cache.block_table([request], group).tolist()
            return [
                NO_SLOT if block == NO_SLOT else block * size + offset
                for block in row
                for offset in range(size)
            ]
        return self.cache.slots(request, group)  # type: ignore[return-value]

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

    def slot_mapping(self, requests: Sequence[str], group: int) -> Sequence[int]:
        return self.cache.slot_mapping(requests, group).tolist()

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        where = self._tensor(slots)
        parts = np.asarray(values, dtype=np.int64).view(np.int16).astype(np.int32)
        by_slot = parts.reshape(-1, _LAYERS, _PARTS_PER_LAYER)
        for layer in range(_LAYERS):
            self.cache.write(layer, where, self._on_device(by_slot[:, layer]), group)

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        where = self._tensor(slots)
        layers = [self.cache.gather(layer, where, group).cpu().numpy() for layer in range(_LAYERS)]
        parts = np.concatenate(layers, axis=1, dtype=np.int16)
        return parts.view(np.int64).ravel()  # type: ignore[return-value]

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

    def disk_files(self) -> list[int]:
        pools = self.cache._transfers.pools.values()
        return [pool.file.fileno() for pool in pools if isinstance(pool, DiskPool)]

    def _tensor(self, values: Sequence[int]) -> torch.Tensor:
        return self._on_device(np.asarray(values, dtype=np.int64))

    def _on_device(self, values: np.ndarray[Any, Any]) -> torch.Tensor:
        return torch.from_numpy(values).to(self.cache.device)


class LateCopyCache(BuiltinCache):
    """On the CPU a copy runs only when it is awaited or delivered, so a missing wait shows."""

    def __init__(self, config: Config) -> None:
        self._queue = CpuQueue(late=True)
        super().__init__(config, queue=self._queue)

    def deliver(self, index: int) -> bool:
        return self._queue.deliver(index)

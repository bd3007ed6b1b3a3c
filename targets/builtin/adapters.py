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
_FINGERPRINT = Layout(layers=2, shape=(2,), dtype=torch.int32)

# The cache logs a listener's failure, which is no news when the harness caused it.
logging.getLogger("kvproof").addFilter(
    lambda log: not log.exc_info or log.exc_info[0] is not InjectedFault
)


class _Present:
    """Under the Tree contract every block has a value, so none is pruned for lack of one."""

    def split_off(self, head: "Node[_Present]") -> "_Present":
        return self


class BuiltinTree:
    """The same tree that the manager uses."""

    def __init__(self, config: Config) -> None:
        self.tree: RadixTree[_Present] = RadixTree(config.block_size, 1, lambda value: None)

    def add_or_get_existing(self, scope: Scope) -> object:
        return self.tree.add_or_get_existing(scope)

    def attach(self, root: object, prompt: Prompt) -> None:
        assert isinstance(root, Node)
        self.tree.attach(root, Key.of(prompt), self._depth(prompt)).values[0] = _Present()

    def match(self, prompt: Prompt, partial: bool) -> int:
        # Tokens are attached as lists and matched as arrays, so the two encodings must agree.
        key = Key.of(prompt._replace(tokens=np.array(prompt.tokens)))  # type: ignore[arg-type]
        root = self.tree.roots.get(prompt.scope)
        if root is None:
            return 0
        node, depth = self.tree.descend(root, key, self._depth(prompt))
        part = self.tree.closest_child(self.tree.cut(node, depth), key)[1] if partial else 0
        return depth * self.tree.block_size + part

    def remove(self, prompt: Prompt) -> None:
        root = self.tree.roots[prompt.scope]
        node, depth = self.tree.descend(root, Key.of(prompt), self._depth(prompt))
        self.tree.cut(node, depth - 1)
        self.tree.remove_subtree(node)

    def clear(self) -> None:
        self.tree.clear()

    def snapshot(self) -> Snapshot:
        return inspection.snapshot(self.tree)

    def _depth(self, prompt: Prompt) -> int:
        return len(prompt.tokens) // self.tree.block_size


class BuiltinCache:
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
        if size == 3 and kind != "state":  # Kernels read the block table, so it is checked too.
            (row,) = self.cache.block_table([request], group).tolist()
            return [NO_SLOT if b == NO_SLOT else b * size + i for b in row for i in range(size)]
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
        for layer in range(2):
            part = self._on_device(parts.reshape(-1, 2, 2)[:, layer])
            self.cache.write(layer, where, part, group)

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        where = self._tensor(slots)
        parts = [self.cache.gather(layer, where, group).cpu().numpy() for layer in range(2)]
        return np.concatenate(parts, axis=1, dtype=np.int16).view(np.int64).ravel()  # type: ignore[return-value]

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

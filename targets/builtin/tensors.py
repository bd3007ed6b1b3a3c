"""The implementation with its tensors, under the Cache contract."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kvproof.implementation.cache import KVCache
from kvproof.implementation.disk import DiskPool
from kvproof.implementation.events import Listener
from kvproof.implementation.pools import Layout
from kvproof.implementation.queues import CopyQueue, CpuQueue
from kvproof.reference.vocabulary import NO_SLOT, Config
from kvproof.targets.builtin.manager import BareManager

# A fingerprint is spread over two layers, so that a copy of too few bytes loses part of it.
# Each layer holds two of its four 16-bit parts.
_LAYERS = _PARTS_PER_LAYER = 2
_FINGERPRINT = Layout(layers=_LAYERS, shape=(_PARTS_PER_LAYER,), dtype=torch.int32)

# Kernels read the block table, so at one block size the slots are worked out from that.
_BLOCK_TABLE_CHECKED_AT = 3


class BuiltinCache(BareManager):
    """A `KVCache` whose pools hold fingerprints in place of keys and values."""

    cache: KVCache

    def __init__(self, config: Config, device: str = "cpu", queue: CopyQueue | None = None) -> None:
        self._device = device
        self._queue = queue
        super().__init__(config)

    def _build(self, config: Config, listener: Listener | None) -> KVCache:
        layouts = [_FINGERPRINT] * len(config.groups)
        return KVCache(config, layouts, device=self._device, listener=listener, _queue=self._queue)

    def slots(self, request: str, group: int) -> Sequence[int]:
        size, kind = self.cache.config.block_size, self.cache.config.groups[group].kind
        if size == _BLOCK_TABLE_CHECKED_AT and kind != "state":
            (row,) = self.cache.block_table([request], group).tolist()
            return [
                NO_SLOT if block == NO_SLOT else block * size + offset
                for block in row
                for offset in range(size)
            ]
        return super().slots(request, group)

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
        self._late_queue = CpuQueue(late=True)
        super().__init__(config, queue=self._late_queue)

    def deliver(self, index: int) -> bool:
        self.cache.slot_mapping([])  # An empty step starts the copies that wait in a batch.
        return self._late_queue.deliver(index)

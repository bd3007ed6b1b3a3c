"""The block manager with its tensors."""

import os
import weakref
from collections.abc import Hashable, Sequence

import numpy as np
import torch

from kvproof.implementation.disk import DiskPool
from kvproof.implementation.errors import MisuseError
from kvproof.implementation.events import Listener
from kvproof.implementation.manager import BlockManager
from kvproof.implementation.pools import Layout, Pool, block_bytes, to_device
from kvproof.implementation.queues import CopyQueue, CpuQueue, CudaQueue
from kvproof.implementation.tables import AttentionTable
from kvproof.implementation.transfers import Transfers
from kvproof.reference.vocabulary import NO_SLOT, Config, Tier


class KVCache(BlockManager):
    """A paged prefix cache on torch, with one layout for each group of the config.

    Call `slot_mapping` for each group before a step touches its tensors, on the stream that
    runs the step. That call is what orders the step behind the copies of its blocks.
    """

    def __init__(
        self,
        config: Config,
        layouts: Sequence[Layout],
        *,
        device: torch.device | str = "cpu",
        disk_directory: str | os.PathLike[str] | None = None,
        listener: Listener | None = None,
        _queue: CopyQueue | None = None,
    ) -> None:
        if len(layouts) != len(config.groups):
            raise MisuseError(f"{len(layouts)} layouts were given for {len(config.groups)} groups")
        if torch.device(device).type not in ("cpu", "cuda"):
            raise MisuseError(f"the device must be 'cpu' or 'cuda', not {device!r}")
        self.device = torch.empty(0, device=device).device  # A bare "cuda" differs by thread.
        on_cuda = self.device.type == "cuda"
        pools: dict[tuple[int, Tier], Pool | DiskPool] = {}
        self._layers = []  # By group: a view of the device pool for each layer.
        for index, (group, layout) in enumerate(zip(config.groups, layouts, strict=True)):
            slots = 1 if group.kind == "state" else config.block_size
            blocks, size = config.capacities[index], block_bytes(layout, slots)
            with torch.inference_mode(mode=False):  # Or they could be written only in that mode.
                pool = pools[index, "device"] = Pool(blocks, size, self.device)
                self._layers.append(pool.layers(layout, blocks * slots))
                if config.host_blocks:
                    pools[index, "host"] = Pool(config.host_blocks, size, self.device, pin=on_cuda)
            if config.disk_blocks:
                pools[index, "disk"] = DiskPool(size, disk_directory)
        queue = _queue or (CudaQueue(self.device) if on_cuda else CpuQueue())
        self._transfers = Transfers(pools, queue)
        if isinstance(queue, CudaQueue):  # A cache that is dropped must outlast its streams' work.
            weakref.finalize(self, self._transfers.close).atexit = False
        super().__init__(config, listener=listener, _mover=self._transfers)

    def slot_mapping(self, requests: Sequence[Hashable], group: int = 0) -> torch.Tensor:
        """Return the slots that this step writes, and order the step behind its blocks' copies."""
        with self._lock:
            slots = self.step_slots(requests, group)
            tables = (self._running[request].tables[group].blocks_from(0) for request in requests)
            self._transfers.before_step(group, tables)
        return to_device(np.frombuffer(slots, dtype=np.int64), self.device)

    def block_table(self, requests: Sequence[Hashable], group: int = 0) -> torch.Tensor:
        """Return an attention group's blocks, one row per request, padded with `NO_SLOT`."""
        with self._lock:
            rows = []
            for request in requests:
                table = self._running[request].tables[self._checked(group)]
                if not isinstance(table, AttentionTable):
                    raise MisuseError(f"group {group} holds states, so use `slots` for it")
                rows.append(table.blocks)
            padded = np.full((len(rows), max(map(len, rows), default=0)), NO_SLOT, dtype=np.int32)
            for target, row in zip(padded, rows, strict=True):
                target[: len(row)] = row
        return to_device(padded, self.device)

    def layer(self, layer: int, group: int = 0) -> torch.Tensor:
        """Return one layer's storage for a kernel of your own: a view of `(slots, *shape)`.

        It is strided. Each slot is contiguous, and the other layers lie between two slots.
        """
        self._running.require_open()
        return self._layers[self._checked(group)][layer]

    def write(self, layer: int, slots: torch.Tensor, values: torch.Tensor, group: int = 0) -> None:
        """Store `values[i]` in `slots[i]`. No gradient flows through the cache."""
        storage, values = self.layer(layer, group), values.detach()
        if values.dtype != storage.dtype:
            raise MisuseError(f"group {group} holds {storage.dtype}, and was given {values.dtype}")
        if storage.itemsize == 1:  # torch cannot scatter FP8, but it can scatter its bytes.
            storage, values = storage.view(torch.uint8), values.view(torch.uint8)
        storage.index_copy_(0, slots, values)

    def gather(self, layer: int, slots: torch.Tensor, group: int = 0) -> torch.Tensor:
        """Return what the slots hold."""
        return self.layer(layer, group).index_select(0, slots)

    def shutdown(self) -> None:
        """Release every request, wait for the device, and give up all tensors and files."""
        with self._lock:
            super().shutdown()
            self._transfers.close()
            self._layers.clear()

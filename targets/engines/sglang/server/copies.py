"""The copy engines: every way in which SGLang's pools move KV is launched on the device."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from kvproof import NO_SLOT, Config, Copy
from kvproof.kit import Layers, Streams, Tier
from kvproof.targets.engines.blocks import blocks_needed


class Part(NamedTuple):
    """What one of SGLang's pools holds, in the harness's terms."""

    group: int
    layers: Layers
    page: int  # Slots. A state is a page of its own.


def parts_of(config: Config) -> dict[str, Part]:
    """Return the parts by the names of HiCache's pools."""
    parts = {"draft": Part(0, "draft", config.block_size)}
    for index, group in enumerate(config.groups):
        name = {"full": "kv", "window": "swa", "state": "mamba"}[group.kind]
        parts[name] = Part(index, "target", 1 if group.kind == "state" else config.block_size)
    return parts


class Copier:
    """Launches each copy on the stream that is current, as a kernel would be."""

    def __init__(self, config: Config, streams: Streams) -> None:
        self._streams = streams
        self._parts = parts_of(config)
        # Of the host, past any pool. Each copy starts on a page, so that it reads as a block.
        self._next_spare_slot = (
            4 * (sum(config.capacities) + config.host_blocks) * config.block_size
        )
        self._page = config.block_size

    def take_over(self, scheduler: Any) -> None:
        """Replace the methods of a new engine's pools that would touch their tensors."""
        for name, pool in _device_pools(scheduler):
            part = self._parts[name]
            pool.get_cpu_copy = partial(self._save, part)
            pool.load_cpu_copy = partial(self._restore, part)
            if name == "mamba":
                pool.copy_from = partial(self._launch, "a state copy", part, "device", "device")
                pool.clear_slots = partial(self._wipe, part)
        if controller := scheduler.tree_cache.cache_controller:
            for entry in controller.mem_pool_host.entries:
                part, pool = self._parts[entry.name], entry.host_pool
                pool.backup_from_device_all_layer_physical = partial(self._back_up, part)
                pool.load_to_device_per_layer_physical = partial(self._load, part)

    # HiCache.

    def _back_up(self, part: Part, device_pool: Any, host: Any, device: Any, *_: object) -> None:
        self._launch("a backup", part, "device", "host", device, host)

    def _load(
        self,
        part: Part,
        device_pool: Any,
        host: Any,
        device: Any,
        layer: int,
        *_: object,
        **__: Any,
    ) -> None:
        if layer == 0:  # It stands for all of the pool's layers.
            self._launch("a load", part, "host", "device", host, device)

    # A decode server's copy of a request that it retracts. SGLang waits before and after each.

    def _save(self, part: Part, slots: Any, **_: object) -> Any:
        """Return the spare slots, shaped as SGLang's own copy is: by layer, chunk and tensor."""
        spare = torch.arange(slots.numel()) + self._next_spare_slot
        self._next_spare_slot += blocks_needed(slots.numel(), self._page) * self._page
        self._streams.device.synchronize()
        self._launch("a swap out", part, "device", "host", slots, spare)
        self._streams.device.synchronize()
        return [[[spare]]]

    def _restore(self, part: Part, saved: Any, slots: Any, **_: object) -> None:
        (chunks,) = saved
        spare = torch.cat([tensor for (tensor,) in chunks])
        self._streams.device.synchronize()
        self._launch("a swap in", part, "host", "device", spare, slots)
        self._streams.device.synchronize()

    # Any copy.

    def _wipe(self, part: Part, slots: Any) -> None:
        wipes = [Copy(NO_SLOT, slot, 1, part.group) for slot in slots.flatten().tolist()]
        self._streams.device.copy("zeroing", wipes, self._streams.current.name)

    def _launch(
        self,
        what: str,
        part: Part,
        source_tier: Tier,
        target_tier: Tier,
        sources: Any,
        targets: Any,
    ) -> None:
        pairs = zip(sources.flatten().tolist(), targets.flatten().tolist(), strict=True)
        copies: list[Copy] = []
        for source, target in pairs:
            if copies and target % part.page and _leads_up_to(copies[-1], source, target):
                copies[-1] = copies[-1]._replace(length=copies[-1].length + 1)
            else:
                copies.append(Copy(source, target, 1, part.group, source_tier, target_tier))
        if part.layers == "draft":
            what += " of draft KV"
        self._streams.device.copy(what, copies, self._streams.current.name, layers=part.layers)


def _leads_up_to(copy: Copy, source: int, target: int) -> bool:
    return (copy.source + copy.length, copy.target + copy.length) == (source, target)


def _device_pools(scheduler: Any) -> Iterator[tuple[str, Any]]:
    pool = scheduler.token_to_kv_pool_allocator.get_kvcache()
    yield "kv", getattr(pool, "full_kv_pool", pool)
    if scheduler.is_hybrid_swa:
        yield "swa", pool.swa_kv_pool
    if scheduler.is_hybrid_ssm:
        yield "mamba", scheduler.req_to_token_pool.mamba_pool
    if scheduler.draft_worker:
        yield "draft", scheduler.draft_worker.primary_draft_kv_pool

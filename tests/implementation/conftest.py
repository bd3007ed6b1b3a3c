import gc
import weakref

import pytest
import torch

from kvproof import NO_SLOT, Copy, Prompt
from kvproof.harness.execution.device import SimulatedDevice
from kvproof.implementation.pools import Pool
from kvproof.implementation.queues import CudaQueue
from kvproof.kit import Streams


@pytest.fixture
def serve():
    """Run one request from admission to release, and return its hit."""

    def run(manager, tokens, **fields):
        hit = manager.admit("served", Prompt(list(tokens), **fields))
        manager.commit("served")
        manager.release("served")
        return hit

    return run


class SimulatedCuda:
    """Runs `CudaQueue` on the kit's streams, and notes each two uses of a block with no order.

    The tensors are on the CPU, and every op on them takes effect at once. So values show a copy
    that is wrong, and `races` one that a GPU would be free to run too early or too late.
    """

    def __init__(self, monkeypatch):
        self.streams = Streams()
        self.device = SimulatedDevice(sample=None, is_one_pool=False)
        self.streams.use_device(self.device)
        self.races = []
        self._tiers = {}  # By the id of a pool.
        for owner, name, value in self.streams.swaps():
            monkeypatch.setattr(owner, name, value)
        self._watch_pools(monkeypatch)

    def queue(self):
        return CudaQueue(torch.device("cpu"))

    def watch(self, cache):
        """Note the zeroing of a new cache's pools, and later the freeing."""
        for (_, tier), pool in cache._transfers.pools.items():
            if isinstance(pool, Pool):
                self._tiers[id(pool)] = tier
                whole = [(id(pool), block) for block in range(len(pool.rows))]
                if tier == "device":
                    self._launch("zeroing", writes=whole)
                weakref.finalize(pool, self._launch, "freeing", writes=whole, on_host=True)

    def step(self, cache, group, slots, *, writes):
        """Note a kernel of the model, on the current stream."""
        is_state = cache.config.groups[group].kind == "state"
        size = 1 if is_state else cache.config.block_size
        pool = cache._transfers.pools[group, "device"]
        blocks = {(id(pool), int(slot) // size) for slot in slots}
        self._launch("a step", reads=blocks, writes=blocks if writes else ())

    def _launch(self, what, reads=(), writes=(), on_host=False):
        copies = [Copy(block, NO_SLOT, 1, pool) for pool, block in reads]
        copies += [Copy(NO_SLOT, block, 1, pool) for pool, block in writes]
        task = self.device.copy(what, copies, "host" if on_host else self.streams.current.name)
        # The device has put the task ahead of each that it races with.
        overtaken = [other for other in self.device.in_flight if task in other.after]
        self.races += [f"{what} races with {other.effect.what}" for other in overtaken]
        if on_host:
            task.wait()
        self.device.take_records()
        return task

    def _watch_pools(self, monkeypatch):
        read_blocks, write_blocks = Pool.read_blocks, Pool.write_blocks

        def cells(pool, blocks):
            return [(id(pool), block) for block in blocks]

        def copy(pool, source, sources, targets):
            self._launch("a copy", reads=cells(source, sources), writes=cells(pool, targets))
            pool._gather_and_scatter(source, sources, targets)

        def read(pool, blocks):
            on_host = self._tiers[id(pool)] == "host"
            self._launch("a read for the disk", reads=cells(pool, blocks), on_host=on_host).wait()
            return read_blocks(pool, blocks)

        def write(pool, blocks, contents):
            on_host = self._tiers[id(pool)] == "host"
            self._launch("a write from the disk", writes=cells(pool, blocks), on_host=on_host)
            write_blocks(pool, blocks, contents)

        monkeypatch.setattr(Pool, "copy_from", copy)
        monkeypatch.setattr(Pool, "read_blocks", read)
        monkeypatch.setattr(Pool, "write_blocks", write)


@pytest.fixture
def cuda(monkeypatch):
    yield SimulatedCuda(monkeypatch)
    gc.collect()  # A cache that is dropped waits for its streams, so they must still be there.

"""Half-precision KV goes down the tiers and comes back, with copies in flight."""

import contextlib
import gc
import weakref

import pytest
import torch

from kvproof import Config, KVCache, Layout, Prompt
from kvproof.implementation.queues import CpuQueue

LAYERS, SHAPE, BLOCK_SIZE, LENGTH = 4, (2, 8, 64), 16, 129
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def new_cache(device, dtype, **tiers):
    """On the CPU a copy stays in flight until something waits for it, as it may on CUDA."""
    queue = CpuQueue(late=True) if device == "cpu" else None
    layouts = [Layout(LAYERS, SHAPE, dtype)]
    return KVCache(Config(BLOCK_SIZE, 20, **tiers), layouts, device=device, _queue=queue)


def kv_of(number, dtype, device):
    generator = torch.Generator().manual_seed(number)
    return torch.randn(LAYERS, LENGTH, *SHAPE, generator=generator).to(device, dtype)


def prefill(cache, number, kv):
    hit = cache.admit(number, Prompt([number] * LENGTH))
    written = cache.slot_mapping([number])
    for layer in range(LAYERS):
        cache.write(layer, written, kv[layer, hit:])
    cache.commit(number)
    return hit


def read(cache, number):
    cache.slot_mapping([number])
    slots = torch.as_tensor(cache.slots(number), device=cache.device)
    return torch.stack([cache.gather(layer, slots) for layer in range(LAYERS)])


@each_dtype
def test_evicted_blocks_come_back_bit_for_bit(device, dtype):
    cache = new_cache(device, dtype, host_blocks=24, disk_blocks=64)
    expected = {number: kv_of(number, dtype, device) for number in range(8)}
    hits, found, was_in_flight = [], [], False
    for number in [*expected, *reversed(expected)]:
        hits.append(prefill(cache, number, expected[number]))
        was_in_flight |= any(cache._transfers._in_flight.values())
        found.append((number, read(cache, number)))  # Comparing now would wait for the device.
        cache.release(number)
    assert hits == [0] * 8 + [LENGTH - 1] * 8
    assert all(torch.equal(kv, expected[number]) for number, kv in found)
    assert cache.statistics()["host_hit_blocks"] > 0
    assert cache.statistics()["disk_hit_blocks"] > 0
    assert was_in_flight or device != "cpu"  # A GPU may finish a copy at once.


@each_dtype
def test_suspended_requests_come_back_bit_for_bit(device, dtype):
    cache = new_cache(device, dtype, host_blocks=18, disk_blocks=64)
    for number in range(5):
        prefill(cache, number, kv_of(number, dtype, device))
        assert cache.suspend(number)
    for number in range(5):
        assert cache.resume(number)
        assert torch.equal(read(cache, number), kv_of(number, dtype, device))
        cache.release(number)


def test_a_copy_waits_for_a_step_on_another_stream(device):
    def on_the_steps_stream():
        return torch.cuda.stream(stream) if stream else contextlib.nullcontext()

    stream = torch.cuda.Stream(device) if device != "cpu" else None
    cache = new_cache(device, torch.float16, host_blocks=9, disk_blocks=9)
    for number in range(2):
        with on_the_steps_stream():
            kv = kv_of(number, torch.float16, device)
            if stream:
                torch.cuda._sleep(10**8)  # The step is still running when the copy is ordered.
            prefill(cache, number, kv)
        assert cache.suspend(number)
    for number in range(2):
        assert cache.resume(number)
        with on_the_steps_stream():
            assert torch.equal(read(cache, number), kv_of(number, torch.float16, device))


def test_shutdown_returns_the_memory_with_copies_in_flight(device):
    def allocated():
        return torch.cuda.memory_allocated(device) if device != "cpu" else 0

    gc.collect()
    before = allocated()
    cache = new_cache(device, torch.float16, host_blocks=24)
    tensors = [weakref.ref(pool._tensor) for pool in cache._transfers.pools.values()]
    prefill(cache, 1, kv_of(1, torch.float16, device))
    assert cache.suspend(1)
    cache.shutdown()
    assert [tensor() for tensor in tensors] == [None, None]
    assert allocated() == before

"""KV in 16 and 8 bits goes down the tiers and comes back, with copies in flight."""

import contextlib
import gc
import weakref
from itertools import chain

import pytest
import torch

from kvproof import Config, KVCache, Layout, Prompt
from kvproof.implementation.queues import CpuQueue

LAYERS, SHAPE, BLOCK_SIZE, LENGTH = 4, (2, 8, 64), 16, 129
DTYPES = [torch.float16, torch.bfloat16, torch.float8_e4m3fn]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def new_cache(device, dtype, **tiers):
    """On the CPU a copy stays in flight until something waits for it, as it may on CUDA."""
    queue = CpuQueue(late=True) if device == "cpu" else None
    layouts = [Layout(LAYERS, SHAPE, dtype)]
    return KVCache(Config(BLOCK_SIZE, 20, **tiers), layouts, device=device, _queue=queue)


def kv_of(number, dtype, device):
    generator = torch.Generator().manual_seed(number)
    return torch.randn(LAYERS, LENGTH, *SHAPE, generator=generator).to(device, dtype)


def have_same_bits(one, other):
    return torch.equal(one.view(torch.uint8), other.view(torch.uint8))


def on_a_new_stream(device):
    """The stream starts behind the current one, which made its inputs."""
    if device == "cpu":
        return contextlib.nullcontext()
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    return torch.cuda.stream(stream)


def stall(device):
    """Keep the current stream busy, so that what should wait for it has time to overtake it."""
    if device != "cpu":
        torch.cuda._sleep(10**8)


def prefill(cache, number, kv):
    return compute(cache, number, kv, cache.admit(number, Prompt([number] * LENGTH)))


def compute(cache, number, kv, hit):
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
        hits.append(cache.admit(number, Prompt([number] * LENGTH)))
        uses = chain(*cache._transfers._in_flight.values())
        was_in_flight |= any(not use.completion.query() for use in uses)
        compute(cache, number, expected[number], hits[-1])
        found.append((number, read(cache, number)))  # Comparing now would wait for the device.
        cache.release(number)
    assert hits == [0] * 8 + [LENGTH - 1] * 8
    assert all(have_same_bits(kv, expected[number]) for number, kv in found)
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
        assert have_same_bits(read(cache, number), kv_of(number, dtype, device))
        cache.release(number)


def test_a_copy_waits_for_a_step_on_another_stream(device):
    cache = new_cache(device, torch.float16, host_blocks=9, disk_blocks=9)
    for number in range(2):
        with on_a_new_stream(device):
            kv = kv_of(number, torch.float16, device)
            stall(device)
            prefill(cache, number, kv)
        assert cache.suspend(number)
    for number in range(2):
        assert cache.resume(number)
        with on_a_new_stream(device):
            assert torch.equal(read(cache, number), kv_of(number, torch.float16, device))


def test_a_step_waits_for_the_last_on_another_stream(device):
    cache = new_cache(device, torch.float16)
    expected = [kv_of(number, torch.float16, device) for number in range(2)]
    for number, kv in enumerate(expected):  # The second takes the blocks that the first gave up.
        with on_a_new_stream(device):
            cache.admit(number, Prompt([number] * LENGTH))
            written = cache.slot_mapping([number])
            if number == 0:
                stall(device)
            for layer in range(LAYERS):
                cache.write(layer, written, kv[layer])
        if number == 0:
            cache.release(number)
    assert torch.equal(read(cache, 1), expected[1])


def test_a_step_is_planned_while_the_last_is_running(device):
    cache = new_cache(device, torch.float16, host_blocks=24)
    kv = kv_of(1, torch.float16, device)
    cache.admit(1, Prompt([1] * (LENGTH - 8)))
    for position in range(LENGTH - 8, LENGTH):
        written = cache.slot_mapping([1])
        stall(device)
        for layer in range(LAYERS):
            cache.write(layer, written, kv[layer, position - len(written) : position])
        cache.launch(1)
        assert cache.extend_unsampled(1)
        cache.commit(1)
        cache.fill(1, 1)
    cache.release(1)
    for number in (2, 3):
        prefill(cache, number, kv_of(number, torch.float16, device))
    cache.release(2)
    cache.release(3)
    assert prefill(cache, 1, kv) == LENGTH - 1
    assert cache.statistics()["host_hit_blocks"] > 0
    assert torch.equal(read(cache, 1), kv)


def test_shutdown_returns_the_memory_with_copies_in_flight(device):
    def allocated():
        return torch.cuda.memory_allocated(device) if device != "cpu" else 0

    gc.collect()
    before = allocated()
    cache = new_cache(device, torch.float16, host_blocks=24)
    tensors = [weakref.ref(pool.rows._base) for pool in cache._transfers.pools.values()]
    prefill(cache, 1, kv_of(1, torch.float16, device))
    assert cache.suspend(1)
    cache.slot_mapping([])  # It starts the copy.
    cache.shutdown()
    assert [tensor() for tensor in tensors] == [None, None]
    assert allocated() == before

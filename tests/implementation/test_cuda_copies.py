"""The CUDA code that moves and pins memory, with tensors on the CPU."""

import contextlib
import random
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kvproof import Config, KVCache, Layout, Prompt
from kvproof.implementation import pinned, pools
from kvproof.implementation.pools import Pool
from kvproof.reference.target import UsageError
from kvproof.testing import load_target

CPU = torch.device("cpu")


class Kernels(TorchDispatchMode):
    """Lists the ops that would each be a launch on a GPU."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def filled_pool(blocks, size):
    pool = Pool(blocks, size, CPU)
    pool.rows.random_(generator=torch.Generator().manual_seed(1))
    return pool


@pytest.mark.parametrize("size", [1, 6, 12, 64])
@pytest.mark.parametrize(("staging_blocks", "pieces"), [(100, 1), (99, 2), (0.5, 100)])
def test_scattered_blocks_take_two_kernels_for_each_piece(
    size, staging_blocks, pieces, monkeypatch
):
    monkeypatch.setattr(pools, "STAGING_BYTES_MAX", int(staging_blocks * size))
    source, target = filled_pool(200, size), Pool(200, size, CPU)
    sources, targets = (random.Random(seed).sample(range(200), 100) for seed in (1, 2))
    with Kernels() as kernels:
        target._gather_and_scatter(source, sources, targets)
    assert kernels.names == ["index_select", "index_copy_"] * pieces
    expected = torch.zeros_like(target.rows)
    expected[targets] = source.rows[sources]
    assert torch.equal(target.rows, expected)


def test_blocks_go_to_the_disk_and_back_in_pieces(monkeypatch):
    monkeypatch.setattr(pools, "STAGING_BYTES_MAX", 2 * 8)
    source, target = filled_pool(5, 8), Pool(5, 8, CPU)
    target.write_blocks([0, 1, 2, 3, 4], source.read_blocks([4, 0, 3, 1, 2]))
    assert torch.equal(target.rows, source.rows[[4, 0, 3, 1, 2]])


def decode(cache, request, tokens):
    """Serve a request a token at a time, so that each of its blocks is a node of its own."""
    cache.admit(request, Prompt(tokens[:1]))
    for token in tokens[1:]:
        cache.slot_mapping([request])
        cache.commit(request)
        cache.extend(request, [token])
    cache.commit(request)
    cache.release(request)


@pytest.mark.parametrize("blocks", [4, 64])
def test_a_hit_on_many_nodes_is_one_batch_each_way(cuda, blocks):
    config = Config(1, blocks + 1, host_blocks=4 * blocks)
    cache = KVCache(config, [Layout(1, (4,))], _queue=cuda.queue())
    cuda.watch(cache)
    for token in (1, 2):
        decode(cache, "A", [token] * (blocks + 1))
    cache.slot_mapping([])
    assert cache.statistics()["nodes"] >= 2 * blocks
    with Kernels() as kernels:
        assert cache.admit("B", Prompt([1] * (blocks + 1))) == blocks
        cache.slot_mapping(["B"])
    assert kernels.names == ["index_select", "index_copy_"] * 2


def test_a_full_host_swaps_in_batches_of_a_32nd_of_it(cuda):
    cache = KVCache(Config(1, 17, host_blocks=128), [Layout(1, (4,))], _queue=cuda.queue())
    cuda.watch(cache)
    for token in range(10):
        decode(cache, "A", [token] * 17)
    cache.slot_mapping([])
    assert cache.counters()["host:0"].free == 0
    with Kernels() as kernels:
        assert cache.admit("B", Prompt([8] * 17)) == 16
        cache.slot_mapping(["B"])
    assert kernels.names == ["index_select", "index_copy_"] * 2 * (16 // 4)


def test_a_batch_that_fails_to_start_is_not_lost(cuda, monkeypatch):
    def run_out_of_memory(*arguments):
        raise torch.OutOfMemoryError

    cache = KVCache(Config(2, 2), [Layout(1, (), torch.int64)], _queue=cuda.queue())
    cuda.watch(cache)
    cache.admit("A", Prompt([1]))
    cache.write(0, cache.slot_mapping(["A"]), torch.tensor([7]))
    cache.commit("A")
    cache.fork("A", "B")
    with monkeypatch.context() as patch:
        patch.setattr(Pool, "copy_from", run_out_of_memory)
        with pytest.raises(torch.OutOfMemoryError):
            cache.slot_mapping(["B"])
    cache.slot_mapping(["B"])
    assert cache.gather(0, torch.as_tensor(cache.slots("B"))).tolist() == [7]


@pytest.fixture
def registered(monkeypatch):
    """Stand in for the CUDA runtime, and give the size of each pinned range by its address."""
    sizes = {}

    def map_to_gpu(described, device):
        interface = described.__cuda_array_interface__
        return SimpleNamespace(data_ptr=lambda: interface["data"][0], owner=described)

    def register(address, size, flags):
        assert flags == 3, "a pool must be portable (1) between GPUs, and mapped (2) for kernels"
        sizes[address] = size

    runtime = SimpleNamespace(cudaHostRegister=register, cudaHostUnregister=sizes.pop)
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(torch.cuda, "check_error", lambda result: None)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch, "as_tensor", map_to_gpu)
    return sizes


def test_just_the_pool_is_pinned_and_only_while_it_lives(registered):
    on_host, on_gpu = pinned.pinned_bytes(2**20 + 1, CPU)
    assert registered == {on_host.data_ptr(): 2**20 + 1}
    assert on_host.data_ptr() % 4096 == 0
    assert not on_host.any()
    del on_gpu
    assert registered == {}


def test_a_host_pool_that_the_gpu_cannot_reach_is_an_error(registered, monkeypatch):
    monkeypatch.setattr(torch, "as_tensor", lambda described, device: torch.zeros(8))
    with pytest.raises(RuntimeError, match="did not map it"):
        pinned.pinned_bytes(8, CPU)
    assert registered == {}


def test_looking_for_a_gpu_leaves_cuda_alone_in_this_process(monkeypatch):
    for name in ("device_count", "is_available", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, partial(pytest.fail, f"{name} may start CUDA"))
    with pytest.raises(UsageError, match="sees no such device"):
        load_target("builtin", device="cuda:99")

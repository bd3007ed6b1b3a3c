"""Real tensors on the device, the host and the disk."""

import errno
import os

import pytest
import torch

from kvproof import (
    NO_SLOT,
    BlockManager,
    Config,
    CorruptBlockError,
    KVCache,
    Layout,
    MisuseError,
    Prompt,
)
from kvproof.harness.execution.faults import damage
from kvproof.implementation.transfers import Transfers


def new_cache(**tiers):
    return KVCache(Config(2, 2, **tiers), [Layout(1, (), torch.int64)])


def start(cache, request, tokens):
    """Compute a prompt, with each token as its own KV. Return its hit."""
    hit = cache.admit(request, Prompt(tokens))
    cache.write(0, cache.slot_mapping([request]), torch.tensor(tokens[hit:]))
    cache.commit(request)
    assert held_by(cache, request) == tokens
    return hit


def held_by(cache, request):
    return cache.gather(0, torch.as_tensor(cache.slots(request))).tolist()


def compute(cache, tokens):
    hit = start(cache, "A", tokens)
    cache.release("A")
    return hit


def damage_disk(cache, how):
    assert damage([cache._transfers.pools[0, "disk"].file.fileno()], how)


def test_block_tables_and_slot_mappings_are_tensors_that_agree():
    cache = KVCache(Config(2, 4), [Layout(1, (1,))])
    cache.admit("A", Prompt([1, 2, 3]))
    cache.admit("B", Prompt([4]))
    (first, second), (third, padding) = cache.block_table(["A", "B"]).tolist()
    assert padding == NO_SLOT
    slots = cache.slot_mapping(["A", "B"]).tolist()
    assert slots == [2 * first, 2 * first + 1, 2 * second, 2 * third]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_fp8_is_stored_as_it_is_given(dtype):
    cache = KVCache(Config(2, 2), [Layout(2, (3,), dtype)])
    values, slots = torch.tensor([[0.5, -2, 12], [1, 0, 0.25]]), torch.tensor([3, 0])
    cache.write(1, slots, values.to(dtype))
    assert cache.gather(1, slots).dtype == dtype
    assert torch.equal(cache.gather(1, slots).float(), values)
    assert not cache.layer(0).float().any()


def test_values_of_another_dtype_are_refused():
    cache = KVCache(Config(2, 2), [Layout(1, (), torch.float8_e4m3fn)])
    with pytest.raises(MisuseError, match=r"holds torch.float8_e4m3fn, and was given .*e5m2"):
        cache.write(0, torch.tensor([0]), torch.ones(1).to(torch.float8_e5m2))


@pytest.mark.parametrize("built_in", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("written_in", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_write_works_in_any_mode_of_autograd(built_in, written_in):
    weights = torch.ones(1, requires_grad=True)
    with built_in():
        cache = KVCache(Config(2, 2), [Layout(2, (), torch.float32)])
    with written_in():
        cache.write(0, torch.tensor([1]), 3 * weights)
    assert cache.layer(0).tolist() == [0, 3, 0, 0]
    assert not cache.layer(0).requires_grad


def test_a_layer_is_a_strided_view_of_its_pool():
    cache = KVCache(Config(2, 2), [Layout(3, (2, 5))])
    assert (cache.layer(1).shape, cache.layer(1).stride()) == ((4, 2, 5), (30, 5, 1))


def test_a_layout_with_a_size_that_is_no_integer_is_named():
    with pytest.raises(MisuseError, match=r"shape=\(2, 64.0\).* needs whole numbers"):
        KVCache(Config(2, 2), [Layout(1, (2, 512 / 8))])


@pytest.mark.parametrize("count", [0, 2])
def test_each_group_needs_exactly_one_layout(count):
    with pytest.raises(MisuseError, match=f"{count} layouts were given for 1 groups"):
        KVCache(Config(2, 2), [Layout(1, ())] * count)


def test_reuse_of_part_of_a_block_copies_it():
    cache = KVCache(Config(4, 2, partial_reuse=True), [Layout(1, (), torch.int64)])
    start(cache, "A", [1, 2, 3, 4])
    assert start(cache, "B", [1, 2, 9]) == 2
    assert held_by(cache, "A") == [1, 2, 3, 4]


@pytest.mark.parametrize("tier", ["host", "disk"])
def test_an_evicted_block_comes_back_from(tier):
    cache = new_cache(**{f"{tier}_blocks": 4})
    compute(cache, [1, 2, 3])
    compute(cache, [5, 6, 7, 8])
    assert compute(cache, [1, 2, 3]) == 2
    assert cache.statistics()[f"{tier}_hit_blocks"] == 1


def test_two_prompts_that_just_fit_on_two_tiers_keep_all_their_hits():
    manager, hits = BlockManager(Config(16, 65, host_blocks=72)), []
    for token in (1, 2) * 3:
        hits.append(manager.admit("A", Prompt([token] * 1025), budget=128))
        for start in range(hits[-1] + 128, 1025, 128):
            manager.commit("A")
            assert manager.extend("A", [token] * min(128, 1025 - start))
        manager.commit("A")
        manager.release("A")
    assert hits == [0, 0, 1024, 1024, 1024, 1024]


@pytest.mark.parametrize("tier", ["host", "disk"])
@pytest.mark.parametrize("shape", [(0,), (torch.tensor(3),)], ids=["empty", "a tensor"])
def test_a_layout_may_have_an_odd_size(tier, shape):
    cache = KVCache(Config(2, 2, **{f"{tier}_blocks": 2}), [Layout(1, shape)])
    cache.admit("A", Prompt([1]))
    cache.commit("A")
    assert cache.suspend("A")
    assert cache.resume("A")
    assert cache.layer(0).shape == (4, shape[0])


def test_a_length_and_a_budget_may_be_tensors_that_are_used_again():
    manager, number = BlockManager(Config(2, 8)), torch.tensor(2)
    manager.admit("A", Prompt([1, 2, 3]), budget=number)
    manager.extend("A", [3])
    manager.speculate("A", [4, 5])
    manager.truncate("A", number.fill_(4))
    manager.commit("A")
    number.fill_(9)
    assert len(manager.slots("A")) == 4
    assert type(manager.admit("B", Prompt([1, 2, 3, 4, 5]))) is int


def test_clear_empties_every_tier():
    cache = new_cache(host_blocks=2, disk_blocks=2)
    for token in (1, 2, 3):
        compute(cache, [token] * 4)
    assert all(pool.cached for pool in cache.counters().values())
    assert cache.clear()
    assert all(pool.free == pool.capacity for pool in cache.counters().values())


@pytest.mark.parametrize("how", ["corrupt", "truncate"])
def test_a_damaged_disk_costs_a_miss(how):
    cache = new_cache(disk_blocks=1)
    compute(cache, [1, 2, 3])
    compute(cache, [5, 6, 7])
    damage_disk(cache, how)
    assert compute(cache, [1, 2, 3]) == 0
    assert cache.statistics()["failed_onboards"] == 1


def test_a_full_disk_costs_a_miss_and_never_a_live_request(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", refuse)
    cache = new_cache(disk_blocks=4)
    compute(cache, [1, 2, 3])
    compute(cache, [5, 6, 7, 8])
    assert start(cache, "A", [1, 2, 3]) == 0
    with pytest.raises(OSError, match="No space"):
        cache.suspend("A")
    assert held_by(cache, "A") == [1, 2, 3]
    assert cache.audit() == []


@pytest.mark.parametrize("tier", ["host", "disk"])
def test_a_suspended_request_outlasts_any_eviction(tier):
    cache = new_cache(**{f"{tier}_blocks": 3})
    start(cache, "S", [1, 2, 3])
    assert cache.suspend("S")
    for token in range(4, 10):
        compute(cache, [token] * 4)
    assert cache.resume("S")
    assert held_by(cache, "S") == [1, 2, 3]


@pytest.mark.parametrize("own_blocks", [1, 2])
def test_a_resumed_request_publishes_its_own_tokens_after_it_followed_another(own_blocks):
    manager = BlockManager(Config(1, 16, host_blocks=8))
    tokens = [1, 2, 3, 4, 5]
    manager.admit("S", Prompt(tokens), budget=own_blocks)
    manager.commit("S")
    manager.admit("A", Prompt(tokens))
    manager.commit("A")
    manager.extend("S", tokens[own_blocks:])
    manager.commit("S")
    assert manager.suspend("S")
    assert manager.resume("S")
    manager.extend("S", [6])
    manager.commit("S")
    assert manager.preview(Prompt([*tokens, 6, 7])).hit == 6


def test_a_shutdown_closes_the_disk_file():
    cache = new_cache(disk_blocks=2)
    file = cache._transfers.pools[0, "disk"].file
    cache.shutdown()
    assert file.closed


def test_a_layout_can_be_a_key():
    assert len({Layout(1, (2,)), Layout(1, (2,)), Layout(2, (2,))}) == 2


def test_resuming_from_a_damaged_disk_is_a_clear_error():
    cache = new_cache(disk_blocks=2)
    start(cache, "S", [1, 2, 3])
    cache.suspend("S")
    damage_disk(cache, "corrupt")
    with pytest.raises(CorruptBlockError, match="truncated or corrupt"):
        cache.resume("S")
    cache.release("S")
    assert cache.audit() == []


@pytest.mark.parametrize(
    ("method", "without_wait"),
    [("before_step", lambda *_: None), ("_touching", lambda *_: [])],
    ids=["before a step", "anywhere"],
)
def test_a_missing_wait_is_found_with_no_gpu(search, monkeypatch, method, without_wait):
    monkeypatch.setattr(Transfers, method, without_wait)
    (finding,) = search("builtin", fail_fast=True).findings
    assert finding.breach.property == "right-kv"

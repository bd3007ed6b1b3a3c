"""The block lifecycle with one group of full attention."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

from kvproof import BlockManager, Config, Counters, Group, Link, Media, MisuseError, Prompt


@pytest.fixture
def manager():
    return BlockManager(Config(2, 4))


def blocks_of(manager, request):
    return (manager.slots(request)[::2] // 2).tolist()


def test_a_block_goes_from_free_to_held_to_shared_to_cached(manager):
    manager.admit("A", Prompt([1, 2, 3]))
    assert manager.counters()["device:0"] == Counters(4, free=2, held=2)
    manager.commit("A")
    assert manager.counters()["device:0"] == Counters(4, free=2, held=1, shared=1)
    manager.release("A")
    assert manager.counters()["device:0"] == Counters(4, free=3, cached=1)


def test_a_hit_leaves_the_last_token_to_compute(manager, serve):
    assert [serve(manager, [1, 2, 3, 4]) for _ in range(2)] == [0, 2]


def test_a_request_released_before_its_step_leaves_nothing(manager, serve):
    manager.admit("A", Prompt([1, 2, 3]))
    manager.release("A")
    assert serve(manager, [1, 2, 3]) == 0


def test_eviction_takes_the_tail_of_the_oldest_release(manager, serve):
    serve(manager, [1, 1, 1, 1])
    serve(manager, [2, 2, 2, 2])
    serve(manager, [3, 3])
    assert [*manager.snapshot().values()] == [{(1, 1): {}, (2, 2): {(2, 2): {}}, (3, 3): {}}]


def test_eviction_honours_priority_before_recency(manager, serve):
    serve(manager, [1, 1, 1, 1], priority=1)
    serve(manager, [2, 2, 2, 2])
    serve(manager, [3, 3, 3, 3])
    assert serve(manager, [1, 1, 1, 1, 1]) == 4


def test_a_refusal_changes_nothing(manager, serve):
    serve(manager, [1, 2, 3, 4])
    before = manager.counters(), manager.snapshot()
    assert manager.admit("A", Prompt(range(1, 10))) is None
    assert (manager.counters(), manager.snapshot()) == before


def test_a_detached_block_keeps_no_predecessor_and_is_reused_first(manager):
    manager.admit("A", Prompt([1, 2, 3]))
    manager.commit("A")
    _, detached = blocks_of(manager, "A")
    manager.release("A")
    assert Link(detached, "free", None) in manager._links()
    manager.admit("B", Prompt([9]))
    assert blocks_of(manager, "B") == [detached]


def test_an_attached_block_keeps_its_predecessor(manager):
    manager.admit("A", Prompt([1, 2, 3, 4]))
    manager.commit("A")
    first, second = blocks_of(manager, "A")
    manager.release("A")
    assert {Link(first, "tree", None), Link(second, "tree", first)} <= set(manager._links())


def test_two_requests_that_compute_one_block_end_up_sharing_it(manager):
    for request in "AB":
        manager.admit(request, Prompt([1, 2]))
    manager.commit("A", "B")
    assert blocks_of(manager, "A") == blocks_of(manager, "B")
    assert manager.counters()["device:0"] == Counters(4, free=3, shared=1)


def test_a_fork_shares_whole_blocks_and_copies_the_rest(manager):
    manager.admit("A", Prompt([1, 2, 3]))
    manager.commit("A")
    assert manager.fork("A", "B")
    (shared, own), (also_shared, copied) = blocks_of(manager, "A"), blocks_of(manager, "B")
    assert shared == also_shared
    assert own != copied


def test_a_rejected_draft_never_reaches_the_tree(manager):
    manager.admit("A", Prompt([1, 2]))
    manager.commit("A")
    manager.extend("A", [3])
    manager.speculate("A", [8, 9])
    manager.truncate("A", 3)
    manager.commit("A")
    manager.extend("A", [4])
    manager.commit("A")
    assert [*manager.snapshot().values()] == [{(1, 2): {(3, 4): {}}}]


@pytest.mark.parametrize("spell", [list, tuple, np.array, lambda ids: np.array(ids, np.uint32)])
def test_tokens_are_one_key_however_they_are_held(manager, serve, spell):
    serve(manager, [1, 2**32 - 1, 3])
    assert manager.admit("A", Prompt(spell([1, 2**32 - 1, 3]))) == 2


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint64"])
def test_an_array_of_any_integers_is_the_same_prompt_as_a_list(manager, serve, dtype):
    serve(manager, [1, 127, 3, 4])
    assert manager.admit("A", Prompt(np.array([1, 127, 3, 4, 5], dtype))) == 4


MISUSES = {
    "never admitted": lambda m: m.commit("live", "unknown"),
    "already released": lambda m: m.release("served"),
    "already live": lambda m: m.admit("live", Prompt([1])),
    "at least one token": lambda m: m.admit("B", Prompt([])),
    "budget of at least 1": lambda m: m.admit("B", Prompt([1]), 0),
    "integers from 0": lambda m: m.admit("B", Prompt([1, -1])),
    "of integers": lambda m: m.admit("B", Prompt(np.array([1, -1], np.int8))),
    "integers from": lambda m: m.admit("B", Prompt(np.array([2**32]))),
    "flat sequence": lambda m: m.admit("B", Prompt(np.ones((2, 2), int))),
    "must be a flat": lambda m: m.extend("live", [0.5]),
    "leaves the prompt": lambda m: m.admit("B", Prompt([1], media=[Media("i", 0, 2)])),
    "or leaves the": lambda m: m.admit("B", Prompt([1], media=[Media("i", 1, 1)])),
    "2 extra ids were given for 1 tokens": lambda m: m.admit("B", Prompt([1], extra_ids=[1, 2])),
    "not the next tokens": lambda m: m.extend("live", [9]),
    "no tokens": lambda m: m.extend("live", []),
    "before it speculates": lambda m: m.speculate("live", [7]),
    "only drafts": lambda m: m.truncate("live", 1),
    "commit it first": lambda m: m.fork("live", "B"),
    "before it samples": lambda m: m.extend_unsampled("live"),
    "no unsampled token": lambda m: m.fill("live", 1),
    "was never admitted": lambda m: m.launch("live", "unknown"),
    "needs at least one": lambda m: m.preview(Prompt([])),
    "not suspended": lambda m: m.resume("live"),
    "no group 1": lambda m: m.slots("live", 1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named_and_changes_nothing(manager, serve, message):
    serve(manager, [1, 2])
    manager.admit("live", Prompt([5, 6, 7]), budget=2)
    before = manager.counters(), manager.snapshot(), manager.step_slots(["live"])
    with pytest.raises(MisuseError, match=message):
        MISUSES[message](manager)
    assert (manager.counters(), manager.snapshot(), manager.step_slots(["live"])) == before
    assert manager.audit() == []


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Config(4, 1e3), "Config.num_blocks must be an integer, not 1000.0"),
        (lambda: Config("4", 8), "Config.block_size must be an integer, not '4'"),
        (lambda: Config(4, 8, host_blocks=2.5), "Config.host_blocks must be an integer"),
        (lambda: Config(4, 8, disk_blocks=1e6), "Config.disk_blocks must be an integer"),
        (lambda: Group("window", 4e3), "Group.window must be an integer"),
        (lambda: Group("window", 4, sinks=1.0), "Group.sinks must be an integer"),
        (lambda: Group(num_blocks=8.0), "Group.num_blocks must be an integer"),
    ],
)
def test_a_size_that_is_no_integer_is_named_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_size_may_be_a_numpy_integer(serve):
    manager = BlockManager(Config(np.int64(2), np.int32(4)))
    serve(manager, [1, 2, 3])
    assert manager.admit("A", Prompt([1, 2, 3])) == 2
    assert len(manager.step_slots(["A"])) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.admit("B", Prompt([1])),
        lambda m: m.preview(Prompt([1])),
        lambda m: m.release("A"),
        lambda m: m.clear(),
    ],
)
def test_use_after_shutdown_is_misuse(manager, call):
    manager.admit("A", Prompt([1]))
    manager.shutdown()
    manager.shutdown()
    with pytest.raises(MisuseError, match="shut down"):
        call(manager)


def test_clear_refuses_while_a_request_is_live(manager):
    manager.admit("A", Prompt([1]))
    assert not manager.clear()


@pytest.mark.parametrize(
    "damage",
    [
        lambda pool: pool.free.pop(),
        lambda pool: pool.free.append(pool.victim().blocks[0]),
        lambda pool: setattr(pool.victim(), "readers", 1),
        lambda pool: setattr(pool.victim().node, "pins", 1),
    ],
    ids=["a lost block", "a block in two places", "a reader too many", "a stray pin"],
)
def test_the_audit_sees(manager, serve, damage):
    serve(manager, [1, 2])
    assert manager.audit() == []
    damage(manager._store.devices[0])
    assert manager.audit()


@pytest.mark.parametrize("shift", [-1, 1])
def test_the_audit_sees_a_child_that_starts_elsewhere_than_its_parent_ends(manager, serve, shift):
    serve(manager, [1, 2])
    manager._store.devices[0].victim().node.start += shift
    assert any("does not point back" in flaw for flaw in manager.audit())


def test_a_chain_100_000_nodes_deep_is_built_hit_and_evicted(serve):
    depth = 100_000
    manager = BlockManager(Config(1, depth + 1, (Group(), Group())))  # One alone is one node.
    manager.admit("A", Prompt([1] * depth), budget=1)
    manager.commit("A")
    for _ in range(depth - 1):
        manager.extend("A", [1])
        manager.commit("A")
    manager.release("A")
    assert manager.statistics()["nodes"] >= depth
    assert serve(manager, [1] * (depth + 1)) == depth
    serve(manager, [2] * (depth + 1))
    assert manager.statistics()["evicted_blocks"] == depth + 1
    assert manager.audit() == []


def test_decoding_adds_no_node_to_a_path_that_is_a_request_s_own(manager):
    manager.admit("A", Prompt([1, 2]))
    for token in range(3, 9):
        manager.commit("A")
        manager.extend("A", [token])
    assert manager.statistics()["nodes"] == 1
    assert [*manager.snapshot().values()] == [{(1, 2): {(3, 4): {(5, 6): {}}}}]


def test_a_root_100_000_nodes_wide_is_built_hit_and_evicted(serve):
    width = 100_000
    manager = BlockManager(Config(1, width + 1))
    for token in range(width):
        serve(manager, [token])
    assert serve(manager, [0, 1]) == 1
    serve(manager, [width] * (width + 1))
    assert manager.statistics()["evicted_blocks"] == width + 1


def test_eight_threads_share_one_manager():
    config = Config(2, 24, (Group(), Group("window", 3)), host_blocks=8, events=True)
    manager = BlockManager(config, listener=lambda events: None)
    together = threading.Barrier(8)

    def work(name):
        random, hits = Random(name), 0
        together.wait()
        for _ in range(300):
            hit = manager.admit(name, Prompt(random.choices((1, 2), k=random.randint(1, 8))))
            if hit is not None:
                hits += hit
                manager.commit(name)
                manager.extend(name, [3])
                manager.commit(name)
                manager.release(name)
        return hits

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(list(pool.map(work, range(8))))
    finally:
        sys.setswitchinterval(interval)
    assert manager.audit() == []
    assert all(pool.held == pool.shared == 0 for pool in manager.counters().values())

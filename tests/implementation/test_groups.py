"""Windows and recurrent states beside full attention, in one tree."""

from kvproof import NO_SLOT, BlockManager, Config, Group, Prompt

FULL, WINDOW, STATE = Group(), Group("window", 2), Group("state")


def test_a_request_keeps_only_its_sinks_and_its_window():
    manager = BlockManager(Config(1, 8, (Group("window", 3, sinks=1),)))
    manager.admit("A", Prompt(range(6)))
    manager.commit("A")
    assert (manager.slots("A") != NO_SLOT).tolist() == [True, False, False, False, True, True]
    assert manager.counters()["device:0"].shared == 3


def test_every_position_between_the_sinks_and_the_window_has_no_slot():
    manager = BlockManager(Config(4, 8, (Group("window", 3, sinks=1),)))
    manager.admit("A", Prompt(range(18)))
    manager.commit("A")
    assert manager.slots("A")[4:16].tolist() == [NO_SLOT] * 12


def test_a_window_is_no_hit_without_its_sinks(serve):
    manager = BlockManager(Config(1, 16, (FULL, Group("window", 2, sinks=1))))
    serve(manager, [1, 2, 3, 4])
    assert manager.preview(Prompt([1, 2, 3, 4, 5])).hit == 4
    *_, sink = manager._store.devices[1].cached_runs()
    assert (sink.node.start, sink.node.end) == (0, 1)
    manager._store.drop(sink)  # As when a lower tier loses it. Eviction takes it last.
    assert serve(manager, [1, 2, 3, 4, 5]) == 0


def test_evicting_a_windowed_block_spares_its_descendants(serve):
    manager = BlockManager(Config(1, 16, (FULL, Group("window", 2, num_blocks=5))))
    serve(manager, [1, 2, 3, 4])
    serve(manager, [7, 8, 9])
    assert manager.statistics()["evicted_blocks"] == 2
    assert serve(manager, [1, 2, 3, 4, 5]) == 4


def test_evicting_a_full_attention_block_frees_every_group_below_it(serve):
    manager = BlockManager(Config(1, 4, (FULL, Group("window", 2, num_blocks=16))))
    serve(manager, [1, 2, 3, 4])
    serve(manager, [5, 6, 7, 8])
    assert manager.counters()["device:1"].cached == 4


def test_a_hit_is_the_deepest_prefix_that_every_group_can_serve(serve):
    manager = BlockManager(Config(2, 16, (FULL, WINDOW, STATE)))
    serve(manager, [1, 2])
    serve(manager, [1, 2, 3, 4, 5, 6])
    assert serve(manager, [1, 2, 3, 4, 9]) == 2  # No step ended at 4, so it has no snapshot.
    assert serve(manager, [1, 2, 3, 4, 5, 6, 9]) == 6


def test_nodes_without_values_stay_bounded_and_are_reported():
    manager = BlockManager(Config(1, 4, (WINDOW,)))
    manager.admit("A", Prompt([1]))
    for token in range(1000):
        manager.commit("A")
        assert manager.extend("A", [token])
    assert 1 <= manager.statistics()["valueless_nodes"] <= 2

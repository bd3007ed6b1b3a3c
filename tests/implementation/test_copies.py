"""An engine that owns its tensors makes the copies that the bookkeeping orders."""

import pytest

from kvproof import BlockManager, Config, Copy, Group, MisuseError, Prompt
from kvproof.harness.execution.footprint import footprint_of
from kvproof.implementation.copy_log import CopyLog


def started(config, tokens):
    manager = BlockManager(config)
    manager.admit("A", Prompt(tokens))
    manager.commit("A")
    return manager


def test_a_hit_on_part_of_a_block_comes_with_its_copy():
    manager = started(Config(4, 8, partial_reuse=True), [1, 2, 3, 4, 5])
    assert manager.admit("B", Prompt([1, 2, 9])) == 2
    assert manager.take_copies() == [Copy(manager.slots("A")[0], manager.slots("B")[0], 4)]
    assert manager.take_copies() == []


def test_a_fork_copies_the_last_block_and_the_state():
    manager = started(Config(4, 8, (Group(), Group("state"))), [1, 2, 3, 4, 5])
    assert manager.fork("A", "B")
    assert manager.take_copies() == [
        Copy(manager.slots("A", group)[4], manager.slots("B", group)[4], length, group)
        for group, length in enumerate((4, 1))
    ]


def test_a_hit_on_the_host_comes_with_both_trips(serve):
    manager = BlockManager(Config(2, 3, host_blocks=8))
    serve(manager, [1, 2, 3, 4])
    serve(manager, [5, 5, 5, 5, 5])
    (down,) = manager.take_copies()
    assert (down.length, down.source_tier, down.target_tier) == (4, "device", "host")
    assert manager.admit("B", Prompt([1, 2, 3, 4, 9])) == 4
    back = [copy for copy in manager.take_copies() if copy.source_tier == "host"]
    arrived = {copy.source + at: copy.target + at for copy in back for at in range(copy.length)}
    assert [arrived[down.target + at] for at in range(4)] == list(manager.slots("B")[:4])


def test_a_long_stretch_of_blocks_is_one_copy(serve):
    manager = BlockManager(Config(1, 1000, host_blocks=1000))
    serve(manager, [1] * 1000)
    serve(manager, [2] * 1000)
    assert [copy.length for copy in manager.take_copies()] == [1000]


def fork_and_release(manager, times):
    for _ in range(times):
        assert manager.fork("A", "B")
        manager.release("B")


def test_a_caller_who_never_asks_does_not_leak():
    manager = started(Config(4, 8), [1])
    before = footprint_of(manager).references
    fork_and_release(manager, 1000)
    assert footprint_of(manager).references <= before


def test_a_caller_who_asks_too_late_is_told_and_can_start_again():
    manager = started(Config(4, 8), [1])
    fork_and_release(manager, 1000)
    with pytest.raises(MisuseError, match="copies have been dropped"):
        manager.take_copies()
    manager.release("A")
    manager.clear()
    assert manager.take_copies() == []


@pytest.mark.parametrize("tiers", [{}, {"host_blocks": 3}, {"host_blocks": 3, "disk_blocks": 5}])
def test_the_first_call_may_come_after_16_copies_for_each_block(tiers):
    most = 16 * (8 + sum(tiers.values()))
    in_time, late = (started(Config(4, 8, **tiers), [1]) for _ in range(2))
    fork_and_release(in_time, most)
    fork_and_release(late, most + 1)
    assert len(in_time.take_copies()) == most
    with pytest.raises(MisuseError, match="dropped"):
        late.take_copies()


def test_a_caller_who_has_asked_once_loses_nothing():
    manager = started(Config(4, 8), [1])
    manager.take_copies()
    fork_and_release(manager, 1000)
    assert len(manager.take_copies()) == 1000


def test_the_search_finds_a_copy_that_is_left_out(search, monkeypatch):
    monkeypatch.setattr(CopyLog, "copy", lambda *_: None)
    (finding,) = search("builtin-manager", fail_fast=True).findings
    assert finding.breach.property == "right-kv"

"""A step is planned while the last is in flight."""

import pytest

from kvproof import BlockManager, Config, Counters, Group, MisuseError, Prompt


def paths(manager):
    """Return the blocks of the tree's one path."""
    blocks = []
    branches = next(iter(manager.snapshot().values()), {})
    while branches:
        ((block, branches),) = branches.items()
        blocks.append(block)
    return blocks


@pytest.fixture
def manager():
    """The prompt `[1, 2, 3]` of request A is in flight."""
    manager = BlockManager(Config(2, 8))
    manager.admit("A", Prompt([1, 2, 3]))
    manager.launch("A")
    return manager


def test_a_commit_publishes_only_the_oldest_step():
    manager = BlockManager(Config(4, 8))
    manager.admit("A", Prompt(range(9)), budget=4)
    manager.launch("A")
    manager.extend("A", [4, 5, 6, 7])
    assert list(manager.step_slots(["A"])) == list(manager.slots("A")[4:])
    manager.commit("A")
    assert paths(manager) == [(0, 1, 2, 3)]
    manager.commit("A")
    assert paths(manager) == [(0, 1, 2, 3), (4, 5, 6, 7)]


def test_without_a_launch_two_chunks_are_one_step():
    manager = BlockManager(Config(4, 8))
    manager.admit("A", Prompt(range(9)), budget=4)
    manager.extend("A", [4, 5, 6, 7])
    assert len(manager.step_slots(["A"])) == 8
    manager.commit("A")
    assert len(paths(manager)) == 2


def test_placeholders_are_filled_oldest_first(manager):
    for _ in range(3):
        assert manager.extend_unsampled("A")
        manager.launch("A")
    for token in (7, 8, 9):
        manager.commit("A")
        manager.fill("A", token)
    manager.commit("A")
    assert paths(manager) == [(1, 2), (3, 7), (8, 9)]


def test_a_step_with_a_placeholder_cannot_be_committed(manager):
    manager.admit("B", Prompt([5, 5]))
    manager.extend_unsampled("A")
    manager.commit("A")
    with pytest.raises(MisuseError, match="'A' must fill the token at position 3"):
        manager.commit("B", "A")
    assert paths(manager) == [(1, 2)]


def test_a_refused_placeholder_leaves_nothing_to_fill():
    manager = BlockManager(Config(2, 1))
    manager.admit("A", Prompt([1, 2]))
    assert not manager.extend_unsampled("A")
    with pytest.raises(MisuseError, match="no unsampled token"):
        manager.fill("A", 1)


def test_a_name_that_is_given_twice_commits_one_step(manager):
    manager.extend_unsampled("A")
    manager.launch("A", "A")
    manager.commit("A", "A")
    assert paths(manager) == [(1, 2)]


def test_drafts_outlast_the_commit_of_the_step_before(manager):
    manager.extend_unsampled("A")
    manager.speculate("A", [8, 8, 9])
    manager.launch("A")
    manager.commit("A")
    manager.fill("A", 7)
    manager.truncate("A", 5)
    manager.commit("A")
    manager.extend("A", [6])
    manager.commit("A")
    assert paths(manager) == [(1, 2), (3, 7), (8, 6)]


@pytest.mark.parametrize(
    "plan",
    [
        lambda m: m.extend("A", [1]),
        lambda m: m.extend_unsampled("A"),
        lambda m: m.speculate("A", [1]),
    ],
)
def test_nothing_can_be_planned_behind_drafts_in_flight(manager, plan):
    manager.speculate("A", [8])
    manager.launch("A")
    with pytest.raises(MisuseError, match="must commit its drafts"):
        plan(manager)


@pytest.mark.parametrize("move", [lambda m: m.fork("A", "B"), lambda m: m.suspend("A")])
def test_a_request_with_a_step_in_flight_stays_where_it_is(manager, move):
    manager.launch("A")
    manager.commit("A")
    with pytest.raises(MisuseError, match="commit it first"):
        move(manager)


def test_a_request_that_stops_takes_its_steps_in_flight_with_it(manager):
    manager.extend_unsampled("A")
    manager.launch("A")
    manager.commit("A")
    manager.release("A")
    assert manager.counters()["device:0"] == Counters(8, free=7, cached=1)


def test_a_commit_keeps_the_states_of_later_steps():
    manager = BlockManager(Config(4, 8, (Group("state"),)))
    manager.admit("A", Prompt([1]))
    manager.launch("A")
    manager.extend_unsampled("A")
    before = list(manager.slots("A"))
    manager.commit("A")
    assert list(manager.slots("A")) == before
    assert list(manager.step_slots(["A"])) == before[1:]

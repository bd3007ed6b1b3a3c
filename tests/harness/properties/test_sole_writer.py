import pytest

from kvproof import Group
from kvproof.harness.properties.facts import Launched, Loaded

OVERWRITTEN = "sole-writer: differs in tokens"


@pytest.mark.parametrize("source", ["cache", "scheduler"])
def test_a_step_may_not_write_where_a_bystander_still_reads(history, source):
    h = history(source)
    bystander = h.reader("A", [1, 2], [0, 1], start=2)
    assert h.verdict(Launched([h.reader("B", [3], [2])], [bystander])) is None
    assert h.verdict(Launched([h.reader("B", [3], [1])], [bystander])) == OVERWRITTEN
    assert h.violation.message == "B writes [3] into slot 1, which A still reads as [1 2]"


def test_two_requests_of_a_step_may_share_a_slot_only_for_the_same_prefix(history):
    h = history()
    assert h.verdict(Launched([h.reader("A", [1], [0]), h.reader("B", [1], [0])])) is None
    assert h.verdict(Launched([h.reader("A", [1], [0]), h.reader("B", [2], [0])])) == OVERWRITTEN


@pytest.mark.parametrize(("sinks", "verdict"), [(0, None), (1, OVERWRITTEN)])
def test_a_slot_behind_a_window_may_be_written_unless_it_is_a_sink(history, sinks, verdict):
    h = history(groups=(Group("window", 2, sinks),))
    bystander = h.reader("A", [1, 1, 1], [0, 1, 2], start=3)
    assert h.verdict(Launched([h.reader("B", [2], [0])], [bystander])) == verdict


def test_a_state_may_be_updated_in_place_unless_a_draft_may_be_rejected(history):
    h = history(groups=(Group("state"),))
    assert h.verdict(Launched([h.reader("A", [1, 2], [0, 0], start=1)])) is None
    assert h.verdict(Launched([h.reader("A", [1, 2], [0, 0], drafts=1)])) == OVERWRITTEN


@pytest.mark.parametrize(("shared_pool", "verdict"), [(False, None), (True, OVERWRITTEN)])
def test_groups_collide_only_in_a_shared_pool(history, shared_pool, verdict):
    h = history(groups=(Group(), Group("window", 2)), shared_pool=shared_pool)
    assert h.verdict(Launched([h.reader("A", [1], [0], [0])])) == verdict


def test_a_load_from_outside_is_a_write_too(history):
    h = history("scheduler")
    bystander = h.reader("A", [1], [0], start=1)
    assert h.verdict(Loaded(h.reader("B", [2], [1]), [bystander])) is None
    assert h.verdict(Loaded(h.reader("B", [2], [0]), [bystander])) == OVERWRITTEN

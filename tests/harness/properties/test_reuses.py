import pytest

from kvproof import Config, Group
from kvproof.harness.properties import facts

ROOMY = Config(2, 40)
MISSED = "reuses: with full groups"


def after_serving(h, *between, hit):
    """A computes five tokens, and later B brings the same five."""
    first, second = h.reader("A", [1] * 5), h.reader("B", [1] * 5, start=hit)
    return h.verdict(*h.served(first), *between, facts.Admitted(second))


@pytest.mark.parametrize(("hit", "verdict"), [(4, None), (2, MISSED), (0, MISSED)])
def test_every_whole_block_that_was_committed_is_owed(history, hit, verdict):
    assert after_serving(history(config=ROOMY), hit=hit) == verdict


def test_an_owed_hit_is_counted(history):
    h = history(config=ROOMY)
    after_serving(h, hit=4)
    assert h.context.reached["owed_hits"] == 1


@pytest.mark.parametrize(
    "rules", [{"evicts_early": True}, {"publishes_at": "release"}, {"hit_margin": 4}]
)
def test_a_rule_can_lower_what_is_owed(history, rules):
    assert after_serving(history(config=ROOMY, **rules), hit=0) is None


@pytest.mark.parametrize(("is_abandoned", "verdict"), [(False, MISSED), (True, None)])
def test_a_cache_that_publishes_late_owes_it_from_the_release(history, is_abandoned, verdict):
    h = history(config=ROOMY, publishes_at="release")
    released = facts.Released(h.reader("A", [1] * 5), is_abandoned)
    assert after_serving(h, released, hit=0) == verdict


@pytest.mark.parametrize("fact", [facts.Faulted("admit"), facts.Damaged(), facts.Cleared()])
def test_nothing_is_owed_after_a_fault_or_a_clear(history, fact):
    assert after_serving(history(config=ROOMY), fact, hit=0) is None


def test_a_clear_ends_the_excuse_of_a_fault_only_if_nothing_is_live(history):
    h = history(config=ROOMY)
    h.verdict(facts.Faulted("admit"), facts.Cleared())
    assert after_serving(h, hit=0) == MISSED
    h = history(config=ROOMY)
    h.verdict(facts.Faulted("admit"), facts.Cleared([h.reader("C", [2])]))
    assert after_serving(h, hit=0) is None


@pytest.mark.parametrize(("blocks", "verdict"), [(3, None), (4, MISSED)])
def test_nothing_is_owed_once_the_pool_may_have_been_full(history, blocks, verdict):
    h = history(config=Config(2, blocks))
    fourth_block = facts.Extended(h.reader("A", [1] * 7, start=5), prompt_length=5)
    assert after_serving(h, fourth_block, hit=0) == verdict


@pytest.mark.parametrize(
    "fact_for",
    [
        lambda h: facts.Forked("A", h.reader("C", [1] * 5, start=5)),
        lambda h: facts.Moved(h.reader("A", [1] * 5, start=5), is_suspended=True),
        lambda h: facts.Drafted(h.reader("A", [1] * 7, start=5, drafts=2)),
    ],
    ids=["fork", "suspend", "drafts"],
)
def test_forks_moves_and_drafts_may_take_blocks_too(history, fact_for):
    assert after_serving(history(config=Config(2, 3)), hit=0) == MISSED
    h = history(config=Config(2, 3))
    assert after_serving(h, fact_for(h), hit=0) is None


@pytest.mark.parametrize(
    ("group", "rule"), [(Group("window", 2), "keeps_windows"), (Group("state"), "keeps_states")]
)
def test_windows_and_states_are_owed_only_by_their_rule(history, group, rule):
    config = Config(2, 40, (group,))
    assert after_serving(history(config=config), hit=0) is None
    verdict = after_serving(history(config=config, **{rule: True}), hit=0)
    assert verdict == f"reuses: with {group.kind} groups"


def test_only_the_last_boundary_of_a_step_keeps_its_state(history):
    h = history(config=Config(2, 40, (Group("state"),)), keeps_states=True)
    branches_early = facts.Admitted(h.reader("B", [1, 1, 2]))
    assert h.verdict(*h.served(h.reader("A", [1] * 5)), branches_early) is None

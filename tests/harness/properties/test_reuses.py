import pytest

from kvproof import Config, Counters, Group
from kvproof.harness.properties import facts

ROOMY = Config(2, 40)
TIGHT = Config(2, 8)
MISSED = "reuses: with full groups"
MISSED_WHEN_FULL = f"{MISSED} in a full pool"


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


def come_and_go(h, name, tokens, hit=0):
    reader = h.reader(name, tokens, start=hit)
    return (*h.served(reader), facts.Released(reader))


def in_a_full_pool(h, *between):
    """Eight blocks are filled, A computes two more, and later B brings the same and a token."""
    history = (*come_and_go(h, "F", [7] * 16), *come_and_go(h, "A", [1] * 4), *between)
    return h.verdict(*history, facts.Admitted(h.reader("B", [1] * 5)))


def test_in_a_full_pool_a_block_stays_until_the_next_is_taken(history):
    assert in_a_full_pool(history(config=TIGHT)) == MISSED_WHEN_FULL
    h = history(config=TIGHT)
    assert in_a_full_pool(h, *come_and_go(h, "C", [2])) is None


def test_a_live_request_keeps_its_blocks_through_any_churn(history):
    h = history(config=TIGHT)
    churn = [fact for token in range(2, 20) for fact in come_and_go(h, "C", [token] * 6)]
    assert after_serving(h, *churn, hit=0) == MISSED_WHEN_FULL


@pytest.mark.parametrize(
    ("rules", "host_blocks", "lasts_for"),
    [
        ({}, 0, 7),
        ({"eviction_surplus": 2}, 0, 5),
        ({"offloads": True}, 3, 10),
        ({"offloads": False}, 3, 7),
    ],
)
def test_under_lru_order_a_block_lasts_until_enough_others_are_used(
    history, rules, host_blocks, lasts_for
):
    def verdict_after(blocks):
        config = Config(2, 8, host_blocks=host_blocks)
        h = history(config=config, **{"evicts_lru": True, "eviction_surplus": 0, **rules})
        others = [fact for n in range(blocks) for fact in come_and_go(h, "C", [10 + n] * 2)]
        return in_a_full_pool(h, *others)

    assert verdict_after(lasts_for) == MISSED_WHEN_FULL
    assert verdict_after(lasts_for + 1) is None


@pytest.mark.parametrize(
    ("renews_nodes", "tokens", "verdict"),
    [
        (True, [7, 7, 9, 9], None),
        (False, [7, 7, 9, 9], MISSED_WHEN_FULL),
        (True, [9, 9, 9, 9], MISSED_WHEN_FULL),
    ],
)
def test_a_request_may_renew_the_rest_of_the_path_that_it_parts_from(
    history, renews_nodes, tokens, verdict
):
    h = history(config=TIGHT, evicts_lru=True, eviction_surplus=0, renews_nodes=renews_nodes)
    assert in_a_full_pool(h, *come_and_go(h, "C", tokens, hit=tokens.count(7))) == verdict


@pytest.mark.parametrize(("renews_nodes", "verdict"), [(True, None), (False, MISSED_WHEN_FULL)])
def test_so_may_one_that_is_refused(history, renews_nodes, verdict):
    h = history(config=TIGHT, evicts_lru=True, eviction_surplus=0, renews_nodes=renews_nodes)
    h.verdict(*h.served(h.reader("L", [3])))
    assert in_a_full_pool(h, facts.Refused("admit", "C", 4, is_first_in_step=False)) == verdict


@pytest.mark.parametrize(("first_token", "verdict"), [(7, None), (9, MISSED_WHEN_FULL)])
def test_so_may_one_that_came_before_that_path(history, first_token, verdict):
    h = history(config=TIGHT, evicts_lru=True, eviction_surplus=0, renews_nodes=True)
    h.verdict(facts.Admitted(h.reader("C", [first_token] * 2)))
    assert in_a_full_pool(h, *come_and_go(h, "D", [2])) == verdict


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize(
    ("host_blocks", "is_committed", "verdict"),
    [(3, False, None), (3, True, MISSED_WHEN_FULL), (0, False, MISSED_WHEN_FULL)],
)
def test_a_hit_that_may_have_been_loaded_is_owed_to_others_from_its_commit(
    history, offloads, host_blocks, is_committed, verdict
):
    h = history(config=Config(2, 8, host_blocks=host_blocks), evicts_lru=True, offloads=offloads)
    admitted, *step = h.served(h.reader("C", [1] * 5, start=4))
    pushed_out = come_and_go(h, "G", [8] * 16)
    assert in_a_full_pool(h, *pushed_out, admitted, *step * is_committed) == verdict


@pytest.mark.parametrize(("is_loaded", "verdict"), [(True, None), (False, MISSED_WHEN_FULL)])
def test_a_hit_that_may_have_come_from_outside_is_not_owed_to_others(history, is_loaded, verdict):
    h = history("scheduler", config=TIGHT, preallocates=0)
    earlier = (*h.run_to_its_end("A", [1] * 5), *h.run_to_its_end("F", [7] * 15))
    first, second = h.reader("C", [1] * 5, start=4), h.reader("B", [1] * 5)
    hits = h.submitted("C", [1] * 5, is_loaded=is_loaded), facts.Started(first)
    assert h.verdict(*earlier, *hits, h.submitted("B", [1] * 5), facts.Started(second)) == verdict


@pytest.mark.parametrize(
    "fact_for",
    [
        lambda h, live: facts.Forked("L", h.reader("C", [3], start=1)),
        lambda h, live: facts.Moved(live, is_suspended=True),
        lambda h, live: facts.Drafted(h.reader("L", [3] * 3, start=1, drafts=2)),
        lambda h, live: facts.Refused("admit", "C", 99),
    ],
    ids=["fork", "suspend", "drafts", "refusal"],
)
def test_other_calls_may_take_blocks_too(history, fact_for):
    h = history(config=TIGHT)
    live = h.reader("L", [3])
    h.verdict(*h.served(live))
    assert in_a_full_pool(h, fact_for(h, live)) is None


@pytest.mark.parametrize(
    ("cached", "verdict"), [(5, None), (4, "reuses: evicts more than it needs")]
)
def test_it_evicts_what_it_takes_and_the_surplus_at_most(history, cached, verdict):
    def seen(cached):
        return facts.CountersSeen({"pool": Counters(8, 8 - cached, cached=cached)}, "admit")

    h = history(config=TIGHT, eviction_surplus=2)
    assert h.verdict(seen(8), facts.Admitted(h.reader("A", [1])), seen(cached)) == verdict


@pytest.mark.parametrize(
    ("evicted", "verdict"), [(22, None), (23, "reuses: evicts more than it needs")]
)
def test_each_draft_may_evict_a_state(history, evicted, verdict):
    def seen(cached):
        return facts.CountersSeen({"pool": Counters(40, 40 - cached, cached=cached)}, "speculate")

    h = history(config=Config(1, 40, (Group("state"),)), eviction_surplus=0, states_per_request=2)
    admitted = facts.Admitted(h.reader("A", [1]))
    drafted = facts.Drafted(h.reader("A", [1] * 21, drafts=20))
    assert h.verdict(admitted, seen(38), drafted, seen(38 - evicted)) == verdict


@pytest.mark.parametrize(
    ("tier", "when_used", "rules", "is_missed"),
    [
        ("device", 4, {}, False),
        ("device", 2, {}, True),
        ("device", 2, {"evicts_early": True}, False),
        ("device", 0, {"evicts_early": True}, True),
        ("host", 2, {}, False),
        ("host", 0, {}, True),
    ],
)
def test_a_probe_that_hits_when_new_still_hits(history, tier, when_used, rules, is_missed):
    verdict = history(**rules).verdict(facts.Probed(tier, 32, 4, when_used))
    assert verdict == (f"reuses: the {tier} tier stops reusing" if is_missed else None)


@pytest.mark.parametrize(("rules", "least"), [({}, 4), ({"preallocates": 0}, 6)])
def test_a_scheduler_owes_the_last_prompt_again(history, rules, least):
    def verdict(hit):
        h = history("scheduler", config=ROOMY, **rules)
        second = h.run_to_its_end("B", [1] * 7, hit)[:4]
        return h.verdict(*h.run_to_its_end("A", [1] * 7), *second)

    assert (verdict(least), verdict(least - 2)) == (None, MISSED)


@pytest.mark.parametrize(("rules", "verdict"), [({}, None), ({"preallocates": 0}, MISSED)])
def test_a_scheduler_owes_older_prompts_once_it_says_how_it_takes_blocks(history, rules, verdict):
    h = history("scheduler", config=ROOMY, **rules)
    earlier = (*h.run_to_its_end("A", [1] * 7), *h.run_to_its_end("C", [2]))
    assert h.verdict(*earlier, *h.run_to_its_end("B", [1] * 7)[:4]) == verdict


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


@pytest.mark.parametrize(
    ("checkpoint", "length", "is_owed"),
    [("prompt", 5, True), ("prompt", 3, False), ("request", 7, True), ("request", 5, False)],
)
def test_a_window_is_owed_only_at_its_checkpoint(history, checkpoint, length, is_owed):
    h = history(config=Config(2, 40, (Group("window", 2),)), keeps_checkpoints=(checkpoint,))
    verdict = h.verdict(*come_and_go(h, "A", [1] * 6), facts.Admitted(h.reader("B", [1] * length)))
    assert verdict == ("reuses: with window groups" if is_owed else None)


@pytest.mark.parametrize(("first_chunk", "verdict"), [(4, "reuses: with state groups"), (5, None)])
def test_a_checkpoint_has_a_state_only_if_a_step_ended_there(history, first_chunk, verdict):
    h = history(config=Config(2, 40, (Group("state"),)), keeps_checkpoints=("prompt",))
    first = h.served(h.reader("A", [1] * 5, end=first_chunk))
    assert h.verdict(*first, facts.Admitted(h.reader("B", [1] * 5))) == verdict


def test_the_next_turn_may_replace_the_checkpoint_of_the_last(history):
    h = history(config=Config(2, 40, (Group("state"),)), keeps_checkpoints=("request",))
    next_turn = h.reader("B", [1] * 6, start=4)
    turns = (*come_and_go(h, "A", [1] * 4), *h.served(next_turn), facts.Released(next_turn))
    assert h.verdict(*turns, facts.Admitted(h.reader("C", [1] * 5))) is None


def test_a_checkpoint_that_may_be_evicted_does_not_return_with_its_block(history):
    h = history(config=Config(2, 3, (Group("window", 2),)), keeps_checkpoints=("prompt",))
    prompts = [1, 2, 2], [1] * 5, [1, 2, 1, 1, 2]
    served = [fact for tokens in prompts for fact in come_and_go(h, "A", tokens)]
    assert h.verdict(*served, facts.Admitted(h.reader("B", [1, 2, 2]))) is None

import pytest

from kvproof import Config, Counters, Entry, Scope, Stored
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.properties import facts
from kvproof.harness.properties.requests import Script

PATH = PromptData((1, 1, 2, 2))
STORED = {Scope(): {(1, 1): {(2, 2): {}}}}
FIRST_REQUEST = (
    facts.Answered("admit", ("A", PATH, 4), answer=0),
    facts.Answered("commit", ("A",)),
)


@pytest.mark.parametrize(
    ("snapshot", "signature"),
    [
        ({}, "missing root"),
        ({**STORED, Scope(salt="x"): {}}, "extra root"),
        ({Scope(): {(1, 1): {}}}, "missing block"),
        ({Scope(): {(1, 1): {(2, 2): {(3, 3): {}}}}}, "extra block"),
    ],
)
def test_a_tree_holds_just_what_was_attached(history, snapshot, signature):
    h = history("tree")
    assert h.verdict(facts.Attached(PATH), facts.TreeSeen(STORED, "attach")) is None
    verdict = h.verdict(facts.TreeSeen(snapshot, "attach"))
    assert verdict == f"matches-spec: {signature} after attach"


def test_a_tree_follows_roots_removals_and_clears(history):
    left = {Scope(): {(1, 1): {}}, Scope(salt="x"): {}}
    changes = facts.Attached(PATH), facts.RootAdded(ScopeData(salt="x")), facts.Pruned(PATH)
    cleared = facts.Cleared(), facts.TreeSeen({}, "clear")
    assert history("tree").verdict(*changes, facts.TreeSeen(left, "remove"), *cleared) is None


def test_a_cycle_in_the_targets_tree_does_not_stall_the_comparison(history):
    cycle = {}
    cycle[1, 1] = cycle
    seen = facts.TreeSeen({Scope(): cycle}, "attach")
    assert history("tree").verdict(facts.Attached(PromptData((1,) * 4)), seen)


@pytest.mark.parametrize(
    ("children_max", "length", "is_right"),
    [(None, 3, True), (None, 2, False), (1, 2, False), (0, 2, True), (0, 4, False)],
)
def test_a_partial_match_may_give_up_only_under_a_wide_node(
    history, children_max, length, is_right
):
    h = history("tree", partial_match_children_max=children_max)
    matched = facts.Matched(PromptData((1, 1, 2, 3)), is_partial=True, length=length)
    verdict = h.verdict(facts.Attached(PATH), facts.TreeSeen(STORED, "attach"), matched)
    assert verdict == (None if is_right else "matches-spec: result of a partial match")


@pytest.mark.parametrize(
    ("right", "wrong", "signature"),
    [
        (
            facts.Answered("admit", ("B", PATH, 4), answer=2),
            facts.Answered("admit", ("B", PATH, 4), answer=0),
            "result of admit",
        ),
        (
            facts.Answered("suspend", ("A",), answer=False),
            facts.Answered("suspend", ("A",), answer=True),
            "result of suspend",
        ),
        (
            facts.CountersSeen({"pool": Counters(4, free=2, shared=2)}, "admit"),
            facts.CountersSeen({"pool": Counters(4, free=2, held=2)}, "admit"),
            "result of counters",
        ),
        (facts.TreeSeen(STORED, "admit"), facts.TreeSeen({}, "admit"), "missing root after admit"),
    ],
    ids=["a hit", "a suspension", "counters", "contents"],
)
def test_only_an_exact_cache_must_do_as_the_spec_does(history, right, wrong, signature):
    assert history(exact=True).verdict(*FIRST_REQUEST, right) is None
    assert history(exact=True).verdict(*FIRST_REQUEST, wrong) == f"matches-spec: {signature}"
    assert history().verdict(*FIRST_REQUEST, wrong) is None
    with_a_host_tier = history(config=Config(2, 4, host_blocks=1), exact=True)
    assert with_a_host_tier.verdict(*FIRST_REQUEST, wrong) is None


def test_after_a_fault_the_spec_predicts_nothing_until_an_idle_clear(history):
    h, refusal = history(exact=True), facts.Answered("admit", ("A", PATH, 4), answer=None)
    assert h.verdict(facts.Faulted("admit"), refusal) is None
    assert h.verdict(facts.Cleared(), refusal) == "matches-spec: result of admit"


def test_an_exact_cache_lists_an_entry_for_each_block_in_its_tree(history):
    h = history(exact=True)
    counters = facts.CountersSeen({"pool": Counters(4, free=2, shared=2)}, "admit")
    one_block = facts.EventsSeen([Stored(Entry(1), None, (1, 1))], [Entry(1)], [PATH.tokens])
    verdict = h.verdict(*FIRST_REQUEST, counters, one_block)
    assert verdict == "matches-spec: result of the number of entries"


def test_nothing_survives_a_clear(history):
    h = history()
    cached = facts.CountersSeen({"pool": Counters(4, 3, cached=1)}, "clear", is_cleared=True)
    assert h.verdict(cached) == "matches-spec: blocks survive clear"
    tree = facts.TreeSeen(STORED, "clear", is_cleared=True)
    assert h.verdict(tree) == "matches-spec: extra root after clear"


@pytest.mark.parametrize(
    ("is_live", "verdict"), [(True, None), (False, "matches-spec: hit survives clear")]
)
def test_a_hit_after_a_clear_comes_only_from_a_request_that_was_live(history, is_live, verdict):
    h = history()
    first, second = h.reader("A", [1, 1, 1]), h.reader("B", [1, 1, 2], start=2)
    cleared = facts.Cleared([first] if is_live else [])
    step = facts.Admitted(second), facts.Launched([second]), facts.Finished(second)
    assert h.verdict(*h.served(first), cleared, *step) == verdict


@pytest.mark.parametrize(("hit_margin", "longest"), [(0, 3), (1, 2), (2, 2)])
def test_a_hit_leaves_a_token_to_compute_unless_the_rules_say(history, hit_margin, longest):
    h = history(hit_margin=hit_margin)
    assert h.verdict(facts.Admitted(h.reader("A", [1, 1, 1], start=longest))) is None
    for hit in (-1, longest + 1):
        verdict = h.verdict(facts.Admitted(h.reader("B", [1, 1, 1], start=hit)))
        assert verdict == "matches-spec: hit out of range"


def test_a_slot_mapping_lists_just_what_the_step_writes(history):
    h = history()
    batch = [h.reader("A", [1, 1], [4, 5], start=1), h.reader("B", [2], [0])]
    assert h.verdict(facts.MappingSeen(0, batch, [5, 0])) is None
    verdict = h.verdict(facts.MappingSeen(0, batch, [4, 5, 0]))
    assert verdict == "matches-spec: result of slot_mapping of a full group"


def test_only_a_busy_cache_refuses_a_clear(history):
    assert history().verdict(facts.ClearRefused(is_idle=False)) is None
    verdict = history().verdict(facts.ClearRefused(is_idle=True))
    assert verdict == "matches-spec: an idle cache refuses clear"


def test_a_request_starts_again_from_its_own_tokens(history):
    h = history("scheduler")
    submitted = facts.Submitted("A", Script(1, (1, 2, 3)))
    assert h.verdict(submitted, facts.Scheduled("A", tokens=[1, 2])) is None
    verdict = h.verdict(facts.Scheduled("A", tokens=[1, 3]))
    assert verdict == "matches-spec: tokens change on restart"


@pytest.mark.parametrize(
    ("inputs", "verdict"),
    [
        (None, None),
        ([2], None),
        ([-1], None),
        ([1], "matches-spec: the model is fed a wrong token"),
    ],
)
def test_the_model_is_fed_the_token_of_each_position(history, inputs, verdict):
    h = history("scheduler")
    fed = facts.Fed(h.reader("A", [1, 2], start=1), inputs)
    assert h.verdict(h.submitted("A", [1], output=(2, 3)), fed) == verdict


def test_a_token_is_sampled_only_from_a_computed_position(history):
    h = history("scheduler")
    fed = facts.Fed(h.reader("A", [1, 1], start=2), inputs=None)
    assert h.verdict(h.submitted("A", [1, 1]), fed) == "matches-spec: samples with nothing computed"


@pytest.mark.parametrize(
    ("is_quiet", "verdict"), [(True, "matches-spec: hit survives clear"), (False, None)]
)
def test_a_scheduler_hits_nothing_from_before_an_idle_clear(history, is_quiet, verdict):
    h = history("scheduler")
    first, cleared = h.run_to_its_end("A", [1] * 3), facts.Cleared(is_quiet=is_quiet)
    assert h.verdict(*first, cleared, *h.run_to_its_end("B", [1] * 3, hit=2)[:4]) == verdict


def test_a_load_may_end_after_the_weights_have_changed(history):
    h = history("scheduler")
    h.verdict(h.submitted("A", [1] * 3, is_loaded=True), facts.Cleared(is_quiet=False))
    h.context.fingerprints.weights += 1
    loaded, started = h.reader("A", [1] * 3, end=2), h.reader("A", [1] * 3, start=2)
    assert h.verdict(facts.Loaded(loaded), facts.Started(started)) is None

import pytest

from kvproof import STOP_TOKEN, Config, Group
from kvproof.harness.properties import facts
from kvproof.harness.properties.requests import Script

SUBMITTED = facts.Submitted("A", Script(prompt_length=2, symbols=(1, 1, 2, 2)))
STALLED_STEPS_ALLOWED = 28  # Twenty, and two for each of its tokens.
DROPPED = "progress: a request is dropped"


def delivered(h, position, **fields):
    return facts.Delivered(h.reader("A", [1] * position), position, **fields)


@pytest.mark.parametrize(("position", "verdict"), [(2, DROPPED), (3, None)])
def test_a_request_ends_only_with_its_last_token(history, position, verdict):
    h = history("scheduler")
    assert h.verdict(SUBMITTED, delivered(h, position), facts.ReportedEnded("A")) == verdict


@pytest.mark.parametrize(("longest", "verdict"), [(3, None), (4, DROPPED)])
def test_a_declared_context_length_may_end_it_early(history, longest, verdict):
    h = history("scheduler", context_length=longest)
    assert h.verdict(SUBMITTED, delivered(h, 2), facts.ReportedEnded("A")) == verdict


@pytest.mark.parametrize(("last", "limit"), [(2, "max_tokens"), (STOP_TOKEN, "its stop token")])
def test_it_gets_no_token_past_its_last(history, last, limit):
    h = history("scheduler")
    submitted = facts.Submitted("A", Script(1, (1, last)))
    verdict = h.verdict(submitted, delivered(h, 1), delivered(h, 2))
    assert verdict == f"progress: a request runs past {limit}"


def test_a_token_from_before_a_preemption_may_be_dropped_and_sampled_again(history):
    h = history("scheduler")
    assert h.verdict(SUBMITTED, delivered(h, 3, is_stale=True), delivered(h, 3)) is None


@pytest.mark.parametrize(
    ("allowed", "fields", "verdict"),
    [
        (0, {}, "progress: a request is overtaken"),
        (1, {}, None),
        (None, {}, None),
        (0, {"priority": 1}, None),
        (0, {"is_loaded": True}, None),
    ],
)
def test_only_so_many_later_requests_start_first(history, allowed, fields, verdict):
    h = history("scheduler", overtakes_max=allowed)
    arrivals = h.submitted("A", [1], **fields), h.submitted("B", [2])
    assert h.verdict(*arrivals, facts.Planned([h.reader("B", [2])])) == verdict


def test_it_may_end_at_the_stop_token(history):
    submitted = facts.Submitted("A", Script(1, (1, STOP_TOKEN, 2)))
    h = history("scheduler")
    assert h.verdict(submitted, delivered(h, 1), facts.ReportedEnded("A")) is None


@pytest.mark.parametrize(("succeeded", "verdict"), [(True, DROPPED), (False, None)])
def test_it_may_be_given_up_if_its_load_fails(history, succeeded, verdict):
    h = history("scheduler")
    loaded = facts.Loaded(h.reader("A", [1]), succeeded=succeeded)
    assert h.verdict(SUBMITTED, loaded, facts.ReportedEnded("A")) == verdict


def test_one_that_was_aborted_may_be_reported_as_ended(history):
    assert (
        history("scheduler").verdict(SUBMITTED, facts.Aborted("A"), facts.ReportedEnded("A"))
        is None
    )


@pytest.mark.parametrize(
    ("is_idle", "how"),
    [(True, "nothing is scheduled"), (False, "the same work is done again and again")],
)
def test_too_many_steps_with_no_new_token(history, is_idle, how):
    turns = [facts.DrainStep(is_idle)] * (STALLED_STEPS_ALLOWED + 1)
    assert history("scheduler").verdict(SUBMITTED, facts.Draining(), *turns) == f"progress: {how}"


@pytest.mark.parametrize(
    ("ends", "verdict"),
    [
        (range(1, 31), None),
        ([1] * 30, "progress: the same work is done again and again"),
        (range(61, 91), "progress: the same work is done again and again"),
    ],
    ids=["new chunks", "one chunk again", "past its last token"],
)
def test_a_request_may_wait_while_an_aborted_one_finishes_its_prompt(history, ends, verdict):
    h = history("scheduler")
    steps = []
    for end in ends:
        steps += facts.Planned([h.reader("B", [1] * end)]), facts.DrainStep(is_idle=False)
    before = h.submitted("B", [1] * 60), facts.Aborted("B"), SUBMITTED, facts.Draining()
    assert h.verdict(*before, *steps) == verdict


def test_a_new_token_starts_the_count_again_and_an_old_one_does_not(history):
    h = history("scheduler")
    turn, sampled = facts.DrainStep(is_idle=False), facts.Sampled("A", 2)
    turns = [turn] * STALLED_STEPS_ALLOWED
    assert h.verdict(SUBMITTED, facts.Draining(), *turns, sampled, turn, *turns) is None
    assert h.verdict(sampled, turn) == "progress: the same work is done again and again"


@pytest.mark.parametrize(
    ("blocks", "each_step", "cause"),
    [
        (40, [], ""),
        (4, [], "the pool has little room to spare"),
        (40, [facts.Copied("a load", [])], "copies go on all the while"),
    ],
)
def test_a_standstill_says_what_went_with_it(history, blocks, each_step, cause):
    h = history("scheduler", Config(2, blocks))
    steps = [*each_step, facts.DrainStep(is_idle=True)] * (STALLED_STEPS_ALLOWED + 1)
    assert h.verdict(SUBMITTED, facts.Draining(), *steps) == "progress: nothing is scheduled"
    assert h.violation.cause == cause


@pytest.mark.parametrize(
    ("max_tokens", "cause"),
    [
        (2, ""),
        (30, "a request nearly fills the window pool"),
        (90, "a request nearly fills the window pool"),
    ],
)
def test_a_standstill_names_the_smallest_pool_that_max_tokens_would_fill(
    history, max_tokens, cause
):
    groups = (Group("full"), Group("window", window=4, num_blocks=14))
    h = history("scheduler", Config(2, 40, groups=groups))
    submitted = facts.Submitted("A", SUBMITTED.script, max_tokens=max_tokens)
    steps = [facts.DrainStep(is_idle=True)] * (STALLED_STEPS_ALLOWED + 1)
    assert h.verdict(submitted, facts.Draining(), *steps) == "progress: nothing is scheduled"
    assert h.violation.cause == cause

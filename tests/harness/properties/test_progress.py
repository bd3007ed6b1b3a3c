import pytest

from kvproof import STOP_TOKEN
from kvproof.harness.properties import facts
from kvproof.harness.properties.requests import Script

SUBMITTED = facts.Submitted("A", Script(prompt_length=2, symbols=(1, 1, 2, 2)))
STALLED_STEPS_ALLOWED = 28  # Twenty, and two for each of its tokens.
DROPPED = "progress: a request is dropped"


@pytest.mark.parametrize(("position", "verdict"), [(2, DROPPED), (3, None)])
def test_a_request_ends_only_with_its_last_token(history, position, verdict):
    sampled = facts.Sampled("A", position)
    assert history("scheduler").verdict(SUBMITTED, sampled, facts.ReportedEnded("A")) == verdict


def test_it_may_end_at_the_stop_token(history):
    submitted = facts.Submitted("A", Script(1, (1, STOP_TOKEN, 2)))
    assert (
        history("scheduler").verdict(submitted, facts.Sampled("A", 1), facts.ReportedEnded("A"))
        is None
    )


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


def test_a_new_token_starts_the_count_again_and_an_old_one_does_not(history):
    h = history("scheduler")
    turn, sampled = facts.DrainStep(is_idle=False), facts.Sampled("A", 2)
    turns = [turn] * STALLED_STEPS_ALLOWED
    assert h.verdict(SUBMITTED, facts.Draining(), *turns, sampled, turn, *turns) is None
    assert h.verdict(sampled, turn) == "progress: the same work is done again and again"

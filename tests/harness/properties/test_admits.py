"""The pool holds eight tokens, in four blocks."""

import pytest

from kvproof import Config, Group
from kvproof.harness.properties import facts

REFUSED = "admits: admit with full groups"


def refuses(length, **fields):
    return facts.Refused("admit", "B", length, **fields)


@pytest.mark.parametrize(
    ("rules", "longest"), [({}, 8), ({"headroom_blocks": 1}, 6)], ids=["plain", "headroom"]
)
def test_an_idle_cache_takes_whatever_fits(history, rules, longest):
    assert history(**rules).verdict(refuses(longest)) == REFUSED
    assert history(**rules).verdict(refuses(longest + 1)) is None


def test_a_live_request_keeps_its_blocks_until_it_is_released(history):
    h = history()
    live = h.reader("A", [1, 1, 1])
    assert h.verdict(*h.served(live), refuses(5)) is None
    assert h.verdict(refuses(4)) == REFUSED
    assert h.verdict(facts.Released(live), refuses(8)) == REFUSED


def test_a_request_may_hold_its_whole_prompt_from_its_first_chunk(history):
    h = history()
    assert h.verdict(*h.served(h.reader("A", [1] * 8, end=1)), refuses(1)) is None


def test_a_request_may_keep_the_blocks_of_rejected_drafts(history):
    h = history()
    drafted = facts.Drafted(h.reader("A", [1] * 7, start=1, drafts=5))
    rejected = facts.Committed(h.reader("A", [1, 1], start=1))
    assert h.verdict(*h.served(h.reader("A", [1])), drafted, rejected, refuses(1)) is None


def test_a_fork_may_hold_blocks_of_its_own_and_a_suspended_request_holds_none(history):
    h = history()
    parent, child = h.reader("A", [1] * 4), h.reader("C", [1] * 4, start=4)
    assert h.verdict(*h.served(parent), facts.Forked("A", child), refuses(1)) is None
    assert h.verdict(facts.Moved(child, is_suspended=True), refuses(1)) == REFUSED
    assert h.verdict(facts.Moved(child, is_suspended=False), refuses(1)) is None


def test_an_extension_needs_only_its_own_new_blocks(history):
    h = history()
    served = h.served(h.reader("A", [1] * 7))
    assert h.verdict(*served, facts.Refused("extend", "A", 9)) is None
    assert h.verdict(facts.Refused("extend", "A", 8)) == "admits: extend with full groups"


@pytest.mark.parametrize(
    ("frees_windows_at", "longest"), [("commit", 6), ("next step", 4), ("release", 2)]
)
def test_blocks_behind_a_window_are_free_when_the_rule_says(history, frees_windows_at, longest):
    h = history(groups=(Group("window", 2),), frees_windows_at=frees_windows_at)
    first_chunk, second_chunk = h.reader("A", [1] * 6, end=4), h.reader("A", [1] * 6, start=4)
    h.verdict(*h.served(first_chunk), facts.Committed(second_chunk))
    assert h.verdict(refuses(longest + 1)) is None
    assert h.verdict(refuses(longest)) == "admits: admit with window groups"


def test_a_refusal_later_in_a_step_or_after_a_fault_is_allowed(history):
    assert history().verdict(refuses(1, is_first_in_step=False)) is None
    assert history().verdict(facts.Faulted("admit"), refuses(1)) is None


def test_a_trace_allows_no_refusal_of_a_request_that_is_alone(history):
    assert history("trace").verdict(facts.TraceRefused("extend", "A")) == "admits: extend"


@pytest.mark.parametrize(
    ("declared", "live", "verdict"),
    [(None, 3, REFUSED), (None, 4, None), (5, 4, REFUSED), (5, 5, None)],
)
def test_more_than_four_live_requests_are_owed_only_by_a_rule(history, declared, live, verdict):
    h = history(config=Config(2, 40), live_requests_max=declared)
    admitted = [facts.Admitted(h.reader(f"R{number}", [1])) for number in range(live)]
    assert h.verdict(*admitted, refuses(1)) == verdict


@pytest.mark.parametrize(
    ("context_length", "length", "is_owed"),
    [(None, 7, False), (8, 7, True), (7, 7, False), (99, 8, False)],
)
def test_a_scheduler_takes_what_fits_its_pool_and_context(history, context_length, length, is_owed):
    h = history("scheduler", context_length=context_length)
    verdict = h.verdict(h.submitted("A", [1] * length, is_queued=False))
    assert verdict == ("admits: submit refuses a request that fits" if is_owed else None)


def test_a_length_that_was_taken_once_is_taken_again(history):
    h = history("scheduler")
    verdict = h.verdict(*h.run_to_its_end("A", [1]), h.submitted("B", [2], is_queued=False))
    assert verdict == "admits: submit refuses what it has taken before"


@pytest.mark.parametrize(
    ("limit", "is_owed"),
    [
        ({}, True),
        ({"token_budget": 1}, False),
        ({"live_requests_max": 1}, False),
        ({"preallocates": 4}, False),
    ],
)
def test_a_request_waits_only_for_a_declared_reason(history, limit, is_owed):
    h = history(
        "scheduler", **{"token_budget": 9, "live_requests_max": 9, "preallocates": 0, **limit}
    )
    arrivals = h.submitted("A", [1]), h.submitted("B", [2])
    steps = [facts.Planned([h.reader("A", [1])])] * 10
    verdict = h.verdict(*arrivals, *steps)
    assert verdict == ("admits: a request that fits is left waiting" if is_owed else None)


@pytest.mark.parametrize(("second_token", "is_owed"), [(2, False), (3, True)])
def test_a_request_may_wait_while_another_computes_its_prompt(history, second_token, is_owed):
    h = history("scheduler", token_budget=9, live_requests_max=9, preallocates=0)
    arrivals = h.submitted("A", [1, 2]), h.submitted("B", [1, second_token])
    steps = [facts.Planned([h.reader("A", [1, 2], start=1)])] * 10
    verdict = h.verdict(*arrivals, *steps)
    assert verdict == ("admits: a request that fits is left waiting" if is_owed else None)


@pytest.mark.parametrize(("is_ring", "longest"), [(False, 6), (True, 4)])
def test_a_ring_keeps_its_whole_window(history, is_ring, longest):
    h = history(config=Config(2, 4, (Group("window", window=3),)), ring_windows=is_ring)
    assert h.verdict(*h.served(h.reader("A", [1] * 4)), refuses(longest + 1)) is None
    assert h.verdict(refuses(longest)) == "admits: admit with window groups"

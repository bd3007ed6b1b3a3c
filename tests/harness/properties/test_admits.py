"""The pool holds eight tokens, in four blocks."""

import pytest

from kvproof import Group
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

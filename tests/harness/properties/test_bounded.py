import pytest

from kvproof import Counters, Link
from kvproof.harness.properties.facts import (
    Aborted,
    CountersSeen,
    GrowthSeen,
    LinksSeen,
    Planned,
    Sampled,
    SizeSeen,
)


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        (Link(1, "tree", 0), None),
        (Link(1, "held", None), None),
        (Link(1, "free", 0), "bounded: a free block keeps its link"),
        (Link(1, "tree", 2), "bounded: a tree block links outside the tree"),
        (Link(1, "tree", None), "bounded: a tree block lost its link"),
    ],
)
def test_links_follow_the_blocks_of_a_request(history, second, verdict):
    h = history()
    links = [Link(0, "tree", None), second, Link(2, "free", None)]
    assert h.verdict(LinksSeen(links, [h.reader("A", [1] * 4, [0, 1, 2, 3])])) == verdict


def test_an_idle_cache_may_grow_by_so_much_for_each_token_of_capacity(history):
    h = history(references_per_token=10)
    assert h.verdict(SizeSeen(when_new=500, when_idle=580)) is None
    assert h.verdict(SizeSeen(when_new=500, when_idle=581)) == "bounded: an idle cache grows"


@pytest.mark.parametrize("source", ["cache", "scheduler"])
def test_a_warm_instance_stops_growing_in_references_and_in_bytes(history, source):
    h = history(source, references_per_token=10)
    assert h.verdict(GrowthSeen(1000, references=80, buffer_bytes=640)) is None
    assert h.verdict(GrowthSeen(1000, 81, 0)) == "bounded: an idle cache grows"
    assert h.verdict(GrowthSeen(1000, 0, 641)) == "bounded: an idle cache's buffers grow"


def test_a_request_that_is_longer_than_the_pool_counts_as_the_capacity(history):
    h = history(references_per_token=10)
    assert h.verdict(SizeSeen(0, 500, longest_request=50), GrowthSeen(1, 500, 0, 50)) is None
    assert h.verdict(SizeSeen(0, 501, longest_request=50)) == "bounded: an idle cache grows"
    assert h.verdict(GrowthSeen(1, 501, 0, longest_request=50)) == "bounded: an idle cache grows"


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ({}, None),
        ({"token_budget": 3, "live_requests_max": 2}, None),
        (
            {"token_budget": lambda config: config.block_size},
            "bounded: a step exceeds the token budget",
        ),
        ({"live_requests_max": 1}, "bounded: a step has too many requests"),
    ],
)
def test_a_step_keeps_to_the_declared_limits(history, rules, verdict):
    h = history("scheduler", **rules)
    assert h.verdict(Planned([h.reader("A", [1, 1]), h.reader("B", [2])])) == verdict


@pytest.mark.parametrize(
    ("preallocates", "verdict"),
    [(None, None), (1, None), (0, "bounded: requests hold more blocks than they need")],
)
def test_a_request_holds_its_tokens_and_what_it_may_preallocate(history, preallocates, verdict):
    h = history("scheduler", preallocates=preallocates)
    two_held = CountersSeen({"pool": Counters(4, free=2, held=2)}, "schedule")
    assert h.verdict(h.submitted("A", [1]), Planned([h.reader("A", [1])]), two_held) == verdict


@pytest.mark.parametrize(
    ("most", "verdict"), [(None, None), (2, None), (1, "bounded: an aborted request runs on")]
)
def test_an_aborted_request_generates_only_in_the_declared_steps(history, most, verdict):
    h = history("scheduler", steps_after_abort=most)
    chunk, generating = Planned([h.reader("A", [1, 1])]), (Sampled("A", 2), Sampled("A", 3))
    assert h.verdict(h.submitted("A", [1, 1], (1, 1)), Aborted("A"), chunk, *generating) == verdict

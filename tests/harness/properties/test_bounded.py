import pytest

from kvproof import Link
from kvproof.harness.properties.facts import LinksSeen, SizeSeen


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

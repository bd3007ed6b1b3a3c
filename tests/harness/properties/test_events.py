import pytest

from kvproof import Cleared, Entry, Removed, Stored
from kvproof.harness.properties.facts import EventsSeen

FIRST, SECOND = Entry(b"a"), Entry(b"b")
STORE_BOTH = [Stored(FIRST, None, (1, 2)), Stored(SECOND, b"a", (3, 4))]


def seen(events, entries, **fields):
    return EventsSeen(events, entries, sequences=[[1, 2, 3, 4, 5]], **fields)


def test_a_stream_that_follows_the_cache_is_accepted_and_counted(history):
    h = history()
    looks = seen(STORE_BOTH, [FIRST, SECOND]), seen([Removed(SECOND)], [FIRST])
    assert h.verdict(*looks, seen([Cleared()], [])) is None
    assert h.context.reached["events"] == 4


@pytest.mark.parametrize(
    ("events", "entries", "flaw"),
    [
        ([Removed(FIRST)], [], "removes a block that was never stored"),
        (STORE_BOTH, [FIRST], "leaves the router with a block that the cache does not hold"),
        ([], [FIRST], "leaves out a block that the cache holds"),
        (STORE_BOTH[:1], [FIRST, FIRST], "leaves out a block that the cache holds"),
        ([Stored(FIRST, b"a", (1, 2))], [FIRST], "names a block as its own parent"),
        ([Stored(FIRST, None, (3, 4))], [FIRST], "stores a prefix that no request had"),
        ([*STORE_BOTH, Stored(SECOND, None, (1, 2))], [], "gives one key to two different blocks"),
    ],
)
def test_each_flaw_has_its_signature(history, events, entries, flaw):
    assert history().verdict(seen(events, entries)) == f"events: {flaw}"


def test_a_block_may_be_stored_without_its_parent(history):
    assert history().verdict(seen(STORE_BOTH[1:], [SECOND])) is None


def test_only_an_exact_cache_must_give_the_tokens(history):
    bare = seen([Stored(FIRST, None, ())], [FIRST])
    assert history().verdict(bare) is None
    assert history(exact=True).verdict(bare) == "events: stores a block without its tokens"


def test_events_may_be_missing_while_the_listener_is_down(history):
    assert history().verdict(seen([], [FIRST], is_complete=False)) is None

"""What a cache-aware router hears."""

import pytest

from kvproof import BlockManager, Cleared, Config, MisuseError, Prompt, Removed, Scope, Stored


def test_blocks_are_announced_as_stored_removed_and_cleared(serve):
    events = []
    manager = BlockManager(Config(2, 2, events=True), listener=events.extend)
    serve(manager, [1, 2, 3, 4])
    serve(manager, [9])
    manager.clear()
    first, second = (event.entry for event in events[:2])
    assert events == [
        Stored(first, None, (1, 2)),
        Stored(second, first.key, (3, 4)),
        Removed(second),
        Cleared(),
    ]


def test_keys_are_equal_across_caches_and_differ_across_scopes(serve):
    events = []
    for scope in (Scope(lora="x"), Scope(lora="x"), Scope(salt="x")):
        serve(BlockManager(Config(1, 2, events=True), listener=events.extend), [1], scope=scope)
    one, same, other = (event.entry.key for event in events)
    assert one == same != other


def test_a_listener_that_failed_is_sent_everything_again(serve):
    heard, is_down = [], True

    def listener(events):
        if is_down:
            raise ConnectionError
        heard.extend(events)

    manager = BlockManager(Config(1, 4, events=True), listener=listener)
    serve(manager, [1])
    is_down = False
    serve(manager, [2])
    assert [getattr(event, "tokens", event) for event in heard] == [Cleared(), (1,), (2,)]


def test_events_need_a_listener():
    with pytest.raises(MisuseError, match="listener"):
        BlockManager(Config(1, 4, events=True))


def test_a_listener_that_is_empty_and_so_false_gets_its_events():
    class Router(list):
        __call__ = list.extend

    router = Router()
    manager = BlockManager(Config(1, 2, events=True), listener=router)
    manager.admit("A", Prompt([1]))
    manager.commit("A")
    assert [event.tokens for event in router] == [(1,)]

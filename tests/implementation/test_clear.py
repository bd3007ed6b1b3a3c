"""`clear` ends and leaves nothing, whatever came before, and `shutdown` returns behind it."""

import contextlib

import pytest

from kvproof import BlockManager, Config, Counters, Prompt, Scope
from kvproof.harness.isolation.guard import Guard
from kvproof.reference.vocabulary import InjectedFault
from kvproof.testing import load_target


@pytest.fixture(params=["spec", "plain", "builtin"])
def tree(request):
    return load_target(request.param).tree(Config(1, 1))


def insert(tree, salt):
    scope = Scope(salt=salt)
    tree.attach(tree.add_or_get_existing(scope), Prompt([1, 2], scope))


def in_time(call):
    with Guard(fuel=100_000) as guard:
        return guard.call("it", call)


def cleared(tree):
    in_time(tree.clear)
    return tree.snapshot()


def test_clear_on_an_empty_tree(tree):
    assert cleared(tree) == {}


def test_clear_on_one_childless_root(tree):
    tree.add_or_get_existing(Scope())
    assert cleared(tree) == {}


def test_clear_on_several_childless_roots(tree):
    for salt in "abc":
        tree.add_or_get_existing(Scope(salt=salt))
    assert cleared(tree) == {}


def test_clear_on_childless_and_populated_roots_mixed(tree):
    for childless, populated in ("ab", "cd"):
        tree.add_or_get_existing(Scope(salt=childless))
        insert(tree, populated)
    assert cleared(tree) == {}


def test_clear_on_a_root_emptied_by_removal(tree):
    insert(tree, "a")
    insert(tree, "b")
    tree.remove(Prompt([1], Scope(salt="a")))
    assert cleared(tree) == {}


def test_clear_on_an_interrupted_attach(tree):
    insert(tree, "a")
    for salt in "ab":  # The caller stops after getting an old root, and after a new one.
        tree.add_or_get_existing(Scope(salt=salt))
    assert cleared(tree) == {}


def test_a_second_clear(tree):
    insert(tree, "a")
    assert cleared(tree) == cleared(tree) == {}


def test_reuse_after_clear(tree):
    prompt = Prompt([1, 2], Scope(salt="a"))
    insert(tree, "a")
    cleared(tree)
    assert tree.match(prompt, False) == 0
    insert(tree, "a")
    assert tree.match(prompt, False) == 2


def serve(manager, salt, tokens=(1, 2, 3)):
    hit = manager.admit("A", Prompt(tokens, Scope(salt=salt)))
    with contextlib.suppress(InjectedFault):
        manager.commit("A")
    manager.release("A")
    return hit


def an_empty_tree(manager):
    pass


def one_childless_root(manager):
    manager._store.tree.add_or_get_existing(Scope())


def several_childless_roots(manager):
    for salt in "xyz":
        manager._store.tree.add_or_get_existing(Scope(salt=salt))


def childless_and_populated_roots(manager):
    serve(manager, "a")
    several_childless_roots(manager)
    serve(manager, "b")


def a_root_emptied_by_removal(manager):
    serve(manager, "a")
    serve(manager, "b", range(8))
    assert list(manager.snapshot()) == [Scope(salt="b")]


def an_interrupted_attach(manager):
    def fail(point):
        if point == "attach":
            raise InjectedFault

    manager._set_failpoint(fail)
    serve(manager, "a")
    assert manager.snapshot() == {}


def an_earlier_clear(manager):
    serve(manager, "a")
    assert manager.clear()


def reuse_after_clear(manager):
    an_earlier_clear(manager)
    assert [serve(manager, "a"), serve(manager, "a")] == [0, 2]


@pytest.mark.parametrize("calls", [["shutdown"], ["clear", "shutdown"]], ids=" then ".join)
@pytest.mark.parametrize(
    "history",
    [
        an_empty_tree,
        one_childless_root,
        several_childless_roots,
        childless_and_populated_roots,
        a_root_emptied_by_removal,
        an_interrupted_attach,
        an_earlier_clear,
        reuse_after_clear,
    ],
)
def test_shutdown_behind(history, calls):
    manager = BlockManager(Config(1, 8))
    history(manager)
    for call in calls:
        in_time(getattr(manager, call))
        assert manager.snapshot() == {}
        assert manager.counters() == {"device:0": Counters(8, free=8)}

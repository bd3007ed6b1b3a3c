"""The Tree contract on the spec, the plain tree and the implementation's tree."""

import gc
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvproof import Config, Marked, Media, Prompt, Scope
from kvproof.testing import load_target

A, B, C = Scope(), Scope(lora="b"), Scope(salt="b")


@pytest.fixture(params=["spec", "plain", "builtin"], scope="module")
def build(request):
    return load_target(request.param).tree


@pytest.fixture
def tree(build):
    return build(Config(2, 1))


def insert(tree, tokens, scope=A, **fields):
    tree.attach(tree.add_or_get_existing(scope), Prompt(tokens, scope, **fields))


def test_a_root_is_published_before_it_has_a_block(tree):
    tree.add_or_get_existing(B)
    assert tree.snapshot() == {B: {}}


def test_a_match_is_whole_blocks_unless_partial(tree):
    insert(tree, [1, 2, 3, 4])
    assert tree.match(Prompt([1, 2, 3, 9]), partial=False) == 2
    assert tree.match(Prompt([1, 2, 3, 9]), partial=True) == 3


def test_scopes_with_one_value_in_different_fields_do_not_share(tree):
    insert(tree, [1, 2], B)
    assert [tree.match(Prompt([1, 2], scope), True) for scope in (A, B, C)] == [0, 2, 0]


def test_removal_takes_the_subtree_and_spares_the_sibling(tree):
    insert(tree, [1, 2, 3, 4, 5, 6])
    insert(tree, [1, 2, 7, 8])
    tree.remove(Prompt([1, 2, 3, 4]))
    assert tree.snapshot() == {A: {(1, 2): {(7, 8): {}}}}


def test_a_root_goes_with_its_last_child(tree):
    insert(tree, [1, 2, 3, 4])
    tree.remove(Prompt([1, 2]))
    assert tree.snapshot() == {}


@pytest.mark.parametrize(
    ("media", "matched"),
    [(Media("i", 1, 2), 4), (Media("i", 2, 2), 1), (Media("i", 0, 2), 0), (Media("j", 1, 2), 1)],
    ids=["the same", "a later offset", "an earlier offset", "another digest"],
)
def test_media_match_only_with_the_same_digest_and_offset(tree, media, matched):
    insert(tree, [7, 7, 7, 7], media=[Media("i", 1, 2)])
    assert tree.match(Prompt([7, 7, 7, 7], media=[media]), partial=True) == matched


def test_a_partial_match_stops_at_a_different_extra_id(tree):
    insert(tree, [1, 2], extra_ids=[0, 5])
    assert tree.snapshot() == {A: {(1, Marked(2, 5)): {}}}
    assert tree.match(Prompt([1, 2]), partial=True) == 1


@given(st.lists(st.text("abc", min_size=1, max_size=6)), st.text("abc", min_size=1, max_size=6))
def test_at_block_size_one_it_is_a_set_of_strings(build, words, asked):
    tree = build(Config(1, 1))
    for word in words:
        insert(tree, list(f"{word}$".encode()))
    for word in (asked, *words):
        is_member = tree.match(Prompt(list(f"{word}$".encode())), False) == len(word) + 1
        assert is_member == (word in words)


@pytest.fixture
def large_tree():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield lambda: load_target("builtin").tree(Config(1, 1))
    sys.setrecursionlimit(limit)


NODES = 100_000


def deep(tree):
    """Splitting from the end makes each block a node of its own."""
    insert(tree, [1] * NODES)
    (node,) = tree.tree.roots[A].children.values()
    for depth in range(NODES - 1, 0, -1):
        node = tree.tree.cut(node, depth)
    return [1] * NODES


def wide(tree):
    for token in range(NODES):
        insert(tree, [token])
    return [NODES - 1]


@pytest.mark.parametrize("fill", [deep, wide])
def test_a_tree_of_100_000_nodes_is_matched_listed_and_cleared(large_tree, fill):
    tree = large_tree()
    tokens = fill(tree)
    assert sum(1 for _ in tree.tree.roots[A].subtree()) == 1 + NODES
    assert tree.match(Prompt(tokens), partial=True) == len(tokens)
    assert list(tree.snapshot()) == [A]
    tree.clear()
    assert tree.snapshot() == {}


@pytest.mark.parametrize("fill", [deep, wide])
def test_a_tree_of_100_000_nodes_can_be_dropped(large_tree, fill):
    tree = large_tree()
    fill(tree)
    node_type = type(tree.tree.roots[A])
    del tree
    gc.collect()
    assert sum(type(each) is node_type for each in gc.get_objects()) < NODES / 10

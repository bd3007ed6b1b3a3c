"""Asking what an admission would give."""

from dataclasses import replace

import pytest

from kvproof import BlockManager, Config, Group, Preview, Prompt
from kvproof.implementation import admission
from kvproof.targets.builtin.manager import BareManager
from kvproof.testing import load_target


@pytest.fixture
def manager(serve):
    manager = BlockManager(Config(2, 4, partial_reuse=True))
    serve(manager, [1, 2, 3, 4])
    serve(manager, [5, 6, 7, 8])
    return manager


@pytest.mark.parametrize(
    ("tokens", "budget", "expected"),
    [
        ([9], 100, Preview(0, fits=True)),
        ([1, 2, 3, 4], 100, Preview(3, fits=True)),
        ([1, 2, 3, 4, 0, 0, 0, 0], 100, Preview(4, fits=True)),
        ([1, 2, 3, 4, 0, 0, 0, 0, 0], 100, Preview(4, fits=False)),
        ([1, 2, 3, 4, 0, 0, 0, 0, 0], 4, Preview(4, fits=True)),
    ],
)
def test_it_gives_the_hit_and_says_whether_the_rest_fits(manager, tokens, budget, expected):
    assert manager.preview(Prompt(tokens), budget) == expected


def test_it_splits_no_node_and_renews_no_block(manager, serve):
    before = manager.statistics(), manager.counters()
    assert manager.preview(Prompt([1, 2, 9])).hit == 2
    assert (manager.statistics(), manager.counters()) == before
    serve(manager, [9, 9, 9])
    assert [manager.preview(Prompt([first, first + 1, 0])).hit for first in (1, 5)] == [0, 2]


def test_a_snapshot_that_the_hit_falls_short_of_takes_no_room(serve):
    manager = BlockManager(Config(2, 16, (Group(), Group("state", num_blocks=2))))
    serve(manager, [1, 2, 3, 4, 5, 6])
    serve(manager, [1, 2, 7, 8])
    prompt = Prompt([1, 2, 3, 4, 9])  # It matches two nodes, and reaches no snapshot.
    assert manager.preview(prompt) == Preview(0, fits=True)
    assert manager.admit("A", prompt) == 0


class PreviewsFirst(BareManager):
    def admit(self, request, prompt, budget):
        nodes, counters = self.cache.statistics()["nodes"], self.counters()
        expected = self.cache.preview(prompt, budget)
        assert (self.cache.statistics()["nodes"], self.counters()) == (nodes, counters)
        hit = super().admit(request, prompt, budget)
        assert hit == (expected.hit if expected.fits else None)
        return hit


@pytest.fixture
def previews_first():
    target = load_target("builtin-manager")
    return replace(target, cache=PreviewsFirst, rules=replace(target.rules, fault_points=()))


def test_it_agrees_with_every_admission_of_a_search(search, previews_first):
    result = search(previews_first, ops=8000, only="drawn cases")
    assert result.findings == []
    features = ("refusals", "partial_hits", "sink_hits", "state_hits", "host_hit_blocks")
    assert all(result.reached[feature] > 20 for feature in features)


def test_that_search_finds_a_preview_that_is_one_block_off(search, previews_first, monkeypatch):
    right = admission.blocks_to_admit
    monkeypatch.setattr(admission, "blocks_to_admit", lambda *given: right(*given) - 1)
    (finding,) = search(previews_first, fail_fast=True).findings
    assert finding.breach.signature == "AssertionError in admit"

"""The guided driver: what it keeps, what it favours, and what it makes of a case."""

import random
from collections import Counter
from pathlib import Path

import pytest

from kvproof import Config, Rules, Target
from kvproof.harness.cases.case import Breach, Case, Outcome
from kvproof.harness.cases.ops import Admit, Clear, Fork, Release
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.search import mutations
from kvproof.harness.search.corpus import Corpus
from kvproof.reference.tree import SpecTree

ADAPTERS = Path(__file__).parents[2] / "adapters"
LOCK = f"{ADAPTERS}/combination_lock.py:target"
PROMPT = PromptData((1,))


def passed(length, breach=None):
    return Outcome(Case("cache", Config(2, 4), (Clear(),) * length), breach, [""] * length)


def aims_of(corpus):
    choose = random.Random(0).randrange
    return [corpus.draw_aim(choose) for _ in range(200)]


@pytest.mark.long
def test_it_opens_a_lock_that_the_swarm_does_not(search):
    budget = {"seed": 2, "ops": 100_000, "fail_fast": True}
    (finding,) = search(LOCK, driver="guided", **budget).findings
    assert finding.case.config.options == {"a": 3, "b": 1, "c": 4, "d": 7, "e": 5}
    assert search(LOCK, driver="swarm", **budget).findings == []


@pytest.mark.long
@pytest.mark.parametrize("target", ["spec", "plain", "builtin"])
def test_its_mutants_raise_no_false_alarm(search, target):
    result = search(target, driver="guided", ops=25_000, only="drawn cases")
    assert (result.findings, result.unconfirmed) == ([], [])
    assert result.ops >= 25_000


def test_one_seed_gives_one_run_with_two_jobs(search):
    one, other = (search("plain", driver="guided", ops=5000, jobs=2) for _ in range(2))
    assert (one.ops, one.reached) == (other.ops, other.reached)


def test_an_exception_that_only_the_probes_cause_is_no_finding(search):
    result = search(f"{ADAPTERS}/compiled.py:target", driver="guided", ops=300)
    assert (result.verdict, result.findings) == ("inconclusive", [])
    assert result.unconfirmed


def test_a_target_with_no_python_to_probe_says_so(search):
    result = search(Target(tree=SpecTree, sources=("math",)), driver="guided", ops=300)
    assert "no Python of the target's was seen to run, so nothing guided it" in result.notices


def test_the_cheapest_passing_case_is_kept_for_a_point():
    corpus = Corpus(changed_in=lambda file: ())
    outcomes = passed(1, Breach("no-crash", "")), passed(5), passed(2), passed(3)
    assert [corpus.add(each, {"a.py": {7}}) for each in outcomes] == [False, True, False, False]
    assert {len(aim.kept.case.ops) for aim in aims_of(corpus)} == {2}


@pytest.mark.parametrize(("changed", "common"), [((), {1}), ((1,), set())])
def test_a_common_point_is_an_aim_only_if_it_has_changed(changed, common):
    corpus = Corpus(changed_in=lambda file: changed)
    for number in range(20):
        corpus.add(passed(20 - number), {"a.py": {1, 100 + number}})
    assert corpus.drop_common_points()["a.py"] == common
    aimed_at = Counter(aim.point for aim in aims_of(corpus))
    assert aimed_at[1] > 80 if changed else aimed_at[1] == 0


def test_a_spliced_end_starts_requests_of_its_own_and_may_name_the_earlier_ones():
    end = (Admit("A", PROMPT), Fork("A", "B"), Release("B"), Release("C"))
    assert mutations.with_new_names(end, after=(Admit("A", PROMPT),)) == (
        Admit("A.1", PROMPT),
        Fork("A.1", "B.1"),
        Release("B.1"),
        Release("C"),
    )


def test_reordering_keeps_every_op_and_cutting_keeps_their_order():
    choose, ops = random.Random(0).randrange, tuple(Release(name) for name in "ABCDEFGH")
    reordered = {mutations.reordered(choose, ops) for _ in range(20)}
    assert len(reordered) > 5
    assert {frozenset(each) for each in reordered} == {frozenset(ops)}
    cut = {mutations.cut(choose, ops) for _ in range(20)}
    assert len(cut) > 5
    assert all(each == tuple(op for op in ops if op in each) for each in cut)


def test_a_stored_case_loses_the_options_that_are_not_drawn():
    stored = Case("cache", Config(2, 4, options={"kept": 1, "pinned": 1, "gone": 1}), ())
    rules = Rules(options={"kept": (0, 1), "pinned": (2,)})
    assert mutations.with_drawn_options_only(stored, rules).config.options == {"kept": 1}

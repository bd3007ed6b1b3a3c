"""The judge's tables are whole, and what a run leaves unchecked follows from them."""

import runpy
from collections import defaultdict
from itertools import islice
from pathlib import Path

import pytest

from kvproof import Counters, Rules
from kvproof.harness.cases.failures import Hung, Killed, Raised, Stalled
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import Check
from kvproof.harness.properties.judge import CHECKS, Judge, checks_for
from kvproof.harness.properties.unchecked import skipped
from kvproof.harness.search.scale_cases import scale_cases
from kvproof.harness.search.swarm import swarm
from kvproof.reference.contracts import CAPABILITIES
from kvproof.testing import load_target


def test_every_check_is_listed_once_and_applies_to_some_run():
    assert sorted(CHECKS, key=repr) == sorted(Check.__subclasses__(), key=repr)
    assert {check for source in facts.FACTS_OF for check in checks_for(source)} == set(CHECKS)


def test_every_property_has_a_check_and_a_file_of_histories():
    assert {check.name for check in CHECKS} == set(PROPERTIES)
    files = {path.name for path in Path(__file__).parent.iterdir()}
    assert {f"test_{name.replace('-', '_')}.py" for name in PROPERTIES} <= files


@pytest.mark.parametrize("check", CHECKS)
def test_a_check_hears_all_that_it_needs(check):
    assert set(check.needs) <= {kind for kind, _ in check.listeners()}


@pytest.mark.parametrize("source", facts.FACTS_OF)
def test_every_fact_that_a_run_tells_is_heard(source):
    heard = {kind for check in checks_for(source) for kind, _ in check.listeners()}
    assert facts.FACTS_OF[source] <= heard


@pytest.mark.long
def test_each_run_really_tells_the_facts_that_it_is_judged_by(monkeypatch, root):
    """Otherwise a check would never run, and `skipped` would not say so."""
    told, hear = defaultdict(set), Judge.hear

    def recording(judge, fact):
        told[contract].add(type(fact))
        hear(judge, fact)

    loops = runpy.run_path(root / "tests" / "adapters" / "own_loop.py")
    for target, contract in [
        (load_target("builtin"), "tree"),
        (load_target("builtin"), "cache"),
        (load_target("plain"), "scheduler"),
        (loops["target_of"](loops["SharesDraftKv"]), "scheduler"),
        (loops["target_of"](loops["NeverRests"]), "scheduler"),
        (loops["target_of"](loops["SwallowsTheLastToken"]), "scheduler"),
        (loops["target_of"](loops["StartsFromAnyState"]), "scheduler"),
        (loops["with_faults"], "scheduler"),
    ]:
        executor = Executor(target)
        profile = self_check(executor)
        profile = Profile((contract,), profile.rules, profile.capabilities)
        with monkeypatch.context() as patches:
            patches.setattr(Judge, "hear", recording)
            list(islice(swarm(executor, profile, "0"), 300))
            for case in scale_cases(profile):
                if case.config.num_blocks == 4:
                    executor.run(case)

    failures = {Hung, Killed, Raised, Stalled}
    untold = {name: facts.FACTS_OF[name] - kinds - failures for name, kinds in told.items()}
    # The plain scheduler has no loads and no audit, and is right not to refuse its last clear.
    assert untold == {
        "tree": set(),
        "cache": set(),
        "scheduler": {facts.Loaded, facts.AuditSeen, facts.LastClearRefused},
    }


def test_the_earlier_check_names_a_finding_that_breaks_two(history):
    lost_block = facts.CountersSeen({"pool": Counters(4, free=3)}, "admit")
    assert history(exact=True).verdict(lost_block) == "no-leak: counters do not add up after admit"


def profile_of(contract, capabilities=(), **rules):
    return Profile((contract,), Rules(**rules), {contract: frozenset(capabilities)})


def test_a_property_is_skipped_if_no_contract_of_the_target_tells_its_facts():
    def unchecked(contract):
        return {entry.partition(" ")[0] for entry in skipped(profile_of(contract, CAPABILITIES))}

    assert "reuses (needs the Cache contract)" in skipped(profile_of("tree"))
    assert "progress (needs the Scheduler contract)" in skipped(profile_of("cache"))
    sample = {"terminates", "right-kv", "events", "progress"}
    assert sample & unchecked("tree") == {"right-kv", "events", "progress"}
    assert sample & unchecked("cache") == {"progress"}
    assert sample & unchecked("scheduler") == set()


def test_a_check_is_skipped_for_a_missing_capability_or_by_a_rule():
    bare, whole = profile_of("cache", evicts_early=True), profile_of("cache", CAPABILITIES)
    assert set(skipped(bare)) - set(skipped(whole)) >= {
        "reuses (the rules say that it evicts early)",
        "events (needs take_events and entries)",
        "no-leak's counter check (needs counters)",
        "bounded's link check (needs links)",
    }


def test_undeclared_rules_and_methods_that_are_never_called_are_skipped():
    assert set(skipped(profile_of("scheduler", ["fork"]))) >= {
        "bounded's token budget (needs Rules.token_budget)",
        "evicts_lru (not declared in Rules)",
        "fork (the Scheduler contract does not call it)",
        "audit (the adapter does not offer it)",
    }
    assert "token budget" not in "".join(skipped(profile_of("scheduler", token_budget=8)))


def test_one_contract_s_counts_do_not_stand_in_for_another_s():
    profile = Profile(("tree", "cache"), Rules(), {"tree": frozenset(), "cache": frozenset()})
    reached = {name: dict.fromkeys(profile.must_reach(name), 99) for name in profile.contracts}
    assert profile.doubts(reached) == []
    del reached["cache"]["hits"]
    assert profile.doubts(reached) == ["the search under the Cache contract never reached: hits"]


def test_a_search_that_served_few_requests_is_too_thin():
    profile = profile_of("scheduler")
    (doubt,) = profile.doubts({"scheduler": dict.fromkeys(profile.must_reach("scheduler"), 2)})
    assert doubt == "the search was too thin: finished is 2, and a pass needs 20"
